"""The weighted means of each text's best cosines, and a metric's statistics from those."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BAD_MASKS, COUNTERS, NO_REFERENCE
from tgmetrics_gpu.ops.cosine.best import BestCosines, EmbeddingPairs, Embeddings, probe_texts
from tgmetrics_gpu.ops.rowwise import fixed
from tgmetrics_gpu.ops.rowwise.flags import Selection, probe_selection
from tgmetrics_gpu.ops.rowwise.rows import statistics_in_torch
from tgmetrics_gpu.ops.rowwise.steps import Step
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics, store_or_add
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import zeros


class MeanCosines(NamedTuple):
    """A mean is NaN if a token's cosine or weight is not finite, or if a weight is negative."""

    preds: Tensor
    """float64 `[B, R]`: the mean over the prediction's tokens of their best cosines with each reference."""
    refs: Tensor
    """The same over each reference's tokens, or -inf for a reference that has none."""
    references: int


def _flags(has_reference: Tensor, selection: Selection, *sides: Embeddings) -> Tensor:
    flags = torch.where(has_reference, selection.scored_flags, 1 << NO_REFERENCE)
    for texts in sides:
        if texts.mask is not None and texts.mask.dtype.is_signed:
            index, live = texts.places()
            is_bad = (live & (texts.mask[index] < 0)).flatten(1).any(1)
            flags |= is_bad.repeat_interleave(len(flags) // len(is_bad)) * (1 << BAD_MASKS)
    return selection.apply(flags)


def _empty(
    best: BestCosines, pairs: EmbeddingPairs, settings: Any, step: Step, size: int, sums: Tensor | None
) -> FlagsAndStatistics | None:
    if not best.refs.numel():
        statistics = zeros(best.refs.device, len(best.refs), size)
        return store_or_add(_flags(statistics[:, 0].bool(), pairs.selection), statistics, sums)
    return None if pairs.preds.width else statistics_of_means.twin(best, pairs, settings, step, size, sums)


def _triton(best: BestCosines, *rest: Any) -> FlagsAndStatistics:
    return launcher("cosine.means.statistics")(best, *rest, MeanCosines)


def _key(best: BestCosines, pairs: EmbeddingPairs, settings: Any, step: Step, size: int, _: Tensor | None) -> tuple:
    sides = tuple((side.layout(), probes.dtype_of(side.weights)) for side in (pairs.preds, pairs.refs))
    return step, size, sides, probes.dtype_of(pairs.selection.mask)


def _probe(key: tuple) -> probes.Cases:
    """Cosines and weights have few bits, so that their sums are exact in any order."""
    (step, size, kinds, mask_dtype), rng, sides, cosines = key, np.random.default_rng(0), [], []
    for (layout, weight_dtype), shape, width in zip(kinds, [(8,), (4, 2)], (270, 9), strict=True):
        side = probe_texts(rng, torch.zeros(8 * width, 1), shape, width, layout)
        if weight_dtype is not None:
            side = side._replace(weights=torch.from_numpy(rng.integers(0, 9, 8 * width)).to(weight_dtype))
        sides.append(side)
        cosines.append(torch.from_numpy(rng.integers(-200, 1025, (8, 2, width)) / 1024).float())
    (preds, refs), best = sides, BestCosines(*cosines)
    best.preds[4, 0, 0], best.refs[5] = torch.nan, -torch.inf
    if refs.weights is not None and refs.weights.dtype.is_signed:
        refs.weights[-9:] = -1
    pairs = EmbeddingPairs(preds, refs, probe_selection(mask_dtype, 4))
    settings = step.function.__annotations__["settings"]()
    return [(best, pairs, settings, step, size, sums) for sums in (None, torch.arange(COUNTERS + size))]


def _weighted_mean(best: Tensor, texts: Embeddings) -> tuple[Tensor, Tensor]:
    """For each `[B, R]` pair: the mean over one text's tokens, or NaN; and whether it has any token."""
    index, live = texts.places()
    if texts.weights is None:
        weights = fixed.real(live)
    else:
        weights = texts.weights if texts.weights.is_floating_point() else texts.weights.float()
        weights = fixed.real(weights[index]).masked_fill_(~live, 0)
        weights.masked_fill_(weights < 0, torch.nan)
    if len(texts.shape) == 1:
        weights, live = weights.unsqueeze(1), live.unsqueeze(1)
    elif len(live) != len(best):
        weights, live = (part.repeat_interleave(len(best) // len(part), 0) for part in (weights, live))
    total = (fixed.real(best.masked_fill(~live | best.isneginf(), 0)) * weights).sum(2)
    mean = fixed.ratio(total, weights.sum(2).expand_as(total))
    return mean.masked_fill_(~total.isfinite(), torch.nan), live.any(2)


@primitive(empty=_empty, triton=_triton, key=_key, probe=_probe, sample_keys=[])
def statistics_of_means(
    best: BestCosines, pairs: EmbeddingPairs, settings: Any, step: Step, size: int, sums: Tensor | None
) -> FlagsAndStatistics:
    """As `row_statistics`, for a step whose counts are the `MeanCosines` of the contiguous `best`.

    A cosine of -inf counts as 0. A row is scored if any of its references has a token.
    """
    pred_means, _ = _weighted_mean(best.preds, pairs.preds)
    ref_means, present = _weighted_mean(best.refs, pairs.refs)
    means = MeanCosines(pred_means, ref_means.masked_fill_(~present, -torch.inf), present.shape[1])
    flags = _flags(present.any(1), pairs.selection, pairs.preds, pairs.refs)
    return statistics_in_torch(means, settings, step, flags, size, sums)


def means_step(size: int) -> Callable[[Callable[..., None]], Step]:
    """Decorates a step that writes `size` statistics for `statistics_of_means`, which `tgmetrics selfcheck` checks."""
    plain, padded, packed = ((None, False), None), ((torch.int64, False), torch.float32), ((None, True), torch.float32)

    def decorate(function: Callable[..., None]) -> Step:
        step = Step(function)
        for side, mask_dtype in ((plain, None), (padded, torch.bool), (packed, None)):
            statistics_of_means.sample_keys.append((step, size, (side, side), mask_dtype))  # type: ignore[attr-defined]
        return step

    return decorate
