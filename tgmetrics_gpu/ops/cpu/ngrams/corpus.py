"""Counting a corpus's n-grams on the CPU.

Keys are hashes, so dealing them out by their top bits gives even *parts* that fit in the cache, nearly sorted.
NumPy's sort would do, but its AVX-512 version is several times slower on AMD's Zen 4.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.ngrams.hashing import HashTable, clear, extend, insert, new_table
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows, inline, subroutine
from tgmetrics_gpu.ops.ngrams.corpus import NgramCounts, Repeats, total_ngrams
from tgmetrics_gpu.ops.runtime.rows import Rows


class CorpusNgrams(NamedTuple):
    """Each occurrence of an n-gram, in the order of the documents."""

    keys: ndarray
    documents: ndarray


class CorpusParts(NamedTuple):
    """`CorpusNgrams`, grouped by the keys' top `bits`. Part `i` lies between `bounds[i]` and `bounds[i + 1]`."""

    keys: ndarray
    documents: ndarray
    bounds: ndarray
    bits: int


def _new_ngrams(size: int) -> CorpusNgrams:
    return CorpusNgrams(np.empty(size, np.int64), np.empty(size, np.uint32))


@inline
def _top_bits(key: Any, skipped: int, bits: int) -> Any:
    """The `bits` that follow the `skipped` highest, as a number that grows with the signed key."""
    return ((uint64(key) ^ uint64(2**63)) << uint64(skipped)) >> uint64(64 - bits)


@compiled
def _deal_loop(ngrams: CorpusNgrams, size: int, parts: CorpusParts) -> None:
    (keys, documents), (dealt_keys, dealt_documents, bounds, bits) = ngrams, parts
    for i in range(size):
        bounds[_top_bits(keys[i], 0, bits)] += 1
    for part in range(1, len(bounds)):
        bounds[part] += bounds[part - 1]
    for i in range(size - 1, -1, -1):
        part = _top_bits(keys[uint64(i)], 0, bits)
        bounds[part] -= 1
        at = uint64(bounds[part])
        dealt_keys[at], dealt_documents[at] = keys[uint64(i)], documents[uint64(i)]


def _deal(ngrams: CorpusNgrams, size: int, room: CorpusNgrams, keys_per_part: int, most_bits: int) -> CorpusParts:
    """Copy the first `size` n-grams into `room`, by part. They keep their order within a part."""
    bits = min(max((size // keys_per_part).bit_length(), 1), most_bits)
    parts = CorpusParts(room.keys, room.documents, np.zeros(2**bits + 1, np.int64), bits)
    _deal_loop(ngrams, size, parts)
    return parts


@inline
def _largest_part(bounds: ndarray, begin: int, end: int) -> int:
    most = 0
    for part in range(begin, end):
        most = max(most, bounds[part + 1] - bounds[part])
    return most


@subroutine
def _count_part(
    parts: CorpusParts, part: int, table: HashTable, by_document: bool, counts: ndarray, last_document: ndarray
) -> int:
    """Number a part's keys, count each number's documents or occurrences, and return how many are distinct.

    Each n-gram's document is overwritten with its number.
    """
    keys, documents, start, stop = parts.keys, parts.documents, parts.bounds[part], parts.bounds[part + 1]
    mask, distinct = clear(table.slots, stop - start), 0
    for number in range(stop - start + 1):
        counts[number], last_document[number] = 0, 2**32 - 1
    for i in range(start, stop):
        number, distinct = insert(table.slots, table.keys, mask, keys[uint64(i)], distinct)
        counts[number] += (last_document[number] != documents[uint64(i)]) | (not by_document)
        last_document[number], documents[uint64(i)] = documents[uint64(i)], number
    return distinct


@compiled
def _argsort(keys: ndarray, distinct: int, skipped: int, order: ndarray) -> None:
    """Fill `order` with the indices from 1 to `distinct`, sorted by key: a counting sort, then an insertion sort.

    The keys' `skipped` highest bits are equal.
    """
    bits = 1
    while 1 << bits < 2 * distinct:
        bits += 1
    ends = np.zeros(1 << bits, np.int64)
    for number in range(1, distinct + 1):
        ends[_top_bits(keys[number], skipped, bits)] += 1
    ends = ends.cumsum()
    for number in range(1, distinct + 1):
        bucket = _top_bits(keys[number], skipped, bits)
        ends[bucket] -= 1
        order[uint64(ends[bucket])] = number
    for at in range(1, distinct):
        while at and keys[order[at - 1]] > keys[order[at]]:
            order[at - 1], order[at] = order[at], order[at - 1]
            at -= 1


@compiled
def _collect(column: ndarray, bounds: ndarray, sizes: ndarray, out: ndarray) -> None:
    """Join the first `sizes` entries of each part."""
    size = 0
    for part in range(len(sizes)):
        for i in range(sizes[part]):
            out[uint64(size + i)] = column[uint64(bounds[part] + i)]
        size += sizes[part]


@compiled
def _list_ngrams(refs: RowArrays, last: int, ngrams: CorpusNgrams) -> None:
    """A row's references are one document."""
    (tokens, starts, lengths), (keys, documents), size = refs, ngrams, 0
    for row in range(len(starts)):
        for reference in range(starts.shape[1]):
            stop = starts[row, reference] + lengths[row, reference]
            for start in range(starts[row, reference], stop):
                key = np.int64(SEED)
                for at in range(start, min(start + last, stop)):
                    key = extend(key, tokens[uint64(at)])
                    keys[uint64(size)], documents[uint64(size)] = key, row
                    size += 1


@compiled
def _count_loop(begin: int, end: int, parts: CorpusParts, occurrences: ndarray, sizes: ndarray) -> None:
    """Overwrite the start of each part with its `sizes` distinct keys, sorted, and their two counts."""
    keys, documents, bounds, bits = parts
    most = _largest_part(bounds, begin, end)
    table, order = new_table(most), np.empty(most + 1, np.uint32)
    in_documents, in_all, distinct_keys = np.empty_like(order), np.empty(most + 1, np.int64), table.keys
    for part in range(begin, end):
        sizes[part] = distinct = _count_part(parts, part, table, True, in_documents, order)
        in_all[: distinct + 1] = 0
        for i in range(bounds[part], bounds[part + 1]):
            in_all[documents[uint64(i)]] += 1
        _argsort(distinct_keys, distinct, bits, order)
        for i in range(distinct):
            at, number = uint64(bounds[part] + i), order[i]
            keys[at], documents[at], occurrences[at] = distinct_keys[number], in_documents[number], in_all[number]


def count_ngrams(refs: Rows, last: int) -> NgramCounts:
    ngrams = _new_ngrams(size := total_ngrams(refs.lengths.numpy(), last))
    _list_ngrams(arrays(refs), last, ngrams)
    parts = _deal(ngrams, size, _new_ngrams(size), keys_per_part=2048, most_bits=14)
    occurrences, sizes = ngrams.keys, np.empty(2**parts.bits, np.int64)  # The list is no longer needed.
    for_rows(_count_loop, len(sizes), size, parts, occurrences, sizes)
    total = sizes.sum()
    out = parts.keys[:total], np.empty(total, np.int64), occurrences[:total]
    for column, joined in zip((parts.keys, parts.documents, occurrences), out, strict=True):
        _collect(column, parts.bounds, sizes, joined)
    return NgramCounts(*map(torch.from_numpy, out))


@compiled
def _list_unigrams(texts: RowArrays, owners: ndarray, ngrams: CorpusNgrams, tails: ndarray, follows: ndarray) -> None:
    """`owners` has each text's document."""
    (tokens, starts, lengths), (keys, documents), first = texts, ngrams, 0
    for text in range(len(starts)):
        start, document = starts[text], owners[text]
        for i in range(lengths[text]):
            at, token = uint64(first + i), tokens[uint64(start + i)]
            keys[at], tails[at], documents[at], follows[at] = extend(SEED, token), token, document, i > 0
        first += lengths[text]


@compiled
def _repeats_loop(
    begin: int, end: int, parts: CorpusParts, by_document: bool, repeats: ndarray, sizes: ndarray
) -> None:
    """Mark each n-gram that repeats. Then overwrite each part's start with its `sizes` repeated keys and counts."""
    keys, documents, bounds, _ = parts
    most = _largest_part(bounds, begin, end)
    table, counts, last_document = new_table(most), np.empty(most + 1, np.uint32), np.empty(most + 1, np.uint32)
    for part in range(begin, end):
        distinct, distinct_keys = _count_part(parts, part, table, by_document, counts, last_document), table.keys
        for i in range(bounds[part], bounds[part + 1]):
            repeats[uint64(i)] = counts[documents[uint64(i)]] > 1
        out = bounds[part]
        for number in range(1, distinct + 1):
            keys[uint64(out)], documents[uint64(out)] = distinct_keys[number], counts[number]
            out += counts[number] > 1
        sizes[part] = out - bounds[part]


@compiled
def _collect_repeats(parts: CorpusParts, sizes: ndarray) -> ndarray:
    """The repeated keys, and below them their counts."""
    out = np.empty((2, sizes.sum()), np.int64)
    _collect(parts.keys, parts.bounds, sizes, out[0])
    _collect(parts.documents, parts.bounds, sizes, out[1])
    return out


@compiled
def _next_order(
    ngrams: CorpusNgrams, size: int, tails: ndarray, follows: ndarray, parts: CorpusParts, repeats: ndarray
) -> int:
    """List the (n+1)-grams in which both n-grams repeat, and return their number. Dealing again finds each mark."""
    (keys, documents), bounds, bits = ngrams, parts.bounds, parts.bits
    out, previous_key, previous_repeats, previous_kept = 0, 0, False, False
    for i in range(size):
        key, part, at = keys[i], _top_bits(keys[i], 0, bits), uint64(out)
        is_repeat = repeats[uint64(bounds[part])]
        bounds[part] += 1
        kept = is_repeat & previous_repeats & follows[i]
        keys[at], tails[at], documents[at] = extend(previous_key, tails[i]), tails[i], documents[i]
        follows[at] = previous_kept
        out += kept
        previous_key, previous_repeats, previous_kept = key, is_repeat, kept
    return out


def count_repeats(texts: Rows, documents: Tensor, last: int, by_document: bool) -> Repeats:
    """One order at a time. An (n+1)-gram can repeat only if both of its n-grams do, so the list shrinks quickly."""
    size = int(texts.lengths.numpy().sum())
    ngrams, room, repeats = _new_ngrams(size), _new_ngrams(size), np.empty(size, np.bool_)
    # Each listed n-gram's last token, and whether it begins one token after the n-gram that is listed before it.
    tails, follows = np.empty(size, np.int64), np.empty(size, np.bool_)
    _list_unigrams(arrays(texts), documents.numpy(), ngrams, tails, follows)

    by_order = [np.zeros((2, 1), np.int64)]  # `_argsort` counts from 1.
    while size and len(by_order) <= last:
        # With more parts, the places that are written next would not stay in the cache.
        parts = _deal(ngrams, size, room, keys_per_part=8192, most_bits=9)
        sizes = np.empty(2**parts.bits, np.int64)
        for_rows(_repeats_loop, len(sizes), size, parts, by_document, repeats, sizes)
        by_order.append(_collect_repeats(parts, sizes))
        if len(by_order) <= last:
            size = _next_order(ngrams, size, tails, follows, parts, repeats)

    keys, counts = np.concatenate(by_order, 1)
    order = np.empty(len(keys) - 1, np.uint32)
    _argsort(keys, len(order), 0, order)
    return Repeats(torch.from_numpy(keys.take(order)), torch.from_numpy(counts.take(order)), True)
