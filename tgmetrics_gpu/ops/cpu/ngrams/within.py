"""Repeated n-grams on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.ngrams.hashing import clear, extend, insert, longest_row, new_table
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows
from tgmetrics_gpu.ops.runtime.rows import Pairs


@compiled
def _repetition_loop(begin: int, end: int, preds: tuple, order: int, out: ndarray) -> None:
    tokens, starts, lengths = preds
    slots, keys = new_table(longest_row(lengths, begin, end))
    for row in range(begin, end):
        count, distinct = max(lengths[row] - order + 1, 0), 0
        mask = clear(slots, count)
        for at in range(starts[row], starts[row] + count):
            key = np.int64(SEED)
            for i in range(order):
                key = extend(key, tokens[uint64(at + i)])
            _, distinct = insert(slots, keys, mask, key, distinct)
        out[row] = count - distinct


def repeated_ngrams(pairs: Pairs, order: int) -> Tensor:
    out, preds = np.empty(pairs.shape[0], np.int64), arrays(pairs.preds)
    for_rows(_repetition_loop, len(out), len(preds[0]), preds, order, out)
    return torch.from_numpy(out)
