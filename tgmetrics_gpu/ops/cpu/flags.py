"""Each row's flags on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import NO_REFERENCE
from tgmetrics_gpu.ops.cpu.runtime import compiled
from tgmetrics_gpu.ops.flags import Selection


@compiled
def _flags_loop(pred_flags: ndarray, ref_flags: ndarray, ref_lengths: ndarray, scored_flags: int, out: ndarray) -> None:
    for row in range(len(out)):
        flags, present = pred_flags[row], False
        for reference in range(ref_flags.shape[1]):
            flags |= ref_flags[row, reference]
            present |= ref_lengths[row, reference] > 0
        out[row] = flags | (scored_flags if present else 1 << NO_REFERENCE)


def flags_array(pred_flags: Tensor, ref_flags: Tensor, ref_lengths: Tensor, selection: Selection) -> ndarray:
    flags = np.empty(pred_flags.numel(), np.int64)
    _flags_loop(pred_flags.numpy(), ref_flags.numpy(), ref_lengths.numpy(), selection.scored_flags, flags)
    return flags if selection.mask is None else selection.apply(torch.from_numpy(flags)).numpy()


def merge_flags(pred_flags: Tensor, ref_flags: Tensor, ref_lengths: Tensor, selection: Selection) -> Tensor:
    return torch.from_numpy(flags_array(pred_flags, ref_flags, ref_lengths, selection))
