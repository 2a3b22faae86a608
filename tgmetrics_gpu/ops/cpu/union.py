"""ROUGE-Lsum's union of longest common subsequences on the CPU, with a bit for each cell of the table."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.hashing import clear, extend, find, insert, new_table
from tgmetrics_gpu.ops.cpu.lcs import advance
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows, inline
from tgmetrics_gpu.ops.rows import Pairs

_ONE, _ONES = uint64(1), uint64(2**64 - 1)


@inline
def _sentence_ends(sentences: ndarray, start: int, length: int, ends: ndarray) -> int:
    """Fill `ends` with 0 and then the column at which each sentence ends. Returns the number of sentences."""
    count = ends[0] = 0
    for at in range(1, length + 1):
        ends[count + 1] = at
        count += at == length or sentences[start + at] != sentences[start + at - 1]
    return count


@inline
def _sweep(pred: ndarray, ends: ndarray, equal: ndarray, carries: ndarray, columns: ndarray, base: int) -> None:
    """One strip of 64 reference tokens against every sentence of the prediction, by `kernels/lcs.py`'s method.

    A bit of `columns[base + j]` is set if its reference token adds nothing to the LCS with j's sentence, up to j.
    """
    for sentence in range(len(ends) - 1):
        column = _ONES
        for j in range(ends[sentence], ends[sentence + 1]):
            column, carries[uint64(j)] = advance(column, equal[pred[uint64(j)]], carries[uint64(j)] != 0)
            columns[uint64(base + j)] = column


@inline
def _trace(
    pred: ndarray, ends: ndarray, ref: ndarray, first: int, size: int, columns: ndarray, on_lcs: ndarray
) -> None:
    """Mark one LCS of the reference's sentence at `first` with each sentence of the prediction."""
    width = ends[-1]
    for sentence in range(len(ends) - 1):
        i, j = np.int64(size - 1), ends[sentence + 1] - 1
        while i >= 0 and j >= ends[sentence]:
            hit = np.int64(pred[uint64(j)] == ref[uint64(first + i)])
            passed = np.int64(columns[uint64((i >> 6) * width + j)] >> uint64(i & 63) & _ONE)
            on_lcs[uint64(first + i)] |= hit
            i, j = i - (hit | passed), j - (hit | (1 - passed))


@compiled
def _union_loop(begin: int, end: int, preds: tuple, refs: tuple, sentences: tuple, out: ndarray) -> None:
    (pred_tokens, pred_starts, pred_lengths), (ref_tokens, ref_starts, ref_lengths) = preds, refs
    longest, longest_ref = pred_lengths[begin:end].max(), ref_lengths[begin:end].max()
    slots, table = new_table(longest)
    # Tokens are known by their number in the prediction's table. Those that it lacks have 0.
    pred, ref, on_lcs = np.empty(longest, np.uint32), np.empty(longest_ref, np.uint32), np.empty(longest_ref, np.uint8)
    pred_ends, ref_ends = np.empty(longest + 1, np.int64), np.empty(longest_ref + 1, np.int64)
    equal, carries, columns = np.zeros(longest + 1, uint64), np.empty(longest, np.uint8), np.empty(0, uint64)
    unused = np.empty(longest + 1, np.int32)
    for row in range(begin, end):
        width, start = pred_lengths[row], pred_starts[row]
        mask, distinct = clear(slots, width), 0
        for j in range(width):
            pred[j], distinct = insert(slots, table, mask, extend(SEED, pred_tokens[start + j]), distinct)
        ends = pred_ends[: _sentence_ends(sentences[0], start, width, pred_ends) + 1]

        for reference in range(ref_lengths.shape[1]):
            length, start = ref_lengths[row, reference], ref_starts[row, reference]
            for i in range(length):
                ref[i], on_lcs[i] = slots[find(slots, table, mask, extend(SEED, ref_tokens[start + i]))], 0
            for sentence in range(_sentence_ends(sentences[1], start, length, ref_ends)):
                first, size = ref_ends[sentence], ref_ends[sentence + 1] - ref_ends[sentence]
                strips = (size + 63) >> 6
                if strips * width > len(columns):
                    columns = np.empty(strips * width, uint64)
                carries[:width] = 0
                for strip in range(strips):
                    top, bottom = first + 64 * strip, first + min(64 * strip + 64, size)
                    for i in range(top, bottom):
                        equal[ref[i]] |= _ONE << uint64(i - top)
                    _sweep(pred, ends, equal, carries, columns, strip * width)
                    for i in range(top, bottom):
                        equal[ref[i]] = 0
                _trace(pred, ends, ref, first, size, columns, on_lcs)

            unused[: distinct + 1] = 0
            for j in range(width):
                unused[pred[j]] += 1
            for i in range(length):
                out[row, reference] += on_lcs[i] & (unused[ref[i]] > 0)
                unused[ref[i]] -= on_lcs[i]


def union_hits(pairs: Pairs, pred_sentences: Tensor, ref_sentences: Tensor) -> Tensor:
    out = np.zeros(pairs.shape, np.int64)
    work = pairs.shape.numel() * pairs.preds.width * pairs.refs.width // 16
    for_rows(_union_loop, len(out), work, *map(arrays, pairs), (pred_sentences.numpy(), ref_sentences.numpy()), out)
    return torch.from_numpy(out)
