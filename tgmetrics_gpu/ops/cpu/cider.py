"""CIDEr on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LIMB_BITS, SEED
from tgmetrics_gpu.ops.cpu.hashing import clear, extend, insert, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.key_table import look_up, table_arrays
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows
from tgmetrics_gpu.ops.key_table import KeyTable
from tgmetrics_gpu.ops.rows import Pairs

_LOW_LIMB = (1 << LIMB_BITS) - 1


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


def weigh_ngrams(pairs: Pairs, last: int, table: KeyTable, clip: bool) -> Tensor:
    batch, references = pairs.shape
    out = np.empty((batch, 1 + 2 * references, last, 2), np.int64)
    weights = table_arrays(table)
    for_rows(_weigh_loop, batch, 2 * last * _tokens(pairs), *map(arrays, pairs), last, weights, clip, out)
    return torch.from_numpy(out)
