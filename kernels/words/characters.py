"""From a text's UTF-8 bytes to the characters that a word rule sees: decoding, lower case and rewrites.

These run inside the kernels that find words, a block at a time, on the text's own part of a buffer.
Each ends with a barrier, so that the next sees what it wrote.
"""

import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants as c

CODE_POINT, CLASS_SHIFT = tl.constexpr(c.CODE_POINT), tl.constexpr(c.CLASS_SHIFT)
WHITE_SPACE, ERASED_BYTE = tl.constexpr(c.WHITE_SPACE), tl.constexpr(c.ERASED_BYTE)
_CASED, _CASE_IGNORABLE = tl.constexpr(c.CASED), tl.constexpr(c.CASE_IGNORABLE)
_LETTER, _DIGIT = tl.constexpr(c.LETTER), tl.constexpr(c.DIGIT)
_LENGTH, _FLAGS = tl.constexpr(c.REWRITE_LENGTH), tl.constexpr(c.REWRITE_FLAGS)
_PATTERN, _REPLACEMENT = tl.constexpr(c.REWRITE_PATTERN), tl.constexpr(c.REWRITE_REPLACEMENT)
_AT_WORD_START, _AT_WORD_END = tl.constexpr(c.AT_WORD_START), tl.constexpr(c.AT_WORD_END)
_UNLESS_BETWEEN_DIGITS, _UNLESS_BEFORE_NUMBER = map(tl.constexpr, (c.UNLESS_BETWEEN_DIGITS, c.UNLESS_BEFORE_NUMBER))
_SHORTENS, _DELETED = tl.constexpr(c.SHORTENS), tl.constexpr(c.DELETED)


@triton.jit
def peek(values_ptr: tl.tensor, at: tl.tensor, size: tl.tensor) -> tl.tensor:
    """The values at `at`, and 0 outside the text. As a character, 0 has the class of an edge."""
    return tl.load(values_ptr + at, mask=(at >= 0) & (at < size), other=0).to(tl.int32)


@triton.jit
def peek_many(values_ptr: tl.tensor, at: tl.tensor, size: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """`peek` at so many consecutive places."""
    window = (peek(values_ptr, at, size),)
    for step in tl.static_range(1, COUNT):
        window = window + (peek(values_ptr, at + step, size),)  # type: ignore[assignment]
    return window


@triton.jit
def is_ascii_letter(code: tl.tensor) -> tl.tensor:
    return ((code | 0x20) >= 0x61) & ((code | 0x20) <= 0x7A)


@triton.jit
def is_ascii_digit(code: tl.tensor) -> tl.tensor:
    return (code >= 0x30) & (code <= 0x39)


@triton.jit
def _is_valid_start(lead: tl.tensor, second: tl.tensor, surrogates: tl.tensor) -> tl.tensor:
    """Whether two bytes begin a well-formed sequence."""
    low = tl.where(lead == 0xE0, 0xA0, tl.where(lead == 0xF0, 0x90, 0x80))
    high = tl.where(lead == 0xF4, 0x8F, tl.where(lead == 0xED, 0x9F + 0x20 * surrogates, 0xBF))
    return (lead >= 0xC2) & (lead <= 0xF4) & (second >= low) & (second <= high)


@triton.jit
def _is_continuation(byte: tl.tensor) -> tl.tensor:
    return (byte & 0xC0) == 0x80


@triton.jit
def code_point_at(window: tl.tuple, surrogates: tl.tensor) -> tl.tensor:
    """The code point that the first of four bytes begins, or -1."""
    byte, next_1, next_2, next_3 = window
    rest = (byte < 0xE0) | (_is_continuation(next_2) & ((byte < 0xF0) | _is_continuation(next_3)))
    bits = ((byte & 63) << 18) | ((next_1 & 63) << 12) | ((next_2 & 63) << 6) | (next_3 & 63)
    code = tl.where(byte < 0xE0, bits >> 12, tl.where(byte < 0xF0, (bits >> 6) & 0xFFFF, bits & CODE_POINT))
    return tl.where(byte < 0x80, byte, tl.where(_is_valid_start(byte, next_1, surrogates) & rest, code, -1))


@triton.jit
def read_utf8(window: tl.tuple, surrogates: tl.tensor) -> tl.tuple:
    """For the middle one of seven bytes: the code point that it begins, or -1; and whether it continues another."""
    back_3, back_2, back_1, byte, next_1, next_2, next_3 = window
    third = (back_2 >= 0xE0) & _is_valid_start(back_2, back_1, surrogates)
    fourth = (back_3 >= 0xF0) & _is_valid_start(back_3, back_2, surrogates) & _is_continuation(back_1)
    inside = _is_valid_start(back_1, byte, surrogates) | ((third | fourth) & _is_continuation(byte))
    return code_point_at((byte, next_1, next_2, next_3), surrogates), inside


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """For running maxima."""
    return tl.maximum(a, b)


@triton.jit
def decode(
    bytes_ptr: tl.tensor,
    size: tl.tensor,
    table_ptr: tl.tensor,
    chars_ptr: tl.tensor,
    surrogates: tl.tensor,
    lowercase: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """Write the characters. Returns where they begin and end without outer white space, and if one is a sigma."""
    first = tl.zeros([BLOCK], tl.int32) + size
    stop = tl.zeros([BLOCK], tl.int32)
    sigmas = tl.zeros([BLOCK], tl.int32)
    count = 0
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        window = peek_many(bytes_ptr, at - 3, size, 7)
        _back_3, _back_2, previous, byte, _next_1, _next_2, _next_3 = window
        code, inside = read_utf8(window, surrogates)
        code = tl.where(code < 0, 0xFFFD, code)

        # U+0130 alone becomes two characters in lower case. Its second byte stands for the dot.
        dot = (previous * lowercase == 0xC4) & (byte == 0xB0)
        live = (at < size) & (dot | (inside == 0)) & (byte != ERASED_BYTE)
        char = tl.load(table_ptr + tl.where(dot, 0x307, code), mask=live, other=0)
        after = count + tl.cumsum(live.to(tl.int32), 0)
        tl.store(chars_ptr + after - 1, char, mask=live)

        not_space = live & ((char & WHITE_SPACE) == 0)
        first = tl.where(not_space, tl.minimum(first, after - 1), first)
        stop = tl.where(not_space, after, stop)
        sigmas = tl.where((char & CODE_POINT) == 0x3A3, lowercase, sigmas)
        count = tl.max(after, 0)
        base += BLOCK
    tl.debug_barrier()
    end = tl.max(stop, 0)
    return tl.minimum(tl.min(first, 0), end), end, tl.max(sigmas, 0)


@triton.jit
def _next_is_cased(
    chars_ptr: tl.tensor, at: tl.tensor, size: tl.tensor, active: tl.tensor, STEP: tl.constexpr
) -> tl.tensor:
    neighbour = tl.where(active, _CASE_IGNORABLE, 0)
    while tl.max(neighbour & _CASE_IGNORABLE, 0) > 0:
        at += STEP
        neighbour = tl.where((neighbour & _CASE_IGNORABLE) != 0, peek(chars_ptr, at, size), neighbour)
    return (neighbour & _CASED) != 0


@triton.jit
def lower_sigmas(chars_ptr: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    """A capital sigma takes its final form after a cased letter, unless one follows too."""
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        char = peek(chars_ptr, at, size)
        sigma = (char & CODE_POINT) == 0x3A3
        final = _next_is_cased(chars_ptr, at, size, sigma, -1) & (_next_is_cased(chars_ptr, at, size, sigma, 1) == 0)
        tl.debug_barrier()
        tl.store(chars_ptr + at, char + tl.where(final, 0x1F, 0x20), mask=sigma)
        tl.debug_barrier()
        base += BLOCK


@triton.jit
def _is_in_word(char: tl.tensor) -> tl.tensor:
    return ((char >> CLASS_SHIFT) == _LETTER) | ((char >> CLASS_SHIFT) == _DIGIT)


@triton.jit
def rewrite(chars_ptr: tl.tensor, size: tl.tensor, line_ptr: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Apply one row of the table of rewrites, and return the new size."""
    length, flags = tl.load(line_ptr + _LENGTH), tl.load(line_ptr + _FLAGS)
    first, second = tl.load(line_ptr + _PATTERN), tl.load(line_ptr + _PATTERN + 1)
    # Most texts lack the pattern's first two characters. Finding that out takes one reduction, not one for each block.
    may_hit = tl.zeros([BLOCK], tl.int1)
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        may_hit |= (peek(chars_ptr, at, size) == first) & ((peek(chars_ptr, at + 1, size) == second) | (length == 1))
        base += BLOCK

    any_hit = 0
    base = tl.where(tl.max(may_hit.to(tl.int32), 0) > 0, 0, size)
    while base < size:
        at = base + tl.arange(0, BLOCK)
        hit = (peek(chars_ptr, at, size) == first).to(tl.int32)
        if tl.max(hit, 0) > 0:
            i = 1
            while i < length:
                hit &= (peek(chars_ptr, at + i, size) == tl.load(line_ptr + _PATTERN + i)).to(tl.int32)
                i += 1
            previous, following = peek(chars_ptr, at - 1, size), peek(chars_ptr, at + length, size)
            violated = tl.where((previous >> CLASS_SHIFT) == _DIGIT, _UNLESS_BETWEEN_DIGITS, 0)
            violated |= tl.where(_is_in_word(previous), 0, _UNLESS_BEFORE_NUMBER)
            violated = tl.where((following >> CLASS_SHIFT) == _DIGIT, violated, 0)
            violated |= tl.where(_is_in_word(previous), _AT_WORD_START, 0)
            violated |= tl.where(_is_in_word(following), _AT_WORD_END, 0)
            found = (hit != 0) & ((violated & flags) == 0)
            any_hit |= tl.max(found.to(tl.int32), 0)
            tl.debug_barrier()
            k = 0
            while k < length:
                tl.store(chars_ptr + at + k, tl.load(line_ptr + _REPLACEMENT + k), mask=found)
                k += 1
            tl.debug_barrier()
        base += BLOCK

    if any_hit * (flags & _SHORTENS) != 0:
        count = 0
        done = 0
        while done < size:
            index = done + tl.arange(0, BLOCK)
            char = tl.load(chars_ptr + index, mask=index < size, other=_DELETED)
            after = count + tl.cumsum((char != _DELETED).to(tl.int32), 0)
            tl.debug_barrier()
            tl.store(chars_ptr + after - 1, char, mask=char != _DELETED)
            count = tl.max(after, 0)
            done += BLOCK
        tl.debug_barrier()
        size = count
    return size
