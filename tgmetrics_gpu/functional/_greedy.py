"""BERTScore's greedy matching (Zhang et al. 2020), from embeddings that are at hand."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.functional.evaluate import evaluate
from tgmetrics_gpu.functional.scorer import Measured, Scorer, flags_of, only_scored
from tgmetrics_gpu.inputs import Selection, layout
from tgmetrics_gpu.inputs.tensors import as_floats, as_tensor, find_device
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.backends import backend_name
from tgmetrics_gpu.ops.cosine import Embeddings


class GreedyScorer(Scorer):
    """Statistics: precision, recall and F1 in fixed point, before rescaling; and whether a value was not finite."""

    name = "bertscore"
    size = 7
    keys = ("bertscore_precision", "bertscore_recall", "bertscore_f1")
    likely_unit = "embeddings"
    noise = 0.01

    def __init__(self, baseline: tuple[float, ...] | None, backend: str | None) -> None:
        self.baseline, self.backend = baseline, backend_name(backend)

    def settings(self) -> dict[str, Any]:
        return {"baseline": self.baseline or False}

    def match(
        self, preds: Embeddings, refs: Embeddings, pred_weights: Tensor, ref_weights: Tensor, present: Tensor
    ) -> Tensor:
        """The statistics. Weights are `[B, L]` and `[B, R, L']`, 0 off the texts; `present` marks the references."""
        means, faults = [], []
        for best, weights in zip(
            ops.best_cosines(preds, refs, self.backend), (pred_weights[:, None], ref_weights), strict=True
        ):
            weighted = (fixed.real(best.nan_to_num(torch.nan, neginf=0)) * weights).sum(2)
            means.append(fixed.ratio(weighted, fixed.real(weights).sum(2).expand_as(weighted)))
            faults.append(~weighted.isfinite() | (weights < 0).any(2))
        precision, recall = means
        scores = torch.stack([precision, recall, fixed.ratio(2 * precision * recall, precision + recall)], 2)
        # Each of the three takes its own best reference. Where P is near -R, F1 has no bound of its own.
        scores = scores.masked_fill(~present.unsqueeze(2), -torch.inf).amax(1).nan_to_num(0, 0, 0).clamp_(-1e6, 1e6)
        return torch.cat(
            [fixed.split(fixed.quantize(scores)), ((faults[0] | faults[1]) & present).any(1, keepdim=True)], 1
        )

    def measure(self, preds: Any, target: Any, options: Any, home: torch.device) -> Measured:
        device = find_device(preds, target, *options.values()) or home
        preds, target = as_floats("preds", preds, device), as_floats("target", target, device)
        if preds.ndim != 3 or target.ndim not in (3, 4) or not 0 < preds.shape[-1] == target.shape[-1]:
            raise ValueError(
                "`preds` must be `[B, L, D]` and `target` `[B, L', D]` or `[B, R, L', D]`, with one D, "
                f"got {list(preds.shape)} and {list(target.shape)}."
            )
        group = _checks.integer("num_return_sequences", options["num_return_sequences"], least=1)
        shape = len(target), target.shape[1] if target.ndim == 4 else 1
        layout.check_counts(len(preds), shape, group)
        selection = Selection.read(options["sample_mask"], options["sample_ids"], len(preds), group, device)

        dtype = preds.dtype if preds.dtype == target.dtype and preds.element_size() == 2 else torch.float32
        pred_side, pred_weights, _ = _side("pred", preds.to(dtype), options, (len(preds),), 1)
        ref_side, ref_weights, present = _side("target", target.to(dtype), options, shape, group)
        statistics = self.match(pred_side, ref_side, pred_weights, ref_weights, present)
        flags = flags_of(present.any(1), {}, selection.mask)
        return Measured(flags, only_scored(statistics, flags), None, selection)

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


def _side(
    name: str, vectors: Tensor, options: Any, shape: tuple[int, ...], group: int
) -> tuple[Embeddings, Tensor, Tensor]:
    """Dense embeddings as texts, with their weights and whether each has a token."""
    device, width = vectors.device, vectors.shape[-2]
    mask, weights = options[f"{name}_mask"], options[f"{name}_weights"]
    mask = None if mask is None else as_tensor(f"{name}_mask", mask, device, is_mask=True).bool()
    if weights is not None:
        weights = torch.tensor(weights, device=device) if isinstance(weights, list) else weights
        is_whole = isinstance(weights, Tensor) and not weights.is_floating_point()
        weights = as_floats(f"{name}_weights", weights.float() if is_whole else weights, device)
    for kind, given in (("mask", mask), ("weights", weights)):
        if given is not None and given.shape != vectors.shape[:-1]:
            raise ValueError(
                f"`{name}_{kind}` must have the shape {list(vectors.shape[:-1])}, got {list(given.shape)}."
            )

    live = vectors.new_ones(*shape, width, dtype=torch.bool) if mask is None else mask.reshape(*shape, width)
    weights = live.float() if weights is None else weights.reshape(live.shape).masked_fill(~live, 0)
    starts = (torch.arange(torch.Size(shape).numel(), device=device) * width).view(shape)
    parts = starts, weights, live.any(-1)
    starts, weights, present = parts if group == 1 else (part.repeat_interleave(group, 0) for part in parts)
    flat_mask = None if mask is None else mask.flatten().contiguous()
    flat = vectors.flatten(0, -2).contiguous()
    return Embeddings(flat, flat_mask, starts, torch.full_like(starts, width), width), weights, present


def check_baseline(baseline: Any) -> tuple[float, ...]:
    values = baseline.tolist() if isinstance(baseline, Tensor) else baseline
    if not (
        isinstance(values, list | tuple)
        and len(values) == 3
        and all(isinstance(value, int | float) and -1 <= value < 1 for value in values)
    ):
        raise ValueError(f"A baseline must be P, R and F1 from -1 to below 1, got {_checks.show(values)}.")
    return tuple(map(float, values))


def bert_score_from_embeddings(
    preds: Any,
    target: Any,
    *,
    pred_mask: Any = None,
    target_mask: Any = None,
    pred_weights: Any = None,
    target_weights: Any = None,
    baseline: Sequence[float] | None = None,
    num_return_sequences: int = 1,
    sample_mask: Any = None,
    sample_ids: Any = None,
    backend: str | None = None,
    output: str | None = None,
    reduction: str = "corpus",
) -> Any:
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
    options = {
        "pred_mask": pred_mask,
        "target_mask": target_mask,
        "pred_weights": pred_weights,
        "target_weights": target_weights,
        "num_return_sequences": num_return_sequences,
        "sample_mask": sample_mask,
        "sample_ids": sample_ids,
    }
    scorer = GreedyScorer(None if baseline is None else check_baseline(baseline), backend)
    return evaluate(scorer, preds, target, options, reduction, output)
