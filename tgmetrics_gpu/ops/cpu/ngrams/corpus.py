"""Counting a corpus's n-grams on the CPU.

Keys are hashes, so a radix partition by their top bits gives even parts that fit in the cache, nearly sorted.
NumPy's sort would do, but its AVX-512 version is several times slower on AMD's Zen 4.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.ngrams.hashing import clear, extend, insert, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows, inline
from tgmetrics_gpu.ops.ngrams.corpus import NgramCounts
from tgmetrics_gpu.ops.runtime.rows import Rows

_KEYS_PER_PART, _MOST_PART_BITS = 2048, 14


@compiled
def _keys_loop(begin: int, end: int, refs: tuple, last: int, offsets: ndarray, out: ndarray, firsts: ndarray) -> None:
    """Write every n-gram's key, and whether it is its first occurrence in its row's references."""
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
            for reference in range(lengths.shape[1]):
                start = starts[row, reference] + order - 1
                for i in range(lengths[row, reference] - order + 1):
                    key = extend(keys[uint64(at + i)], tokens[uint64(start + i)])
                    keys[uint64(at + i)] = out[uint64(written)] = key
                    known = distinct
                    _, distinct = insert(slots, table, mask, key, distinct)
                    firsts[uint64(written)] = distinct > known
                    written += 1
                at += lengths[row, reference]


@inline
def top_bits(key: Any, skipped: int, bits: int) -> Any:
    """The `bits` that follow the `skipped` highest, as a number that grows with the signed key."""
    return ((uint64(key) ^ uint64(2**63)) << uint64(skipped)) >> uint64(64 - bits)


@compiled
def _partition(keys: ndarray, firsts: ndarray, bits: int) -> tuple[ndarray, ndarray, ndarray]:
    """Both arrays grouped by the keys' top bits, and the bounds of the parts."""
    bounds = np.zeros((1 << bits) + 1, np.int64)
    for key in keys:
        bounds[top_bits(key, 0, bits)] += 1
    bounds, out_keys, out_firsts = bounds.cumsum(), np.empty_like(keys), np.empty_like(firsts)
    for i in range(len(keys)):
        part = top_bits(keys[i], 0, bits)
        bounds[part] -= 1
        out_keys[uint64(bounds[part])], out_firsts[uint64(bounds[part])] = keys[i], firsts[i]
    return out_keys, out_firsts, bounds


@inline
def argsort(table: ndarray, distinct: int, skipped: int, order: ndarray) -> None:
    """Fill `order` with the numbers of a part's distinct keys, sorted by key: a counting sort, then insertion sort."""
    bits = 1
    while 1 << bits < 2 * distinct:
        bits += 1
    ends = np.zeros(1 << bits, np.int64)
    for number in range(1, distinct + 1):
        ends[top_bits(table[number], skipped, bits)] += 1
    ends = ends.cumsum()
    for number in range(1, distinct + 1):
        bucket = top_bits(table[number], skipped, bits)
        ends[bucket] -= 1
        order[uint64(ends[bucket])] = number
    for at in range(1, distinct):
        while at and table[order[at - 1]] > table[order[at]]:
            order[at - 1], order[at] = order[at], order[at - 1]
            at -= 1


@compiled
def _count_loop(begin: int, end: int, bits: int, firsts: ndarray, bounds: ndarray, out: tuple, sizes: ndarray) -> None:
    """Collapse each part of the keys in `out` into its distinct ones, sorted, with their two counts."""
    keys, documents, occurrences = out
    most = 0
    for part in range(begin, end):
        most = max(most, bounds[part + 1] - bounds[part])
    slots, table = new_table(most)
    counts, order = np.empty((most + 1, 2), np.int64), np.empty(most, np.uint32)
    for part in range(begin, end):
        start, size = bounds[part], bounds[part + 1] - bounds[part]
        mask, distinct = clear(slots, size), 0
        counts[: size + 1] = 0
        for at in range(start, start + size):
            number, distinct = insert(slots, table, mask, keys[uint64(at)], distinct)
            counts[number, 0] += firsts[uint64(at)]
            counts[number, 1] += 1
        argsort(table, distinct, bits, order)
        for i in range(distinct):
            at, number = uint64(start + i), order[i]  # type: ignore[assignment]
            keys[at], documents[at], occurrences[at] = table[number], counts[number, 0], counts[number, 1]
        sizes[part] = distinct


@compiled
def _compact(column: ndarray, bounds: ndarray, sizes: ndarray) -> ndarray:
    size = 0
    for part in range(len(sizes)):
        for i in range(sizes[part]):
            column[uint64(size + i)] = column[uint64(bounds[part] + i)]
        size += sizes[part]
    return column[:size]


def count_ngrams(refs: Rows, last: int) -> NgramCounts:
    lengths = refs.lengths.numpy()
    orders = np.minimum(lengths, last)
    sizes = (orders * lengths - orders * (orders - 1) // 2).sum(1)
    offsets = sizes.cumsum() - sizes
    keys, firsts = np.empty(sizes.sum(), np.int64), np.empty(sizes.sum(), np.bool_)
    for_rows(_keys_loop, len(lengths), len(keys), arrays(refs), last, offsets, keys, firsts)

    bits = min(max((len(keys) // _KEYS_PER_PART).bit_length(), 1), _MOST_PART_BITS)
    keys, firsts, bounds = _partition(keys, firsts, bits)
    out, sizes = (keys, np.empty_like(keys), np.empty_like(keys)), np.empty(2**bits, np.int64)
    for_rows(_count_loop, len(sizes), len(keys), bits, firsts, bounds, out, sizes)
    return NgramCounts(*(torch.from_numpy(_compact(column, bounds, sizes)) for column in out))
