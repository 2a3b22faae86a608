"""Cutting a row's decoded bytes down to its answer, as `ops/words/search.py` defines it.

This runs inside the kernels that decode.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.kernels.runtime.structs import Pointer
from tgmetrics_gpu.kernels.words.characters import ERASED_BYTE, is_ascii_letter, peek

_ERASES, _OPENS, _CLOSES, _BEGINS_PROMPT = map(tl.constexpr, (c.ERASES, c.OPENS, c.CLOSES, c.BEGINS_PROMPT))
_NO_ANSWER, _PROMPT_IN_TEXT = tl.constexpr(1 << c.NO_ANSWER), tl.constexpr(1 << c.PROMPT_IN_TEXT)
_ANY_LETTER = tl.constexpr(c.ANY_LETTER)
_FILTER_BYTES = tl.constexpr(3)  # How many of a mark's first bytes rule out most places before it is compared.
# The columns of `SearchTables.marks`.
_ROLE, _AT_START, _FIRST_BYTE, _LENGTH, _PREFIX_LENGTH, _COLUMNS = map(tl.constexpr, range(6))


class SearchTables(NamedTuple):
    filters: Pointer
    """Lines of 256 bit masks, with a bit for each mark that a byte allows.

    The first half of the lines are for a text's first bytes, and the others for those at the mark's own place.
    """
    marks: Pointer
    mark_bytes: Pointer
    """Each mark's text and then its prefix."""
    mark_count: tl.int32
    longest_mark: tl.int32
    needs_closing: tl.int32


@functools.cache
def search_tables(search: Any, device: torch.device) -> SearchTables:
    """From an `ops.words.search.Search`. Never freed, so that updates upload nothing and CUDA graphs stay valid."""
    filters, marks, mark_bytes = np.zeros((2 * _FILTER_BYTES.value, 256), np.int64), [], b""
    for nth, mark in enumerate(search.marks):
        known = mark.text.removesuffix(bytes([c.ANY_LETTER]))
        rests = (text[at:] for text in (mark.beginning, known) for at in range(_FILTER_BYTES.value))
        for line, wanted in zip(filters, rests, strict=True):
            line[wanted[0] if wanted else slice(None)] |= 1 << nth
        marks += [mark.role, mark.at_start, len(mark_bytes), len(mark.text), len(mark.prefix)]
        mark_bytes += mark.text + mark.prefix
    numbers = torch.tensor([*filters.flatten().tolist(), *marks, *mark_bytes], dtype=torch.int64, device=device)
    tables = numbers.split([filters.size, len(marks), len(mark_bytes)])
    longest = max((len(mark.text) for mark in search.marks), default=0)
    return SearchTables._make([*tables, len(search.marks), longest, search.needs_closing])


@triton.jit
def erase(bytes_ptr: tl.tensor, at: tl.tensor, length: tl.tensor) -> None:
    """Each lane erases `length` bytes from `at` on, between two barriers."""
    longest = tl.max(length, 0)
    tl.debug_barrier()
    i = 0
    while i < longest:
        tl.store(bytes_ptr + at + i, ERASED_BYTE, mask=i < length)
        i += 1
    tl.debug_barrier()


@triton.jit
def _matches(
    bytes_ptr: tl.tensor, size: tl.tensor, at: tl.tensor, pattern_ptr: tl.tensor, length: tl.tensor
) -> tl.tensor:
    """Whether the pattern stands at each of these places."""
    equal = at < size
    i = 0
    while i < length:
        byte, wanted = peek(bytes_ptr, at + i, size), tl.load(pattern_ptr + i)
        equal = equal & tl.where(wanted == _ANY_LETTER, is_ascii_letter(byte), byte == wanted)
        i += 1
    return equal


@triton.jit
def _allowed_marks(bytes_ptr: tl.tensor, at: tl.tensor, size: tl.tensor, lines_ptr: tl.tensor) -> tl.tensor:
    """Past the end it reads the zero that follows the text."""
    allowed = tl.load(lines_ptr + tl.load(bytes_ptr + tl.minimum(at, size)).to(tl.int32))
    for step in tl.static_range(1, _FILTER_BYTES):
        allowed &= tl.load(lines_ptr + 256 * step + tl.load(bytes_ptr + tl.minimum(at + step, size)).to(tl.int32))
    return allowed


@triton.jit
def search_row(bytes_ptr: tl.tensor, size: tl.tensor, search: SearchTables, BLOCK: tl.constexpr) -> tl.tuple:
    """Erase all but the answer. Returns the row's flags, and where the answer begins.

    It goes through the blocks from the last to the first, and skips those that lie inside a thought.
    """
    tl.debug_barrier()
    sought = _allowed_marks(bytes_ptr, size * 0, size, search.filters)
    opened = 0
    closed = 0
    flags = 0
    # The first pass only reads, since erasing could spoil another mark. A second erases the marks that it has noted.
    erasing = 0
    while sought != 0:
        to_erase = sought * 0
        base = size // BLOCK * BLOCK
        while base >= 0:
            at = base + tl.arange(0, BLOCK)
            candidates = _allowed_marks(bytes_ptr, at, size, search.filters + 256 * _FILTER_BYTES)
            candidates &= tl.where(at < size, sought, 0)
            highest = tl.max(candidates, 0)
            nth = search.mark_count
            while highest != 0:
                nth -= 1
                if (highest >> nth) != 0:
                    mark_ptr = search.marks + nth * _COLUMNS
                    role, length = tl.load(mark_ptr + _ROLE), tl.load(mark_ptr + _LENGTH).to(tl.int32)
                    text_ptr = search.mark_bytes + tl.load(mark_ptr + _FIRST_BYTE)
                    found = ((candidates >> nth) != 0) & (at * tl.load(mark_ptr + _AT_START) == 0)
                    found &= _matches(bytes_ptr, size, at, text_ptr, length)
                    found &= _matches(bytes_ptr, size, at * 0, text_ptr + length, tl.load(mark_ptr + _PREFIX_LENGTH))
                    end = tl.max(tl.where(found, at + length, 0), 0)
                    opened = tl.maximum(opened, tl.where(role == _OPENS, end, 0))
                    closed = tl.maximum(closed, tl.where(role == _CLOSES, end, 0))
                    flags |= tl.where((role == _BEGINS_PROMPT) & (end > 0), _PROMPT_IN_TEXT, 0)
                    if erasing != 0:
                        erase(bytes_ptr, at, tl.where(found, length, 0))
                    else:
                        to_erase |= ((role == _ERASES) & (end > 0)).to(tl.int64) << nth
                    candidates -= (candidates >> nth) << nth
                    highest = tl.max(candidates, 0)
            # The first block is never skipped, since it has the marks that count only at the start.
            base = tl.where(base + search.longest_mark <= closed, tl.minimum(base - BLOCK, 0), base - BLOCK)
        sought = to_erase
        erasing += 1

    tl.debug_barrier()
    no_answer = ((opened > closed) | (closed < search.needs_closing)).to(tl.int32)
    cut = tl.where(no_answer != 0, size, closed)
    base = 0
    while base < cut:
        at = base + tl.arange(0, BLOCK)
        tl.store(bytes_ptr + at, ERASED_BYTE, mask=at < cut)
        base += BLOCK
    return flags | no_answer * _NO_ANSWER, cut
