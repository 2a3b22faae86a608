"""Packing raw ids into rows: the contract, and the PyTorch version."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import KEPT, LATE_TOKENS, UNKNOWN, UNKNOWN_TOKENS
from tgmetrics_gpu.ops.rows import Rows, running_sums


class RawRows(NamedTuple):
    """Ids as the user gave them: `[G, R, L]` with any strides, or flat with `offsets`."""

    ids: Tensor
    shape: tuple[int, ...]
    """The shape that the packed rows get: `[G]` or `[G, R]`."""
    width: int
    mask: Tensor | None = None
    """Shaped like `ids`. Zero where a position does not count."""
    skip: Tensor | None = None
    """Leading columns to leave out of each row, contiguous int64."""
    offsets: Tensor | None = None
    bounds: np.ndarray | None = None
    vocabulary: Tensor | None = None
    """uint8: VANISHES, KEPT or UNKNOWN for each id. Only KEPT ids are kept. Those past its end are UNKNOWN."""

    def to(self, device: torch.device) -> "RawRows":
        return RawRows(*(part.to(device) if isinstance(part, Tensor) else part for part in self))  # type: ignore[arg-type]

    def packed(self, tokens: Tensor, starts: Tensor, lengths: Tensor, marks: Tensor) -> tuple[Rows, Tensor]:
        if lengths.ndim != len(self.shape):
            starts, lengths, marks = starts.view(self.shape), lengths.view(self.shape), marks.view(self.shape)
        return Rows(tokens, starts, lengths, self.width, self.bounds), marks


class PackRule(NamedTuple):
    """Masks apply first, then the EOS cut, then the drops. Negative ids are always dropped."""

    eos: tuple[int, ...]
    drop: tuple[int, ...]
    keep_eos: bool
    """Keep the EOS that ends the row, even if it is also an id to drop. No other EOS is ever kept."""
    leading_eos_ends: bool
    """Otherwise only an EOS that follows a kept token ends the row."""


@functools.lru_cache(maxsize=1024)
def special_ids(rule: PackRule, device: torch.device) -> Tensor:
    """The EOS ids, then the ids to drop. Cached, so that updates copy nothing to the device."""
    return torch.tensor(rule.eos + rule.drop, dtype=torch.int64, device=device)


def is_among(ids: Tensor, specials: tuple[int, ...]) -> Tensor:
    # `torch.isin` reads back when there are many specials.
    found = torch.zeros_like(ids, dtype=torch.bool)
    for special in specials:
        found |= ids == special
    return found


def pack(raw: RawRows, rule: PackRule) -> tuple[Rows, Tensor]:
    """The packed rows, and uint8 marks for each. `raw.ids` is not empty.

    LATE_TOKENS says that real tokens followed the EOS, and UNKNOWN_TOKENS that an UNKNOWN id came before it.
    """
    ids = raw.ids.to(torch.int64).flatten()
    position = torch.arange(ids.numel(), device=ids.device)
    if raw.offsets is None:
        offsets = torch.arange(0, ids.numel() + 1, raw.ids.shape[-1], device=ids.device)
        row = position // raw.ids.shape[-1]
    else:
        offsets = raw.offsets
        row = torch.searchsorted(offsets, position, right=True) - 1
    start = offsets[row]

    def tally(flags: Tensor) -> tuple[Tensor, Tensor]:
        """How many flags come earlier in the same row, and how many each row has."""
        running = running_sums(flags)
        return running[:-1] - running[start], running[offsets].diff()

    live = torch.ones_like(ids, dtype=torch.bool) if raw.mask is None else raw.mask.flatten().bool()
    if raw.skip is not None:
        live = live & (position - start >= raw.skip[row])
    eos = live & is_among(ids, rule.eos)
    real = live & ~eos & ~is_among(ids, rule.drop)
    if raw.ids.dtype.is_signed:
        real &= ids >= 0
    if raw.vocabulary is not None:
        listed = real & (ids >= 0) & (ids < len(raw.vocabulary))
        fate = raw.vocabulary[ids * listed] * listed + (real & (ids >= len(raw.vocabulary))) * UNKNOWN
        real = fate == KEPT

    ends = eos if rule.leading_eos_ends else eos & (tally(real)[0] > 0)
    ended = tally(ends)[0] > 0
    keep = (real | ends if rule.keep_eos else real) & ~ended
    before, lengths = tally(keep)

    # What is not kept lands in one spare slot at the end.
    tokens = ids.new_zeros(ids.numel() + 1).scatter_(0, torch.where(keep, start + before, ids.numel()), ids)
    marks = (tally(real & ended)[1] > 0) * LATE_TOKENS
    if raw.vocabulary is not None:
        marks += (tally((fate == UNKNOWN) & ~ended)[1] > 0) * UNKNOWN_TOKENS
    return raw.packed(tokens[:-1], offsets[:-1], lengths, marks.to(torch.uint8))
