"""Two passes over the labels: choosing those that count, and summing each row's losses."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.loss import probabilities
from tgmetrics_gpu.kernels.rowwise.flags import is_negative
from tgmetrics_gpu.kernels.rowwise.sums import Destination, new_destination, put_flags, put_statistic, quantize, split
from tgmetrics_gpu.kernels.runtime.launch import ceil_div, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_IGNORED, _LARGEST_LOSS = tl.constexpr(constants.IGNORED_LABEL), tl.constexpr(constants.LARGEST_LOSS)
_BAD_MASKS, _PROBABILITIES = tl.constexpr(constants.BAD_MASKS), tl.constexpr(constants.PROBABILITIES)
_ENOUGH_VALUES, _NEIGHBOURS = tl.constexpr(probabilities.ENOUGH_VALUES), tl.constexpr(probabilities.NEIGHBOURS)
_POSITIVE_LOG_PROB, _TOLERANCE = tl.constexpr(constants.POSITIVE_LOG_PROB), tl.constexpr(constants.LOG_PROB_TOLERANCE)
_MASK_AS_TARGET, _SHORTEST_MASK = tl.constexpr(constants.MASK_AS_TARGET), tl.constexpr(constants.SHORTEST_MASK)
_UNKNOWN_SIZE = tl.constexpr(constants.UNKNOWN_SIZE)
_OUTSIDE, _BAD_MASK = tl.constexpr(constants.OUTSIDE_LABEL), tl.constexpr(constants.BAD_MASK_LABEL)
_BLOCK = tl.constexpr(512)


class Strided(NamedTuple):
    """A `[B, T]` tensor with any strides, or None. Make it with `strided`."""

    first: Pointer
    row_stride: tl.int64
    column_stride: tl.int64


def strided(tensor: Tensor | None) -> Strided:
    return Strided(None, 0, 0) if tensor is None else Strided(tensor, *tensor.stride())


@triton.jit
def load_at(tensor: Strided, row: tl.tensor, column: tl.tensor, live: tl.tensor) -> tl.tensor:
    """0 where a lane is not `live`."""
    return tl.load(tensor.first + row * tensor.row_stride + column * tensor.column_stride, mask=live, other=0)


@kernel
def _select_kernel(
    out_ptr: tl.tensor,
    labels: Strided,
    mask: Strided,
    sample_mask: Strided,
    tokens: tl.int64,
    length: tl.int64,
    shift: tl.int32,
    has_ignore_index: tl.int32,
    ignore_index: tl.int64,
) -> None:
    token = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    row, column = token // length, token % length + shift
    counts = (token < tokens) & (column < length)
    label = load_at(labels, row, column, counts).to(tl.int64)
    counts = counts & (tl.where(label == ignore_index, has_ignore_index, 0) == 0)
    bad = tl.zeros([_BLOCK], tl.int1)
    if mask.first is not None:
        own = load_at(mask, row, column - shift, token < tokens)
        counts = counts & (own != 0) & (load_at(mask, row, column, counts) != 0)
        bad = is_negative(own)
    if sample_mask.first is not None:
        counts = counts & (load_at(sample_mask, row, column, counts) != 0)
        bad |= is_negative(load_at(sample_mask, row, column - shift, token < tokens))
    label = tl.where(counts, tl.where(label < 0, _OUTSIDE, label), _IGNORED)
    tl.store(out_ptr + token, tl.where(bad, _BAD_MASK, label), mask=token < tokens)


def select(
    labels: Tensor, mask: Tensor | None, sample_mask: Tensor | None, shift: bool, ignore_index: int | None
) -> Tensor:
    """As `ops/loss/labels.py` defines it. All tensors are `[B, T]`, with any strides."""
    out = new_buffer(labels, *labels.shape)
    tensors, ignored = map(strided, (labels, mask, sample_mask)), (ignore_index is not None, ignore_index or 0)
    launch = _select_kernel[(ceil_div(out.numel(), _BLOCK.value),)]
    launch(out, *tensors, out.numel(), out.shape[1], shift, *ignored, **launch_options(4, 128))
    return out


@triton.jit
def _neighbours_agree(losses_ptr: tl.tensor, labels_ptr: tl.tensor, position: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Whether every token that counts in this position's block of the batch has a negated loss."""
    at = position // _NEIGHBOURS * _NEIGHBOURS + tl.arange(0, _NEIGHBOURS)
    counted = tl.load(labels_ptr + at, mask=at < size, other=_IGNORED) != _IGNORED
    return tl.min((tl.load(losses_ptr + at, mask=counted, other=-1.0) < 0).to(tl.int32), 0) != 0


@kernel
def _sum_losses_kernel(
    to: Destination,
    losses_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    length: tl.int32,
    vocabulary: tl.int32,
    roll: tl.int32,
    are_log_probs: tl.int32,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    high, low = tl.zeros([_BLOCK], tl.int64), tl.zeros([_BLOCK], tl.int64)
    tokens, infinite = tl.zeros([_BLOCK], tl.int32), tl.zeros([_BLOCK], tl.int32)
    nans, out_of_range = tl.zeros([_BLOCK], tl.int32), tl.zeros([_BLOCK], tl.int32)
    negated, positive = tl.zeros([_BLOCK], tl.int32), tl.zeros([_BLOCK], tl.int32)
    text_bytes, unknown = tl.zeros([_BLOCK], tl.int64), tl.zeros([_BLOCK], tl.int32)
    largest = tl.zeros([_BLOCK], tl.int64)
    base = 0
    while base < length:
        at = base + tl.arange(0, _BLOCK)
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
        high_bits, low_bits = split(quantize(tl.where(loss <= _LARGEST_LOSS, loss, 0.0).to(tl.float64)))
        high += high_bits
        low += low_bits
        tokens += (label != _IGNORED).to(tl.int32)
        infinite += (loss > _LARGEST_LOSS).to(tl.int32)
        nans += (loss != loss).to(tl.int32)
        out_of_range += (label >= vocabulary).to(tl.int32)
        largest = tl.maximum(largest, label)
        base += _BLOCK

    counted, largest_label, suspects = tl.sum(tokens, 0), tl.max(largest, 0), tl.sum(negated, 0).to(tl.int64)
    are_probabilities = 2 * suspects > counted
    if are_probabilities & (suspects * (vocabulary - 1) < _ENOUGH_VALUES):
        all_tokens = tl.num_programs(0).to(tl.int64) * length
        are_probabilities = _neighbours_agree(losses_ptr, labels_ptr, row * length, all_tokens)
    is_mask = (are_log_probs != 0) & (largest_label == 1) & (counted >= _SHORTEST_MASK)
    flags = tl.minimum(counted, 1) | (tl.minimum(tl.sum(positive, 0), 1) << _POSITIVE_LOG_PROB)
    flags |= (are_probabilities.to(tl.int32) << _PROBABILITIES) | (is_mask.to(tl.int32) << _MASK_AS_TARGET)
    flags |= (largest_label == _BAD_MASK).to(tl.int32) << _BAD_MASKS

    totals = tl.sum(high, 0), tl.sum(low, 0), counted, tl.sum(infinite, 0), tl.sum(nans, 0), tl.sum(out_of_range, 0)
    if sizes_ptr is not None:
        totals += (tl.sum(text_bytes, 0), tl.sum(unknown, 0))  # type: ignore[assignment]
    block = tl.zeros([1], tl.int64)  # Adding it makes a block of one row.
    out_row, live = block + (row + roll) % tl.num_programs(0), block == 0
    put_flags(to, out_row, live, block + flags)
    for column in tl.static_range(len(totals)):
        put_statistic(to, out_row, live, column, block + totals[column])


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
    to, result = new_destination(labels, rows, 6 if sizes is None else 8, sums)
    launch = _sum_losses_kernel[(rows,)]
    launch(to, losses, labels, sizes, length, vocabulary, roll, are_log_probs, **launch_options(4, 128))
    return result
