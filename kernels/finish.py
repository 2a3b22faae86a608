"""The last launch of an update, which turns counts into statistics. Each lane serves one row.

Such a kernel's first five arguments are its *output*: the rows' flags, where the statistics go, the number of rows, the
size of a row of statistics, and whether to `add`. With `add` they go to a metric's sums, and so do the flags.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import Kernel, ceil_div, launch_options
from tgmetrics_gpu.kernels.sums import split

ROWS = tl.constexpr(32)
_COUNTERS, _SCORED = tl.constexpr(constants.COUNTERS), tl.constexpr(1 << constants.SCORED)


@triton.jit
def open_rows(output: tl.tuple) -> tl.tuple:
    """This program's rows, and which of them are scored. No other row need be read. Call it once: it counts flags."""
    flags_ptr, out_ptr, rows, _size, add = output
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    flags = tl.load(flags_ptr + row, mask=row < rows, other=0).to(tl.int32)
    if add != 0:
        bit = tl.arange(0, _COUNTERS)
        counts = tl.sum((flags[None, :] >> bit[:, None]) & 1, 1).to(tl.int64)
        tl.atomic_add(out_ptr + bit, counts, mask=counts != 0, sem="relaxed")
    return row, (flags & _SCORED) != 0


@triton.jit
def sum_columns(values_ptr: tl.tensor, row: tl.tensor, scored: tl.tensor, columns: tl.tensor) -> tl.tuple:
    """For each scored row of `[B, columns]` int64 values: their sum, and how many of them are not 0."""
    total, present = tl.zeros([ROWS], tl.int64), tl.zeros([ROWS], tl.int64)
    column = 0
    while column < columns:
        values = tl.load(values_ptr + row * columns + column, mask=scored, other=0)
        total, present = total + values, present + (values != 0).to(tl.int64)
        column += 1
    return total, present


@triton.jit
def put_column(output: tl.tuple, row: tl.tensor, scored: tl.tensor, column: tl.tensor, values: tl.tensor) -> None:
    """One statistic of each row. A row that is not scored gets 0."""
    _flags_ptr, out_ptr, rows, size, add = output
    kept = tl.where(scored, values.to(tl.int64), 0)
    if add != 0:
        tl.atomic_add(out_ptr + _COUNTERS + column, tl.sum(kept, 0), sem="relaxed")
    else:
        tl.store(out_ptr + row * size + column, kept, mask=row < rows)


@triton.jit
def put_fixed(
    output: tl.tuple, row: tl.tensor, scored: tl.tensor, nth: tl.tensor, results: tl.tensor, quantized: tl.tensor
) -> None:
    """The `nth` of a row's `results` fixed-point values, in the two columns that `ops.fixed.split` gives it."""
    high, low = split(quantized.to(tl.int64))
    put_column(output, row, scored, nth, high)
    put_column(output, row, scored, results + nth, low)


def finish_rows(kernel: Kernel, flags: Tensor, size: int, sums: Tensor | None, *arguments: Any) -> tuple:
    """Launch such a kernel. Returns the flags and the `[B, size]` statistics, or nothing if they went to `sums`."""
    rows = flags.shape[0]
    out = flags.new_empty(rows, size) if sums is None else sums
    output, options = (flags, out, rows, size, int(sums is not None)), launch_options(1, 128, fuse=False)
    kernel[(ceil_div(rows, ROWS.value),)](*output, *arguments, **options)
    return (flags, out) if sums is None else ()
