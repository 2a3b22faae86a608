"""Repeated n-grams on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.ops.cpu.ngrams.hashing import clear, insert, longest_row, new_table, ngram_key
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows
from tgmetrics_gpu.ops.runtime.rows import Pairs


@compiled
def repeated_loop(begin: int, end: int, preds: RowArrays, order: int, out: ndarray) -> None:
    tokens, starts, lengths = preds
    slots, keys = new_table(longest_row(lengths, begin, end))
    for row in range(begin, end):
        count, distinct = max(lengths[row] - order + 1, 0), 0
        mask = clear(slots, count)
        for at in range(starts[row], starts[row] + count):
            _, distinct = insert(slots, keys, mask, ngram_key(tokens, at, order), distinct)
        out[row] = count - distinct


def repeated_ngrams(pairs: Pairs, order: int) -> Tensor:
    out, preds = np.empty(pairs.shape[0], np.int64), arrays(pairs.preds)
    for_rows(repeated_loop, len(out), len(preds.tokens), preds, order, out)
    return torch.from_numpy(out)
