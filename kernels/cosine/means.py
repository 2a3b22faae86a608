"""BERTScore after the matching: each row's statistics from its tokens' best cosines, and scores from statistics."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.cosine.best import Embeddings, is_token, text_span
from tgmetrics_gpu.kernels.rowwise.flags import is_negative, is_selected, row_flags, selection_of
from tgmetrics_gpu.kernels.rowwise.sums import quantize, split
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options

_LARGEST_F1, _BAD_MASKS = tl.constexpr(constants.LARGEST_F1), tl.constexpr(1 << constants.BAD_MASKS)
_TOKENS, _ROWS = tl.constexpr(128), tl.constexpr(64)


@triton.jit
def _ratio(numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    return tl.where(denominator == 0, 0.0, numerator / denominator)


@triton.jit
def _is_finite(values: tl.tensor) -> tl.tensor:
    return tl.abs(values) < float("inf")


@triton.jit
def _weighted_mean(
    best_ptr: tl.tensor, mask_ptr: tl.tensor, weights_ptr: tl.tensor, start: tl.tensor, length: tl.tensor
) -> tl.tuple:
    """The mean over one text's tokens; 1 or 0 for whether it is invalid, and for whether it has any; and flags."""
    products, weights = tl.zeros([_TOKENS], tl.float64), tl.zeros([_TOKENS], tl.float64)
    negative, tokens = tl.zeros([_TOKENS], tl.int32), tl.zeros([_TOKENS], tl.int32)
    flags = tl.zeros([_TOKENS], tl.int32)
    base = 0
    while base < length:
        at = base + tl.arange(0, _TOKENS)
        live = is_token(mask_ptr, start, at, length)
        if mask_ptr is not None:
            flags |= tl.where(is_negative(tl.load(mask_ptr + start + at, mask=live, other=0)), _BAD_MASKS, 0)
        if weights_ptr is None:
            weight = live.to(tl.float64)
        else:
            given = tl.load(weights_ptr + start + at, mask=live, other=0)
            if given.dtype != tl.float64:
                given = given.to(tl.float32)
            weight = given.to(tl.float64)
        best = tl.load(best_ptr + at, mask=live, other=0.0)
        products += tl.where(best == float("-inf"), 0.0, best).to(tl.float64) * weight
        weights += weight
        negative |= (weight < 0).to(tl.int32)
        tokens |= live.to(tl.int32)
        base += _TOKENS
    weighted = tl.sum(products, 0)
    invalid = tl.where(_is_finite(weighted), tl.max(negative, 0), 1)
    return _ratio(weighted, tl.sum(weights, 0)), invalid, tl.max(tokens, 0), tl.max(flags, 0)


@kernel
def _greedy_statistics_kernel(
    flags_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    pred_best_ptr: tl.tensor,
    pred_mask_ptr: tl.tensor,
    pred_weights_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_best_ptr: tl.tensor,
    ref_mask_ptr: tl.tensor,
    ref_weights_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    ref_width: tl.int32,
    sample_mask_ptr: tl.tensor,
    sample_mask_stride: tl.int64,
    sample_mask_group: tl.int32,
    scored_flags: tl.int32,
    references: tl.int32,
    group: tl.int32,
) -> None:
    """One program serves one row. Lanes 0 to 2 of `best` hold its precision, recall and F1."""
    row, lane = tl.program_id(0).to(tl.int64), tl.arange(0, 4)
    pred_start, pred_length = text_span(pred_starts_ptr, pred_lengths_ptr, pred_width, row)
    best = tl.full([4], float("-inf"), tl.float64)
    flags, invalid, present, reference = 0, 0, 0, 0
    while reference < references:
        pair, ref = row * references + reference, row // group * references + reference
        ref_start, ref_length = text_span(ref_starts_ptr, ref_lengths_ptr, ref_width, ref)
        precision, bad_pred, _has_pred, pred_flags = _weighted_mean(
            pred_best_ptr + pair * pred_width, pred_mask_ptr, pred_weights_ptr, pred_start, pred_length
        )
        recall, bad_ref, has_ref, ref_flags = _weighted_mean(
            ref_best_ptr + pair * ref_width, ref_mask_ptr, ref_weights_ptr, ref_start, ref_length
        )
        f1 = _ratio(2 * precision * recall, precision + recall)
        scores = tl.where(lane == 0, precision, tl.where(lane == 1, recall, f1))
        best = tl.where((has_ref != 0) & ((scores > best) | (scores != scores)), scores, best)
        invalid |= (bad_pred | bad_ref) & has_ref
        flags |= pred_flags | ref_flags
        present += has_ref
        reference += 1

    selected, mask_flags = is_selected(sample_mask_ptr, sample_mask_stride, sample_mask_group, row)
    best = tl.minimum(tl.maximum(tl.where(_is_finite(best), best, 0.0), -_LARGEST_F1), _LARGEST_F1)
    high, low = split(quantize(best).to(tl.int64) * selected)
    tl.store(flags_ptr + row, row_flags(flags | mask_flags, present, scored_flags, selected))
    tl.store(statistics_ptr + row * 7 + lane, high, mask=lane < 3)
    tl.store(statistics_ptr + row * 7 + 3 + lane, tl.where(lane < 3, low, invalid * selected))


def statistics(
    pred_best: Tensor, ref_best: Tensor, preds: Embeddings, refs: Embeddings, selection: tuple
) -> tuple[Tensor, Tensor]:
    """As `ops/cosine/means.py` defines it."""
    rows, (groups, references) = pred_best.shape[0], refs[1]
    out = pred_best.new_empty(rows, dtype=torch.int64), pred_best.new_empty(rows, 7, dtype=torch.int64)
    _greedy_statistics_kernel[(rows,)](
        *(*out, pred_best, *preds[3:], preds[2], ref_best, *refs[3:], refs[2]),
        *(*selection_of(selection, rows), references, rows // groups),
        **launch_options(1, 128, fuse=False),
    )
    return out
