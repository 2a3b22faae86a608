"""BERTScore's greedy matching (Zhang et al. 2020), on token embeddings that are already computed."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, overload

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
from tgmetrics_gpu.inputs import Array, BackendOptions, BaseReader, Floats
from tgmetrics_gpu.inputs.embeddings import read_embeddings
from tgmetrics_gpu.inputs.options import SampleOptions
from tgmetrics_gpu.ops.cosine.best import BestCosines, EmbeddingPairs
from tgmetrics_gpu.ops.cosine.means import MeanCosines, means_step
from tgmetrics_gpu.ops.rowwise.rows import NoSettings, scores_step
from tgmetrics_gpu.ops.rowwise.steps import (
    INFINITY,
    Output,
    Row,
    f_score,
    minimum,
    nan_where,
    ratio,
    read,
    read_fixed,
    real,
    to_fixed,
    where,
    write,
    write_fixed,
    write_score,
    zero,
)
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics
from tgmetrics_gpu.ops.runtime.backends import without_autocast

# The statistics: precision, recall and F1 in fixed point, in six columns; and whether a value was not finite.
_INVALID, _SIZE = 6, 7
# F1 has no bound where precision is near minus recall. It is cut off here, which keeps the sums in range.
_LARGEST_F1 = 1e6


class _EmbeddingOptions(TypedDict, total=False):
    pred_mask: Annotated[Array | None, Default(None)]
    target_mask: Annotated[Array | None, Default(None)]
    pred_weights: Annotated[Array | None, Default(None)]
    target_weights: Annotated[Array | None, Default(None)]
    baseline: Annotated[Sequence[float] | None, Default(None)]
    num_return_sequences: Annotated[int, Default(1)]


class _Arguments(_EmbeddingOptions, SampleOptions, BackendOptions, ReductionOption): ...


@means_step(_SIZE)
def _statistics(out: Output, row: Row, counts: MeanCosines, settings: NoSettings) -> None:
    """Precision, recall and F1 each take their own best reference."""
    lowest, invalid = real(zero(row)) - _LARGEST_F1, zero(row)
    best_precision, best_recall, best_f1 = lowest, lowest, lowest
    for reference in range(counts.references):
        precision, recall = read(counts.preds, row, reference), read(counts.refs, row, reference)
        present, f1 = recall != -INFINITY, f_score(precision, recall, 1.0)
        invalid = where(present & (f1 != f1), 1, invalid)  # Only NaN differs from itself.
        best_precision = where(present & (precision > best_precision), precision, best_precision)
        best_recall = where(recall > best_recall, recall, best_recall)
        best_f1 = where(present & (f1 > best_f1), f1, best_f1)
    write_fixed(out, 0, 3, to_fixed(best_precision))
    write_fixed(out, 1, 3, to_fixed(best_recall))
    write_fixed(out, 2, 3, to_fixed(minimum(best_f1, _LARGEST_F1)))
    write(out, _INVALID, invalid)


class Baseline(NamedTuple):
    by_result: tuple[float, ...] = (0.83, -0.1, 0.0)


@scores_step
def _formula(out: Output, row: Row, counts: Totals, settings: Baseline) -> None:
    """The means of precision, recall and F1, rescaled. A row that is left out scores 0 whatever the baseline."""
    samples, is_invalid = samples_in(counts, row), read(counts.statistics, row, _INVALID) > 0
    for nth in range(3):
        mean, baseline = ratio(read_fixed(counts.statistics, row, nth, 3), samples), read(settings.by_result, nth)
        write_score(out, nth, nan_where(is_invalid, where(samples > 0, (mean - baseline) / (1 - baseline), 0.0)))


class EmbeddingsReader(BaseReader):
    takes, likely_unit, rounding = "embeddings", "embeddings", 0.01

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Any:
        return read_embeddings(preds, target, options, default_device)


class GreedyScorer(Scorer):
    """Statistics: precision, recall and F1 in fixed point, before rescaling; and whether a value was not finite."""

    name, size, keys = "bertscore", _SIZE, ("bertscore_precision", "bertscore_recall", "bertscore_f1")

    def __init__(self, reader: BaseReader, baseline: tuple[float, ...] | None) -> None:
        super().__init__(reader)
        self.baseline = baseline

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        return {"baseline": self.baseline or False}

    def match(self, pairs: EmbeddingPairs, sums: Tensor | None = None) -> FlagsAndStatistics:
        """Match each token to its most similar one on the other side, and score the rows."""
        with without_autocast(pairs.preds.device):
            return self.from_cosines(ops.best_cosines(self.backend, pairs.preds, pairs.refs), pairs, sums)

    def from_cosines(self, best: BestCosines, pairs: EmbeddingPairs, sums: Tensor | None = None) -> FlagsAndStatistics:
        return ops.statistics_of_means(self.backend, best, pairs, NoSettings(), _statistics, _SIZE, sums)

    def statistics(self, batch: Any, sums: Tensor | None) -> FlagsAndStatistics:
        return self.match(batch, sums)

    def check(self, sums: Sequence[int], counters: Sequence[int]) -> None:
        if rows := sums[_INVALID]:
            raise ScoreError(
                f"{rows:,} rows had an embedding that is NaN or infinite, or such a weight or a negative one. "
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
    reader = EmbeddingsReader(options.pop("backend", None))
    scorer = GreedyScorer(reader, None if baseline is None else check_baseline(baseline))
    return evaluate(scorer, preds, target, options, reduction, output)
