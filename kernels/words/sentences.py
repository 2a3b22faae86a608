"""Numbering tokens by sentence, as `ops/words/sentences.py` defines it. One program serves one text."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.packing.pack import Copies, copy_index, is_among, write_copies
from tgmetrics_gpu.kernels.runtime.launch import Rows, constants_on, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.words.characters import CODE_POINT, WHITE_SPACE
from tgmetrics_gpu.kernels.words.split import Split

_NEWLINE, _BLOCK = tl.constexpr(ord("\n")), tl.constexpr(256)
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
        found |= is_among(tl.where(after_closer, before_last, last), marks_ptr, _STOPS) & ((char & WHITE_SPACE) != 0)
        found |= is_among(last, marks_ptr + _STOPS + _CLOSERS, _WIDE_STOPS)
    return found


@kernel
def _sentences_kernel(
    split: Split, marks_ptr: tl.tensor, punctuation: tl.int32, breaks_ptr: tl.tensor, out_ptr: tl.tensor
) -> None:
    """`breaks_ptr` is scratch, for the number of breaks up to each character."""
    start, length = tl.load(split.starts + tl.program_id(0)), tl.load(split.lengths + tl.program_id(0)).to(tl.int32)
    spans_ptr = split.spans + 2 * start
    first = tl.load(spans_ptr, mask=length > 0, other=-1)
    last = tl.load(spans_ptr + 2 * (length - 1), mask=length > 0, other=-1)
    count = 0
    char = first + 1
    while char <= last:
        at = char + tl.arange(0, _BLOCK)
        counts = count + tl.cumsum(_is_break(split.chars, at, at <= last, marks_ptr, punctuation).to(tl.int32), 0)
        tl.store(breaks_ptr + at, counts, mask=at <= last)
        count = tl.max(counts, 0)
        char += _BLOCK
    tl.debug_barrier()

    base = 0
    while base <= length:
        word = base + tl.arange(0, _BLOCK)
        begin = tl.load(spans_ptr + 2 * word, mask=word < length, other=0)
        number = tl.load(breaks_ptr + begin, mask=(word < length) & (begin > first), other=0)
        tl.store(out_ptr + start + word, tl.where(word < length, number, count), mask=word <= length)
        base += _BLOCK


def number(split: Split, punctuation: bool) -> Tensor:
    marks = constants_on(split.words.device, _MARK_CODES, torch.int32)
    breaks, out = (new_buffer(like, *like.shape, dtype=like.dtype) for like in (split.chars, split.words))
    _sentences_kernel[(split.lengths.shape[0],)](split, marks, punctuation, breaks, out, **launch_options(4, 128))
    return out


@kernel
def _separators_kernel(
    rows: Rows, copies: Copies, separators_ptr: tl.tensor, separators: tl.int32, out: Rows, numbers_ptr: tl.tensor
) -> None:
    text = tl.program_id(0).to(tl.int64)
    row = copy_index(text, copies, 0)
    start, length = tl.load(rows.starts + row), tl.load(rows.lengths + row).to(tl.int32)
    count = 0
    base = 0
    while base < length:
        at = base + tl.arange(0, _BLOCK)
        tokens = tl.load(rows.tokens + start + at, mask=at < length, other=0)
        is_separator = (at < length) & is_among(tokens, separators_ptr, separators)
        number = count + tl.cumsum(is_separator.to(tl.int32), 0)
        keep = (at < length) & (is_separator == 0)
        tl.store(out.tokens + start + at - number, tokens, mask=keep)
        tl.store(numbers_ptr + start + at - number, number, mask=keep)
        count = tl.max(number, 0)
        base += _BLOCK
    write_copies(out.lengths, text, copies, length - count)


def drop_separators(rows: Rows, separators: tuple[int, ...], repeat: int) -> tuple[Rows, Rows]:
    tokens, numbers, lengths = (new_buffer(like, *like.shape) for like in (rows.tokens, rows.tokens, rows.lengths))
    out, ids = rows._replace(tokens=tokens, lengths=lengths), constants_on(tokens.device, separators, torch.int64)
    copies, texts = Copies(math.prod(rows.lengths.shape[1:]), repeat), rows.lengths.numel() // repeat
    _separators_kernel[(texts,)](rows, copies, ids, len(separators), out, numbers, **launch_options(4, 128))
    return out, out._replace(tokens=numbers)
