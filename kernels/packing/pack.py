"""Row packing: apply masks, merge CTC frames, cut at EOS and before the answer, drop special ids, and close the gaps.

Every kernel that reads a user's ids does so through `select_tokens`, so an input option is implemented once.
Those kernels take the ids as a *source*: the arguments that `_pack_kernel` lists from `ids_ptr` to `status_size`.
`ops/packing/pack.py` builds them, and describes the table at `rule_ptr`.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options
from tgmetrics_gpu.kernels.words.characters import larger

_ORDINARY, _UNKNOWN = tl.constexpr(constants.ORDINARY), tl.constexpr(constants.UNKNOWN)
_BAD_PROMPT_LENGTH, _NO_ANSWER = tl.constexpr(1 << constants.BAD_PROMPT_LENGTH), tl.constexpr(1 << constants.NO_ANSWER)
_BAD_MASKS = tl.constexpr(1 << constants.BAD_MASKS)
NOT_FOUND = tl.constexpr(2**30)  # A column past the end of any row.


@triton.jit
def is_among(ids: tl.tensor, specials_ptr: tl.tensor, count: tl.tensor) -> tl.tensor:
    found = tl.zeros(ids.shape, tl.int1)
    i = 0
    while i < count:
        found = found | (ids == tl.load(specials_ptr + i))
        i += 1
    return found


@triton.jit
def _first(selected: tl.tensor, column: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(selected, column, NOT_FOUND), 0)


@triton.jit
def row_extent(source: tl.tuple, row: tl.tensor) -> tl.tuple:
    """Where a row starts among all rows laid end to end, and its number of ids."""
    offsets_ptr, width = source[3], source[7]
    if offsets_ptr is None:
        start, size = row * width, width
    else:
        start = tl.load(offsets_ptr + row)
        size = (tl.load(offsets_ptr + row + 1) - start).to(tl.int32)
    return start, size


@triton.jit
def _read_ids(source: tl.tuple, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """A row's ids at these columns; whether each is live: inside the row, and neither skipped nor masked; and flags."""
    ids_ptr, mask_ptr, skip_ptr, offsets_ptr, _status_ptr, _rule_ptr, texts, _width = source[:8]
    ids_strides, mask_strides, skip_group = source[8:11], source[11:14], source[14]
    start, size = row_extent(source, row)
    live, at = (column >= 0) & (column < size), column.to(tl.int64)
    if offsets_ptr is not None:
        at += start
    inside, flags = live, tl.full([], 0, tl.int32)
    if skip_ptr is not None:
        live = live & (column >= tl.load(skip_ptr + row // skip_group))
    outer, inner = row.to(tl.int32) // texts, row.to(tl.int32) % texts
    raw = tl.load(ids_ptr + outer * ids_strides[0] + inner * ids_strides[1] + at * ids_strides[2], mask=live, other=0)
    if mask_ptr is not None:
        mask_at = outer * mask_strides[0] + inner * mask_strides[1] + at * mask_strides[2]
        mask = tl.load(mask_ptr + mask_at, mask=inside, other=0)
        live = live & (mask != 0)
        if mask.dtype.is_int_signed():
            flags = tl.max(tl.where(mask < 0, _BAD_MASKS, 0), 0)
    return raw, live, flags


@triton.jit
def new_scan() -> tl.tuple:
    """What `select_tokens` carries from one block of a row to the next.

    That is the number of tokens kept, and how many of them go up to the last marker of an answer; and three columns:
    of the EOS, of the last live id, and of the first id after the prompt, which is -1 until that is known.
    """
    zero = tl.full([], 0, tl.int32)
    return zero, zero, zero + NOT_FOUND, zero - 1, zero - 1


@triton.jit
def select_tokens(source: tl.tuple, row: tl.tensor, column: tl.tensor, scan: tl.tuple) -> tl.tuple:
    """Decide which of up to 512 columns of a row are kept, given the `scan` of the columns before them.

    Returns the ids, whether each is kept, its position in the packed row, the new scan, and row flags.
    """
    skip_ptr, status_ptr, rule_ptr, skip_group, status_size = source[2], source[4], source[5], source[14], source[15]
    eos_count, drop_count = tl.load(rule_ptr).to(tl.int32), tl.load(rule_ptr + 1).to(tl.int32)
    keep_eos, leading_eos_ends = tl.load(rule_ptr + 2).to(tl.int32), tl.load(rule_ptr + 3).to(tl.int32)
    late_flag, unknown_flag = tl.load(rule_ptr + 4).to(tl.int32), tl.load(rule_ptr + 5).to(tl.int32)
    merge_repeats, specials_ptr = tl.load(rule_ptr + 6), rule_ptr + 12
    length, answer, end, last_live, begin = scan

    raw, live, flags = _read_ids(source, row, column)
    if skip_ptr is not None:
        skip = tl.load(skip_ptr + row // skip_group)
        flags |= tl.where((skip < 0) | (skip > row_extent(source, row)[1]), _BAD_PROMPT_LENGTH, 0)
    if merge_repeats != 0:
        follows_live = _read_ids(source, row, column - 1)[1]
        previous = tl.associative_scan(tl.where(follows_live, column - 1, last_live), 0, larger)
        last_live = tl.max(previous, 0)
        live = live & ((previous < 0) | (_read_ids(source, row, previous)[0] != raw))

    ids = raw.to(tl.int64)
    eos = live & is_among(ids, specials_ptr, eos_count)
    real = live & (eos == 0) & (is_among(ids, specials_ptr + eos_count, drop_count) == 0)
    if raw.dtype.is_int_signed():
        real = real & (ids >= 0)
    unknown = tl.zeros(ids.shape, tl.int1)
    if status_ptr is not None:
        prompt_start, prompt_end = tl.load(rule_ptr + 7), tl.load(rule_ptr + 8)
        if prompt_start >= 0:
            first = _first(real, column)
            opens = _first(real & (ids == prompt_start), column) == first
            begin = tl.where((begin < 0) & (first != NOT_FOUND), tl.where(opens, NOT_FOUND, 0), begin)
            begin = tl.minimum(begin, _first(real & (ids == prompt_end), column))
            real = real & (column >= begin)
        status = tl.load(status_ptr + ids, mask=real & (ids >= 0) & (ids < status_size), other=0)
        real, unknown = status == _ORDINARY, (status == _UNKNOWN) | (real & (ids >= status_size))

    place = length + tl.cumsum(real.to(tl.int32), 0) - real.to(tl.int32)
    ends = eos & (place + leading_eos_ends > 0)
    end = tl.minimum(end, _first(ends, column))
    keep = (real | ends) & (column < end + keep_eos)
    if status_ptr is None:
        if tl.load(rule_ptr + 10) != 0:
            answer = tl.max(tl.where(keep & (ids == tl.load(rule_ptr + 11)), place + 1, answer), 0)
    # One reduction gives three counts of ten bits: kept tokens, real ones after the EOS, and unknown ones before it.
    late, unknown = real & (column > end), unknown & (column < end)
    counts = tl.sum(keep.to(tl.int32) + (late.to(tl.int32) << 10) + (unknown.to(tl.int32) << 20), 0)
    flags |= tl.where(((counts >> 10) & 1023) > 0, late_flag, 0) | tl.where(counts >> 20 > 0, unknown_flag, 0)
    return ids, keep, place, (length + (counts & 1023), answer, end, last_live, begin), flags


@triton.jit
def before_answer(source: tl.tuple, length: tl.tensor, answer: tl.tensor) -> tl.tuple:
    """From the scan of a whole row: how many of its kept tokens are no part of the answer, and row flags."""
    is_missing = (tl.load(source[5] + 9) != 0) & (answer == 0)
    return tl.where(is_missing, length, answer), tl.where(is_missing, _NO_ANSWER, 0)


@triton.jit
def _move_to_front(tokens_ptr: tl.tensor, first: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr) -> None:
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        tl.debug_barrier()
        moved = tl.load(tokens_ptr + first + at, mask=at < length, other=0)
        tl.debug_barrier()
        tl.store(tokens_ptr + at, moved, mask=at < length)
        base += BLOCK


@triton.jit
def pack_row(source: tl.tuple, row: tl.tensor, tokens_ptr: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Write a row's kept tokens. Returns their number, its flags, and 1 if the last token is a kept EOS."""
    size = row_extent(source, row)[1]
    length, answer, end, last_live, begin = new_scan()
    flags = 0
    base = 0
    while (base < size) | (base == 0):  # A row of no ids can still have a flag.
        column = base + tl.arange(0, BLOCK)
        ids, keep, place, scan, found = select_tokens(source, row, column, (length, answer, end, last_live, begin))
        length, answer, end, last_live, begin = scan
        tl.store(tokens_ptr + place, ids, mask=keep)
        flags |= found
        base += BLOCK
    if source[4] is None:
        cut, answer_flags = before_answer(source, length, answer)
        length, flags = length - cut, flags | answer_flags
        _move_to_front(tokens_ptr, cut, tl.where(cut > 0, length, 0), BLOCK)
    return length, flags, tl.where(end != NOT_FOUND, tl.load(source[5] + 2).to(tl.int32), 0)


@triton.jit
def copy_index(row: tl.tensor, texts: tl.tensor, repeat: tl.tensor, copy: tl.tensor) -> tl.tensor:
    """Where a copy of a row stands, if each set of `texts` rows is repeated for `repeat` predictions that share it."""
    return (row // texts * repeat + copy) * texts + row % texts


@triton.jit
def write_copies(out_ptr: tl.tensor, row: tl.tensor, texts: tl.tensor, repeat: tl.tensor, value: tl.tensor) -> None:
    copy = 0
    while copy < repeat:
        tl.store(out_ptr + copy_index(row, texts, repeat, copy), value)
        copy += 1


@triton.jit
def write_row_info(out: tl.tuple, row: tl.tensor, texts: tl.tensor, repeat: tl.tensor, values: tl.tuple) -> None:
    """Store the start, length and flags of each copy of a row."""
    for part in tl.static_range(3):
        write_copies(out[part], row, texts, repeat, values[part])


@kernel
def _pack_kernel(
    ids_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    skip_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    status_ptr: tl.tensor,
    rule_ptr: tl.tensor,
    texts: tl.int32,
    width: tl.int32,
    ids_stride_0: tl.int64,
    ids_stride_1: tl.int64,
    ids_stride_2: tl.int64,
    mask_stride_0: tl.int64,
    mask_stride_1: tl.int64,
    mask_stride_2: tl.int64,
    skip_group: tl.int32,
    status_size: tl.int32,
    tokens_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    repeat: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    source = (ids_ptr, mask_ptr, skip_ptr, offsets_ptr, status_ptr, rule_ptr, texts, width)
    source += (ids_stride_0, ids_stride_1, ids_stride_2, mask_stride_0, mask_stride_1, mask_stride_2)  # type: ignore[assignment]
    source += (skip_group, status_size)  # type: ignore[assignment]
    row = tl.program_id(0).to(tl.int64)
    start = row_extent(source, row)[0]
    length, flags, _ = pack_row(source, row, tokens_ptr + start, BLOCK)
    write_row_info((starts_ptr, lengths_ptr, flags_ptr), row, texts, repeat, (start, length, flags))


def row_outputs(tokens: Tensor, shape: tuple[int, ...], repeat: int) -> tuple[Tensor, Tensor, Tensor]:
    """Empty starts, lengths and flags for `write_row_info`."""
    shape = (shape[0] * repeat, *shape[1:])
    return tokens.new_empty(shape), tokens.new_empty(shape), tokens.new_empty(shape)


def pack(source: tuple, *, shape: tuple[int, ...], repeat: int, block: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The flat tokens, and the start, length and flags of each row of `shape`, repeated along its first dimension."""
    tokens = source[0].new_empty(source[0].numel(), dtype=torch.int64)
    out = row_outputs(tokens, shape, repeat)
    options = launch_options(1 if block <= 64 else 4, 128)
    _pack_kernel[(math.prod(shape),)](*source, tokens, *out, repeat, BLOCK=block, **options)
    return tokens, *out
