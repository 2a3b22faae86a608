"""From each pair's values to each row's statistics, as `ops/per_pair.py` defines them. Each lane serves one row."""

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import kernel
from tgmetrics_gpu.kernels.finish import ROWS, finish_rows, open_rows, put_column, put_fixed

_FRACTION_BITS = tl.constexpr(constants.FRACTION_BITS)


@triton.jit
def quantized_share(part: tl.tensor, whole: tl.tensor) -> tl.tensor:
    """The quotient of two counts in fixed point, or 0 for 0 of 0."""
    return ((part.to(tl.int64) << _FRACTION_BITS) + (whole >> 1)) // tl.maximum(whole, 1)


@triton.jit
def keep_best(best: tl.tensor, present: tl.tensor, values: tl.tensor, ref_length: tl.tensor) -> tl.tensor:
    """The best values after one more reference. `present` counts the earlier ones that have a token."""
    return tl.where(present > 0, tl.where(ref_length > 0, tl.maximum(best, values), best), values)


@kernel
def _per_pair_kernel(
    flags_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int32,
    add: tl.int32,
    values_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    references: tl.int32,
    values: tl.int32,
    real: tl.int32,
) -> None:
    output = (flags_ptr, out_ptr, rows, size, add)
    row, scored = open_rows(output)
    nth = 0
    while nth < values:
        best, present = tl.zeros([ROWS], tl.int64), tl.zeros([ROWS], tl.int64)
        reference = 0
        while reference < references:
            pair = row * references + reference
            ref_length = tl.load(ref_lengths_ptr + pair, mask=scored, other=0)
            best = keep_best(best, present, tl.load(values_ptr + pair * values + nth, mask=scored, other=0), ref_length)
            present += tl.minimum(ref_length, 1)
            reference += 1
        if real != 0:
            put_fixed(output, row, scored, nth, values, best)
        else:
            put_column(output, row, scored, nth, best)
        nth += 1


def finish(flags: Tensor, values: Tensor, ref_lengths: Tensor, real: bool, sums: Tensor | None) -> tuple:
    size = values.shape[2] * (1 + real)
    return finish_rows(_per_pair_kernel, flags, size, sums, values, ref_lengths, *values.shape[1:], int(real))
