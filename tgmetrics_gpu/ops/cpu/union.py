"""ROUGE-Lsum's union of longest common subsequences on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.hashing import clear, extend, find, insert, new_table
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows, inline
from tgmetrics_gpu.ops.rows import Pairs


@inline
def _sentence_end(sentences: ndarray, at: int, stop: int) -> int:
    end = at + 1
    while end < stop and sentences[end] == sentences[at]:
        end += 1
    return end


@compiled
def _mark(pred: ndarray, ref: ndarray, marks: ndarray, line: ndarray, stops: ndarray) -> None:
    """Mark one LCS of two sentences. `stops` says where the backtrace leaves a line of the table."""
    width = len(pred)
    line[:width] = 0
    for i in range(len(ref)):
        diagonal = left = 0
        for j in range(width):
            above, equal = line[uint64(j)], pred[uint64(j)] == ref[i]
            stops[uint64(i * width + j)] = equal | (left <= above)
            line[uint64(j)] = left = diagonal + 1 if equal else max(left, above)
            diagonal = above
    j = width - 1
    for i in range(len(ref) - 1, -1, -1):
        while not stops[i * width + j]:
            j -= 1
        if pred[j] == ref[i]:
            marks[i], j = True, j - 1
            if j < 0:
                break


@compiled
def _union_loop(begin: int, end: int, preds: tuple, refs: tuple, sentences: tuple, out: ndarray) -> None:
    (pred_tokens, pred_starts, pred_lengths), (ref_tokens, ref_starts, ref_lengths) = preds, refs
    longest = pred_lengths[begin:end].max()
    slots, table = new_table(longest)
    line, left, stops = np.empty(longest, np.int32), np.empty(longest + 1, np.int32), np.empty(0, np.bool_)
    for row in range(begin, end):
        pred_start, pred_stop = pred_starts[row], pred_starts[row] + pred_lengths[row]
        for slot in range(ref_lengths.shape[1]):
            ref_start, ref_stop = ref_starts[row, slot], ref_starts[row, slot] + ref_lengths[row, slot]
            marks = np.zeros(ref_stop - ref_start, np.bool_)
            i = ref_start
            while i < ref_stop:
                i_end, j = _sentence_end(sentences[1], i, ref_stop), pred_start
                while j < pred_stop:
                    j_end = _sentence_end(sentences[0], j, pred_stop)
                    if (i_end - i) * (j_end - j) > len(stops):
                        stops = np.empty((i_end - i) * (j_end - j), np.bool_)
                    _mark(pred_tokens[j:j_end], ref_tokens[i:i_end], marks[i - ref_start :], line, stops)
                    j = j_end
                i = i_end

            mask, distinct = clear(slots, pred_lengths[row]), 0
            left[:] = 0
            for at in range(pred_start, pred_stop):
                number, distinct = insert(slots, table, mask, extend(SEED, pred_tokens[at]), distinct)
                left[number] += 1
            for marked in np.flatnonzero(marks):
                number = slots[find(slots, table, mask, extend(SEED, ref_tokens[ref_start + marked]))]
                out[row, slot] += left[number] > 0
                left[number] -= 1


def union_hits(pairs: Pairs, pred_sentences: Tensor, ref_sentences: Tensor) -> Tensor:
    out = np.zeros(pairs.shape, np.int64)
    work = pairs.shape.numel() * pairs.preds.width * pairs.refs.width // 16
    for_rows(_union_loop, len(out), work, *map(arrays, pairs), (pred_sentences.numpy(), ref_sentences.numpy()), out)
    return torch.from_numpy(out)
