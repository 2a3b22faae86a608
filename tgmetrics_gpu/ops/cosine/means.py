"""BERTScore after the matching: each row's statistics from its tokens' best cosines, and scores from statistics."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BAD_MASKS, LARGEST_F1, NO_REFERENCE
from tgmetrics_gpu.ops.cosine.best import Embeddings, probe_texts
from tgmetrics_gpu.ops.rowwise import fixed
from tgmetrics_gpu.ops.rowwise.flags import Selection, probe_selection
from tgmetrics_gpu.ops.rowwise.sums import only_scored
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import zeros


def _flags(has_reference: Tensor, selection: Selection, *sides: Embeddings) -> Tensor:
    flags = torch.where(has_reference, selection.scored_flags, 1 << NO_REFERENCE)
    for texts in sides:
        if texts.mask is not None and texts.mask.dtype.is_signed:
            index, live = texts.places()
            is_bad = (live & (texts.mask[index] < 0)).flatten(1).any(1)
            flags |= is_bad.repeat_interleave(len(flags) // len(is_bad)) * (1 << BAD_MASKS)
    return selection.apply(flags)


def _empty(
    pred_best: Tensor, ref_best: Tensor, preds: Embeddings, refs: Embeddings, selection: Selection
) -> tuple[Tensor, Tensor] | None:
    if not ref_best.numel():
        statistics = zeros(ref_best.device, len(ref_best), 7)
        return _flags(statistics[:, 0].bool(), selection), statistics
    return None if preds.width else greedy_statistics.twin(pred_best, ref_best, preds, refs, selection)


def _key(pred_best: Tensor, ref_best: Tensor, preds: Embeddings, refs: Embeddings, selection: Selection) -> tuple:
    sides = ((side.layout(), probes.dtype_of(side.weights)) for side in (preds, refs))
    return *sides, probes.dtype_of(selection.mask)


def _probe(key: tuple) -> probes.Cases:
    """Cosines and weights have few bits, so that their sums are exact in any order."""
    rng, sides, cosines = np.random.default_rng(0), [], []
    for (layout, weight_dtype), shape, width in zip(key[:2], [(8,), (4, 2)], (270, 9), strict=True):
        side = probe_texts(rng, torch.zeros(8 * width, 1), shape, width, layout)
        if weight_dtype is not None:
            side = side._replace(weights=torch.from_numpy(rng.integers(0, 9, 8 * width)).to(weight_dtype))
        sides.append(side)
        cosines.append(torch.from_numpy(rng.integers(-200, 1025, (8, 2, width)) / 1024).float())
    cosines[0][4, 0, 0], cosines[1][5] = torch.nan, -torch.inf
    if (weights := sides[1].weights) is not None and weights.dtype.is_signed:
        weights[-9:] = -1
    return [(*cosines, *sides, probe_selection(key[2], 4))]


def _weighted_mean(best: Tensor, texts: Embeddings) -> tuple[Tensor, Tensor, Tensor]:
    """For each `[B, R]` pair: the mean over one text's tokens, whether it is invalid, and whether it has any."""
    index, live = texts.places()
    if texts.weights is None:
        weights = fixed.real(live)
    else:
        weights = texts.weights if texts.weights.is_floating_point() else texts.weights.float()
        weights = fixed.real(weights[index]).masked_fill_(~live, 0)
    if len(texts.shape) == 1:
        weights, live = weights.unsqueeze(1), live.unsqueeze(1)
    elif len(live) != len(best):
        weights, live = (part.repeat_interleave(len(best) // len(part), 0) for part in (weights, live))
    weighted = (fixed.real(best.masked_fill(~live | best.isneginf(), 0)) * weights).sum(2)
    mean = fixed.ratio(weighted, weights.sum(2).expand_as(weighted))
    return mean, ~weighted.isfinite() | (weights < 0).any(2), live.any(2)


_PLAIN, _WEIGHTED, _ENCODED = (
    ((None, False), None),
    ((torch.int64, False), torch.float32),
    ((None, True), torch.float32),
)


@primitive(
    empty=_empty,
    triton=launcher("cosine.means.statistics"),
    key=_key,
    probe=_probe,
    sample_keys=[(_PLAIN, _PLAIN, None), (_WEIGHTED, _WEIGHTED, torch.bool), (_ENCODED, _ENCODED, None)],
)
def greedy_statistics(
    pred_best: Tensor, ref_best: Tensor, preds: Embeddings, refs: Embeddings, selection: Selection
) -> tuple[Tensor, Tensor]:
    """`[B]` flags and `[B, 7]` statistics, from the contiguous results of `best_cosines`, in which -inf counts as 0.

    The statistics are precision, recall and F1 in fixed point, each of its own best reference; and whether the row
    is invalid: a token's cosine or weight is not finite, or its weight is negative. A reference with no token is
    absent. A row that is not scored has statistics of 0.
    """
    precision, bad_pred, _ = _weighted_mean(pred_best, preds)
    recall, bad_ref, present = _weighted_mean(ref_best, refs)
    scores = torch.stack([precision, recall, fixed.ratio(2 * precision * recall, precision + recall)], 2)
    scores = scores.masked_fill(~present.unsqueeze(2), -torch.inf).amax(1).nan_to_num(0, 0, 0)
    is_invalid = ((bad_pred | bad_ref) & present).any(1, keepdim=True)
    statistics = torch.cat([fixed.split(fixed.quantize(scores.clamp_(-LARGEST_F1, LARGEST_F1))), is_invalid], 1)
    flags = _flags(present.any(1), selection, preds, refs)
    return flags, only_scored(statistics, flags)
