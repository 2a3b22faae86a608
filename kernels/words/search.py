"""Cutting a row's decoded bytes down to its answer. This runs inside the kernels that decode.

`ops/words/search.py` defines the search. Its table of int64s holds, in order:

- Filters of 256 entries, in which each mark has a bit: one for a text's first byte, and one for each of the first
  FILTER_BYTES bytes at a place. A mark can stand at a place only if all the filters have its bit.
- The number of marks, and whether a closing mark is needed.
- Five numbers for each mark: its role, `at_start`, where its bytes are, and the lengths of its text and its prefix.
- Each mark's text and prefix.
"""

import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.words.characters import peek

_ERASED_BYTE, _ANY_LETTER = tl.constexpr(constants.ERASED_BYTE), tl.constexpr(constants.ANY_LETTER)
_ERASES, _OPENS, _CLOSES = map(tl.constexpr, (constants.ERASES, constants.OPENS, constants.CLOSES))
_BEGINS_PROMPT, _FILTER_BYTES = tl.constexpr(constants.BEGINS_PROMPT), tl.constexpr(constants.FILTER_BYTES)
_NO_ANSWER, _PROMPT_IN_TEXT = tl.constexpr(1 << constants.NO_ANSWER), tl.constexpr(1 << constants.PROMPT_IN_TEXT)
_ENTRY = tl.constexpr(5)


@triton.jit
def _matches(
    bytes_ptr: tl.tensor, size: tl.tensor, at: tl.tensor, pattern_ptr: tl.tensor, length: tl.tensor
) -> tl.tensor:
    """Whether the pattern stands at each of these places."""
    equal = at < size
    i = 0
    while i < length:
        byte, wanted = peek(bytes_ptr, at + i, size), tl.load(pattern_ptr + i)
        is_letter = ((byte | 0x20) >= 0x61) & ((byte | 0x20) <= 0x7A)
        equal = equal & ((byte == wanted) | (tl.where(is_letter, _ANY_LETTER, byte) == wanted))
        i += 1
    return equal


@triton.jit
def search_row(bytes_ptr: tl.tensor, size: tl.tensor, search_ptr: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Erase all but the answer. Returns the row's flags, and 1 if it has no answer. It ends with a barrier."""
    header_ptr = search_ptr + 256 * (1 + _FILTER_BYTES)
    marks, needs_closing = tl.load(header_ptr).to(tl.int32), tl.load(header_ptr + 1).to(tl.int32)
    tl.debug_barrier()
    possible = tl.load(search_ptr + tl.load(bytes_ptr).to(tl.int32))  # Even an empty text has room for a byte.
    opened = 0
    closed = 0
    flags = 0
    base = 0
    while base < tl.where(possible != 0, size, 0):
        at = base + tl.arange(0, BLOCK)
        candidates = tl.where(at < size, possible, 0)
        for step in tl.static_range(_FILTER_BYTES):
            candidates &= tl.load(search_ptr + 256 * (1 + step) + peek(bytes_ptr, at + step, size))
        highest = tl.max(candidates, 0)
        nth = marks
        while highest != 0:
            nth -= 1
            if (highest >> nth) != 0:
                entry_ptr = header_ptr + 2 + _ENTRY * nth
                role, length = tl.load(entry_ptr), tl.load(entry_ptr + 3).to(tl.int32)
                text_ptr = header_ptr + 2 + _ENTRY * marks + tl.load(entry_ptr + 2)
                found = ((candidates >> nth) != 0) & (at * tl.load(entry_ptr + 1) == 0)
                found = found & _matches(bytes_ptr, size, at, text_ptr, length)
                found = found & _matches(bytes_ptr, size, at * 0, text_ptr + length, tl.load(entry_ptr + 4))
                end = tl.max(tl.where(found, at + length, 0), 0)
                opened = tl.maximum(opened, tl.where(role == _OPENS, end, 0))
                closed = tl.maximum(closed, tl.where(role == _CLOSES, end, 0))
                flags |= tl.where((role == _BEGINS_PROMPT) & (end > 0), _PROMPT_IN_TEXT, 0)
                if (role == _ERASES) & (end > 0):
                    tl.debug_barrier()
                    k = 0
                    while k < length:
                        tl.store(bytes_ptr + at + k, _ERASED_BYTE, mask=found)
                        k += 1
                    tl.debug_barrier()
                candidates -= (candidates >> nth) << nth
                highest = tl.max(candidates, 0)
        base += BLOCK

    tl.debug_barrier()
    no_answer = ((opened > closed) | (closed < needs_closing)).to(tl.int32)
    cut = tl.where(no_answer != 0, size, closed)
    base = 0
    while base < cut:
        at = base + tl.arange(0, BLOCK)
        tl.store(bytes_ptr + at, _ERASED_BYTE, mask=at < cut)
        base += BLOCK
    tl.debug_barrier()
    return flags | no_answer * _NO_ANSWER, no_answer
