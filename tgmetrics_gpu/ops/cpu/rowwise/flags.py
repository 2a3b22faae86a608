"""Each row's flags on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import NO_ANSWER, NO_REFERENCE
from tgmetrics_gpu.ops.cpu.runtime import compiled
from tgmetrics_gpu.ops.rowwise.flags import TextFlags


@compiled
def flags_loop(
    preds: ndarray, refs: ndarray, ref_lengths: ndarray, scored_flags: int, scores_empty: bool, out: ndarray
) -> None:
    for row in range(len(out)):
        of_refs, is_scored = 0, False
        for reference in range(refs.shape[1]):
            of_refs |= refs[row, reference]
            is_scored |= ref_lengths[row, reference] > 0
        is_scored |= scores_empty and not of_refs >> NO_ANSWER & 1
        out[row] = preds[row] | of_refs | (scored_flags if is_scored else 1 << NO_REFERENCE)


def flags_array(flags: TextFlags) -> ndarray:
    preds, refs, ref_lengths, selection, scores_empty = flags
    merged = np.empty(preds.numel(), np.int64)
    flags_loop(preds.numpy(), refs.numpy(), ref_lengths.numpy(), selection.scored_flags, scores_empty, merged)
    return merged if selection.mask is None else selection.apply(torch.from_numpy(merged)).numpy()


def merge_flags(flags: TextFlags) -> Tensor:
    return torch.from_numpy(flags_array(flags))
