"""From a tokenizer's padded ids to their text: pack, decode and search. One program serves one row of either side."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.packing.pack import RawRows, pack_row, raw_rows_of, row_extent
from tgmetrics_gpu.kernels.runtime.launch import block_options, kernel, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer
from tgmetrics_gpu.kernels.words.characters import is_ascii_digit, larger, peek, read_utf8
from tgmetrics_gpu.kernels.words.search import SearchTables, erase, search_row, search_tables

_LESS, _BAR, _POINT, _GREATER = map(tl.constexpr, b"<|.>")
_NO_ANSWER = tl.constexpr(1 << constants.NO_ANSWER)


class TokenBytes(NamedTuple):
    """As in `ops/words/decode.py`."""

    data: Pointer
    places: Pointer
    fallback_bytes: Pointer
    replacement: tl.int32
    vocabulary: tl.int32
    erases_timestamps: tl.int32


class Decoded(NamedTuple):
    """One side's packed tokens, and what becomes of them. `ops.words.split.Extents` describes the last fields."""

    tokens: Pointer
    lengths: Pointer
    flags: Pointer
    ended: Pointer
    data: Pointer
    offsets: Pointer
    begins: Pointer
    ends: Pointer
    room: tl.int32
    """The bytes that each row gets. If 0, the rows lie end to end."""


class Side(NamedTuple):
    raw: RawRows
    search: SearchTables
    out: Decoded


class Phase(NamedTuple):
    """A launch that only packs writes each row's size. One that only decodes reads the running sums of those."""

    packs: tl.int32
    decodes: tl.int32
    sizes: Pointer


@triton.jit
def _entries(tokens_ptr: tl.tensor, at: tl.tensor, length: tl.tensor, vocabulary: tl.tensor) -> tl.tensor:
    """A row's first token has an entry of its own."""
    return tl.load(tokens_ptr + at, mask=at < length, other=0) + tl.where(at == 0, vocabulary, 0)


@triton.jit
def _count_bytes(tokens_ptr: tl.tensor, length: tl.tensor, table: TokenBytes, BLOCK: tl.constexpr) -> tl.tensor:
    sizes = tl.zeros([BLOCK], tl.int32)
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        place_ptr = table.places + _entries(tokens_ptr, at, length, table.vocabulary)
        sizes += tl.load(place_ptr + 1, mask=at < length, other=0) - tl.load(place_ptr, mask=at < length, other=0)
        base += BLOCK
    return tl.sum(sizes, 0)


@triton.jit
def _after_digits(bytes_ptr: tl.tensor, at: tl.tensor, size: tl.tensor, active: tl.tensor) -> tl.tensor:
    step = active.to(tl.int32)
    while tl.max(step, 0) > 0:
        step = tl.where(is_ascii_digit(peek(bytes_ptr, at, size)), step, 0)
        at += step
    return at


@triton.jit
def _erase_timestamps(bytes_ptr: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Overwrite each `<|digits.digits|>`. Each lane looks for one that begins at its byte."""
    tl.debug_barrier()
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        found = (peek(bytes_ptr, at, size) == _LESS) & (peek(bytes_ptr, at + 1, size) == _BAR)
        point = _after_digits(bytes_ptr, at + 2, size, found)
        found = found & (point > at + 2) & (peek(bytes_ptr, point, size) == _POINT)
        bar = _after_digits(bytes_ptr, point + 1, size, found)
        found = found & (bar > point + 1) & (peek(bytes_ptr, bar, size) == _BAR)
        length = tl.where(found & (peek(bytes_ptr, bar + 1, size) == _GREATER), bar + 2 - at, 0)
        erase(bytes_ptr, at, length)
        base += BLOCK


@triton.jit
def _write_bytes(
    tokens_ptr: tl.tensor, length: tl.tensor, table: TokenBytes, out_ptr: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Write one row's bytes, and return their number."""
    written = 0
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        entry = _entries(tokens_ptr, at, length, table.vocabulary)
        source = tl.load(table.places + entry, mask=at < length, other=0)
        size = tl.load(table.places + entry + 1, mask=at < length, other=0) - source
        target = written + tl.cumsum(size, 0) - size
        longest = tl.max(size, 0)
        i = 0
        while i < longest:
            # Several loads are in flight at once, and most tokens need no more.
            loaded = (tl.load(table.data + source + i, mask=size > i, other=0),)
            for k in tl.static_range(1, 8):
                loaded = loaded + (tl.load(table.data + source + i + k, mask=size > i + k, other=0),)  # type: ignore[assignment]
            for k in tl.static_range(8):
                tl.store(out_ptr + target + i + k, loaded[k], mask=size > i + k)
            i += 8
        written += tl.sum(size, 0)
        base += BLOCK
    if table.erases_timestamps != 0:
        _erase_timestamps(out_ptr, written, BLOCK)
    return written


@triton.jit
def _fallback_byte(tokens_ptr: tl.tensor, at: tl.tensor, length: tl.tensor, fallback_ptr: tl.tensor) -> tl.tensor:
    """The byte of each byte token, and -1 for any other token or outside the row."""
    return tl.load(fallback_ptr + peek(tokens_ptr, at, length), mask=(at >= 0) & (at < length), other=-1)


@triton.jit
def _propagate(bad: tl.tensor, ends_run: tl.tensor, carry: tl.tensor) -> tl.tuple:
    """Which lanes are `bad` or follow a bad one of their run, and whether the last lane does."""
    lane = tl.arange(0, bad.shape[0])
    # The latest event decides, and its lowest bit says which kind it was.
    latest = tl.associative_scan(tl.where(bad, 2 * lane + 3, tl.where(ends_run, 2 * lane + 2, carry)), 0, larger)
    return (latest & 1) != 0, tl.max(latest, 0) & 1


@triton.jit
def _replace_invalid(tokens_ptr: tl.tensor, length: tl.tensor, table: TokenBytes, BLOCK: tl.constexpr) -> None:
    """Where a run of byte tokens is not UTF-8, replace all its tokens with U+FFFD. It ends with a barrier.

    A pass from the left replaces each run from its first invalid byte on, and one from the right does the rest.
    """
    fallback_ptr, replacement = table.fallback_bytes, table.replacement
    carry = 0
    any_bad = 0
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        window = (_fallback_byte(tokens_ptr, at - 3, length, fallback_ptr),)
        for step in tl.static_range(1, 7):
            window = window + (_fallback_byte(tokens_ptr, at + step - 3, length, fallback_ptr),)  # type: ignore[assignment]
        _back_3, _back_2, _back_1, byte, _next_1, _next_2, _next_3 = window  # type: ignore[misc]
        code, inside = read_utf8(window, 0)
        bad, carry = _propagate((byte >= 0) & (code < 0) & (inside == 0), byte < 0, carry)
        any_bad |= tl.max(bad.to(tl.int32), 0)
        tl.debug_barrier()
        tl.store(tokens_ptr + at, replacement, mask=bad)
        tl.debug_barrier()
        base += BLOCK

    carry = 0
    stop = length * any_bad
    while stop > 0:
        back = stop - 1 - tl.arange(0, BLOCK)
        replaced = peek(tokens_ptr, back, length) == replacement
        in_bad_run, carry = _propagate(replaced, _fallback_byte(tokens_ptr, back, length, fallback_ptr) < 0, carry)
        tl.debug_barrier()
        tl.store(tokens_ptr + back, replacement, mask=in_bad_run)
        stop -= BLOCK
    tl.debug_barrier()


@triton.jit
def _sum_before(running_ptr: tl.tensor, at: tl.tensor) -> tl.tensor:
    return tl.where(at > 0, tl.load(running_ptr + tl.maximum(at - 1, 0)), 0)


@triton.jit
def _decode_row(side: Side, first_program: tl.tensor, table: TokenBytes, phase: Phase, BLOCK: tl.constexpr) -> None:
    program, out = tl.program_id(0).to(tl.int64), side.out
    row = program - first_program
    first_id, _size = row_extent(side.raw, row)
    tokens_ptr = out.tokens + first_id
    if phase.packs != 0:
        length, flags, kept_eos = pack_row(side.raw, row, tokens_ptr, BLOCK)
        length -= kept_eos  # An EOS has no bytes. It comes back as the last word.
        tl.debug_barrier()
        if table.fallback_bytes is not None:
            _replace_invalid(tokens_ptr, length, table, BLOCK)
        start, stop = row * out.room, (row + 1) * out.room
    else:
        length, flags = tl.load(out.lengths + row).to(tl.int32), tl.load(out.flags + row).to(tl.int32)
        kept_eos = tl.load(out.ended + row).to(tl.int32)
        before_side = _sum_before(phase.sizes, first_program)
        start, stop = _sum_before(phase.sizes, program) - before_side, tl.load(phase.sizes + program) - before_side

    if phase.decodes != 0:
        size = _write_bytes(tokens_ptr, length, table, out.data + start, BLOCK)
        tl.store(out.data + start + size, 0)
        search_flags, cut = search_row(out.data + start, size, side.search, BLOCK)
        flags, kept_eos = flags | search_flags, tl.where((search_flags & _NO_ANSWER) == 0, kept_eos, 0)
        tl.store(out.offsets, 0, mask=row == 0)
        tl.store(out.offsets + row + 1, stop)
        tl.store(out.begins + row, start + cut)
        tl.store(out.ends + row, start + size + 1)
    else:
        tl.store(phase.sizes + program, _count_bytes(tokens_ptr, length, table, BLOCK) + 1)
        tl.store(out.lengths + row, length)
    tl.store(out.flags + row, flags)
    tl.store(out.ended + row, kept_eos)


@kernel
def _decode_kernel(
    first: Side, second: Side, first_rows: tl.int32, table: TokenBytes, phase: Phase, BLOCK: tl.constexpr
) -> None:
    if tl.program_id(0) < first_rows:
        _decode_row(first, first_rows * 0, table, phase, BLOCK)
    else:
        _decode_row(second, first_rows, table, phase, BLOCK)


class Decoding:
    """The launches of `decode_sides`, which `ops/words/from_ids.py` defines. A single side stands for both."""

    def __init__(self, sides: Sequence[Any], table: Any, size: str) -> None:
        self.rows = [math.prod(raw.shape) for raw in sides]
        self._sides, self._table, self._options = sides, table, block_options(size, (128, 2), 1024)
        self.out = [self._buffers(raw, rows) for raw, rows in zip(sides, self.rows, strict=True)]

    def _buffers(self, raw: Any, rows: int) -> Decoded:
        """Until the text has its buffer, the table's bytes stand in for it."""
        tokens = new_buffer(raw.ids, raw.ids.numel(), dtype=torch.int32)
        lengths, begins, ends = (new_buffer(tokens, rows) for _ in range(3))
        flags, ended, offsets = (new_buffer(tokens, *shape) for shape in (raw.shape, raw.shape, [rows + 1]))
        return Decoded(tokens, lengths, flags, ended, self._table.data, offsets, begins, ends, 0)

    def _launch(self, phase: Phase) -> None:
        sides = [
            Side(raw_rows_of(raw), search_tables(raw.rule.search, raw.device), out)
            for raw, out in zip(self._sides, self.out, strict=True)
        ]
        _decode_kernel[(sum(self.rows),)](sides[0], sides[-1], self.rows[0], self._table, phase, **self._options)

    def _allocate(self, totals: Sequence[int], rooms: Sequence[int]) -> None:
        for at, out in enumerate(self.out):
            self.out[at] = out._replace(data=new_buffer(out.tokens, totals[at], dtype=torch.uint8), room=rooms[at])

    def for_worst_case(self) -> None:
        """One launch, with room for rows in which every token is the vocabulary's longest."""
        rooms = [raw.width * self._table.longest + 1 for raw in self._sides]
        self._allocate([rows * room for rows, room in zip(self.rows, rooms, strict=True)], rooms)
        self._launch(Phase(True, True, self.out[0].lengths))

    def measure(self) -> Tensor:
        """The first of two launches. Returns each row's bytes, with the zero that ends it."""
        self._launch(Phase(True, False, sizes := new_buffer(self.out[0].tokens, sum(self.rows))))
        return sizes

    def end_to_end(self, running_sizes: Tensor, totals: Sequence[int]) -> None:
        """The second launch, from the running sums of those sizes and each side's total."""
        self._allocate(totals, [0, 0])
        self._launch(Phase(False, True, running_sizes))
