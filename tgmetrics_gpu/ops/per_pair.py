"""Metrics whose one primitive gives a few values for each pair of a prediction and a reference.

A row's statistics are the largest of each value over its references.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import FRACTION_BITS
from tgmetrics_gpu.ops import fixed, probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.sums import RowsOrNothing, no_rows, only_scored, probe_finish, store_or_add


class PairSpec(NamedTuple):
    """Which values to make."""

    metric: str
    """The module in `kernels/` whose `short_values` does the primitive's work on short rows."""
    primitive: Callable[..., Tensor]
    """From the back end, the `Pairs` and any `order` to `[B, R, values]` int64, none of which is negative."""
    values: int
    real: bool
    """Whether the values are quantized real numbers, each of which takes two statistics."""
    order: int = 0
    """Of the n-grams, if the primitive takes one."""

    @property
    def size(self) -> int:
        return self.values * (1 + self.real)


def quantized_share(part: Tensor, whole: Tensor) -> Tensor:
    """The quotient of two counts in fixed point, or 0 for 0 of 0. Integers round alike on every device."""
    return fixed.mean_of(part << FRACTION_BITS, whole)


def _empty(flags: Tensor, values: Tensor, _: Tensor, real: bool, sums: Tensor | None) -> RowsOrNothing | None:
    return None if flags.shape[0] else no_rows(flags, values.shape[2] * (1 + real), sums)


def _probe(_: None) -> probes.Cases:
    rng = np.random.default_rng(0)
    values, ref_lengths = rng.integers(0, 2**33, (40, 3, 2)), rng.integers(0, 2, (40, 3))
    values[ref_lengths == 0] = 2**32  # The values of a row's empty references are equal.
    counts = torch.from_numpy(values), torch.from_numpy(ref_lengths)
    return probe_finish(2, 40, *counts, False) + probe_finish(4, 40, *counts, True)


@primitive(empty=_empty, triton=launcher("per_pair.finish"), probe=_probe)
def finish_pairs(flags: Tensor, values: Tensor, ref_lengths: Tensor, real: bool, sums: Tensor | None) -> RowsOrNothing:
    """Each row's statistics from contiguous `[B, R, values]`. An empty reference counts only if all the row's are."""
    counted = (ref_lengths > 0) | ~ref_lengths.any(1, keepdim=True)
    best = (values * counted.unsqueeze(2)).amax(1)
    return store_or_add(flags, only_scored(fixed.split(best) if real else best, flags), sums)
