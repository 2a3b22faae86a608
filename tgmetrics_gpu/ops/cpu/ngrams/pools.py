"""N-gram matching among all the texts of a pool on the CPU, by the features that `ops/ngrams/pools.py` defines.

A *job* is one pool and one order. Its memory is linear in the pool's tokens.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.ops.cpu.ngrams.hashing import HashTable, clear, insert, most_tokens, new_table, ngram_key
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows, inline, subroutine
from tgmetrics_gpu.ops.runtime.pools import Pools
from tgmetrics_gpu.ops.runtime.rows import Rows

# The references that are matched at once: a byte for each fills a line of the cache.
_LANES = 64


class PoolFeatures(NamedTuple):
    """The shared features of a pool's texts, which are its candidates and then any separate references."""

    columns: ndarray
    """Those of text `t` are `columns[ends[t] : ends[t + 1]]`."""
    ends: ndarray
    table: HashTable
    scratch: ndarray


@inline
def _new_features(tokens: int, texts: int) -> PoolFeatures:
    """With room for a pool of so many tokens."""
    scratch = np.empty((5, tokens + 1), np.uint32)
    return PoolFeatures(np.empty(tokens, np.uint32), np.empty(texts + 1, np.int64), new_table(tokens), scratch)


@subroutine
def _list_features(preds: RowArrays, refs: RowArrays, pool: int, order: int, out: PoolFeatures) -> int:
    """Fill `out`, and return how many columns there are."""
    features, ends, (slots, keys), scratch = out
    # For each n-gram: the last text that had it, its first feature, and the latest one in that text.
    # For each feature: that of the n-gram's next occurrence, and how many texts have it.
    last_text, head, latest, following, holders = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    mask, candidates = clear(slots, len(features)), preds.lengths.shape[1]
    ngrams = count = size = ends[0] = 0
    for text in range(len(ends) - 1):
        tokens, starts, lengths = preds if text < candidates else refs
        index = text if text < candidates else text - candidates
        for at in range(starts[pool, index], starts[pool, index] + lengths[pool, index] - order + 1):
            known = ngrams
            ngram, ngrams = insert(slots, keys, mask, ngram_key(tokens, at, order), ngrams)
            is_repeat = ngrams == known and last_text[ngram] == text
            feature = following[latest[ngram]] if is_repeat else head[ngram] if ngrams == known else np.uint32(0)
            if not feature:
                count += 1
                feature = np.uint32(count)
                following[feature] = holders[feature] = 0
                if is_repeat:
                    following[latest[ngram]] = feature
                else:
                    head[ngram] = feature
            last_text[ngram], latest[ngram], features[uint64(size)] = text, feature, feature
            holders[feature] += 1
            size += 1
        ends[text + 1] = size

    # Give each shared feature a column, which `following` now holds, and drop the others.
    columns = size = start = 0
    for feature_index in range(1, count + 1):
        following[feature_index] = columns
        columns += holders[feature_index] > 1
    for text in range(len(ends) - 1):
        for at in range(start, ends[text + 1]):
            feature = features[uint64(at)]
            features[uint64(size)] = following[feature]
            size += holders[feature] > 1
        start, ends[text + 1] = ends[text + 1], size
    return columns


@subroutine
def _count_common(features: ndarray, start: int, stop: int, has: ndarray, recent: ndarray, total: ndarray) -> None:
    """For each lane, how many of these features it has. They are added up in bytes, which vectorises best."""
    for lane in range(_LANES):
        total[lane] = 0
    for base in range(start, stop, 255):
        for lane in range(_LANES):
            recent[lane] = 0
        for at in range(base, min(base + 255, stop)):
            row = uint64(features[uint64(at)]) * uint64(_LANES)
            for lane in range(_LANES):
                recent[lane] += has[row + uint64(lane)]
        for lane in range(_LANES):
            total[lane] += recent[lane]


@compiled
def _pairs_loop(
    begin: int, end: int, preds: RowArrays, refs: RowArrays, separate: bool, first: int, out: ndarray
) -> None:
    orders, sources, candidates, references = out.shape
    tokens = most_tokens(preds.lengths, 0, sources) + separate * most_tokens(refs.lengths, 0, sources)
    listed, offset = _new_features(tokens, candidates + separate * references), separate * candidates
    features, ends = listed.columns, listed.ends
    recent, total = np.empty(_LANES, np.uint8), np.empty(_LANES, np.int32)
    for job in range(begin, end):
        pool, nth = divmod(job, orders)
        has = np.zeros(_list_features(preds, refs, pool, first + nth, listed) * _LANES, np.uint8)
        for base in range(0, references, _LANES):
            lanes = min(_LANES, references - base)
            for lane in range(lanes):
                for at in range(ends[offset + base + lane], ends[offset + base + lane + 1]):
                    has[features[at] * _LANES + lane] = 1
            for candidate in range(candidates):
                _count_common(features, ends[candidate], ends[candidate + 1], has, recent, total)
                for lane in range(lanes):
                    out[nth, pool, candidate, uint64(base + lane)] = total[lane]
            for lane in range(lanes):
                for at in range(ends[offset + base + lane], ends[offset + base + lane + 1]):
                    has[features[at] * _LANES + lane] = 0
        if not separate:  # A text matches itself in the features that were dropped, too.
            for candidate in range(candidates):
                out[nth, pool, candidate, candidate] = max(preds.lengths[pool, candidate] - first - nth + 1, 0)


def match_all_pairs(pools: Pools, first: int, last: int) -> Tensor:
    out = np.empty((last - first + 1, *pools.shape), np.int32)
    sides, work = map(arrays, (pools.candidates, pools.references)), out.size // 4 + len(pools.candidates.tokens)
    for_rows(_pairs_loop, len(out) * pools.shape[0], work, *sides, pools.separate is not None, first, out)
    return torch.from_numpy(out)


@compiled
def _others_loop(begin: int, end: int, texts: RowArrays, out: ndarray) -> None:
    sources, count, orders = out.shape
    listed = _new_features(most_tokens(texts.lengths, 0, sources), count)
    for job in range(begin, end):
        pool, nth = divmod(job, orders)
        _list_features(texts, texts, pool, 1 + nth, listed)
        for text in range(count):
            out[pool, text, nth] = listed.ends[text + 1] - listed.ends[text]


def match_others(texts: Rows, last: int) -> Tensor:
    out = np.empty((*texts.lengths.shape, last), np.int64)
    for_rows(_others_loop, len(out) * last, len(texts.tokens), arrays(texts), out)
    return torch.from_numpy(out)
