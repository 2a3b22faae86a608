"""Exact match and token F1 on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.ops.cpu.ngrams.hashing import longest_row, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.ngrams.numbering import count_numbers, look_up_values, number_values
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows
from tgmetrics_gpu.ops.runtime.rows import Pairs


@compiled
def _answers_loop(begin: int, end: int, preds: tuple, refs: tuple, out: ndarray) -> None:
    (pred_tokens, pred_starts, pred_lengths), (ref_tokens, ref_starts, ref_lengths) = preds, refs
    longest, most = longest_row(pred_lengths, begin, end), most_tokens(ref_lengths, begin, end)
    table, numbers = new_table(longest), np.empty(longest + most, np.uint32)
    in_pred, in_ref = np.empty(longest + 1, np.uint32), np.empty(longest + 1, np.uint32)
    for row in range(begin, end):
        size = pred_lengths[row]
        shift = number_values(pred_tokens, pred_starts[row], size, table, numbers)
        count_numbers(numbers, 0, size, size, in_pred)
        for reference in range(ref_lengths.shape[1]):
            count = ref_lengths[row, reference]
            look_up_values(ref_tokens, ref_starts[row, reference], count, table, shift, numbers, size)
            count_numbers(numbers, size, count, size, in_ref)
            hits, exact = 0, count == size
            for at in range(size):
                hits += min(in_pred[at + 1], in_ref[at + 1])
                exact = exact and numbers[at] == numbers[size + at]
            out[row, reference, 0], out[row, reference, 1] = exact, hits


def match_answers(pairs: Pairs) -> Tensor:
    out, (preds, refs) = np.empty((*pairs.shape, 2), np.int64), map(arrays, pairs)
    for_rows(_answers_loop, len(out), len(preds[0]) + len(refs[0]), preds, refs, out)
    return torch.from_numpy(out)
