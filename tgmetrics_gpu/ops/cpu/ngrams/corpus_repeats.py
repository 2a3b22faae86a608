"""Finding a corpus's repeated n-grams on the CPU, one order at a time.

An (n+1)-gram can repeat only if both of the n-grams in it do, so the list of candidates shrinks quickly. An entry has a
key, its last token, its document, and whether it begins one token after the entry before it. To be counted, the keys
are dealt out by their top bits into parts that fit in the cache.
"""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.ngrams.corpus import argsort, top_bits
from tgmetrics_gpu.ops.cpu.ngrams.hashing import clear, extend, insert, new_table
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows
from tgmetrics_gpu.ops.ngrams.corpus import Repeats
from tgmetrics_gpu.ops.runtime.rows import Rows

# With more parts, the places that are written next would not stay in the cache.
_KEYS_PER_PART, _MOST_PART_BITS = 8192, 9


@compiled
def _list_unigrams(texts: tuple, text_documents: ndarray, candidates: tuple) -> None:
    (tokens, starts, lengths), (keys, tails, documents, follows) = texts, candidates
    first = 0
    for text in range(len(starts)):
        start, document = starts[text], text_documents[text]
        for i in range(lengths[text]):
            at, token = uint64(first + i), tokens[uint64(start + i)]
            keys[at], tails[at], documents[at], follows[at] = extend(SEED, token), token, document, i > 0
        first += lengths[text]


@compiled
def _deal(candidates: tuple, size: int, bits: int, dealt: tuple, bounds: ndarray) -> None:
    """Group the keys and documents by part, in their order. `bounds`, which is 0, gets each part's start."""
    keys, _, documents, _ = candidates
    for i in range(size):
        bounds[top_bits(keys[i], 0, bits)] += 1
    for part in range(1, len(bounds)):
        bounds[part] += bounds[part - 1]
    for i in range(size - 1, -1, -1):
        part = top_bits(keys[uint64(i)], 0, bits)
        bounds[part] -= 1
        at = uint64(bounds[part])
        dealt[0][at], dealt[1][at] = keys[uint64(i)], documents[uint64(i)]


@compiled
def _count_loop(begin: int, end: int, dealt: tuple, bounds: ndarray, by_document: bool, found: ndarray) -> None:
    """Mark each entry that repeats. Then put each part's `found` repeated keys first, with counts for documents."""
    keys, documents, repeats = dealt
    most = 0
    for part in range(begin, end):
        most = max(most, bounds[part + 1] - bounds[part])
    slots, table = new_table(most)
    counts, last_document = np.empty(most + 1, np.uint32), np.empty(most + 1, np.uint32)
    for part in range(begin, end):
        start, stop = bounds[part], bounds[part + 1]
        mask, distinct = clear(slots, stop - start), 0
        for number in range(stop - start + 1):
            counts[number], last_document[number] = 0, 2**32 - 1
        for i in range(start, stop):
            number, distinct = insert(slots, table, mask, keys[uint64(i)], distinct)
            counts[number] += (last_document[number] != documents[uint64(i)]) | (not by_document)
            last_document[number], documents[uint64(i)] = documents[uint64(i)], number
        for i in range(start, stop):
            repeats[uint64(i)] = counts[documents[uint64(i)]] > 1
        out = start
        for number in range(1, distinct + 1):
            keys[uint64(out)], documents[uint64(out)] = table[number], counts[number]
            out += counts[number] > 1
        found[part] = out - start


@compiled
def _collect(dealt: tuple, bounds: ndarray, found: ndarray, keys: ndarray, counts: ndarray) -> None:
    out = 0
    for part in range(len(found)):
        for i in range(bounds[part], bounds[part] + found[part]):
            keys[out], counts[out] = dealt[0][i], dealt[1][i]
            out += 1


@compiled
def _next_order(candidates: tuple, size: int, bits: int, repeats: ndarray, bounds: ndarray) -> int:
    """List the next order's candidates, and return their number. Dealing again finds each entry's mark."""
    keys, tails, documents, follows = candidates
    out, previous_key, previous_repeats, previous_kept = 0, 0, False, False
    for i in range(size):
        key, part, at = keys[i], top_bits(keys[i], 0, bits), uint64(out)
        is_repeat = repeats[uint64(bounds[part])]
        bounds[part] += 1
        kept = is_repeat & previous_repeats & follows[i]
        keys[at], tails[at], documents[at], follows[at] = (
            extend(previous_key, tails[i]),
            tails[i],
            documents[i],
            previous_kept,
        )
        out += kept
        previous_key, previous_repeats, previous_kept = key, is_repeat, kept
    return out


@compiled
def _sort_order(keys: ndarray, order: ndarray) -> None:
    argsort(keys, len(order), 0, order)


def count_repeats(texts: Rows, documents: Tensor, last: int, by_document: bool) -> Repeats:
    size = int(texts.lengths.numpy().sum())
    candidates = tuple(np.empty(size, dtype) for dtype in (np.int64, np.int64, np.uint32, np.bool_))
    dealt = tuple(np.empty(size, dtype) for dtype in (np.int64, np.uint32, np.bool_))
    _list_unigrams(arrays(texts), documents.numpy(), candidates)

    by_order = [np.zeros((2, 1), np.int64)]  # `argsort` counts from 1.
    while size and len(by_order) <= last:
        bits = min(max((size // _KEYS_PER_PART).bit_length(), 1), _MOST_PART_BITS)
        bounds, found = np.zeros(2**bits + 1, np.int64), np.empty(2**bits, np.int64)
        _deal(candidates, size, bits, dealt, bounds)
        for_rows(_count_loop, len(found), size, dealt, bounds, by_document, found)
        by_order.append(np.empty((2, found.sum()), np.int64))
        _collect(dealt, bounds, found, *by_order[-1])
        if len(by_order) <= last:
            size = _next_order(candidates, size, bits, dealt[2], bounds)

    keys, counts = np.concatenate(by_order, 1)
    order = np.empty(len(keys) - 1, np.uint32)
    _sort_order(keys, order)
    return Repeats(torch.from_numpy(keys.take(order)), torch.from_numpy(counts.take(order)), True)
