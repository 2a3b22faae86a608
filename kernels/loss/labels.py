"""Perplexity's two passes over the labels: choosing those that count, and summing each row's losses."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.loss import probabilities
from tgmetrics_gpu.kernels.rowwise.flags import is_negative
from tgmetrics_gpu.kernels.rowwise.sums import put, quantize, split, statistics_outputs
from tgmetrics_gpu.kernels.runtime.launch import ceil_div, kernel, launch_options

_IGNORED, _LARGEST_LOSS = tl.constexpr(constants.IGNORED_LABEL), tl.constexpr(constants.LARGEST_LOSS)
_COUNTERS, _PROBABILITIES = tl.constexpr(constants.COUNTERS), tl.constexpr(constants.PROBABILITIES)
_ENOUGH_VALUES, _NEIGHBOURS = tl.constexpr(probabilities.ENOUGH_VALUES), tl.constexpr(probabilities.NEIGHBOURS)
_POSITIVE_LOG_PROB, _TOLERANCE = tl.constexpr(constants.POSITIVE_LOG_PROB), tl.constexpr(constants.LOG_PROB_TOLERANCE)
_MASK_AS_TARGET, _SHORTEST_MASK = tl.constexpr(constants.MASK_AS_TARGET), tl.constexpr(constants.SHORTEST_MASK)
_UNKNOWN_SIZE = tl.constexpr(constants.UNKNOWN_SIZE)
_OUTSIDE, _BAD_MASK = tl.constexpr(constants.OUTSIDE_LABEL), tl.constexpr(constants.BAD_MASK_LABEL)
_BAD_MASKS = tl.constexpr(constants.BAD_MASKS)
_BLOCK = 512


@kernel
def _select_kernel(
    out_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    sample_mask_ptr: tl.tensor,
    labels_stride_0: tl.int64,
    labels_stride_1: tl.int64,
    mask_stride_0: tl.int64,
    mask_stride_1: tl.int64,
    sample_mask_stride_0: tl.int64,
    sample_mask_stride_1: tl.int64,
    tokens: tl.int64,
    length: tl.int64,
    shift: tl.int32,
    has_ignore_index: tl.int32,
    ignore_index: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row, column = token // length, token % length + shift
    counts = (token < tokens) & (column < length)
    label = tl.load(labels_ptr + row * labels_stride_0 + column * labels_stride_1, mask=counts, other=0).to(tl.int64)
    counts = counts & (tl.where(label == ignore_index, has_ignore_index, 0) == 0)
    bad = tl.zeros([BLOCK], tl.int1)
    if mask_ptr is not None:
        at = row * mask_stride_0 + column * mask_stride_1
        own = tl.load(mask_ptr + at - shift * mask_stride_1, mask=token < tokens, other=0)
        counts = counts & (own != 0) & (tl.load(mask_ptr + at, mask=counts, other=0) != 0)
        bad = is_negative(own)
    if sample_mask_ptr is not None:
        at = row * sample_mask_stride_0 + column * sample_mask_stride_1
        counts = counts & (tl.load(sample_mask_ptr + at, mask=counts, other=0) != 0)
        bad |= is_negative(tl.load(sample_mask_ptr + at - shift * sample_mask_stride_1, mask=token < tokens, other=0))
    label = tl.where(counts, tl.where(label < 0, _OUTSIDE, label), _IGNORED)
    tl.store(out_ptr + token, tl.where(bad, _BAD_MASK, label), mask=token < tokens)


def select(
    labels: Tensor, mask: Tensor | None, sample_mask: Tensor | None, shift: bool, ignore_index: int | None
) -> Tensor:
    """As `ops/loss/labels.py` defines it. All tensors are `[B, T]`, with any strides."""
    out = labels.new_empty(labels.shape, dtype=torch.int64)
    strides = (stride for part in (labels, mask, sample_mask) for stride in ((0, 0) if part is None else part.stride()))
    _select_kernel[(ceil_div(out.numel(), _BLOCK),)](
        *(out, labels, mask, sample_mask, *strides, out.numel(), out.shape[1]),
        *(int(shift), int(ignore_index is not None), ignore_index or 0),
        BLOCK=_BLOCK,
        **launch_options(4, 128),
    )
    return out


@triton.jit
def _neighbours_agree(losses_ptr: tl.tensor, labels_ptr: tl.tensor, position: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Whether every token that counts in this position's block of the batch has a negated loss."""
    at = position // _NEIGHBOURS * _NEIGHBOURS + tl.arange(0, _NEIGHBOURS)
    counted = tl.load(labels_ptr + at, mask=at < size, other=_IGNORED) != _IGNORED
    return tl.min((tl.load(losses_ptr + at, mask=counted, other=-1.0) < 0).to(tl.int32), 0) != 0


@kernel
def _sum_losses_kernel(
    flags_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    losses_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    length: tl.int32,
    vocabulary: tl.int32,
    roll: tl.int32,
    are_log_probs: tl.int32,
    add: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    high, low = tl.zeros([BLOCK], tl.int64), tl.zeros([BLOCK], tl.int64)
    tokens, infinite = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    nans, out_of_range = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    negated, positive = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    text_bytes, unknown = tl.zeros([BLOCK], tl.int64), tl.zeros([BLOCK], tl.int32)
    largest = tl.zeros([BLOCK], tl.int64)
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        loss = tl.load(losses_ptr + row * length + at, mask=at < length, other=0.0)
        label = tl.load(labels_ptr + row * length + at, mask=at < length, other=_IGNORED)
        if are_log_probs != 0:
            positive += ((label != _IGNORED) & (loss > _TOLERANCE)).to(tl.int32)
            loss = tl.where((label == _IGNORED) | (loss > 0), 0.0, loss)
        else:
            negated += (loss < 0).to(tl.int32)
        loss = tl.abs(loss)
        if sizes_ptr is not None:
            size = tl.load(sizes_ptr + row * length + at, mask=at < length, other=0)
            text_bytes += tl.maximum(size, 0)
            unknown += (size == _UNKNOWN_SIZE).to(tl.int32)
        parts = split(quantize(tl.where(loss <= _LARGEST_LOSS, loss, 0.0).to(tl.float64)).to(tl.int64))
        high += parts[0]
        low += parts[1]
        tokens += (label != _IGNORED).to(tl.int32)
        infinite += (loss > _LARGEST_LOSS).to(tl.int32)
        nans += (loss != loss).to(tl.int32)
        out_of_range += (label >= vocabulary).to(tl.int32)
        largest = tl.maximum(largest, label)
        base += BLOCK
    totals = (tl.sum(high, 0), tl.sum(low, 0), tl.sum(tokens, 0))
    totals += (tl.sum(infinite, 0), tl.sum(nans, 0), tl.sum(out_of_range, 0))  # type: ignore[assignment]
    if sizes_ptr is not None:
        totals += (tl.sum(text_bytes, 0), tl.sum(unknown, 0))  # type: ignore[assignment]
    any_positive = tl.minimum(tl.sum(positive, 0), 1)
    largest_label = tl.max(largest, 0)
    is_mask = ((largest_label == 1) & (totals[2] >= _SHORTEST_MASK)).to(tl.int32)
    bad_mask = (largest_label == _BAD_MASK).to(tl.int32)
    scored, out_row = tl.minimum(totals[2], 1), (row + roll) % tl.num_programs(0)
    suspects = tl.sum(negated, 0).to(tl.int64)
    flagged = 2 * suspects > totals[2]
    if flagged & (suspects * (vocabulary - 1) < _ENOUGH_VALUES):
        flagged = _neighbours_agree(losses_ptr, labels_ptr, row * length, tl.num_programs(0).to(tl.int64) * length)
    if add != 0:
        put(flags_ptr, scored, scored >= 0, add)
        put(flags_ptr + _PROBABILITIES, flagged.to(tl.int32), scored >= 0, add)
        put(flags_ptr + _POSITIVE_LOG_PROB, any_positive, scored >= 0, add)
        put(flags_ptr + _MASK_AS_TARGET, is_mask, scored >= 0, add)
        put(flags_ptr + _BAD_MASKS, bad_mask, scored >= 0, add)
    else:
        flags = scored + (flagged.to(tl.int64) << _PROBABILITIES) + (any_positive << _POSITIVE_LOG_PROB)
        tl.store(flags_ptr + out_row, flags + (is_mask << _MASK_AS_TARGET) + (bad_mask << _BAD_MASKS))
    first_ptr = statistics_ptr + tl.where(add != 0, _COUNTERS, out_row * len(totals))
    for column in tl.static_range(len(totals)):
        put(first_ptr + column, totals[column], scored >= 0, add)


def sum_losses(
    losses: Tensor,
    labels: Tensor,
    sizes: Tensor | None,
    vocabulary: int,
    roll: int,
    are_log_probs: bool,
    sums: Tensor | None,
) -> tuple:
    """As `ops/loss/labels.py` defines it. The three tensors are contiguous `[B, T]`."""
    rows, length = losses.shape
    out, result = statistics_outputs(labels, rows, 6 if sizes is None else 8, sums)
    _sum_losses_kernel[(rows,)](
        *(*out, losses, labels, sizes, length, vocabulary, roll, int(are_log_probs), int(sums is not None)),
        BLOCK=_BLOCK,
        **launch_options(4, 128),
    )
    return result
