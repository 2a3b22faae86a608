"""Closing the gaps between rows, and hashing references, on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import REFERENCE_HASH_SHIFT
from tgmetrics_gpu.ops.cpu.ngrams.hashing import extend
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled
from tgmetrics_gpu.ops.runtime.rows import Rows


@compiled
def _compact_loop(tokens: ndarray, starts: ndarray, lengths: ndarray, out: ndarray) -> None:
    first = 0
    for text in range(len(starts)):
        start = starts[text]
        for i in range(lengths[text]):
            out[uint64(first + i)] = tokens[uint64(start + i)]
        first += lengths[text]


def compact_rows(rows: Rows, ends: Tensor, total: int) -> tuple[Tensor, Tensor]:
    tokens, starts, lengths = arrays(rows)
    out = np.empty(total, np.int64)
    _compact_loop(tokens, starts.reshape(-1), lengths.reshape(-1), out)
    return torch.from_numpy(out), torch.from_numpy(ends.numpy().reshape(lengths.shape) - lengths)


@compiled
def _mark_loop(refs: RowArrays, flags: ndarray, out: ndarray) -> None:
    tokens, starts, lengths = refs
    for row in range(len(flags)):
        total = 0
        for reference in range(lengths.shape[1]):
            terms = 0
            for at in range(lengths[row, reference]):
                terms += extend(tokens[starts[row, reference] + at], extend(0, at + 1))
            total += extend(0, terms)
        mark = (total & (2 ** (63 - REFERENCE_HASH_SHIFT) - 1) | 1) << REFERENCE_HASH_SHIFT
        out[row] = flags[row] | mark if flags[row] else 0


def mark_references(refs: Rows, flags: Tensor) -> Tensor:
    out = np.empty(len(flags), np.int64)
    _mark_loop(arrays(refs), flags.numpy(), out)
    return torch.from_numpy(out)
