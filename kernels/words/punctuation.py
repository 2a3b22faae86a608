"""chrF++'s words, as `ops/words/punctuation.py` defines them. One program serves one text."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hashing import word_term
from tgmetrics_gpu.kernels.packing.pack import write_copies
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options
from tgmetrics_gpu.kernels.words.characters import CODE_POINT


@triton.jit
def _is_punctuation(code: tl.tensor) -> tl.tensor:
    letter, digit = ((code | 32) >= 0x61) & ((code | 32) <= 0x7A), (code >= 0x30) & (code <= 0x39)
    return (code > 0x20) & (code < 0x7F) & (letter == 0) & (digit == 0)


@kernel
def _punctuation_kernel(
    starts_ptr: tl.tensor,
    words_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    chars_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    out_ptr: tl.tensor,
    out_starts_ptr: tl.tensor,
    out_lengths_ptr: tl.tensor,
    texts: tl.int32,
    repeat: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    text = tl.program_id(0).to(tl.int64)
    start, length = tl.load(starts_ptr + text), tl.load(lengths_ptr + text).to(tl.int32)
    marks = 0
    base = 0
    while base < length:
        live = base + tl.arange(0, BLOCK) < length
        at = start + base + tl.arange(0, BLOCK)
        begin = tl.load(spans_ptr + 2 * at, mask=live, other=0)
        size = (tl.load(spans_ptr + 2 * at + 1, mask=live, other=0) - begin).to(tl.int32)
        first = tl.load(chars_ptr + begin, mask=size > 1, other=0) & CODE_POINT
        last = tl.load(chars_ptr + begin + size - 1, mask=size > 1, other=0) & CODE_POINT
        trailing = _is_punctuation(last)
        leading = _is_punctuation(first) & (trailing == 0)

        # A word's id is a sum over its characters. Without the first, all others change their places.
        word = tl.load(words_ptr + at, mask=live & (leading == 0), other=0)
        word -= tl.where(trailing, word_term(last, size - 1), 0)
        rest = tl.where(leading, size - 1, 0)
        longest = tl.max(rest, 0)
        while longest > 0:
            code = tl.load(chars_ptr + begin + rest, mask=rest > 0, other=0) & CODE_POINT
            word += tl.where(rest > 0, word_term(code, rest - 1), 0)
            rest -= 1
            longest -= 1

        has_mark = leading | trailing
        counts = marks + tl.cumsum(has_mark.to(tl.int32), 0)
        mark = word_term(tl.where(trailing, last, first), tl.zeros([BLOCK], tl.int32))
        tl.store(out_ptr + at + counts - trailing.to(tl.int32), word, mask=live)
        tl.store(out_ptr + at + counts - leading.to(tl.int32), mark, mask=has_mark)
        marks = tl.max(counts, 0)
        base += BLOCK
    write_copies(out_starts_ptr, text, texts, repeat, start)
    write_copies(out_lengths_ptr, text, texts, repeat, length + marks)


def split_marks(split: tuple, like: Tensor, repeat: int) -> tuple[Tensor, Tensor, Tensor]:
    """The new tokens, and their starts and lengths in the shape of `like`."""
    starts, words, lengths, _flags, chars, spans = split
    out = torch.empty_like(words), torch.empty_like(like), torch.empty_like(like)
    _punctuation_kernel[(lengths.shape[0],)](
        *(starts, words, lengths, chars, spans, *out, math.prod(like.shape[1:]), repeat),
        BLOCK=128,
        **launch_options(4, 128),
    )
    return out
