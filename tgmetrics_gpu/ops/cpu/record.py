"""Closing the gaps between rows on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled
from tgmetrics_gpu.ops.rows import Rows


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
