"""BERTScore's greedy matching (Zhang et al. 2020), from embeddings that are at hand."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, overload

import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import Default, declared, lists_only_options
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import ReductionOption, Result, Scorer, Scores
from tgmetrics_gpu.core.evaluate import evaluate
from tgmetrics_gpu.core.formulas import Formula, Totals, samples_in
from tgmetrics_gpu.inputs import Array, BackendOptions, Floats
from tgmetrics_gpu.inputs.embeddings import EmbeddingPairs, read_embeddings
from tgmetrics_gpu.inputs.options import SampleOptions
from tgmetrics_gpu.ops.rowwise.rows import scores_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Output,
    Row,
    nan_where,
    ratio,
    read,
    read_fixed,
    where,
    write_score,
)
from tgmetrics_gpu.ops.rowwise.sums import RowsOrNothing, store_or_add
from tgmetrics_gpu.ops.runtime.backends import backend_name, without_autocast


class _EmbeddingOptions(TypedDict, total=False):
    pred_mask: Annotated[Array | None, Default(None)]
    target_mask: Annotated[Array | None, Default(None)]
    pred_weights: Annotated[Array | None, Default(None)]
    target_weights: Annotated[Array | None, Default(None)]
    baseline: Annotated[Sequence[float] | None, Default(None)]
    num_return_sequences: Annotated[int, Default(1)]


class _Arguments(_EmbeddingOptions, SampleOptions, BackendOptions, ReductionOption): ...


class Baseline(NamedTuple):
    by_result: tuple[float, ...] = (0.83, -0.1, 0.0)


@scores_step
def _formula(out: Output, row: Row, counts: Totals, settings: Baseline) -> None:
    """The means of precision, recall and F1, rescaled. A row that is left out scores 0 whatever the baseline."""
    samples, is_invalid = samples_in(counts, row), read(counts.statistics, row, 6) > 0
    for nth in range(3):
        mean, baseline = ratio(read_fixed(counts.statistics, row, nth, 3), samples), read(settings.by_result, nth)
        write_score(out, nth, nan_where(is_invalid, where(samples > 0, (mean - baseline) / (1 - baseline), 0.0)))


class GreedyScorer(Scorer):
    """Statistics: precision, recall and F1 in fixed point, before rescaling; and whether a value was not finite."""

    name, takes, size, likely_unit, noise = "bertscore", "embeddings", 7, "embeddings", 0.01
    keys = ("bertscore_precision", "bertscore_recall", "bertscore_f1")
    partial_results: ClassVar = {"_precision": "_f1", "_recall": "_f1"}

    def __init__(self, baseline: tuple[float, ...] | None, backend: str | None) -> None:
        self.baseline, self.backend = baseline, backend_name(backend)

    def settings(self) -> dict[str, Any]:
        return {"baseline": self.baseline or False}

    def match(self, pairs: EmbeddingPairs) -> tuple[Tensor, Tensor]:
        """Match each token to its most similar one on the other side. Returns the rows' flags and statistics."""
        preds, refs, selection = pairs
        with without_autocast(preds.device):
            pred_best, ref_best = ops.best_cosines(self.backend, preds, refs)
        return ops.greedy_statistics(self.backend, pred_best, ref_best, preds, refs, selection)

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Any:
        return read_embeddings(preds, target, options, default_device)

    def score(self, batch: Any, sums: Tensor | None) -> RowsOrNothing:
        return store_or_add(*self.match(batch), sums, self.backend)

    def check(self, sums: Sequence[int]) -> None:
        if sums[6]:
            raise ScoreError(
                f"{sums[6]:,} rows had an embedding that is NaN or infinite, or such a weight or a negative one. "
                "If the encoder overflows in float16, use `model_dtype=torch.bfloat16` or float32."
            )

    def formula(self, per_sample: bool) -> Formula:
        return Formula(_formula, Baseline(self.baseline or (0.0, 0.0, 0.0)))


def check_baseline(baseline: Any) -> tuple[float, ...]:
    values = baseline.tolist() if isinstance(baseline, Tensor) else baseline
    if not (
        isinstance(values, list | tuple)
        and len(values) == 3
        and all(isinstance(value, int | float) and -1 <= value < 1 for value in values)
    ):
        raise ValueError(f"A baseline must be P, R and F1 from -1 to below 1, got {_checks.show(values)}.")
    return tuple(map(float, values))


@overload
def bert_score_from_embeddings(
    preds: Floats, target: Floats, *, output: None = None, **options: Unpack[_Arguments]
) -> Scores: ...
@overload
def bert_score_from_embeddings(
    preds: Floats, target: Floats, *, output: str, **options: Unpack[_Arguments]
) -> Tensor: ...
@outside_compile
@lists_only_options
def bert_score_from_embeddings(
    preds: Floats, target: Floats, *, output: str | None = None, **options: Unpack[_Arguments]
) -> Result:
    """BERTScore of ready token embeddings, which need not be normalised. No similarity matrix is kept.

    Args:
        preds: `[B, L, D]`, in float32, float16 or bfloat16.
        target: `[B, L', D]`, or `[B, R, L', D]` for several references.
        pred_mask: `[B, L]`, true for tokens. Without it every position is one.
        target_mask: The same for `target`. A reference with no token is absent.
        pred_weights: `[B, L]`, such as idf. A token of weight 0, as CLS should be, can still be matched.
        target_weights: The same for `target`.
        baseline: Rescale by these three values, for precision, recall and F1.
        num_return_sequences, sample_mask, sample_ids, backend, output, reduction: As in `bert_score`.

    Example:
        >>> scores = bert_score_from_embeddings(torch.eye(4)[None, :2], torch.eye(4)[None])
        >>> scores["bertscore_precision"], scores["bertscore_recall"]
        (tensor(1.), tensor(0.5000))
    """
    _checks.known_options(options, declared(_Arguments), bert_score_from_embeddings)
    baseline, reduction = options.pop("baseline", None), options.pop("reduction", "corpus")
    scorer = GreedyScorer(None if baseline is None else check_baseline(baseline), options.pop("backend", None))
    return evaluate(scorer, preds, target, options, reduction, output)
