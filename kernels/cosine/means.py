"""The weighted means of each text's best cosines. One program serves one row.

It then runs a metric's step on the row's means, which saves a launch. `rowwise/rows.py` binds the name `step`.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.cosine.best import is_token, text_span
from tgmetrics_gpu.kernels.rowwise.flags import Selection, is_negative, row_flags, selection_of
from tgmetrics_gpu.kernels.rowwise.rows import kernel_for, step_argument, step_output
from tgmetrics_gpu.kernels.rowwise.sums import Destination, new_destination, ratio
from tgmetrics_gpu.kernels.runtime.launch import launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_BAD_MASKS, _TOKENS = tl.constexpr(1 << constants.BAD_MASKS), tl.constexpr(128)
step: Any = None


class _WeightedTexts(NamedTuple):
    """What the means need of `ops.cosine.best.Embeddings`."""

    mask: Pointer
    weights: Pointer
    starts: Pointer
    lengths: Pointer
    width: tl.int32


@triton.jit
def _weighted_mean(best_ptr: tl.tensor, texts: _WeightedTexts, text: tl.tensor) -> tl.tuple:
    """The mean over one text's tokens, or NaN; whether it has any token; and its flags."""
    start, length = text_span(texts, text)
    products, weights = tl.zeros([_TOKENS], tl.float64), tl.zeros([_TOKENS], tl.float64)
    tokens, flags = tl.zeros([_TOKENS], tl.int32), tl.zeros([_TOKENS], tl.int32)
    base = 0
    while base < length:
        at = base + tl.arange(0, _TOKENS)
        live = is_token(texts, start, at, length)
        if texts.mask is not None:
            flags |= tl.where(is_negative(tl.load(texts.mask + start + at, mask=live, other=0)), _BAD_MASKS, 0)
        if texts.weights is None:
            weight = live.to(tl.float64)
        else:
            given = tl.load(texts.weights + start + at, mask=live, other=0)
            if given.dtype != tl.float64:
                given = given.to(tl.float32)
            weight = tl.where(given < 0, float("nan"), given.to(tl.float64))
        best = tl.load(best_ptr + at, mask=live, other=0.0)
        products += tl.where(best == float("-inf"), 0.0, best).to(tl.float64) * weight
        weights += weight
        tokens |= live.to(tl.int32)
        base += _TOKENS
    total = tl.sum(products, 0)
    mean = tl.where(tl.abs(total) < float("inf"), ratio(total, tl.sum(weights, 0)), float("nan"))
    return mean, tl.max(tokens, 0) > 0, tl.max(flags, 0)


def _means_kernel(
    to: Destination,
    pred_best_ptr: tl.tensor,
    ref_best_ptr: tl.tensor,
    preds: _WeightedTexts,
    refs: _WeightedTexts,
    selection: Selection,
    group: tl.int32,
    counts: tl.tuple,
    settings: tl.tuple,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    flags, present, reference = 0, 0, 0
    while reference < counts.references:
        pair, ref = row * counts.references + reference, row // group * counts.references + reference
        pred_mean, _has_pred, pred_flags = _weighted_mean(pred_best_ptr + pair * preds.width, preds, row)
        ref_mean, has_ref, ref_flags = _weighted_mean(ref_best_ptr + pair * refs.width, refs, ref)
        tl.store(counts.preds.first + pair, pred_mean)
        tl.store(counts.refs.first + pair, tl.where(has_ref, ref_mean, float("-inf")))
        flags |= pred_flags | ref_flags
        present += has_ref.to(tl.int32)
        reference += 1
    tl.debug_barrier()
    rows = row + tl.zeros([1], tl.int64)  # A step works on a block of rows.
    merged = row_flags(selection, row, flags, present > 0) + tl.zeros([1], tl.int32)
    step(step_output(to, rows, rows >= 0, merged), rows, counts, settings)


def statistics(
    best: Any, pairs: Any, settings: Any, own_step: Any, size: int, sums: Tensor | None, means_type: Any
) -> tuple:
    """`statistics_of_means`, as `ops/cosine/means.py` defines it. `means_type` is its `MeanCosines`."""
    (preds, refs, selection), (rows, references, _) = pairs, best.preds.shape
    means = means_type(*(new_buffer(side, rows, references, dtype=torch.float64) for side in best), references)
    to, result = new_destination(best.preds, rows, size, sums)
    inputs = best.preds, best.refs, preds, refs, selection_of(selection, rows), rows // refs.shape[0]
    arguments = step_argument(means, preds.device), step_argument(settings, preds.device)
    kernel_for(_means_kernel, own_step)[(rows,)](to, *inputs, *arguments, **launch_options(1, 128, fuse=False))
    return result
