"""From each pair's values to each row's statistics, as `ops/per_pair.py` defines them.

One program serves one row, and each lane one value. The *output* is as in `overlap.py`, and its plan holds the number
of values, whether they are real, and the n-gram order.
"""

import functools
import importlib
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import constants_on, kernel, launch_options
from tgmetrics_gpu.kernels.flags import is_selected, row_flags, selection_arguments
from tgmetrics_gpu.kernels.overlap import LANES, put_flags
from tgmetrics_gpu.kernels.sums import put, split, statistics_outputs

_FRACTION_BITS = tl.constexpr(constants.FRACTION_BITS)


@triton.jit
def quantized_share(part: tl.tensor, whole: tl.tensor) -> tl.tensor:
    """The quotient of two counts in fixed point, or 0 for 0 of 0."""
    return ((part.to(tl.int64) << _FRACTION_BITS) + (whole >> 1)) // tl.maximum(whole, 1)


@triton.jit
def in_lanes(values: tl.tuple) -> tl.tensor:
    """A pair's values as int64, one in each of the first lanes."""
    lanes = tl.zeros([LANES], tl.int64)
    for nth in tl.static_range(len(values)):
        lanes = tl.where(tl.arange(0, LANES) == nth, values[nth].to(tl.int64), lanes)
    return lanes


@triton.jit
def read_order(plan_ptr: tl.tensor) -> tl.tensor:
    return tl.load(plan_ptr + 2).to(tl.int32)


@triton.jit
def keep_best(best: tl.tensor, present: tl.tensor, values: tl.tensor, ref_length: tl.tensor) -> tl.tensor:
    """The best values after one more reference. `present` counts the earlier ones that have a token."""
    return tl.where(present > 0, tl.where(ref_length > 0, tl.maximum(best, values), best), values)


@triton.jit
def put_row(plan_ptr: tl.tensor, output: tl.tuple, row: tl.tensor, flags: tl.tensor, best: tl.tensor) -> None:
    nth, values, real = tl.arange(0, LANES), tl.load(plan_ptr), tl.load(plan_ptr + 1)
    out_ptr = put_flags(output, row, nth, flags)
    high, low = split(best)
    put(out_ptr + nth, tl.where(real != 0, high, best), nth < values, output[3])
    put(out_ptr + values + nth, low, nth < values * real, output[3])


@kernel
def _per_pair_kernel(
    values_ptr: tl.tensor,
    pred_flags_ptr: tl.tensor,
    ref_flags_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    references: tl.int32,
    sample_mask_ptr: tl.tensor,
    sample_mask_stride: tl.int64,
    sample_mask_group: tl.int32,
    scored_flags: tl.int32,
    plan_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    row_size: tl.int32,
    add: tl.int32,
) -> None:
    row, nth, values = tl.program_id(0).to(tl.int64), tl.arange(0, LANES), tl.load(plan_ptr)
    selected, mask_flags = is_selected(sample_mask_ptr, sample_mask_stride, sample_mask_group, row)
    flags, best = tl.load(pred_flags_ptr + row).to(tl.int32), tl.zeros([LANES], tl.int64)
    present = 0
    pair = row * references
    while pair < (row + selected) * references:
        ref_length = tl.load(ref_lengths_ptr + pair).to(tl.int32)
        found = tl.load(values_ptr + pair * values + nth, mask=nth < values, other=0)
        best = keep_best(best, present, found, ref_length)
        present += tl.minimum(ref_length, 1)
        flags |= tl.load(ref_flags_ptr + pair).to(tl.int32)
        pair += 1
    output = (flags_ptr, statistics_ptr, row_size, add)
    put_row(plan_ptr, output, row, row_flags(flags | mask_flags, 1, scored_flags, selected), best)


@functools.cache
def short_values_of(metric: str) -> Any:
    """The Triton function that gives a metric's values in `short.py`, from two packed rows and the n-gram order."""
    return importlib.import_module(f"tgmetrics_gpu.kernels.{metric}").short_values


def output_arguments(spec: Any, like: Tensor, rows: int, sums: Tensor | None) -> tuple[tuple, tuple]:
    """The output for an `ops.per_pair.PairSpec`, and what the launcher returns."""
    plan = constants_on(like.device, (spec.values, int(spec.real), spec.order), torch.int64)
    out, result = statistics_outputs(like, rows, spec.size, sums)
    return (plan, *out, spec.size, int(sums is not None)), result


def finish(values: Tensor, flags: tuple[Tensor, ...], selection: tuple, spec: Any, sums: Tensor | None) -> tuple:
    """`finish_pairs`, as `ops/per_pair.py` defines it."""
    rows, references, _ = values.shape
    output, result = output_arguments(spec, values, rows, sums)
    arguments = *flags, references, *selection_arguments(selection, rows), *output
    _per_pair_kernel[(rows,)](values, *arguments, **launch_options(1, 128))
    return result
