"""Adding up rows of statistics."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import COUNTERS
from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.dispatch import primitive
from tgmetrics_gpu.ops.rows import zeros


def _empty(flags: Tensor, statistics: Tensor, sums: Tensor | None) -> Tensor | None:
    rows, size = statistics.shape
    if rows != flags.shape[0] or (sums is not None and sums.shape[0] != COUNTERS + size):
        # A kernel would read or write past the end.
        raise ValueError(f"{[rows, size]} statistics do not fit {len(flags)} rows and the metric's sums.")
    return None if rows else zeros(flags.device, COUNTERS + size)


def _triton(flags: Tensor, statistics: Tensor, sums: Tensor | None) -> Tensor:
    from tgmetrics_gpu.kernels.sums import add_up

    return add_up(flags=flags, statistics=statistics, sums=sums)


def _probe(_: None) -> probes.Cases:
    rng = np.random.default_rng(0)
    sums, table = (torch.from_numpy(rng.integers(-(2**50), 2**50, shape)) for shape in (COUNTERS + 7, (300, 8)))
    return [(table[:, 0], table[:, 1:], sums), (table[:5, 0], table[:5, 1:], None)]


@primitive(empty=_empty, triton=_triton, probe=_probe)
def add_up(flags: Tensor, statistics: Tensor, sums: Tensor | None) -> Tensor:
    """How many of the `[B]` flags have each bit, then the sum of `[B, size]` statistics. Also added to any `sums`."""
    # Through bytes, so that the 32 bits of a row take 32 bytes and not 256.
    parts = (flags.unsqueeze(1) >> torch.arange(0, COUNTERS, 8, device=flags.device)).to(torch.uint8)
    bits = (parts.unsqueeze(2) >> torch.arange(8, dtype=torch.uint8, device=flags.device)) & 1
    total = torch.cat([bits.flatten(1).sum(0), statistics.sum(0)])
    if sums is not None:
        sums.add_(total)
    return total


def store_or_add(flags: Tensor, statistics: Tensor, sums: Tensor | None, backend: str = "torch") -> Tensor:
    """`[B, 1 + size]`: each row's flags and statistics. Given a metric's `sums`, adds to those and returns them."""
    if sums is None:
        return torch.cat([flags.unsqueeze(1), statistics], 1)
    add_up(backend, flags, statistics, sums)
    return sums
