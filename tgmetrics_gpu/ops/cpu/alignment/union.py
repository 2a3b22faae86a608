"""The union of sentences' longest common subsequences on the CPU, with a bit for each cell of the table."""

from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.numbers import leading_zeros
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.ops.cpu.alignment.lcs import advance, new_masks
from tgmetrics_gpu.ops.cpu.ngrams.hashing import longest_row, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.ngrams.numbering import count_numbers, look_up_values, number_values
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows, subroutine
from tgmetrics_gpu.ops.runtime.rows import Pairs

_ONE, _TOP, _ONES = uint64(1), uint64(2**63), uint64(2**64 - 1)


@subroutine
def _sentence_ends(sentences: ndarray, start: int, length: int, ends: ndarray) -> int:
    """Fill `ends` with 0 and then the column at which each sentence ends. Returns the number of sentences."""
    count = ends[0] = 0
    for at in range(1, length):
        if sentences[uint64(start + at)] != sentences[uint64(start + at - 1)]:
            count += 1
            ends[count] = at
    ends[count + 1] = length
    return count + (length > 0)


@subroutine
def _set_bits(strip: ndarray, equal: ndarray) -> None:
    for i in range(len(strip)):
        equal[strip[i]] |= _ONE << uint64(i)


@subroutine
def _sweep(pred: ndarray, ends: ndarray, equal: ndarray, carries: ndarray, columns: ndarray) -> None:
    """Advance one strip of 64 reference tokens through every sentence of the prediction.

    A bit of `columns[j]` is set if its reference token adds nothing to the LCS with j's sentence, up to j.
    """
    for sentence in range(len(ends) - 1):
        column = _ONES
        for j in range(uint64(ends[sentence]), uint64(ends[sentence + 1])):
            column, carries[j] = advance(column, equal[pred[j]], carries[j] != 0)
            columns[j] = column


@subroutine
def _trace(pred: ndarray, ends: ndarray, cursors: ndarray, equal: ndarray, columns: ndarray) -> Any:
    """Backtrack through a strip, in each sentence from the column before its cursor. Returns the matched tokens' bits.

    In each column, the path skips reference tokens up to the first that matches or that adds to the LCS.
    """
    matched = uint64(0)
    for sentence in range(len(ends) - 1):
        j, ahead = cursors[sentence], _ONES
        while j > ends[sentence]:
            matches = equal[pred[uint64(j - 1)]]
            stops = (matches | ~columns[uint64(j - 1)]) & ahead
            if not stops:
                break
            skipped = leading_zeros(stops)
            hit = (_TOP >> skipped) & matches
            matched, ahead, j = matched | hit, (_ONES >> skipped) ^ hit, j - 1
        cursors[sentence] = j
    return matched


@subroutine
def _sentence_hits(pred: ndarray, ends: ndarray, ref: ndarray, unused: ndarray, scratch: tuple) -> int:
    """The hits of one sentence of a reference. Each takes one from the `unused` count of its token."""
    equal, carries, cursors, columns = scratch
    last, width, hits = (len(ref) - 1) >> 6, len(pred), 0
    for j in range(width):
        carries[j] = 0
    for sentence in range(len(ends) - 1):
        cursors[sentence] = ends[sentence + 1]
    # Down through the strips and then back up. The last one's bits stay in `equal` for both.
    for at in range(last + 1):
        strip = ref[64 * at : 64 * at + 64]
        _set_bits(strip, equal)
        _sweep(pred, ends, equal, carries, columns[at * width :])
        for i in range(len(strip) if at < last else 0):
            equal[strip[i]] = 0
    for at in range(last, -1, -1):
        strip = ref[64 * at : 64 * at + 64]
        if at < last:
            _set_bits(strip, equal)
        matched = _trace(pred, ends, cursors, equal, columns[at * width :])
        for i in range(len(strip)):
            hit = np.int64(matched >> uint64(i) & _ONE) & (unused[strip[i]] != 0)
            equal[strip[i]], unused[strip[i]], hits = 0, unused[strip[i]] - hit, hits + hit
    return hits


@compiled
def union_loop(
    begin: int,
    end: int,
    preds: RowArrays,
    refs: RowArrays,
    pred_sentences: ndarray,
    ref_sentences: ndarray,
    out: ndarray,
) -> None:
    longest, most = longest_row(preds.lengths, begin, end), most_tokens(refs.lengths, begin, end)
    table, pred, ref = new_table(longest), np.empty(longest, np.uint32), np.empty(most, np.uint32)
    pred_ends, ref_ends = np.empty(longest + 2, np.int64), np.empty(most + 2, np.int64)
    unused, cursors = np.empty(longest + 1, np.uint32), np.empty(longest, np.int64)
    equal, carries, columns = new_masks(longest, 1), np.empty(longest, np.uint8), np.empty(longest, uint64)
    for row in range(begin, end):
        width, start = preds.lengths[row], preds.starts[row]
        shift = number_values(preds.tokens, start, width, table, pred)
        ends = pred_ends[: _sentence_ends(pred_sentences, start, width, pred_ends) + 1]
        for reference in range(refs.lengths.shape[1]):
            length, start, hits = refs.lengths[row, reference], refs.starts[row, reference], 0
            if length:
                look_up_values(refs.tokens, start, length, table, shift, ref, 0)
                count_numbers(pred, 0, width, width, unused)
            for sentence in range(_sentence_ends(ref_sentences, start, length, ref_ends)):
                tokens = ref[ref_ends[sentence] : ref_ends[sentence + 1]]
                strips = (len(tokens) + 63) >> 6
                if strips * width > len(columns):
                    columns = np.empty(strips * width, uint64)
                hits += _sentence_hits(pred[:width], ends, tokens, unused, (equal, carries, cursors, columns))
            out[row, reference] = hits


def union_hits(pairs: Pairs, pred_sentences: Tensor, ref_sentences: Tensor) -> Tensor:
    out = np.empty(pairs.shape, np.int64)
    work = pairs.shape.numel() * pairs.preds.width * pairs.refs.width // 16
    for_rows(union_loop, len(out), work, *map(arrays, pairs), pred_sentences.numpy(), ref_sentences.numpy(), out)
    return torch.from_numpy(out)
