"""Fixed-point rounding, and adding rows of statistics to a metric's sums."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.runtime.launch import ceil_div, kernel, launch_options

_COUNTERS = tl.constexpr(constants.COUNTERS)
_SCALE, _LOW_BITS = tl.constexpr(2.0**constants.FRACTION_BITS), tl.constexpr(constants.LOW_BITS)
_LOW_MASK = tl.constexpr(2**constants.LOW_BITS - 1)
# Near this number float64 has no fraction bits, so adding it rounds to the nearest integer, and to even on a tie.
_ROUNDER = tl.constexpr(1.5 * 2.0**52)


@triton.jit
def ratio(numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    """The quotient in float64, or 0 where the denominator is 0."""
    return tl.where(denominator == 0, 0.0, numerator.to(tl.float64) / tl.where(denominator == 0, 1, denominator))


@triton.jit
def nearest_integer(values: tl.tensor) -> tl.tensor:
    """Of float64 values below 2^51, and the even one on a tie."""
    return ((values + _ROUNDER) - _ROUNDER).to(tl.int64)


@triton.jit
def quantize(values: tl.tensor) -> tl.tensor:
    """float64 values in fixed point."""
    return nearest_integer(values * _SCALE)


@triton.jit
def split(quantized: tl.tensor) -> tl.tuple:
    return quantized >> _LOW_BITS, quantized & _LOW_MASK


@triton.jit
def put(out_ptr: tl.tensor, values: tl.tensor, live: tl.tensor, add: tl.tensor) -> None:
    """Store the `live` values or, with `add`, add them to what is there."""
    if add != 0:
        tl.atomic_add(out_ptr, values.to(tl.int64), mask=live & (values != 0), sem="relaxed")
    else:
        tl.store(out_ptr, values.to(tl.int64), mask=live)


@kernel
def _add_up_kernel(
    total_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int32,
    flags_stride: tl.int64,
    stride_0: tl.int64,
    stride_1: tl.int64,
    add: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One program sums a few columns over all rows, so `total` needs no zeroing. The first ones count flags."""
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    is_counter, statistic = tl.program_id(0) * COLUMNS < _COUNTERS, (column - _COUNTERS)[None, :]
    partial = tl.zeros([ROWS, COLUMNS], tl.int64)
    base = tl.zeros([], tl.int64)
    while base < rows:
        row = base + tl.arange(0, ROWS)[:, None]
        if is_counter:
            partial += (tl.load(flags_ptr + row * flags_stride, mask=row < rows, other=0) >> column[None, :]) & 1
        else:
            live = (row < rows) & (statistic < size)
            partial += tl.load(statistics_ptr + row * stride_0 + statistic * stride_1, mask=live, other=0)
        base += ROWS
    total = tl.sum(partial, 0)
    tl.store(total_ptr + column, total, mask=column < size + _COUNTERS)
    tl.atomic_add(sums_ptr + column, total, mask=total * add != 0, sem="relaxed")


def statistics_outputs(like: Tensor, rows: int, size: int, sums: Tensor | None) -> tuple[tuple[Tensor, Tensor], tuple]:
    """Where a kernel puts flags and statistics, and what its launcher returns: those two, or nothing given `sums`."""
    if sums is not None:
        return (sums, sums), ()
    out = like.new_empty(rows, dtype=torch.int64), like.new_empty(rows, size, dtype=torch.int64)
    return out, out


def add_up(flags: Tensor, statistics: Tensor, sums: Tensor | None) -> Tensor:
    """How many of the `[B]` flags have each bit, then the sum of `[B, size]` statistics. Also added to any `sums`."""
    rows, size = statistics.shape
    total = flags.new_empty(constants.COUNTERS + size)
    _add_up_kernel[(ceil_div(constants.COUNTERS + size, 4),)](
        *(total, total if sums is None else sums, flags, statistics, rows, size),
        *(flags.stride(0), *statistics.stride(), int(sums is not None)),
        ROWS=256,
        COLUMNS=4,
        **launch_options(4, 128),
    )
    return total
