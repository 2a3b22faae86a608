"""BERTScore's greedy matching (Zhang et al. 2020), from embeddings that are at hand."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, overload

import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, declared, lists_only_options
from tgmetrics_gpu.core import ReductionOption, Result, Scorer, Scores, only_scored
from tgmetrics_gpu.core.evaluate import evaluate
from tgmetrics_gpu.inputs import Array, BackendOptions, Floats
from tgmetrics_gpu.inputs.embeddings import EmbeddingPairs, read_embeddings
from tgmetrics_gpu.inputs.options import SampleOptions
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.backends import backend_name, without_autocast
from tgmetrics_gpu.ops.sums import RowsOrNothing, store_or_add


class _EmbeddingOptions(TypedDict, total=False):
    pred_mask: Annotated[Array | None, Default(None)]
    target_mask: Annotated[Array | None, Default(None)]
    pred_weights: Annotated[Array | None, Default(None)]
    target_weights: Annotated[Array | None, Default(None)]
    baseline: Annotated[Sequence[float] | None, Default(None)]
    num_return_sequences: Annotated[int, Default(1)]


class _Arguments(_EmbeddingOptions, SampleOptions, BackendOptions, ReductionOption): ...


class GreedyScorer(Scorer):
    """Statistics: precision, recall and F1 in fixed point, before rescaling; and whether a value was not finite."""

    name, takes, size, likely_unit, noise = "bertscore", "embeddings", 7, "embeddings", 0.01
    keys = ("bertscore_precision", "bertscore_recall", "bertscore_f1")
    partial_results: ClassVar = {"_precision": "_f1", "_recall": "_f1"}

    def __init__(self, baseline: tuple[float, ...] | None, backend: str | None) -> None:
        self.baseline, self.backend = baseline, backend_name(backend)

    def settings(self) -> dict[str, Any]:
        return {"baseline": self.baseline or False}

    def match(self, pairs: EmbeddingPairs) -> Tensor:
        """Match each token to its most similar one on the other side, and return `[B, size]` statistics."""
        preds, refs, pred_weights, ref_weights, present, _ = pairs
        with without_autocast(preds.device):
            cosines = ops.best_cosines(self.backend, preds, refs)
        means, invalid = [], []
        for best, weights in zip(cosines, (pred_weights[:, None], ref_weights), strict=True):
            weighted = (fixed.real(best.nan_to_num(torch.nan, neginf=0)) * weights).sum(2)
            means.append(fixed.ratio(weighted, fixed.real(weights).sum(2).expand_as(weighted)))
            invalid.append(~weighted.isfinite() | (weights < 0).any(2))
        precision, recall = means
        scores = torch.stack([precision, recall, fixed.ratio(2 * precision * recall, precision + recall)], 2)
        # Each of the three takes its own best reference. Where P is near -R, F1 has no bound of its own.
        scores = scores.masked_fill(~present.unsqueeze(2), -torch.inf).amax(1).nan_to_num(0, 0, 0).clamp_(-1e6, 1e6)
        is_invalid = ((invalid[0] | invalid[1]) & present).any(1, keepdim=True)
        return torch.cat([fixed.split(fixed.quantize(scores)), is_invalid], 1)

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Any:
        return read_embeddings(preds, target, options, default_device)

    def score(self, batch: Any, sums: Tensor | None) -> RowsOrNothing:
        present = batch.present.long().contiguous()
        none = torch.zeros_like(present)
        flags = ops.merge_flags(self.backend, none.view(-1)[: len(none)], none, present, batch.selection)
        return store_or_add(flags, only_scored(self.match(batch), flags), sums, self.backend)

    def check(self, sums: Sequence[int]) -> None:
        if sums[6]:
            raise ValueError(
                f"{sums[6]:,} rows had an embedding that is NaN or infinite, or such a weight or a negative one. "
                "If the encoder overflows in float16, use `model_dtype=torch.bfloat16` or float32."
            )

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        values = fixed.join(sums[..., :6]) / rows.clamp(min=1)
        if self.baseline is not None:
            parts = zip(values.unbind(-1), self.baseline, strict=True)
            values = torch.stack([(value - base) / (1 - base) for value, base in parts], -1).masked_fill(rows == 0, 0)
        return values.masked_fill(sums[..., 6:] > 0, torch.nan)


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
