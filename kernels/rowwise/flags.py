"""Each row's flags, from those of its prediction and its references. Each lane serves one row."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.runtime.launch import ceil_div, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_BAD_MASKS = tl.constexpr(1 << constants.BAD_MASKS)
_NO_ANSWER = tl.constexpr(1 << constants.NO_ANSWER)
_NO_REFERENCE = tl.constexpr(1 << constants.NO_REFERENCE)
ROWS = tl.constexpr(32)


@triton.jit
def is_negative(mask: tl.tensor) -> tl.tensor:
    """Where a mask of any dtype is below 0, as an additive one is."""
    negative = tl.full(mask.shape, 0, tl.int1)
    if mask.dtype.is_int_signed():
        negative = mask < 0
    return negative


class Selection(NamedTuple):
    """Which rows of a batch are scored. Make it with `selection_of`."""

    mask: Pointer
    mask_stride: tl.int64
    rows_per_entry: tl.int32
    scored_flags: tl.int32
    """The flags of a row that has a reference."""


class TextFlags(NamedTuple):
    """`ops.rowwise.flags.TextFlags`, with its sizes. Make it with `text_flags_of`."""

    preds: Pointer
    refs: Pointer
    ref_lengths: Pointer
    selection: Selection
    scores_empty: tl.int32
    rows: tl.int64
    references: tl.int32


@triton.jit
def row_flags(selection: Selection, row: tl.tensor, text_flags: tl.tensor, has_reference: tl.tensor) -> tl.tensor:
    """`text_flags` are those of all the row's texts together. A row that the sample mask leaves out gets 0."""
    flags = text_flags | tl.where(has_reference, selection.scored_flags, _NO_REFERENCE)
    if selection.mask is not None:
        mask = tl.load(selection.mask + row // selection.rows_per_entry * selection.mask_stride)
        flags = tl.where(mask != 0, flags | tl.where(is_negative(mask), _BAD_MASKS, 0), 0)
    return flags


@triton.jit
def merged_flags(flags: TextFlags, row: tl.tensor) -> tl.tensor:
    """The flags of a block of rows, all of which exist."""
    of_refs, present = tl.zeros(row.shape, tl.int32), tl.zeros(row.shape, tl.int32)
    reference = 0
    while reference < flags.references:
        of_refs |= tl.load(flags.refs + row * flags.references + reference).to(tl.int32)
        present |= tl.load(flags.ref_lengths + row * flags.references + reference).to(tl.int32)
        reference += 1
    present |= tl.where((of_refs & _NO_ANSWER) == 0, flags.scores_empty, 0)
    return row_flags(flags.selection, row, tl.load(flags.preds + row).to(tl.int32) | of_refs, present > 0)


@kernel
def _flags_kernel(out_ptr: tl.tensor, flags: TextFlags) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    tl.store(out_ptr + row, merged_flags(flags, tl.minimum(row, flags.rows - 1)), mask=row < flags.rows)


def selection_of(selection: Any, rows: int) -> Selection:
    """From an `ops.rowwise.flags.Selection`. Rows with ids are deduplicated later, at `compute`."""
    if (mask := selection.mask) is None:
        return Selection(None, 0, 1, selection.scored_flags)
    return Selection(mask, mask.stride(0), rows // mask.shape[0], selection.scored_flags)


def text_flags_of(flags: Any) -> TextFlags:
    rows, references = flags.refs.shape
    selection = selection_of(flags.selection, rows)
    return TextFlags(flags.preds, flags.refs, flags.ref_lengths, selection, flags.scores_empty, rows, references)


def merge(flags: Any) -> Tensor:
    """`merge_flags`, as `ops/rowwise/flags.py` defines it."""
    out = new_buffer(flags.preds, *flags.preds.shape)
    _flags_kernel[(ceil_div(out.shape[0], ROWS.value),)](out, text_flags_of(flags), **launch_options(1))
    return out
