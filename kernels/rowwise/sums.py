"""Fixed-point rounding, and adding rows of statistics to a metric's sums."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.runtime.launch import ceil_div, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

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
    """The high and the low bits, which are summed as two statistics."""
    return quantized >> _LOW_BITS, quantized & _LOW_MASK


class Destination(NamedTuple):
    """Where a kernel puts its rows: in `[B]` flags and `[B, size]` statistics or, with `add`, in a metric's sums."""

    flags: Pointer
    statistics: Pointer
    size: tl.int32
    add: tl.int32


def new_destination(like: Tensor, rows: int, size: int, sums: Tensor | None) -> tuple[Destination, tuple]:
    """Also what the launcher returns: the flags and statistics, or nothing if they are added to `sums`."""
    if sums is not None:
        return Destination(sums, sums, size, True), ()
    out = new_buffer(like, rows), new_buffer(like, rows, size)
    return Destination(*out, size, False), out


@triton.jit
def put_flags(to: Destination, row: tl.tensor, live: tl.tensor, flags: tl.tensor) -> None:
    """For a block of rows. Those that are not `live` must have flags of 0."""
    if to.add != 0:
        bit = tl.arange(0, _COUNTERS)
        found = tl.sum((flags[None, :] >> bit[:, None]) & 1, 1).to(tl.int64)
        tl.atomic_add(to.flags + bit, found, mask=found != 0, sem="relaxed")
    else:
        tl.store(to.flags + row, flags, mask=live)


@triton.jit
def put_statistic(to: Destination, row: tl.tensor, live: tl.tensor, column: tl.tensor, value: tl.tensor) -> None:
    """For a block of rows. Those that are not `live` must have the value 0."""
    if to.add != 0:
        total = tl.sum(value.to(tl.int64), 0)
        tl.atomic_add(to.statistics + _COUNTERS + column, total, mask=total != 0, sem="relaxed")
    else:
        tl.store(to.statistics + row * to.size + column, value.to(tl.int64), mask=live)


class Table(NamedTuple):
    """Rows to add up. Their first COUNTERS columns are the bits of their flags, and the rest their statistics."""

    flags: Pointer
    flags_stride: tl.int64
    statistics: Pointer
    stride_0: tl.int64
    stride_1: tl.int64
    size: tl.int32


@triton.jit
def column_sums(table: Table, start: tl.tensor, stop: tl.tensor, column: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Of the rows from `start` to `stop`, taken `ROWS` at a time."""
    bit, statistic = column[None, :], (column - _COUNTERS)[None, :]
    partial = tl.zeros([ROWS, column.shape[0]], tl.int64)
    while start < stop:
        row = start + tl.arange(0, ROWS)[:, None]
        flags = tl.load(table.flags + row * table.flags_stride, mask=row < stop, other=0)
        live = (row < stop) & (statistic >= 0) & (statistic < table.size)
        values = tl.load(table.statistics + row * table.stride_0 + statistic * table.stride_1, mask=live, other=0)
        partial += tl.where(statistic < 0, (flags >> (bit % _COUNTERS)) & 1, values)
        start += ROWS
    return tl.sum(partial, 0)


@kernel
def _add_up_kernel(
    total_ptr: tl.tensor, sums_ptr: tl.tensor, add: tl.int32, table: Table, rows: tl.int64, COLUMNS: tl.constexpr
) -> None:
    """One program sums a few columns over all rows, so `total` needs no zeroing."""
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    total = column_sums(table, tl.zeros([], tl.int64), rows, column, 256)
    tl.store(total_ptr + column, total, mask=column < table.size + _COUNTERS)
    tl.atomic_add(sums_ptr + column, total, mask=total * add != 0, sem="relaxed")


def add_up(flags: Tensor, statistics: Tensor, sums: Tensor | None) -> Tensor:
    """As `ops/rowwise/sums.py` defines it."""
    rows, size = statistics.shape
    total = new_buffer(flags, constants.COUNTERS + size)
    table = Table(flags, flags.stride(0), statistics, statistics.stride(0), statistics.stride(1), size)
    launch = _add_up_kernel[(ceil_div(total.shape[0], 4),)]
    launch(total, total if sums is None else sums, sums is not None, table, rows, COLUMNS=4, **launch_options(4, 128))
    return total
