"""From each pair's values to each row's statistics on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import FRACTION_BITS, LOW_BITS, SCORED
from tgmetrics_gpu.ops.cpu.flags import flags_array
from tgmetrics_gpu.ops.cpu.runtime import compiled, inline
from tgmetrics_gpu.ops.cpu.sums import total_of
from tgmetrics_gpu.ops.flags import Selection
from tgmetrics_gpu.ops.per_pair import PairSpec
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


def finish_pairs(
    values: Tensor, flags: tuple[Tensor, ...], selection: Selection, spec: PairSpec, sums: Tensor | None
) -> RowsOrNothing:
    pred_flags, ref_flags, ref_lengths = flags
    row_flags = flags_array(pred_flags, ref_flags, torch.ones_like(ref_lengths), selection)
    out = np.empty((len(row_flags), spec.size), np.int64)
    _best_loop(row_flags, values.numpy(), ref_lengths.numpy(), spec.real, out)
    if sums is None:
        return torch.from_numpy(row_flags), torch.from_numpy(out)
    total_of(row_flags, out, sums)
    return ()
