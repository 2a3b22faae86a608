"""N-gram matching on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LIMB_BITS, SEED
from tgmetrics_gpu.ops.cpu.hashing import clear, extend, find, insert, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.key_table import look_up, table_arrays
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows, inline
from tgmetrics_gpu.ops.key_table import KeyTable
from tgmetrics_gpu.ops.rows import Pairs

_LOW_LIMB = (1 << LIMB_BITS) - 1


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


@compiled
def _weigh_loop(
    begin: int, end: int, preds: tuple, refs: tuple, last: int, weights: tuple, clip: bool, out: ndarray
) -> None:
    (pred_tokens, pred_starts, pred_lengths), (ref_tokens, ref_starts, ref_lengths) = preds, refs
    references = ref_lengths.shape[1]
    most = pred_lengths[begin:end].max() + most_tokens(ref_lengths, begin, end)
    slots, table = new_table(most)
    keys, numbers = np.empty(most, np.int64), np.empty(most, np.uint32)
    # For each distinct n-gram: its weight, its count in the prediction, and its count in this text so far.
    weight, in_pred, seen = np.empty(most + 1, np.int64), np.empty(most + 1, np.int32), np.zeros(most + 1, np.int32)

    for row in range(begin, end):
        total = pred_lengths[row] + ref_lengths[row].sum()
        keys[:total] = SEED
        for order in range(1, last + 1):
            mask = clear(slots, total)
            in_pred[: total + 1] = 0
            distinct = at = 0
            for text in range(1 + references):
                if text == 0:
                    tokens, start, length = pred_tokens, pred_starts[row], pred_lengths[row]
                else:
                    tokens, start, length = ref_tokens, ref_starts[row, text - 1], ref_lengths[row, text - 1]
                count, known = length - order + 1, distinct
                for i in range(count):
                    keys[uint64(at + i)] = extend(keys[uint64(at + i)], tokens[uint64(start + order - 1 + i)])
                for i in range(count):
                    numbers[i], distinct = insert(slots, table, mask, keys[uint64(at + i)], distinct)
                for n in range(known + 1, distinct + 1):
                    weight[uint64(n)] = look_up(weights, table[uint64(n)])

                norm_high = norm_low = product_high = product_low = 0
                for i in range(count):
                    number = numbers[i]
                    rank, other = seen[number], in_pred[number]
                    seen[number] = rank + 1
                    high, low = weight[number] >> LIMB_BITS, weight[number] & _LOW_LIMB
                    product = 2 * rank + 1 if clip & (rank < other) else other
                    norm_high += (2 * rank + 1) * high
                    norm_low += (2 * rank + 1) * low
                    product_high += product * high
                    product_low += product * low
                out[row, text, order - 1, 0], out[row, text, order - 1, 1] = norm_high, norm_low
                if text == 0:
                    for n in range(distinct + 1):
                        in_pred[n] = seen[n]
                else:
                    out[row, references + text, order - 1, 0] = product_high
                    out[row, references + text, order - 1, 1] = product_low
                for i in range(count):
                    seen[numbers[i]] = 0
                at += length


def _tokens(pairs: Pairs) -> int:
    return pairs.preds.tokens.numel() + pairs.refs.tokens.numel()


def match_ngrams(pairs: Pairs, first: int, last: int, per_reference: bool) -> Tensor:
    batch, references = pairs.shape
    out = np.zeros((batch, references if per_reference else 1, last - first + 1), np.int64)
    for_rows(_match_loop, batch, 2 * _tokens(pairs), *map(arrays, pairs), first, last, per_reference, out)
    return torch.from_numpy(out)


def weigh_ngrams(pairs: Pairs, last: int, table: KeyTable, clip: bool) -> Tensor:
    batch, references = pairs.shape
    out = np.empty((batch, 1 + 2 * references, last, 2), np.int64)
    weights = table_arrays(table)
    for_rows(_weigh_loop, batch, 2 * last * _tokens(pairs), *map(arrays, pairs), last, weights, clip, out)
    return torch.from_numpy(out)
