"""Row packing: apply masks, cut at EOS, drop special ids, and move what is left to the front."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import kernel, launch_options

# (positions a step, warps). A longer row takes several steps.
_NARROW = (64, 1)
_WIDE = (512, 4)

_KEPT, _UNKNOWN = tl.constexpr(constants.KEPT), tl.constexpr(constants.UNKNOWN)
_LATE_TOKENS, _UNKNOWN_TOKENS = tl.constexpr(constants.LATE_TOKENS), tl.constexpr(constants.UNKNOWN_TOKENS)


@triton.jit
def _is_among(ids: tl.tensor, specials_ptr: tl.tensor, count: tl.tensor) -> tl.tensor:
    found = tl.zeros(ids.shape, tl.int1)
    i = 0
    while i < count:
        found = found | (ids == tl.load(specials_ptr + i))
        i += 1
    return found


@triton.jit
def read_ids(
    ids_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    strides: tl.tuple,
    column: tl.tensor,
    live: tl.tensor,
    specials_ptr: tl.tensor,
    eos_count: tl.tensor,
    drop_count: tl.tensor,
) -> tl.tuple:
    """The ids in these columns of a row; which of them are an EOS; and which are neither that, masked nor dropped."""
    raw = tl.load(ids_ptr + column.to(tl.int64) * strides[0], mask=live, other=0)
    ids = raw.to(tl.int64)
    if mask_ptr is not None:
        live = live & (tl.load(mask_ptr + column.to(tl.int64) * strides[1], mask=live, other=0) != 0)
    eos = live & _is_among(ids, specials_ptr, eos_count)
    dropped = _is_among(ids, specials_ptr + eos_count, drop_count)
    if raw.dtype.is_int_signed():
        dropped = dropped | (ids < 0)
    return ids, eos, live & (eos == 0) & (dropped == 0)


@kernel
def _pack_kernel(
    ids_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    skip_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    vocabulary_ptr: tl.tensor,
    specials_ptr: tl.tensor,
    tokens_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    vocabulary: tl.int32,
    slots: tl.int32,
    width: tl.int32,
    ids_stride_0: tl.int64,
    ids_stride_1: tl.int64,
    ids_stride_2: tl.int64,
    mask_stride_0: tl.int64,
    mask_stride_1: tl.int64,
    mask_stride_2: tl.int64,
    eos_count: tl.int32,
    drop_count: tl.int32,
    keep_eos: tl.int32,
    leading_eos_ends: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    if offsets_ptr is None:
        start = row * width
        size = width
        ids_at = (row // slots) * ids_stride_0 + (row % slots) * ids_stride_1
        mask_at = (row // slots) * mask_stride_0 + (row % slots) * mask_stride_1
    else:
        start = tl.load(offsets_ptr + row)
        size = (tl.load(offsets_ptr + row + 1) - start).to(tl.int32)
        ids_at = start * ids_stride_2
        mask_at = start * mask_stride_2
    ids_ptr += ids_at
    if mask_ptr is not None:
        mask_ptr += mask_at

    length = 0
    late = 0
    unknown = 0
    end = size  # the column of the EOS that ends the row, once it is found
    base = 0
    while base < size:
        column = base + tl.arange(0, BLOCK)
        live = column < size
        if skip_ptr is not None:
            live = live & (column >= tl.load(skip_ptr + row))
        strides = ids_stride_2, mask_stride_2
        ids, eos, real = read_ids(ids_ptr, mask_ptr, strides, column, live, specials_ptr, eos_count, drop_count)
        if vocabulary_ptr is not None:
            fate = tl.load(vocabulary_ptr + ids, mask=real & (ids >= 0) & (ids < vocabulary), other=0)
            fate = tl.where(real & (ids >= vocabulary), _UNKNOWN, fate)
            real = fate == _KEPT

        before = length + tl.cumsum(real.to(tl.int32), 0) - real.to(tl.int32)
        ends = eos & (before + leading_eos_ends > 0)
        end = tl.minimum(end, tl.min(tl.where(ends, column, size), 0))
        keep = (real | ends) & (column < end + keep_eos)
        tl.store(tokens_ptr + start + before, ids, mask=keep)

        # One reduction serves both counts, which are at most BLOCK.
        counts = tl.sum(keep.to(tl.int32) + ((real & (column > end)).to(tl.int32) << 16), 0)
        length += counts & 0xFFFF
        late += counts >> 16
        if vocabulary_ptr is not None:
            unknown |= tl.max(tl.where((fate == _UNKNOWN) & (column < end), _UNKNOWN_TOKENS, 0), 0)
        base += BLOCK

    tl.store(starts_ptr + row, start)
    tl.store(lengths_ptr + row, length)
    tl.store(marks_ptr + row, (tl.where(late > 0, _LATE_TOKENS, 0) | unknown).to(tl.uint8))


def block_for(width: int) -> tuple[int, int]:
    """The specialisation that packs rows of this width."""
    return _NARROW if width <= 2 * _NARROW[0] else _WIDE


def pack(
    ids: Tensor,
    mask: Tensor | None,
    skip: Tensor | None,
    offsets: Tensor | None,
    vocabulary: Tensor | None,
    shape: tuple[int, ...],
    width: int,
    specials: Tensor,
    eos_count: int,
    keep_eos: bool,
    leading_eos_ends: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Pack `ids`, which is `[G, R, L]` with any strides, or flat with `offsets`.

    `specials` holds `eos_count` EOS ids, then the ids to drop. Returns the flat tokens and, for each
    row, its start, its length and its marks, in the given `shape`.
    """
    if offsets is None:
        rows, slots = ids.shape[0] * ids.shape[1], ids.shape[1]
    else:
        rows, slots = offsets.numel() - 1, 1
    tokens = ids.new_empty(ids.numel(), dtype=torch.int64)
    starts, lengths = tokens.new_empty(shape), tokens.new_empty(shape)
    marks = tokens.new_empty(shape, dtype=torch.uint8)
    block, warps = block_for(width)
    _pack_kernel[(rows,)](
        *(ids, mask, skip, offsets, vocabulary, specials, tokens, starts, lengths, marks),
        *(0 if vocabulary is None else len(vocabulary), slots, width),
        *(0, 0, *ids.stride())[-3:],
        *(0, 0, *(ids if mask is None else mask).stride())[-3:],
        *(eos_count, specials.numel() - eos_count, int(keep_eos), int(leading_eos_ends)),
        BLOCK=block,
        **launch_options(warps, 128),
    )
    return tokens, starts, lengths, marks
