"""Each row's flags, from those of its prediction and its references. One program serves one row.

Kernels that do this take a *selection*: the sample mask, its stride, how many rows each of its entries stands
for, and the flags of a row that has a reference.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import kernel, launch_options

_BAD_MASKS = tl.constexpr(1 << constants.BAD_MASKS)
_NO_REFERENCE = tl.constexpr(1 << constants.NO_REFERENCE)


@triton.jit
def is_selected(sample_mask_ptr: tl.tensor, stride: tl.tensor, group: tl.tensor, row: tl.tensor) -> tl.tuple:
    """0 if the sample mask leaves the row out, else 1; and the row's flags for that mask."""
    selected, flags = tl.full([], 1, tl.int32), tl.full([], 0, tl.int32)
    if sample_mask_ptr is not None:
        mask = tl.load(sample_mask_ptr + row // group * stride)
        selected, flags = (mask != 0).to(tl.int32), tl.where(is_negative(mask), _BAD_MASKS, 0)
    return selected, flags


@triton.jit
def row_flags(text_flags: tl.tensor, references: tl.tensor, scored_flags: tl.tensor, selected: tl.tensor) -> tl.tensor:
    """`text_flags` are those of all the row's texts together, and `references` counts those that have a token."""
    return (text_flags | tl.where(references > 0, scored_flags, _NO_REFERENCE)) * selected


@triton.jit
def is_negative(mask: tl.tensor) -> tl.tensor:
    """Where a mask of any dtype is below 0, as an additive one is."""
    negative = tl.full(mask.shape, 0, tl.int1)
    if mask.dtype.is_int_signed():
        negative = mask < 0
    return negative


@kernel
def _flags_kernel(
    out_ptr: tl.tensor,
    pred_flags_ptr: tl.tensor,
    ref_flags_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    sample_mask_ptr: tl.tensor,
    sample_mask_stride: tl.int64,
    sample_mask_group: tl.int32,
    scored_flags: tl.int32,
    references: tl.int32,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    flags = tl.load(pred_flags_ptr + row).to(tl.int32)
    present = 0
    reference = 0
    while reference < references:
        flags |= tl.load(ref_flags_ptr + row * references + reference).to(tl.int32)
        present += (tl.load(ref_lengths_ptr + row * references + reference) > 0).to(tl.int32)
        reference += 1
    selected, mask_flags = is_selected(sample_mask_ptr, sample_mask_stride, sample_mask_group, row)
    tl.store(out_ptr + row, row_flags(flags | mask_flags, present, scored_flags, selected))


def selection_arguments(selection: tuple, rows: int) -> tuple:
    """From `ops.flags.Selection`. Every field is unpacked, so that a new one fails here until the kernels know it."""
    mask, _ids, _group, scored_flags = selection  # Rows with ids are deduplicated later, at `compute`.
    if mask is None:
        return None, 0, 1, scored_flags
    return mask, mask.stride(0), rows // mask.shape[0], scored_flags


def merge(pred_flags: Tensor, ref_flags: Tensor, ref_lengths: Tensor, selection: tuple) -> Tensor:
    """`[B]` flags from the predictions' `[B]` and the references' `[B, R]`."""
    out, (rows, references) = torch.empty_like(pred_flags), ref_lengths.shape
    arguments = selection_arguments(selection, rows)
    _flags_kernel[(rows,)](out, pred_flags, ref_flags, ref_lengths, *arguments, references, **launch_options(1))
    return out
