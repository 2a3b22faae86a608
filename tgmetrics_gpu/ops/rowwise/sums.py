"""Adding up rows of statistics."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import COUNTERS, SCORED
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import zeros


def _empty(flags: Tensor, statistics: Tensor, sums: Tensor | None) -> Tensor | None:
    rows, size = statistics.shape
    if rows != flags.shape[0] or (sums is not None and sums.shape[0] != COUNTERS + size):
        # A kernel would read or write past the end.
        raise ValueError(f"{[rows, size]} statistics do not fit {len(flags)} rows and the metric's sums.")
    return None if rows else zeros(flags.device, COUNTERS + size)


def _probe(_: None) -> probes.Cases:
    rng = np.random.default_rng(0)
    sums, table = (torch.from_numpy(rng.integers(-(2**50), 2**50, shape)) for shape in (COUNTERS + 7, (300, 8)))
    return [(table[:, 0], table[:, 1:], sums), (table[:5, 0], table[:5, 1:], None)]


@primitive(empty=_empty, triton=launcher("rowwise.sums.add_up"), probe=_probe)
def add_up(flags: Tensor, statistics: Tensor, sums: Tensor | None) -> Tensor:
    """How many of the `[B]` flags have each bit, then the sum of `[B, size]` statistics. Also added to any `sums`."""
    # Through bytes, so that the 32 bits of a row take 32 bytes and not 256.
    parts = (flags.unsqueeze(1) >> torch.arange(0, COUNTERS, 8, device=flags.device)).to(torch.uint8)
    bits = (parts.unsqueeze(2) >> torch.arange(8, dtype=torch.uint8, device=flags.device)) & 1
    total = torch.cat([bits.flatten(1).sum(0), statistics.sum(0)])
    if sums is not None:
        sums.add_(total)
    return total


FlagsAndStatistics = tuple[Tensor, ...]
"""`[B]` flags and `[B, size]` statistics. Empty if the primitive was given a metric's `sums` and added them there."""


def store_or_add(flags: Tensor, statistics: Tensor, sums: Tensor | None, backend: str = "torch") -> FlagsAndStatistics:
    if sums is None:
        return flags, statistics
    add_up(backend, flags, statistics, sums)
    return ()


def no_rows(like: Tensor, size: int, sums: Tensor | None) -> FlagsAndStatistics:
    """The result for an empty input: flags and statistics of 0 for each row of `like`."""
    return () if sums is not None else (zeros(like.device, len(like)), zeros(like.device, len(like), size))


def only_scored(statistics: Tensor, flags: Tensor) -> Tensor:
    return statistics * (flags & (1 << SCORED)).unsqueeze(1)
