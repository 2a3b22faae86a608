"""Matching n-grams that have weights, on the CPU."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import FRACTION_BITS, LIMB_BITS, WEIGHT_BITS
from tgmetrics_gpu.ops.cpu.ngrams.candidates import list_unigrams, new_lists, next_order, number_ngrams, weigh_ngrams
from tgmetrics_gpu.ops.cpu.ngrams.hashing import new_table
from tgmetrics_gpu.ops.cpu.ngrams.key_table import KeyArrays, table_arrays
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows, subroutine
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.weighted import Scaling
from tgmetrics_gpu.ops.runtime.rows import Pairs

_LOW_LIMB = (1 << LIMB_BITS) - 1
_LIMB, _WEIGHT_UNIT, _SCALE = 2.0**LIMB_BITS, 2.0**-WEIGHT_BITS, 2.0**FRACTION_BITS


class CosineCounts(NamedTuple):
    """For each distinct n-gram."""

    weight: ndarray
    in_pred: ndarray
    seen: ndarray
    """Its count so far in the text that is being summed."""


@subroutine
def _weighted_sums(
    numbers: ndarray, first: int, stop: int, unlisted: int, counts: CosineCounts, default: int, clip: bool
) -> tuple[float, float]:
    """A text's squared norm, and its product with the prediction. Counts its listed n-grams in `seen`.

    Each `unlisted` n-gram occurs once in the row, and has the default weight.
    """
    weight, in_pred, seen = counts
    norm_high, norm_low, high, low = unlisted * (default >> LIMB_BITS), unlisted * (default & _LOW_LIMB), 0, 0
    for i in range(first, stop):
        number = numbers[uint64(i)]
        rank, other = seen[number], in_pred[number]
        seen[number] = rank + 1
        weight_high, weight_low = weight[number] >> LIMB_BITS, weight[number] & _LOW_LIMB
        # The first n odd numbers sum to n^2. Over v occurrences, the product sums to min(other, v) * v or other * v.
        product = 2 * rank + 1 if clip & (rank < other) else other
        norm_high, norm_low = norm_high + (2 * rank + 1) * weight_high, norm_low + (2 * rank + 1) * weight_low
        high, low = high + product * weight_high, low + product * weight_low
    return (norm_high * _LIMB + norm_low) * _WEIGHT_UNIT, (high * _LIMB + low) * _WEIGHT_UNIT


@compiled
def _cosines_loop(
    begin: int,
    end: int,
    preds: RowArrays,
    refs: RowArrays,
    weights: KeyArrays,
    by_gap: ndarray,
    overall: int,
    clip: bool,
    out: ndarray,
) -> None:
    lists = new_lists(preds, refs, begin, end)
    room, bounds, lengths, default = len(lists.keys) + 1, lists.bounds, lists.lengths, weights.default
    table, numbers, chosen = new_table(room), np.empty(room, np.uint32), np.empty(room, np.uint32)
    # For each distinct n-gram: a weight, a flag, and its counts in the prediction, in this text and in the row.
    weight, flag = np.empty(room, np.int64), np.empty(room, np.int64)
    in_pred, seen, in_row = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)

    for row in range(begin, end):
        texts = list_unigrams(preds, refs, row, -1, lists)
        for order in range(out.shape[1]):
            if bounds[1] == 0 or bounds[1] == bounds[texts]:
                break  # Nothing longer can match.
            distinct = number_ngrams(lists, bounds[texts], table, numbers, weight)
            for number in range(distinct + 1):
                flag[number], in_pred[number], seen[number], in_row[number] = weight[number] != default, 0, 0, 0
            weigh_ngrams(weights, table.keys, distinct, flag, chosen, weight)

            pred_norm = 0.0
            for text in range(texts):
                first, stop = bounds[text], bounds[text + 1]
                unlisted = lengths[text] - order - (stop - first)
                counts = CosineCounts(weight, in_pred, seen if text else in_pred)
                norm, product = _weighted_sums(numbers, first, stop, unlisted, counts, default, clip)
                for i in range(first, stop):
                    seen[numbers[uint64(i)]] = 0
                    in_row[numbers[uint64(i)]] += 1
                if text == 0:
                    pred_norm = norm
                elif product:
                    factor = by_gap[min(abs(lengths[text] - lengths[0]), len(by_gap) - 1)]
                    similarity = overall * (product / math.sqrt(pred_norm * norm) * factor)
                    out[row, order] += np.int64(np.rint(similarity * _SCALE))

            if order + 1 < out.shape[1]:
                for number in range(distinct + 1):
                    flag[number] = (in_row[number] > 1) | (weight[number] != default)
                next_order(lists, texts, numbers, flag, weight)


def _tokens_in(pairs: Pairs) -> int:
    """The sum of the lengths. The token buffers may be far longer."""
    return int(pairs.preds.lengths.numpy().sum() + pairs.refs.lengths.numpy().sum())


def weighted_cosines(pairs: Pairs, last: int, weights: KeyTable, scaling: Scaling, clip: bool) -> Tensor:
    out = np.zeros((pairs.shape[0], last), np.int64)
    settings = table_arrays(weights), scaling.by_gap.numpy(), scaling.overall, clip
    for_rows(_cosines_loop, len(out), 4 * _tokens_in(pairs), *map(arrays, pairs), *settings, out)
    return torch.from_numpy(out)


@compiled
def _information_loop(
    begin: int, end: int, preds: RowArrays, refs: RowArrays, weights: KeyArrays, root: int, out: ndarray
) -> None:
    lists = new_lists(preds, refs, begin, end)
    room, bounds, default = len(lists.keys) + 1, lists.bounds, weights.default
    table, numbers, chosen = new_table(room), np.empty(room, np.uint32), np.empty(room, np.uint32)
    # For each distinct n-gram: its prefix's weight and its own, and whether that needs looking up.
    prefix, weight, wanted = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    # Its counts in the prediction and in this reference, and its best clipped count.
    in_pred, seen, hits = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)

    for row in range(begin, end):
        texts = list_unigrams(preds, refs, row, root, lists)
        for order in range(out.shape[1]):
            if bounds[1] == 0 or bounds[1] == bounds[texts]:
                break  # Nothing longer can match.
            distinct = number_ngrams(lists, bounds[texts], table, numbers, prefix)
            for number in range(distinct + 1):
                in_pred[number] = seen[number] = hits[number] = 0
            for i in range(bounds[1]):
                in_pred[numbers[i]] += 1
            for text in range(1, texts):
                for i in range(bounds[text], bounds[text + 1]):
                    number = numbers[uint64(i)]
                    seen[number] += 1
                    hits[number] = max(hits[number], min(seen[number], in_pred[number]))
                for i in range(bounds[text], bounds[text + 1]):
                    seen[numbers[uint64(i)]] = 0

            for number in range(distinct + 1):
                wanted[number] = (hits[number] > 0) & ((order == 0) | (prefix[number] != default))
            weigh_ngrams(weights, table.keys, distinct, wanted, chosen, weight)
            information = 0
            for number in range(1, distinct + 1):
                information += hits[number] * (prefix[number] - weight[number])
            out[row, order] = information
            if order + 1 < out.shape[1]:
                next_order(lists, texts, numbers, hits, weight)


def match_information(pairs: Pairs, last: int, weights: KeyTable, root: int) -> Tensor:
    out = np.zeros((pairs.shape[0], last), np.int64)
    for_rows(_information_loop, len(out), 3 * _tokens_in(pairs), *map(arrays, pairs), table_arrays(weights), root, out)
    return torch.from_numpy(out)
