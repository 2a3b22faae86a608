"""Adding rows of statistics to a metric's sums, and making such rows of token losses."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import ceil_div, kernel, launch_options

_COUNTERS, _LARGEST_LOSS = tl.constexpr(constants.COUNTERS), tl.constexpr(constants.LARGEST_LOSS)
_SCALE, _LOW_BITS = tl.constexpr(2.0**constants.FRACTION_BITS), tl.constexpr(constants.LOW_BITS)
_LOW_MASK = tl.constexpr(2**constants.LOW_BITS - 1)
# Near this number float64 has no fraction bits, so adding it rounds to the nearest integer, and to even on a tie.
_ROUNDER = tl.constexpr(1.5 * 2.0**52)
_ROWS, _TOKENS = 64, 512


@triton.jit
def quantize(values: tl.tensor) -> tl.tensor:
    """float64 values in fixed point, still as float64."""
    return (values * _SCALE + _ROUNDER) - _ROUNDER


@triton.jit
def split(quantized: tl.tensor) -> tl.tuple:
    return quantized >> _LOW_BITS, quantized & _LOW_MASK


@kernel
def _add_up_kernel(
    sums_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int32,
    flags_stride: tl.int64,
    stride_0: tl.int64,
    stride_1: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """The first column of programs counts the notes, and each further one adds as many statistics."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    lane, part = tl.arange(0, _COUNTERS), tl.program_id(1)
    if part == 0:
        values = (tl.load(flags_ptr + row * flags_stride, mask=row < rows, other=0) >> lane[None, :]) & 1
    else:
        column = (part - 1) * _COUNTERS + lane[None, :]
        values = tl.load(
            statistics_ptr + row * stride_0 + column * stride_1, mask=(row < rows) & (column < size), other=0
        )
    total = tl.sum(values, 0)
    tl.atomic_add(sums_ptr + part * _COUNTERS + lane, total, mask=total != 0, sem="relaxed")


def add_up(sums: Tensor, flags: Tensor, statistics: Tensor) -> None:
    """Add to `sums`: how many of the `[B]` flags have each bit, then the sum of `[B, size]` statistics."""
    rows, size = statistics.shape
    _add_up_kernel[(ceil_div(rows, _ROWS), 1 + ceil_div(size, constants.COUNTERS))](
        *(sums, flags, statistics, rows, size, flags.stride(0), *statistics.stride()),
        ROWS=_ROWS,
        **launch_options(4, 128),
    )


@kernel
def _tally_kernel(
    out_ptr: tl.tensor,
    losses_ptr: tl.tensor,
    target_ptr: tl.tensor,
    counted_ptr: tl.tensor,
    length: tl.int32,
    vocabulary: tl.int32,
    target_stride_0: tl.int64,
    target_stride_1: tl.int64,
    counted_stride_0: tl.int64,
    counted_stride_1: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    high, low = tl.zeros([BLOCK], tl.int64), tl.zeros([BLOCK], tl.int64)
    tokens, infinite = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    not_numbers, outside = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    base = 0
    while base < length:
        at = (base + tl.arange(0, BLOCK)).to(tl.int64)
        loss = tl.load(losses_ptr + row * length + at, mask=at < length, other=0.0)
        target = tl.load(target_ptr + row * target_stride_0 + at * target_stride_1, mask=at < length, other=0)
        counted = tl.load(counted_ptr + row * counted_stride_0 + at * counted_stride_1, mask=at < length, other=0) != 0
        parts = split(quantize(tl.where(loss <= _LARGEST_LOSS, loss, 0.0).to(tl.float64)).to(tl.int64))
        high += parts[0]
        low += parts[1]
        tokens += counted.to(tl.int32)
        infinite += (loss > _LARGEST_LOSS).to(tl.int32)
        not_numbers += (loss != loss).to(tl.int32)
        outside += (counted & ((target < 0) | (target >= vocabulary))).to(tl.int32)
        base += BLOCK
    totals = (tl.max(tl.minimum(tokens, 1), 0), tl.sum(high, 0), tl.sum(low, 0), tl.sum(tokens, 0))
    totals = totals + (tl.sum(infinite, 0), tl.sum(not_numbers, 0), tl.sum(outside, 0))  # type: ignore[assignment]
    for column in tl.static_range(7):
        tl.store(out_ptr + row * 7 + column, totals[column])


def tally_losses(losses: Tensor, target: Tensor, counted: Tensor, vocabulary: int) -> Tensor:
    """`[B, 7]` from contiguous `[B, T]` losses: whether any token counts, then perplexity's statistics."""
    rows, length = losses.shape
    out = torch.empty(rows, 7, dtype=torch.int64, device=losses.device)
    _tally_kernel[(rows,)](
        *(out, losses, target, counted, length, vocabulary, *target.stride(), *counted.stride()),
        BLOCK=_TOKENS,
        **launch_options(4, 128),
    )
    return out
