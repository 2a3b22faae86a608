"""N-gram matching on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.hashing import clear, extend, find, insert, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows, inline
from tgmetrics_gpu.ops.rows import Pairs


@inline
def _list_unigrams(tokens: ndarray, start: int, length: int, keys: ndarray, ends: ndarray, at: int) -> None:
    """List a row's unigrams from `at` on: each one's key, and the position of its last token."""
    for i in range(length):
        keys[uint64(at + i)] = extend(SEED, tokens[uint64(start + i)])
        ends[uint64(at + i)] = start + i


@inline
def _next_order(tokens: ndarray, keys: ndarray, ends: ndarray, at: int, size: int) -> int:
    """Turn a list of shared n-grams into the candidates of the next order, and return their number.

    An (n+1)-gram can be shared only if both of the n-grams in it are, so the lists shrink quickly.
    """
    out = at
    for i in range(at, at + size - 1):
        end = ends[uint64(i)] + 1
        adjacent = ends[uint64(i + 1)] == end
        keys[uint64(out)] = extend(keys[uint64(i)], tokens[uint64(end)])
        ends[uint64(out)] = end
        out += adjacent
    return out - at


@compiled
def _match_loop(
    begin: int, end: int, preds: tuple, refs: tuple, first: int, last: int, per_reference: bool, out: ndarray
) -> None:
    (pred_tokens, pred_starts, pred_lengths), (ref_tokens, ref_starts, ref_lengths) = preds, refs
    longest, most = pred_lengths[begin:end].max(), most_tokens(ref_lengths, begin, end)
    slots, table = new_table(longest)
    pred_keys, pred_ends = np.empty(longest, np.int64), np.empty(longest, np.int64)
    ref_keys, ref_ends = np.empty(most, np.int64), np.empty(most, np.int64)
    ref_sizes = np.empty(ref_lengths.shape[1], np.int64)
    numbers = np.empty(longest, np.uint32)
    # For each distinct n-gram: its count in the prediction, in this reference, and its best clipped count.
    in_pred, seen = np.empty(longest + 1, np.int32), np.empty(longest + 1, np.int32)
    best = np.empty(longest + 1, np.int32)

    for row in range(begin, end):
        size = pred_lengths[row]
        _list_unigrams(pred_tokens, pred_starts[row], size, pred_keys, pred_ends, 0)
        at = 0
        for reference in range(len(ref_sizes)):
            ref_sizes[reference] = ref_lengths[row, reference]
            _list_unigrams(ref_tokens, ref_starts[row, reference], ref_sizes[reference], ref_keys, ref_ends, at)
            at += ref_sizes[reference]

        for order in range(1, last + 1):
            if size == 0:
                break
            mask = clear(slots, size)
            in_pred[: size + 1] = 0
            best[: size + 1] = 0
            distinct = 0
            for i in range(size):
                number, distinct = insert(slots, table, mask, pred_keys[i], distinct)
                numbers[i] = number
                in_pred[number] += 1

            at = 0
            for reference in range(len(ref_sizes)):
                seen[: distinct + 1] = 0
                shared = at
                for i in range(at, at + ref_sizes[reference]):
                    key = ref_keys[uint64(i)]
                    number = slots[find(slots, table, mask, key)]
                    seen[number] += 1
                    ref_keys[uint64(shared)], ref_ends[uint64(shared)] = key, ref_ends[uint64(i)]
                    shared += number != 0
                hits = 0
                for n in range(distinct + 1):
                    clipped = min(in_pred[n], seen[n])
                    best[n] = max(best[n], clipped)
                    hits += clipped if per_reference else best[n]
                if order >= first:
                    out[row, reference if per_reference else 0, order - first] = hits
                if order < last:
                    ref_sizes[reference] = _next_order(ref_tokens, ref_keys, ref_ends, at, shared - at)
                at += ref_lengths[row, reference]

            if order < last:
                shared = 0
                for i in range(size):
                    pred_keys[uint64(shared)], pred_ends[uint64(shared)] = pred_keys[i], pred_ends[i]
                    shared += best[numbers[i]] != 0
                size = _next_order(pred_tokens, pred_keys, pred_ends, 0, shared)


def _tokens(pairs: Pairs) -> int:
    return pairs.preds.tokens.numel() + pairs.refs.tokens.numel()


def match_ngrams(pairs: Pairs, first: int, last: int, per_reference: bool) -> Tensor:
    batch, references = pairs.shape
    out = np.zeros((batch, references if per_reference else 1, last - first + 1), np.int64)
    for_rows(_match_loop, batch, 2 * _tokens(pairs), *map(arrays, pairs), first, last, per_reference, out)
    return torch.from_numpy(out)
