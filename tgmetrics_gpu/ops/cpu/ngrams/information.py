"""The information in a prediction's matching n-grams, on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.ops.cpu.ngrams.candidates import (
    list_unigrams,
    new_lists,
    next_order,
    number_ngrams,
    tokens_in,
    weigh_ngrams,
)
from tgmetrics_gpu.ops.cpu.ngrams.hashing import new_table
from tgmetrics_gpu.ops.cpu.ngrams.key_table import KeyArrays, table_arrays
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.runtime.rows import Pairs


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
    for_rows(_information_loop, len(out), 3 * tokens_in(pairs), *map(arrays, pairs), table_arrays(weights), root, out)
    return torch.from_numpy(out)
