"""Counting a corpus's n-grams on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.hashing import clear, extend, insert, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows
from tgmetrics_gpu.ops.ngrams import NgramCounts
from tgmetrics_gpu.ops.rows import Rows


@compiled
def _list_loop(begin: int, end: int, refs: tuple, last: int, offsets: ndarray, out: ndarray, firsts: ndarray) -> None:
    """Write every n-gram's key, and whether it is the first of its kind in its row's references."""
    tokens, starts, lengths = refs
    most = most_tokens(lengths, begin, end)
    slots, table = new_table(most)
    keys = np.empty(most, np.int64)
    for row in range(begin, end):
        total, written = lengths[row].sum(), offsets[row]
        keys[:total] = SEED
        for order in range(1, last + 1):
            mask = clear(slots, total)
            distinct = at = 0
            for slot in range(lengths.shape[1]):
                start = starts[row, slot] + order - 1
                for i in range(lengths[row, slot] - order + 1):
                    key = extend(keys[uint64(at + i)], tokens[uint64(start + i)])
                    keys[uint64(at + i)] = out[uint64(written)] = key
                    known = distinct
                    _, distinct = insert(slots, table, mask, key, distinct)
                    firsts[uint64(written)] = distinct > known
                    written += 1
                at += lengths[row, slot]


@compiled
def _tally(keys: ndarray, repeats: ndarray, documents: ndarray, occurrences: ndarray) -> int:
    """Collapse the runs of sorted `keys` in place. Sorted `repeats` are those that add no document."""
    last = -1
    previous = ~keys[0]
    count = 0
    for key in keys:
        fresh = key != previous
        last += fresh
        count = 1 if fresh else count + 1
        keys[uint64(last)] = previous = key
        documents[uint64(last)] = occurrences[uint64(last)] = count
    at = 0
    for key in repeats:
        while keys[at] != key:
            at += 1
        documents[at] -= 1
    return last + 1


def count_ngrams(refs: Rows, last: int) -> NgramCounts:
    lengths = refs.lengths.numpy()
    orders = np.minimum(lengths, last)
    sizes = (orders * lengths - orders * (orders - 1) // 2).sum(1)
    offsets = sizes.cumsum() - sizes
    keys, firsts = np.empty(sizes.sum(), np.int64), np.empty(sizes.sum(), np.bool_)
    for_rows(_list_loop, len(lengths), len(keys), arrays(refs), last, offsets, keys, firsts)

    repeats = np.sort(keys[~firsts])
    keys.sort()
    documents, occurrences = np.empty_like(keys), np.empty_like(keys)
    distinct = _tally(keys, repeats, documents, occurrences) if len(keys) else 0
    return NgramCounts(*(torch.from_numpy(column[:distinct]) for column in (keys, documents, occurrences)))
