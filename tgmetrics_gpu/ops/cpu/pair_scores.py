"""Precision, recall and F for all pairs of a pool on the CPU. Each loop runs over a candidate's references."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import FRACTION_BITS
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows, subroutine
from tgmetrics_gpu.ops.pair_scores import PRECISION, RECALL, FFormula, PairMatches


@subroutine
def _add_unit(unit: tuple, pool: int, candidate: int, precision: ndarray, recall: ndarray, orders: ndarray) -> None:
    matches, lengths, ref_lengths, first = unit
    for nth in range(len(matches)):
        in_pred = lengths[pool, candidate] - first - nth + 1
        for reference in range(len(orders) if in_pred > 0 else 0):
            hits, in_ref = matches[nth, pool, candidate, reference], ref_lengths[pool, reference] - first - nth + 1
            precision[reference] += hits / in_pred
            recall[reference] += hits / max(in_ref, 1)
            orders[reference] += in_ref > 0


@compiled
def _f_scores_loop(begin: int, end: int, units: tuple, formula: tuple, out: ndarray) -> None:
    (squared_beta, part, fixed_point), references = formula, out.shape[2]
    precisions, recalls, orders = np.empty(references), np.empty(references), np.empty(references)
    has_means = len(units[0][0]) + len(units[1][0]) > 1  # Divisions are most of the time, so ROUGE skips two.
    for row in range(begin, end):
        pool, candidate = divmod(row, out.shape[1])
        scores = out[pool, candidate]
        for reference in range(references):
            precisions[reference] = recalls[reference] = orders[reference] = 0
        for unit in units:
            _add_unit(unit, pool, candidate, precisions, recalls, orders)
        for reference in range(references):
            precision, recall, count = precisions[reference], recalls[reference], max(orders[reference], 1.0)
            if has_means:
                precision, recall = precision / count, recall / count
            denominator = squared_beta * precision + recall
            f_score = (1 + squared_beta) * precision * recall / (denominator if denominator else 1.0)
            value = precision if part == PRECISION else recall if part == RECALL else f_score
            rounded = np.rint(value * 2.0**FRACTION_BITS) * 2.0**-FRACTION_BITS
            scores[reference] = rounded if fixed_point else value


def pair_f_scores(counts: PairMatches, more: PairMatches | None, formula: FFormula) -> Tensor:
    both = counts, more or counts._replace(matches=counts.matches[:0])
    units = tuple((unit.matches.numpy(), unit.lengths.numpy(), unit.ref_lengths.numpy(), unit.first) for unit in both)
    out = np.empty(counts.matches.shape[1:], np.float32)
    for_rows(_f_scores_loop, counts.lengths.numel(), counts.matches.numel() // 4, units, tuple(formula), out)
    return torch.from_numpy(out)
