"""Precision, recall and F for all pairs of a pool, straight from their matches: the formulas of chrF and ROUGE."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops import fixed, probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.pools import in_slices

PARTS = PRECISION, RECALL, F_SCORE = range(3)


class PairMatches(NamedTuple):
    """Of one kind of token, such as characters. All tensors are contiguous."""

    matches: Tensor
    """int32 `[orders, S, K, R]`."""
    lengths: Tensor
    """`[S, K]`."""
    ref_lengths: Tensor
    """`[S, R]`."""
    first: int = 1
    """The lowest order."""


class FFormula(NamedTuple):
    squared_beta: float
    part: int = F_SCORE
    fixed_point: bool = False
    """Round as a metric does whose statistics are its scores, so that the bits are those of the pair scored alone."""


def _random_matches(orders: int, first: int) -> PairMatches:
    rng = np.random.default_rng(orders)
    lengths, ref_lengths = rng.integers(0, 7, (2, 5)), rng.integers(0, 7, (2, 14))
    most = np.minimum(lengths[:, :, None], ref_lengths[:, None]) - np.arange(orders)[:, None, None, None] - first + 1
    matches = rng.integers(0, most.clip(0) + 1, dtype=np.int32)
    return PairMatches(torch.from_numpy(matches), torch.from_numpy(lengths), torch.from_numpy(ref_lengths), first)


def _probe(_: None) -> probes.Cases:
    single = [(_random_matches(1, 2), None, FFormula(1.44, part, True)) for part in PARTS]
    return [(_random_matches(3, 1), _random_matches(2, 1), FFormula(4.0)), *single]


def _f_scores(units: list[PairMatches], rows: slice, formula: FFormula) -> Tensor:
    precision, recall, orders = (fixed.real(torch.zeros_like(units[0].matches[0, :, rows])) for _ in range(3))
    for unit in units:
        for order, matches in enumerate(unit.matches[:, :, rows], unit.first):
            in_pred = (unit.lengths[:, rows, None] - order + 1).clamp_(min=0)
            in_ref = (unit.ref_lengths.unsqueeze(1) - order + 1).clamp_(min=0)
            precision += fixed.ratio(matches, in_pred)
            recall += fixed.ratio(matches, in_ref)
            orders += (in_pred > 0) & (in_ref > 0)
    precision, recall, squared = fixed.ratio(precision, orders), fixed.ratio(recall, orders), formula.squared_beta
    f_score = fixed.ratio((1 + squared) * precision * recall, squared * precision + recall)
    value = (precision, recall, f_score)[formula.part]
    return (fixed.join(fixed.split(fixed.quantize(value))) if formula.fixed_point else value).float()


@primitive(triton=launcher("pair_scores.f_scores"), probe=_probe)
def pair_f_scores(counts: PairMatches, more: PairMatches | None, formula: FFormula) -> Tensor:
    """float32 `[S, K, R]`, none of which may be 0 long.

    Precision and recall are means over the orders, of `counts` and then `more`, in which both texts have n-grams.
    """
    units = [counts, more] if more else [counts]
    return in_slices(lambda rows: _f_scores(units, rows, formula), counts.matches.shape[1:])
