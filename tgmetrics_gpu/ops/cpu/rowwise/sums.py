"""Adding up rows of statistics on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import COUNTERS
from tgmetrics_gpu.ops.cpu.runtime import compiled


@compiled
def total_loop(flags: ndarray, statistics: ndarray, total: ndarray) -> None:
    for row in range(len(flags)):
        bits, flag = flags[row] & (2**COUNTERS - 1), 0
        while bits:
            total[flag] += bits & 1
            bits, flag = bits >> 1, flag + 1
        for column in range(statistics.shape[1]):
            total[COUNTERS + column] += statistics[row, column]


def total_of(flags: ndarray, statistics: ndarray, sums: Tensor | None) -> ndarray:
    total = np.zeros(COUNTERS + statistics.shape[1], np.int64)
    total_loop(np.ascontiguousarray(flags), np.ascontiguousarray(statistics), total)
    if sums is not None:
        np.add(array := sums.numpy(), total, out=array)
    return total


def add_up(flags: Tensor, statistics: Tensor, sums: Tensor | None) -> Tensor:
    return torch.from_numpy(total_of(flags.numpy(), statistics.numpy(), sums))
