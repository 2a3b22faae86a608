"""Each row's flags, from those of its prediction and its references."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BAD_MASKS, COUNTERS, IN_WORDS, NO_REFERENCE, SCORED
from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive


class Selection(NamedTuple):
    """Which rows of a batch are scored, and how they are grouped."""

    mask: Tensor | None = None
    """Zero for rows to leave out: `[B]`, or `[B / group]` for whole groups. Bool or any integer dtype."""
    ids: Tensor | None = None
    """Rows with the same id are one sample. `[B]`, or `[B / group]`, with one id for each group."""
    group: int = 1
    """How many consecutive rows share their references."""
    scored_flags: int = 1 << SCORED
    """The flags of a row that has a reference."""

    def apply(self, flags: Tensor) -> Tensor:
        """The `[B]` flags, with 0 for a row that is left out, and BAD_MASKS where the mask is negative."""
        if self.mask is None:
            return flags
        mask = self.mask if len(self.mask) == len(flags) else self.mask.repeat_interleave(self.group)
        flags = flags * mask.bool()
        return flags | (mask < 0) * (1 << BAD_MASKS) if mask.dtype.is_signed else flags


def probe_selection(mask_dtype: torch.dtype | None, groups: int) -> Selection:
    """A random selection for `groups` groups of two rows."""
    mask = probes.random_mask(np.random.default_rng(0), (groups,), mask_dtype)
    return Selection(mask, None, 2, 1 << SCORED | 1 << IN_WORDS)


def _probe(mask_dtype: torch.dtype | None) -> probes.Cases:
    rng = np.random.default_rng(0)
    flags = (torch.from_numpy(rng.integers(0, 4, shape) << rng.choice([2, 5, 8, 20], shape)) for shape in (12, (12, 3)))
    return [(*flags, torch.from_numpy(rng.integers(0, 2, (12, 3)) * 5), probe_selection(mask_dtype, 6))]


@primitive(
    empty=lambda pred_flags, *_: None if pred_flags.numel() else pred_flags,
    triton=launcher("flags.merge"),
    key=lambda *args: probes.dtype_of(args[-1].mask),
    probe=_probe,
    sample_keys=[None, torch.bool],
)
def merge_flags(pred_flags: Tensor, ref_flags: Tensor, ref_lengths: Tensor, selection: Selection) -> Tensor:
    """`[B]`: the flags of all a row's texts, with `scored_flags` or else NO_REFERENCE. 0 for a masked row."""
    if ref_flags.shape[1] > 1:  # PyTorch has no reduction by OR, so each bit takes its maximum.
        bits = 1 << torch.arange(COUNTERS, device=ref_flags.device)
        ref_flags = (ref_flags.unsqueeze(2) & bits).amax(1).sum(1, keepdim=True)
    flags = pred_flags | ref_flags[:, 0] | torch.where(ref_lengths.any(1), selection.scored_flags, 1 << NO_REFERENCE)
    return selection.apply(flags)
