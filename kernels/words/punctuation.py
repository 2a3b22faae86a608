"""Splitting punctuation off words, as `ops/words/punctuation.py` defines it. One program serves one text."""

import math

import triton
import triton.language as tl

from tgmetrics_gpu.kernels.ngrams.hashing import word_term
from tgmetrics_gpu.kernels.packing.pack import Copies, write_copies
from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.words.characters import CODE_POINT, is_ascii_digit, is_ascii_letter
from tgmetrics_gpu.kernels.words.split import Split


@triton.jit
def _is_punctuation(code: tl.tensor) -> tl.tensor:
    return (code > 0x20) & (code < 0x7F) & (is_ascii_letter(code) == 0) & (is_ascii_digit(code) == 0)


@kernel
def _punctuation_kernel(split: Split, out: Rows, copies: Copies, BLOCK: tl.constexpr) -> None:
    text = tl.program_id(0).to(tl.int64)
    start, length = tl.load(split.starts + text), tl.load(split.lengths + text).to(tl.int32)
    marks = 0
    base = 0
    while base < length:
        live = base + tl.arange(0, BLOCK) < length
        at = start + base + tl.arange(0, BLOCK)
        begin = tl.load(split.spans + 2 * at, mask=live, other=0)
        size = (tl.load(split.spans + 2 * at + 1, mask=live, other=0) - begin).to(tl.int32)
        first = tl.load(split.chars + begin, mask=size > 1, other=0) & CODE_POINT
        last = tl.load(split.chars + begin + size - 1, mask=size > 1, other=0) & CODE_POINT
        trailing = _is_punctuation(last)
        leading = _is_punctuation(first) & (trailing == 0)

        # A word's id is a sum over its characters. Without the first, all others change their places.
        word = tl.load(split.words + at, mask=live & (leading == 0), other=0)
        word -= tl.where(trailing, word_term(last, size - 1), 0)
        rest = tl.where(leading, size - 1, 0)
        longest = tl.max(rest, 0)
        while longest > 0:
            code = tl.load(split.chars + begin + rest, mask=rest > 0, other=0) & CODE_POINT
            word += tl.where(rest > 0, word_term(code, rest - 1), 0)
            rest -= 1
            longest -= 1

        has_mark = leading | trailing
        counts = marks + tl.cumsum(has_mark.to(tl.int32), 0)
        mark = word_term(tl.where(trailing, last, first), tl.zeros([BLOCK], tl.int32))
        tl.store(out.tokens + at + counts - trailing.to(tl.int32), word, mask=live)
        tl.store(out.tokens + at + counts - leading.to(tl.int32), mark, mask=has_mark)
        marks = tl.max(counts, 0)
        base += BLOCK
    write_copies(out.starts, text, copies, start)
    write_copies(out.lengths, text, copies, length + marks)


def split_punctuation(split: Split, like: Rows, repeat: int) -> Rows:
    tokens, starts, lengths = (new_buffer(each, *each.shape) for each in (split.words, like.lengths, like.lengths))
    out, copies = (
        like._replace(tokens=tokens, starts=starts, lengths=lengths),
        Copies(math.prod(lengths.shape[1:]), repeat),
    )
    _punctuation_kernel[(split.lengths.shape[0],)](split, out, copies, BLOCK=128, **launch_options(4, 128))
    return out
