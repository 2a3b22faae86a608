"""Matching tokens within each class of words on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED, TAG, UNLISTED
from tgmetrics_gpu.ops.cpu.ngrams.hashing import clear, extend, find, insert, longest_row, new_table
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows
from tgmetrics_gpu.ops.runtime.rows import Pairs


@compiled
def _match_loop(begin: int, end: int, preds: RowArrays, refs: RowArrays, out: ndarray) -> None:
    (pred_tokens, pred_starts, pred_lengths), (ref_tokens, ref_starts, ref_lengths) = preds, refs
    longest = longest_row(pred_lengths, begin, end)
    slots, keys = new_table(longest)
    numbers, unmatched = np.empty(longest, np.uint32), np.empty(longest + 1, np.int32)
    for row in range(begin, end):
        start, length = pred_starts[row], pred_lengths[row]
        mask, distinct = clear(slots, length), 0
        for at in range(length):
            numbers[at], distinct = insert(slots, keys, mask, extend(SEED, pred_tokens[start + at]), distinct)
        for reference in range(ref_lengths.shape[1]):
            unmatched[: distinct + 1] = 0
            for at in range(length):
                unmatched[numbers[at]] += 1
                out[row, reference, 1, pred_tokens[start + at] & TAG] += 1
            for at in range(ref_starts[row, reference], ref_starts[row, reference] + ref_lengths[row, reference]):
                number = slots[find(slots, keys, mask, extend(SEED, ref_tokens[at]))]
                out[row, reference, 0, ref_tokens[at] & TAG] += unmatched[number] > 0
                out[row, reference, 2, ref_tokens[at] & TAG] += 1
                unmatched[number] -= 1


def match_classes(pairs: Pairs) -> Tensor:
    out = np.zeros((*pairs.shape, 3, TAG + 1), np.int64)
    for_rows(_match_loop, len(out), 2 * int(pairs.refs.lengths.sum()), *map(arrays, pairs), out)
    return torch.from_numpy(out[..., : UNLISTED + 1])
