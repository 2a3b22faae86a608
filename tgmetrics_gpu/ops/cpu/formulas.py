"""The formulas of BLEU and of means, on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import FRACTION_BITS, LOW_BITS
from tgmetrics_gpu.ops.cpu.runtime import compiled, inline
from tgmetrics_gpu.ops.formulas import BleuFormula, bleu_of_row

_bleu_of_row = inline(bleu_of_row)


@compiled
def _bleu_loop(
    statistics: ndarray, weights: ndarray, smoothing: int, value: float, effective_order: bool, out: ndarray
) -> None:
    for row in range(len(statistics)):
        out[0, row] = _bleu_of_row(statistics[row], weights, smoothing, value, effective_order)


def bleu_scores(statistics: Tensor, formula: BleuFormula) -> Tensor:
    rows = np.ascontiguousarray(statistics.numpy())
    out = np.empty((1, len(rows)), np.float32)
    _bleu_loop(rows, np.array(formula.weights), *formula[1:], out)
    return torch.from_numpy(out)


@compiled
def _mean_loop(statistics: ndarray, results: int, count: int) -> ndarray:
    out = np.empty((results, len(statistics)), np.float32)
    for row in range(len(statistics)):
        for result in range(results):
            high, low = statistics[row, result], statistics[row, results + result]
            out[result, row] = (high * 2.0**LOW_BITS + low) * 2.0**-FRACTION_BITS / count
    return out


def mean_scores(statistics: Tensor, results: int, count: Tensor | None) -> Tensor:
    rows = 1 if count is None else max(int(count), 1)
    return torch.from_numpy(_mean_loop(np.ascontiguousarray(statistics.numpy()), results, rows))
