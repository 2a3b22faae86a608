"""Matching tokens in stages on the CPU. A reference's free columns form a linked list for each token, last first."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LIST_LENGTH_BITS, SEED
from tgmetrics_gpu.ops.alignment.stages import Stages
from tgmetrics_gpu.ops.cpu.ngrams.hashing import clear, extend, find, insert, new_table
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows
from tgmetrics_gpu.ops.runtime.rows import Pairs

_NONE = -2  # Not -1, which would seem to stand next to column 0.


class _Stage(NamedTuple):
    preds: ndarray
    """The token to look for or, if there are `lists`, the place of a list of such tokens. Empty for no stage."""
    lists: ndarray
    refs: ndarray


@compiled
def _pair_stage(
    pred: ndarray, lists: ndarray, ref: ndarray, partner: ndarray, free: ndarray, left: int, scratch: tuple
) -> int:
    """Match one pair's tokens that are still free, and return how many the reference has `left`."""
    # For each distinct token its last free column, and for each column the one before.
    slots, table, last, before = scratch
    mask, distinct = clear(slots, left), 0
    last[: left + 1] = _NONE
    for column in range(len(ref)):
        if free[column]:
            number, distinct = insert(slots, table, mask, extend(SEED, ref[column]), distinct)
            before[column], last[number] = last[number], column
    for at in range(len(pred) - 1, -1, -1):
        if partner[at] != _NONE:
            continue
        if len(lists):
            best, start = 0, pred[at] >> LIST_LENGTH_BITS
            for i in range(start, start + (pred[at] & (2**LIST_LENGTH_BITS - 1))):
                number = slots[find(slots, table, mask, extend(SEED, lists[i]))]
                best = number if last[number] > last[best] else best
        else:
            best = slots[find(slots, table, mask, extend(SEED, pred[at]))]
        found = last[best]
        if found != _NONE:
            partner[at], free[found], last[best] = found, False, before[found]
            left -= 1
    return left


@compiled
def _align_loop(
    begin: int, end: int, preds: RowArrays, refs: RowArrays, stages: tuple[_Stage, ...], out: ndarray
) -> None:
    width = refs.lengths[begin:end].max()
    slots, keys = new_table(width)
    scratch = slots, keys, np.empty(width + 1, np.int64), np.empty(width, np.int64)
    partner, free = np.empty(preds.lengths[begin:end].max(), np.int64), np.empty(width, np.bool_)
    for row in range(begin, end):
        start, length = preds.starts[row], preds.lengths[row]
        for reference in range(refs.lengths.shape[1]):
            first, size = refs.starts[row, reference], refs.lengths[row, reference]
            partner[:length], free[:size], left = _NONE, True, size
            for pred, lists, ref in stages:
                if left and len(pred):
                    pred_row, ref_row = pred[start : start + length], ref[first : first + size]
                    left = _pair_stage(pred_row, lists, ref_row, partner, free, left, scratch)
            chunks = size - left
            for at in range(length):
                chunks -= at > 0 and partner[at] == partner[at - 1] + 1
            out[row, reference, 0], out[row, reference, 1] = size - left, chunks


def align(pairs: Pairs, stages: Stages) -> Tensor:
    out, nothing = np.empty((*pairs.shape, 2), np.int64), np.empty(0, np.int64)
    given = [_Stage(tokens.preds.numpy(), nothing, tokens.refs.numpy()) for tokens in stages.equal]
    if (synonyms := stages.synonyms) is not None and len(synonyms.lists):
        refs = given[-1].refs if given else pairs.refs.tokens.numpy()
        given.append(_Stage(synonyms.places.numpy(), synonyms.lists.numpy(), refs))
    # Always three stages, so that one compilation serves.
    padded = (*given, *[_Stage(nothing, nothing, nothing)] * (3 - len(given)))
    for_rows(_align_loop, len(out), 2 * int(pairs.refs.lengths.sum()), *map(arrays, pairs), padded, out)
    return torch.from_numpy(out)
