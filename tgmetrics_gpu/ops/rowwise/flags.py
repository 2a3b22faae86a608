"""Each row's flags, from those of its prediction and its references; and which flags refuse a score."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import (
    BAD_MASKS,
    COUNTERS,
    IN_WORDS,
    NO_ANSWER,
    NO_REFERENCE,
    REFUSED_IF_ANY,
    REFUSED_IF_MOST,
    SCORED,
)
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive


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


class TextFlags(NamedTuple):
    """All that a batch's row flags are made of. The tensors are contiguous."""

    preds: Tensor
    """`[B]`."""
    refs: Tensor
    """`[B, R]`, like `ref_lengths`."""
    ref_lengths: Tensor
    selection: Selection
    scores_empty: bool = False
    """Whether a row whose references are all empty is scored, as error rates score a clip of silence.

    It never is if one of them is empty because its thought does not end.
    """

    @classmethod
    def merged(cls, flags: Tensor) -> "TextFlags":
        """For `[B]` row flags that are complete already."""
        return cls(flags, column := flags.unsqueeze(1), column, Selection(scored_flags=0), True)


def probe_flags(rows: int, mask_dtype: torch.dtype | None, scores_empty: bool) -> TextFlags:
    rng = np.random.default_rng(0)
    preds, refs = (rng.integers(0, 4, shape) << rng.choice([2, 5, NO_ANSWER, 20], shape) for shape in (rows, (rows, 3)))
    tensors = map(torch.from_numpy, (preds, refs, rng.integers(0, 2, (rows, 3)) * 5))
    return TextFlags._make([*tensors, probe_selection(mask_dtype, rows // 2), scores_empty])


@primitive(
    empty=lambda flags: None if flags.preds.numel() else flags.preds,
    triton=launcher("rowwise.flags.merge"),
    key=lambda flags: probes.dtype_of(flags.selection.mask),
    probe=lambda mask_dtype: [(probe_flags(40, mask_dtype, scores_empty),) for scores_empty in (False, True)],
    sample_keys=[None, torch.bool],
)
def merge_flags(flags: TextFlags) -> Tensor:
    """`[B]`: the flags of all a row's texts, with `scored_flags` or else NO_REFERENCE. 0 for a masked row."""
    of_refs, selection = flags.refs, flags.selection
    if of_refs.shape[1] > 1:  # PyTorch has no reduction by OR, so each bit takes its maximum.
        bits = 1 << torch.arange(COUNTERS, device=of_refs.device)
        of_refs = (of_refs.unsqueeze(2) & bits).amax(1).sum(1, keepdim=True)
    is_scored = flags.ref_lengths.any(1) | (of_refs[:, 0] & (1 << NO_ANSWER) == 0) & flags.scores_empty
    merged = flags.preds | of_refs[:, 0] | torch.where(is_scored, selection.scored_flags, 1 << NO_REFERENCE)
    return selection.apply(merged)


def refusals(counts: Sequence[int]) -> list[int]:
    """The flags whose counters show that there can be no right score."""
    rows = counts[SCORED] + counts[NO_REFERENCE]
    return [flag for flag in REFUSED_IF_ANY if counts[flag]] + [
        flag for flag in REFUSED_IF_MOST if 2 * counts[flag] > rows
    ]


@functools.cache
def _refusing_flags(device: torch.device) -> tuple[Tensor, ...]:
    return tuple(torch.tensor(flags, device=device) for flags in (REFUSED_IF_ANY, REFUSED_IF_MOST))


def is_refused(counts: Tensor) -> Tensor:
    """Whether there are any `refusals`, on the device and without a wait."""
    in_any, in_most = (counts[flags].amax() for flags in _refusing_flags(counts.device))
    return (in_any > 0) | (2 * in_most > counts[SCORED] + counts[NO_REFERENCE])
