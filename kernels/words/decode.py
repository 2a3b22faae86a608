"""Decoding rows of token ids to UTF-8 bytes. One program serves one row."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options
from tgmetrics_gpu.kernels.runtime.structs import Pointer
from tgmetrics_gpu.kernels.words.characters import is_ascii_digit, larger, peek, read_utf8
from tgmetrics_gpu.kernels.words.search import SearchTables, erase, search_row, search_tables

_BLOCK, _WARPS = 256, 4
_LESS, _BAR, _POINT, _GREATER = map(tl.constexpr, b"<|.>")


class TokenBytes(NamedTuple):
    """The fields of `ops.words.decode.TokenBytes` that `write_bytes` needs."""

    data: Pointer
    places: Pointer
    vocabulary: tl.int32
    erases_timestamps: tl.int32


class ByteFallback(NamedTuple):
    """The fields of `ops.words.decode.TokenBytes` that `replace_in_row` needs."""

    fallback_bytes: Pointer
    replacement: tl.int32


@triton.jit
def _entries(tokens_ptr: tl.tensor, at: tl.tensor, length: tl.tensor, vocabulary: tl.tensor) -> tl.tensor:
    """A row's first token has an entry of its own."""
    return tl.load(tokens_ptr + at, mask=at < length, other=0) + tl.where(at == 0, vocabulary, 0)


@kernel
def _count_bytes_kernel(
    rows: Rows, costs_ptr: tl.tensor, vocabulary: tl.int32, out_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    tokens_ptr, length = rows.tokens + tl.load(rows.starts + row), tl.load(rows.lengths + row).to(tl.int32)
    column = tl.arange(0, 4)
    costs = tl.zeros([BLOCK, 4], tl.int64)
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        entry_ptr = costs_ptr + 3 * _entries(tokens_ptr, at, length, vocabulary)
        costs += tl.load(entry_ptr[:, None] + column, mask=(at < length)[:, None] & (column < 3), other=0)
        base += BLOCK
    tl.store(out_ptr + 3 * row + column, tl.sum(costs, 0), mask=column < 3)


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
def write_bytes(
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


@kernel
def _decode_kernel(
    rows: Rows,
    flags_ptr: tl.tensor,
    table: TokenBytes,
    search: SearchTables,
    offsets_ptr: tl.tensor,
    out_ptr: tl.tensor,
    out_flags_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    tokens_ptr, length = rows.tokens + tl.load(rows.starts + row), tl.load(rows.lengths + row).to(tl.int32)
    out_ptr += tl.load(offsets_ptr + row)
    size = write_bytes(tokens_ptr, length, table, out_ptr, BLOCK)
    search_flags, _no_answer = search_row(out_ptr, size, search, BLOCK)
    tl.store(out_flags_ptr + row, tl.load(flags_ptr + row) | search_flags)
    tl.store(out_ptr + size, 0)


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
def replace_in_row(tokens_ptr: tl.tensor, length: tl.tensor, table: ByteFallback, BLOCK: tl.constexpr) -> None:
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


@kernel
def _replace_kernel(rows: Rows, table: ByteFallback, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    start, length = tl.load(rows.starts + row), tl.load(rows.lengths + row).to(tl.int32)
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        tl.store(out_ptr + start + at, peek(rows.tokens + start, at, length), mask=at < length)
        base += BLOCK
    tl.debug_barrier()
    replace_in_row(out_ptr + start, length, table, BLOCK)


# The launchers of the primitives in `ops/words/decode.py`, with the same arguments.


def replace_invalid_bytes(rows: Rows, table: Any) -> Rows:
    out = torch.empty_like(rows.tokens)
    _replace_kernel[(rows.lengths.numel(),)](rows, table, out, BLOCK=_BLOCK, **launch_options(_WARPS, 128))
    return rows._replace(tokens=out)


def count_bytes(rows: Rows, table: Any) -> Tensor:
    out = rows.lengths.new_empty(rows.lengths.numel(), 3)
    _count_bytes_kernel[(len(out),)](rows, table.costs, table.vocabulary, out, BLOCK=_BLOCK, **launch_options(_WARPS))
    return out


def decode_ids(rows: Rows, table: Any, offsets: Tensor, total: int, search: Any, flags: Tensor) -> tuple[Tensor, ...]:
    out, tables = (table.data.new_empty(total), torch.empty_like(flags)), search_tables(search, flags.device)
    options = launch_options(_WARPS, 128)
    _decode_kernel[(flags.numel(),)](rows, flags, table, tables, offsets, *out, BLOCK=_BLOCK, **options)
    return out
