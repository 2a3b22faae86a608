"""Row packing: apply masks, merge CTC frames, cut at EOS and before the answer, drop special ids, and close the gaps.

Every kernel that reads a user's ids does so through `pack_row`, so an input option is implemented once.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.kernels.runtime.launch import block_options, kernel, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer
from tgmetrics_gpu.kernels.words.characters import larger

_ORDINARY, _UNKNOWN = tl.constexpr(c.ORDINARY), tl.constexpr(c.UNKNOWN)
_BAD_PROMPT_LENGTH, _BAD_MASKS = tl.constexpr(1 << c.BAD_PROMPT_LENGTH), tl.constexpr(1 << c.BAD_MASKS)
_NO_ANSWER = tl.constexpr(1 << c.NO_ANSWER)
_NOT_FOUND = tl.constexpr(2**30)  # A column past the end of any row.


class Strided(NamedTuple):
    """Ids or their mask, as `[sets of texts, texts, columns]`."""

    data: Pointer
    set_stride: tl.int64
    text_stride: tl.int64
    column_stride: tl.int64


class FlatRule(NamedTuple):
    """As in `ops/packing/pack.py`."""

    specials: Pointer
    eos_count: tl.int32
    drop_count: tl.int32
    keep_eos: tl.int32
    leading_eos_ends: tl.int32
    late_flag: tl.int32
    unknown_flag: tl.int32
    merge_repeats: tl.int32
    prompt_start: tl.int64
    prompt_end: tl.int64
    answer_after: tl.int64
    needs_marker: tl.int32


class RawRows(NamedTuple):
    """`ops.packing.pack.RawRows`, with its sizes. Make it with `raw_rows_of`."""

    ids: Strided
    mask: Strided
    offsets: Pointer
    texts: tl.int32
    """In each set."""
    width: tl.int32
    skip: Pointer
    rows_per_skip: tl.int32
    token_status: Pointer
    status_size: tl.int32
    rule: FlatRule


class Copies(NamedTuple):
    """Each set of `texts` references is listed `repeat` times, once for each prediction that shares it."""

    texts: tl.int32
    repeat: tl.int32


class Packed(NamedTuple):
    """The tokens of packed rows, and the start, length and flags of each copy of a row."""

    tokens: Pointer
    starts: Pointer
    lengths: Pointer
    flags: Pointer
    copies: Copies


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
    return tl.min(tl.where(selected, column, _NOT_FOUND), 0)


@triton.jit
def row_extent(raw: RawRows, row: tl.tensor) -> tl.tuple:
    """Where a row starts among all rows laid end to end, and its number of ids."""
    if raw.offsets is None:
        start, size = row * raw.width, raw.width
    else:
        start = tl.load(raw.offsets + row)
        size = (tl.load(raw.offsets + row + 1) - start).to(tl.int32)
    return start, size


@triton.jit
def _load(tensor: Strided, row: tl.tensor, texts: tl.tensor, at: tl.tensor, live: tl.tensor) -> tl.tensor:
    first = row.to(tl.int32) // texts * tensor.set_stride + row.to(tl.int32) % texts * tensor.text_stride
    return tl.load(tensor.data + first + at * tensor.column_stride, mask=live, other=0)


@triton.jit
def _read_ids(raw: RawRows, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """A row's ids at these columns; whether each is live (inside the row, neither skipped nor masked); and flags."""
    start, size = row_extent(raw, row)
    inside, at = (column >= 0) & (column < size), column.to(tl.int64)
    if raw.offsets is not None:
        at += start
    live, flags = inside, tl.zeros(column.shape, tl.int32)
    if raw.skip is not None:
        skip = tl.load(raw.skip + row // raw.rows_per_skip)
        live, flags = live & (column >= skip), flags | tl.where((skip < 0) | (skip > size), _BAD_PROMPT_LENGTH, 0)
    ids = _load(raw.ids, row, raw.texts, at, live)
    if raw.mask.data is not None:
        mask = _load(raw.mask, row, raw.texts, at, inside)
        live = live & (mask != 0)
        if mask.dtype.is_int_signed():
            flags |= tl.where(mask < 0, _BAD_MASKS, 0)
    return ids, live, flags


@triton.jit
def _either(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a | b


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
def pack_row(raw: RawRows, row: tl.tensor, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Write a row's kept tokens. Returns their number, the row's flags, and 1 if the last token is a kept EOS."""
    rule, zero = raw.rule, tl.full([], 0, tl.int32)
    _, size = row_extent(raw, row)
    length, before_answer, lane_flags = zero, zero, tl.zeros([BLOCK], tl.int32)
    # The columns of the EOS, of the last live id so far, and of the first id after the prompt (-1 until known).
    end, last_live, begin = zero + _NOT_FOUND, zero - 1, zero - 1
    base = 0
    while (base < size) | (base == 0):  # A row of no ids can still have a flag.
        column = base + tl.arange(0, BLOCK)
        given, live, read_flags = _read_ids(raw, row, column)
        if rule.merge_repeats != 0:
            _ids, follows_live, _flags = _read_ids(raw, row, column - 1)
            previous = tl.associative_scan(tl.where(follows_live, column - 1, last_live), 0, larger)
            previous_ids, _live, _flags = _read_ids(raw, row, previous)
            live, last_live = live & ((previous < 0) | (previous_ids != given)), tl.max(previous, 0)

        ids = given.to(tl.int64)
        eos = live & is_among(ids, rule.specials, rule.eos_count)
        real = live & (eos == 0) & (is_among(ids, rule.specials + rule.eos_count, rule.drop_count) == 0)
        if given.dtype.is_int_signed():
            real = real & (ids >= 0)
        unknown = tl.zeros([BLOCK], tl.int1)
        if raw.token_status is not None:
            if rule.prompt_start >= 0:
                first = _first(real, column)
                opens = _first(real & (ids == rule.prompt_start), column) == first
                begin = tl.where((begin < 0) & (first != _NOT_FOUND), tl.where(opens, _NOT_FOUND, 0), begin)
                begin = tl.minimum(begin, _first(real & (ids == rule.prompt_end), column))
                real = real & (column >= begin)
            status = tl.load(raw.token_status + ids, mask=real & (ids >= 0) & (ids < raw.status_size), other=0)
            real, unknown = status == _ORDINARY, (status == _UNKNOWN) | (real & (ids >= raw.status_size))

        earlier = tl.cumsum(real.to(tl.int32), 0) - real.to(tl.int32)
        place = length + earlier
        ends = eos & (place + rule.leading_eos_ends > 0)
        # One maximum gives the lane of the first EOS in its high bits, and in its low bits the tokens that are kept.
        found = tl.max(tl.where(ends, ((base + BLOCK - column) << 16) + rule.keep_eos, real.to(tl.int32)) + earlier, 0)
        length += tl.where(end == _NOT_FOUND, found & 0xFFFF, 0)
        end = tl.minimum(end, tl.where(found > 0xFFFF, base + BLOCK - (found >> 16), _NOT_FOUND))
        keep = (real | ends) & (column < end + rule.keep_eos)
        tl.store(out_ptr + place, ids.to(out_ptr.dtype.element_ty), mask=keep)
        if raw.token_status is None:
            if rule.answer_after >= 0:
                before_answer = tl.max(tl.where(keep & (ids == rule.answer_after), place + 1, before_answer), 0)
        lane_flags |= read_flags | tl.where(real & (column > end), rule.late_flag, 0)
        lane_flags |= tl.where(unknown & (column < end), rule.unknown_flag, 0)
        base += BLOCK

    flags = tl.reduce(lane_flags, 0, _either)
    if raw.token_status is None:
        no_answer = (rule.needs_marker != 0) & (before_answer == 0)
        length, flags = tl.where(no_answer, 0, length - before_answer), flags | tl.where(no_answer, _NO_ANSWER, 0)
        _move_to_front(out_ptr, before_answer, tl.where(before_answer > 0, length, 0), BLOCK)
    return length, flags, tl.where(end != _NOT_FOUND, rule.keep_eos, 0)


@triton.jit
def copy_index(row: tl.tensor, copies: Copies, copy: tl.tensor) -> tl.tensor:
    """Where one copy of a row is listed."""
    return (row // copies.texts * copies.repeat + copy) * copies.texts + row % copies.texts


@triton.jit
def write_copies(out_ptr: tl.tensor, row: tl.tensor, copies: Copies, value: tl.tensor) -> None:
    copy = 0
    while copy < copies.repeat:
        tl.store(out_ptr + copy_index(row, copies, copy), value)
        copy += 1


@triton.jit
def list_row(out: Packed, row: tl.tensor, start: tl.tensor, length: tl.tensor, flags: tl.tensor) -> None:
    write_copies(out.starts, row, out.copies, start)
    write_copies(out.lengths, row, out.copies, length)
    write_copies(out.flags, row, out.copies, flags)


@triton.jit
def _pack_and_list(raw: RawRows, out: Packed, row: tl.tensor, BLOCK: tl.constexpr) -> None:
    start, _size = row_extent(raw, row)
    length, flags, _kept_eos = pack_row(raw, row, out.tokens + start, BLOCK)
    list_row(out, row, start, length, flags)


@kernel
def _pack_kernel(
    first: RawRows, first_out: Packed, second: RawRows, second_out: Packed, first_rows: tl.int32, BLOCK: tl.constexpr
) -> None:
    """One program serves one row of the first side or of the second."""
    row = tl.program_id(0).to(tl.int64)
    if row < first_rows:
        _pack_and_list(first, first_out, row, BLOCK)
    else:
        _pack_and_list(second, second_out, row - first_rows, BLOCK)


def _strided(tensor: Tensor | None) -> Strided:
    """From `[sets, texts, columns]`, `[sets, columns]`, or flat ids that have offsets."""
    *outer, column_stride = (0,) if tensor is None else tensor.stride()
    set_stride, text_stride, *_ = *outer, 0, 0
    return Strided(tensor, set_stride, text_stride, column_stride)


def raw_rows_of(raw: Any) -> RawRows:
    ids, mask, skip, status = _strided(raw.ids), _strided(raw.mask), raw.skip, raw.token_status
    rows_per_skip = 1 if skip is None else math.prod(raw.shape) // skip.shape[0]
    status_size = 0 if status is None else status.shape[0]
    texts = math.prod(raw.shape[1:])
    return RawRows(ids, mask, raw.offsets, texts, raw.width, skip, rows_per_skip, status, status_size, raw.flat_rule)


def new_packed(tokens: Tensor, shape: tuple[int, ...], repeat: int) -> Packed:
    """Room to list rows of this shape, `repeat` times along its first dimension."""
    shape, copies = (shape[0] * repeat, *shape[1:]), Copies(math.prod(shape[1:]), repeat)
    return Packed(tokens, new_buffer(tokens, *shape), new_buffer(tokens, *shape), new_buffer(tokens, *shape), copies)


def pack(sides: Sequence[Any], repeat: int, size: str) -> list[Packed]:
    """`pack_sides`, as `ops/packing/pack.py` defines it. A single side stands for the second too, with no program."""
    raws, rows = list(map(raw_rows_of, sides)), [math.prod(raw.shape) for raw in sides]
    tokens = [new_buffer(raw.ids, raw.ids.numel()) for raw in sides]
    out = list(map(new_packed, tokens, [raw.shape for raw in sides], (1, repeat)[-len(sides) :]))
    _pack_kernel[(sum(rows),)](raws[0], out[0], raws[-1], out[-1], rows[0], **block_options(size, (64, 1), 1024))
    return out
