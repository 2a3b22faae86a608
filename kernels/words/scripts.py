"""Telling a row's script from the letters of its texts, as `ops/words/split.py` defines it.

These run inside the kernels that find words.
"""

import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.kernels.words.characters import code_point_at, peek_many

_ASCII, _OTHER = tl.constexpr(c.ASCII_SCRIPT), tl.constexpr(c.OTHER_SCRIPT)
_HAN, _UNSPACED = tl.constexpr(c.HAN_SCRIPT), tl.constexpr(c.UNSPACED_SCRIPT)
_UNSPACED_SHARE, _NON_ASCII_SHARE = tl.constexpr(c.UNSPACED_SHARE), tl.constexpr(c.NON_ASCII_SHARE)
_NO_LETTER, _SCRIPT_FLAGS = tl.constexpr(c.NO_LETTER), tl.constexpr(c.SCRIPT_FLAGS)


@triton.jit
def script_of(
    data_ptr: tl.tensor,
    begins_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    texts: tl.tensor,
    letters_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The script of several texts together."""
    # Each sum holds two counts, which halves the reductions: ASCII or Han in its low 32 bits, and the others above.
    in_spaced, in_unspaced = tl.zeros([BLOCK], tl.int64), tl.zeros([BLOCK], tl.int64)
    text = 0
    while text < texts:
        begin = tl.load(begins_ptr + text)
        size = (tl.load(ends_ptr + text) - begin - 1).to(tl.int32)
        base = 0
        while base < size:
            code = code_point_at(peek_many(data_ptr + begin, base + tl.arange(0, BLOCK), size, 4), 0)
            kind = tl.load(letters_ptr + code, mask=code >= 0, other=_NO_LETTER)
            in_spaced += (kind == _ASCII).to(tl.int64) + ((kind == _OTHER).to(tl.int64) << 32)
            in_unspaced += (kind == _HAN).to(tl.int64) + ((kind == _UNSPACED).to(tl.int64) << 32)
            base += BLOCK
        text += 1

    spaced, unspaced = tl.sum(in_spaced, 0), tl.sum(in_unspaced, 0)
    in_ascii, other, not_han = spaced - (spaced >> 32 << 32), spaced >> 32, unspaced >> 32
    all_unspaced = unspaced - (not_han << 32) + not_han
    letters = in_ascii + other + all_unspaced
    script = tl.where((letters - in_ascii) * _NON_ASCII_SHARE > letters, _OTHER, _ASCII)
    return tl.where(all_unspaced * _UNSPACED_SHARE > letters, tl.where(not_han > 0, _UNSPACED, _HAN), script)


@triton.jit
def script_flag(script: tl.tensor) -> tl.tensor:
    return (script > 0).to(tl.int32) << (script + _SCRIPT_FLAGS)
