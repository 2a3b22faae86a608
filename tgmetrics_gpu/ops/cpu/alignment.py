"""METEOR's pairing on the CPU. Each reference's free tokens are chained by value, and taken from the front."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.hashing import clear, extend, find, insert, new_table
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled
from tgmetrics_gpu.ops.rows import Rows


@compiled
def _pair_loop(pair: ndarray, accepted: tuple, refs: ndarray, ref_free: ndarray, out: ndarray) -> None:
    (tokens, starts, lengths), width = accepted, refs.shape[1]
    slots, table = new_table(width)
    # For each distinct token its first free column, and for each column the next. `width` ends a chain.
    first, following = np.empty(width + 1, np.int64), np.empty(width, np.int64)
    mask = clear(slots, 0)
    for seeker in range(len(pair)):
        row = pair[seeker]
        if seeker == 0 or row != pair[seeker - 1]:
            mask, distinct = clear(slots, width), 0
            first[:] = width
            for column in range(width - 1, -1, -1):
                if ref_free[row, column]:
                    number, distinct = insert(slots, table, mask, extend(SEED, refs[row, column]), distinct)
                    following[column], first[number] = first[number], column
        best = 0
        for at in range(starts[seeker], starts[seeker] + lengths[seeker]):
            number = slots[find(slots, table, mask, extend(SEED, tokens[at]))]
            best = number if first[number] < first[best] else best
        out[seeker] = first[best] if best else -2
        if best:
            first[best] = following[first[best]]


def _pair(pair: ndarray, accepted: tuple[ndarray, ...], refs: Tensor, ref_free: Tensor) -> ndarray:
    out = np.empty(len(pair), np.int64)
    _pair_loop(np.ascontiguousarray(pair), accepted, refs.contiguous().numpy(), ref_free.contiguous().numpy(), out)
    return out


def pair_equal(preds: Tensor, pred_free: Tensor, refs: Tensor, ref_free: Tensor) -> Tensor:
    seekers, partners = np.flatnonzero(pred_free.numpy()), np.full(preds.shape, -2, np.int64)
    accepted = preds.contiguous().numpy().reshape(-1), seekers, np.ones_like(seekers)
    partners.flat[seekers] = _pair(seekers // preds.shape[1], accepted, refs, ref_free)
    return torch.from_numpy(partners)


def pair_synonyms(pair: Tensor, accepted: Rows, refs: Tensor, ref_free: Tensor) -> Tensor:
    return torch.from_numpy(_pair(pair.numpy(), arrays(accepted), refs, ref_free))
