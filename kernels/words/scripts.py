"""Telling a row's script from the letters of its texts, as `ops/words/split.py` defines it.

These run inside the kernels that find words.
"""

import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.words.characters import code_point_at, peek

_ASCII, _OTHER = tl.constexpr(constants.ASCII_SCRIPT), tl.constexpr(constants.OTHER_SCRIPT)
_HAN, _UNSPACED = tl.constexpr(constants.HAN_SCRIPT), tl.constexpr(constants.UNSPACED_SCRIPT)
_UNSPACED_SHARE, _NON_ASCII_SHARE = tl.constexpr(constants.UNSPACED_SHARE), tl.constexpr(constants.NON_ASCII_SHARE)
_NO_LETTER, _SCRIPT_FLAGS = tl.constexpr(constants.NO_LETTER), tl.constexpr(constants.SCRIPT_FLAGS)


@triton.jit
def count_letters(bytes_ptr: tl.tensor, size: tl.tensor, letters_ptr: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Two int64s with a count in each half: ASCII and other spaced letters; Han and other unspaced ones."""
    spaced, unspaced = tl.zeros([BLOCK], tl.int64), tl.zeros([BLOCK], tl.int64)
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        window = (peek(bytes_ptr, at, size),)
        for step in tl.static_range(1, 4):
            window = window + (peek(bytes_ptr, at + step, size),)  # type: ignore[assignment]
        code = code_point_at(window, 0)
        script = tl.load(letters_ptr + code, mask=code >= 0, other=_NO_LETTER)
        spaced += (script == _ASCII).to(tl.int64) + ((script == _OTHER).to(tl.int64) << 32)
        unspaced += (script == _HAN).to(tl.int64) + ((script == _UNSPACED).to(tl.int64) << 32)
        base += BLOCK
    return tl.sum(spaced, 0), tl.sum(unspaced, 0)


@triton.jit
def script_of(spaced: tl.tensor, unspaced: tl.tensor) -> tl.tensor:
    """From sums of what `count_letters` gives."""
    in_ascii, other, not_han = spaced - (spaced >> 32 << 32), spaced >> 32, unspaced >> 32
    all_unspaced = unspaced - (not_han << 32) + not_han
    letters = in_ascii + other + all_unspaced
    script = tl.where((letters - in_ascii) * _NON_ASCII_SHARE > letters, _OTHER, _ASCII)
    return tl.where(all_unspaced * _UNSPACED_SHARE > letters, tl.where(not_han > 0, _UNSPACED, _HAN), script)


@triton.jit
def script_in(flags: tl.tensor) -> tl.tensor:
    bits = (flags.to(tl.int32) >> (_SCRIPT_FLAGS + 1)) & 7
    return bits - (bits >> 2)


@triton.jit
def script_flag(script: tl.tensor) -> tl.tensor:
    return (script > 0).to(tl.int32) << (script + _SCRIPT_FLAGS)
