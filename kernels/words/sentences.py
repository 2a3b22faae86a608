"""Numbering tokens by sentence, as `ops/words/sentences.py` defines it. One program serves one text."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.packing.pack import copy_index, is_among, write_copies
from tgmetrics_gpu.kernels.runtime.launch import constants_on, kernel, launch_options
from tgmetrics_gpu.kernels.words.characters import CODE_POINT

_NEWLINE, _WHITE_SPACE = tl.constexpr(ord("\n")), tl.constexpr(constants.WHITE_SPACE)
_MARKS = constants.STOPS, constants.CLOSERS, constants.WIDE_STOPS
_MARK_CODES = tuple(map(ord, "".join(_MARKS)))
_STOPS, _CLOSERS, _WIDE_STOPS = (tl.constexpr(len(marks)) for marks in _MARKS)


@triton.jit
def _is_break(
    chars_ptr: tl.tensor, at: tl.tensor, live: tl.tensor, marks_ptr: tl.tensor, punctuation: tl.tensor
) -> tl.tensor:
    char = tl.load(chars_ptr + at, mask=live, other=0)
    found = (char & CODE_POINT) == _NEWLINE
    if punctuation != 0:
        last = tl.load(chars_ptr + at - 1, mask=live, other=0) & CODE_POINT
        before_last = tl.load(chars_ptr + at - 2, mask=live & (at > 1), other=0) & CODE_POINT
        after_closer = is_among(last, marks_ptr + _STOPS, _CLOSERS)
        found |= is_among(tl.where(after_closer, before_last, last), marks_ptr, _STOPS) & ((char & _WHITE_SPACE) != 0)
        found |= is_among(last, marks_ptr + _STOPS + _CLOSERS, _WIDE_STOPS)
    return found


@kernel
def _sentences_kernel(
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    chars_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    punctuation: tl.int32,
    breaks_ptr: tl.tensor,
    out_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    start, length = tl.load(starts_ptr + tl.program_id(0)), tl.load(lengths_ptr + tl.program_id(0)).to(tl.int32)
    spans_ptr += 2 * start
    first = tl.load(spans_ptr, mask=length > 0, other=-1)
    last = tl.load(spans_ptr + 2 * (length - 1), mask=length > 0, other=-1)
    count = 0
    char = first + 1
    while char <= last:
        at = char + tl.arange(0, BLOCK)
        counts = count + tl.cumsum(_is_break(chars_ptr, at, at <= last, marks_ptr, punctuation).to(tl.int32), 0)
        tl.store(breaks_ptr + at, counts, mask=at <= last)
        count = tl.max(counts, 0)
        char += BLOCK
    tl.debug_barrier()

    base = 0
    while base <= length:
        word = base + tl.arange(0, BLOCK)
        begin = tl.load(spans_ptr + 2 * word, mask=word < length, other=0)
        number = tl.load(breaks_ptr + begin, mask=(word < length) & (begin > first), other=0)
        tl.store(out_ptr + start + word, tl.where(word < length, number, count), mask=word <= length)
        base += BLOCK


def number(split: tuple, punctuation: bool) -> Tensor:
    starts, words, lengths, _flags, chars, spans = split
    marks, out = constants_on(words.device, _MARK_CODES, torch.int32), torch.empty_like(words)
    _sentences_kernel[(lengths.shape[0],)](
        *(starts, lengths, chars, spans, marks, int(punctuation), torch.empty_like(chars), out),
        BLOCK=256,
        **launch_options(4, 128),
    )
    return out


@kernel
def _separators_kernel(
    tokens_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    separators_ptr: tl.tensor,
    separators: tl.int32,
    texts: tl.int32,
    repeat: tl.int32,
    out_tokens_ptr: tl.tensor,
    out_lengths_ptr: tl.tensor,
    numbers_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    text = tl.program_id(0).to(tl.int64)
    row = copy_index(text, texts, repeat, 0)
    start, length = tl.load(starts_ptr + row), tl.load(lengths_ptr + row).to(tl.int32)
    count = 0
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        tokens = tl.load(tokens_ptr + start + at, mask=at < length, other=0)
        is_separator = (at < length) & is_among(tokens, separators_ptr, separators)
        number = count + tl.cumsum(is_separator.to(tl.int32), 0)
        keep = (at < length) & (is_separator == 0)
        tl.store(out_tokens_ptr + start + at - number, tokens, mask=keep)
        tl.store(numbers_ptr + start + at - number, number, mask=keep)
        count = tl.max(number, 0)
        base += BLOCK
    write_copies(out_lengths_ptr, text, texts, repeat, length - count)


def drop_separators(rows: tuple[Tensor, ...], separators: tuple[int, ...], repeat: int) -> tuple[Tensor, ...]:
    """From the rows' tokens, starts and lengths: the tokens that are left, the new lengths, and the numbers."""
    tokens, _, lengths = rows
    out = torch.empty_like(tokens), torch.empty_like(lengths), torch.empty_like(tokens)
    _separators_kernel[(lengths.numel() // repeat,)](
        *(*rows, constants_on(tokens.device, separators, torch.int64), len(separators)),
        *(math.prod(lengths.shape[1:]), repeat, *out),
        BLOCK=256,
        **launch_options(4, 128),
    )
    return out
