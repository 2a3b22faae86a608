"""Metrics whose one primitive gives a few values for each pair of a prediction and a reference.

A row's statistics are the largest of each value over its references. Every row is scored, even if those are all empty.
A metric that takes no references gets each prediction as its own.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import COUNTERS, FRACTION_BITS
from tgmetrics_gpu.ops import fixed, probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.flags import Selection, merge_flags, probe_selection
from tgmetrics_gpu.ops.rows import FlaggedRows, Pairs, Rows
from tgmetrics_gpu.ops.sums import RowsOrNothing, no_rows, only_scored, store_or_add


class PairSpec(NamedTuple):
    """Which values to make."""

    metric: str
    """Its name. If `ops/short.py` lists it, `short_values` in this module of `kernels/` scores short rows."""
    primitive: Callable[..., Tensor]
    """From the back end, the `Pairs` and any `order` to contiguous `[B, R, values]` int64, none of them negative."""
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


def as_references(preds: Rows) -> Rows:
    """`[B]` rows as `[B, 1]`."""
    bounds = None if preds.bounds is None else preds.bounds[:, None]
    return preds._replace(starts=preds.starts.unsqueeze(1), lengths=preds.lengths.unsqueeze(1), bounds=bounds)


def score_packed_pairs(
    backend: str, sides: Sequence[FlaggedRows], selection: Selection, spec: PairSpec, sums: Tensor | None
) -> RowsOrNothing:
    """`finish_pairs` of the predictions and, if there are any, the references."""
    preds, pred_flags = sides[0]
    refs, ref_flags = sides[1] if len(sides) > 1 else (as_references(preds), pred_flags.unsqueeze(1))
    order = (spec.order,) if spec.order else ()
    values = spec.primitive(backend, Pairs(preds, refs), *order)
    return finish_pairs(backend, values, (pred_flags, ref_flags, refs.lengths), selection, spec, sums)


def _empty(values: Tensor, _: tuple, __: Selection, spec: PairSpec, sums: Tensor | None) -> RowsOrNothing | None:
    return None if values.shape[0] else no_rows(values, spec.size, sums)


def _probe(mask_dtype: torch.dtype | None) -> probes.Cases:
    rng, flags = np.random.default_rng(0), merge_flags.probe(None)[0][:3]
    values = torch.from_numpy(rng.integers(0, 2**33, (12, 3, 2)))
    values[flags[2] == 0] = 2**32  # The values of a row's empty references are equal.
    return [
        (values, flags, probe_selection(mask_dtype, 6), PairSpec("", torch.empty, 2, real), sums)
        for real in (False, True)
        for sums in (None, torch.arange(COUNTERS + 2 + 2 * real))
    ]


@primitive(
    empty=_empty,
    triton=launcher("per_pair.finish"),
    key=lambda values, flags, selection, spec, sums: probes.dtype_of(selection.mask),
    probe=_probe,
    sample_keys=[None, torch.bool],
)
def finish_pairs(
    values: Tensor, flags: tuple[Tensor, ...], selection: Selection, spec: PairSpec, sums: Tensor | None
) -> RowsOrNothing:
    """Each row's flags and statistics. An empty reference counts only if all the row's are.

    `flags` are the first three arguments of `merge_flags`.
    """
    pred_flags, ref_flags, ref_lengths = flags
    row_flags = merge_flags.twin(pred_flags, ref_flags, torch.ones_like(ref_lengths), selection)
    counted = (ref_lengths > 0) | ~ref_lengths.any(1, keepdim=True)
    best = (values * counted.unsqueeze(2)).amax(1)
    return store_or_add(row_flags, only_scored(fixed.split(best) if spec.real else best, row_flags), sums)
