"""Numbering tokens by sentence on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels.constants import CLOSERS, CODE_POINT, STOPS, WHITE_SPACE, WIDE_STOPS
from tgmetrics_gpu.ops.cpu.packing.pack import index_of
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, compiled, for_rows, inline, subroutine
from tgmetrics_gpu.ops.cpu.words.split import SplitArrays, split_arrays
from tgmetrics_gpu.ops.runtime.rows import Rows
from tgmetrics_gpu.ops.words.sentences import with_numbers
from tgmetrics_gpu.ops.words.split import Split, WordValues

_STOPS, _CLOSERS, _WIDE_STOPS = (tuple(map(ord, chars)) for chars in (STOPS, CLOSERS, WIDE_STOPS))
_NEWLINE, _BLOCK = ord("\n"), 32


@inline
def _follows_stop(chars: ndarray, at: int) -> bool:
    last = chars[at - 1] & CODE_POINT
    after_stop = last in _STOPS or (last in _CLOSERS and chars[at - 2] & CODE_POINT in _STOPS)
    return last in _WIDE_STOPS or (after_stop and chars[at] & WHITE_SPACE != 0)


@subroutine
def _next_newline(chars: ndarray, at: int, stop: int) -> int:
    """The first from `at` on, or `stop`."""
    while at + _BLOCK <= stop:
        newlines = 0
        for i in range(_BLOCK):  # It has no branch, so it runs on vectors.
            newlines |= chars[uint64(at + i)] & CODE_POINT == _NEWLINE
        if newlines:
            break
        at += _BLOCK
    while at < stop and chars[uint64(at)] & CODE_POINT != _NEWLINE:
        at += 1
    return at


@compiled
def _number_loop(begin: int, end: int, split: SplitArrays, punctuation: bool, out: ndarray) -> None:
    starts, _, lengths, chars, spans = split
    for text in range(begin, end):
        word, after, count = starts[text], starts[text] + lengths[text], 0
        at, last = (spans[word, 0], spans[after - 1, 0]) if lengths[text] > 1 else (0, 0)
        while at < last:
            at = at + 1 if punctuation else _next_newline(chars, at + 1, last)
            if chars[uint64(at)] & CODE_POINT == _NEWLINE or (punctuation and _follows_stop(chars, at)):
                while spans[uint64(word), 0] < at:
                    out[uint64(word)] = count
                    word += 1
                count += 1
        out[word : after + 1] = count


def number_sentences(split: Split, punctuation: bool) -> WordValues:
    out = np.empty(len(split.words), np.int64)
    for_rows(_number_loop, len(split.starts), len(out) // 2, split_arrays(split), punctuation, out)
    return WordValues(torch.from_numpy(out), split)


@compiled
def _drop_loop(begin: int, end: int, rows: RowArrays, separators: ndarray, out: RowArrays, numbers: ndarray) -> None:
    (tokens, starts, lengths), (kept, _, kept_lengths) = rows, out
    for row in range(begin, end):
        start, dropped = starts[row], 0
        for at in range(start, start + lengths[row]):
            token = tokens[uint64(at)]
            # A separator is written too, and the next token takes its place.
            kept[uint64(at - dropped)], numbers[uint64(at - dropped)] = token, dropped
            dropped += index_of(separators, token) < len(separators)
        kept_lengths[row] = lengths[row] - dropped


def drop_separators(rows: Rows, separators: tuple[int, ...], repeat: int) -> tuple[Rows, Rows]:
    tokens = rows.tokens.numpy()
    starts, lengths = (np.ascontiguousarray(part.numpy()[::repeat]) for part in (rows.starts, rows.lengths))
    kept, kept_lengths, numbers = np.empty_like(tokens), np.empty_like(lengths), np.empty_like(tokens)
    once, out = (
        RowArrays(tokens, starts.ravel(), lengths.ravel()),
        RowArrays(kept, starts.ravel(), kept_lengths.ravel()),
    )
    for_rows(_drop_loop, lengths.size, len(tokens), once, np.array(separators, np.int64), out, numbers)
    return with_numbers(rows, *map(torch.from_numpy, (kept, kept_lengths.repeat(repeat, 0), numbers)))
