"""From each pair's values to each row's statistics on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import FRACTION_BITS, LOW_BITS, SCORED
from tgmetrics_gpu.ops.cpu.runtime import compiled, inline
from tgmetrics_gpu.ops.cpu.sums import total_of
from tgmetrics_gpu.ops.sums import RowsOrNothing


@inline
def quantized_share(part: int, whole: int) -> int:
    return ((part << FRACTION_BITS) + (whole >> 1)) // max(whole, 1)


@compiled
def _best_loop(flags: ndarray, values: ndarray, ref_lengths: ndarray, real: bool, out: ndarray) -> None:
    for row in range(len(out)):
        for nth in range(values.shape[2]):
            best = -1
            for reference in range(values.shape[1]):
                if ref_lengths[row, reference]:
                    best = max(best, values[row, reference, nth])
            best = (values[row, 0, nth] if best < 0 else best) * (flags[row] >> SCORED & 1)
            out[row, nth] = best >> LOW_BITS if real else best
            if real:
                out[row, values.shape[2] + nth] = best & (2**LOW_BITS - 1)


def finish_pairs(flags: Tensor, values: Tensor, ref_lengths: Tensor, real: bool, sums: Tensor | None) -> RowsOrNothing:
    out = np.empty((flags.shape[0], values.shape[2] * (1 + real)), np.int64)
    _best_loop(flags.numpy(), values.numpy(), ref_lengths.numpy(), real, out)
    if sums is None:
        return flags, torch.from_numpy(out)
    total_of(flags.numpy(), out, sums)
    return ()
