"""The formulas that take one launch: from `[N, size]` statistics, or sums of them, to float32 `[results, N]` scores.

Each `*_formula` is the PyTorch version, in the widest float type and for any leading dimensions.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import ADD_K, EXP, FLOOR, NO_SMOOTHING
from tgmetrics_gpu.ops import fixed, probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive


def no_scores(statistics: Tensor, *_: object, results: int = 1) -> Tensor | None:
    return None if statistics.shape[0] else statistics.new_empty(results, 0, dtype=torch.float32)


def _mean_probe(counted: bool) -> probes.Cases:
    statistics = torch.from_numpy(np.random.default_rng(0).integers(0, 2**16, (70, 7)))
    return [(statistics, 3, torch.tensor([count]) if counted else None) for count in (0, 7)]


@primitive(
    empty=lambda statistics, results, count: no_scores(statistics, results=results),
    triton=launcher("formulas.mean"),
    key=lambda statistics, results, count: count is not None,
    probe=_mean_probe,
    sample_keys=[False, True],
)
def mean_scores(statistics: Tensor, results: int, count: Tensor | None) -> Tensor:
    """The first `results` fixed-point values as floats, divided by the `[1]` row `count` if there is one."""
    values = fixed.join(statistics[:, : 2 * results])
    return (values if count is None else values / count.clamp(min=1)).float().T.contiguous()


def rate_formula(sums: Tensor) -> Tensor:
    """The first statistic over the second, or over 1 where that is 0."""
    return fixed.real(sums[..., :1]) / sums[..., 1:2].clamp(min=1)


def _rate_probe(_: None) -> probes.Cases:
    return [(torch.from_numpy(np.random.default_rng(0).integers(0, most, (70, 3))),) for most in (9, 2**40)]


@primitive(empty=no_scores, triton=launcher("formulas.rate"), probe=_rate_probe)
def rate_scores(statistics: Tensor) -> Tensor:
    return rate_formula(statistics).float().view(1, -1)


class BleuFormula(NamedTuple):
    weights: tuple[float, ...]
    smoothing: int
    smooth_value: float
    effective_order: bool


def bleu_formula(sums: Tensor, formula: BleuFormula) -> Tensor:
    """The statistics are the prediction's length, the nearest reference's, then matches and n-grams by order."""
    weights, smoothing, smooth_value, effective_order = formula

    def weighted_sum(by_order: Tensor) -> Tensor:
        # Order by order: the sum's order is fixed, a weight of 0 hides a logarithm of 0, and nothing is uploaded.
        terms = [by_order[..., n, None] * weight for n, weight in enumerate(weights) if weight]
        return sum(terms[1:], terms[0])

    length, nearest, matches, ngrams = fixed.real(sums).split([1, 1, len(weights), len(weights)], -1)
    any_match = matches[..., :1] > 0
    if smoothing == ADD_K:
        extra = fixed.real(torch.arange(len(weights), device=sums.device) > 0) * smooth_value
        matches, ngrams = matches + extra, ngrams + extra
    elif smoothing == EXP:
        matches = torch.where(matches > 0, matches, 0.5 ** fixed.real((matches == 0).cumsum(-1)))
    elif smoothing == FLOOR:
        matches = torch.where(matches > 0, matches, smooth_value)

    # An order with no n-grams has precision 0. Effective order shares its weight among the others.
    logs = fixed.ratio(matches, ngrams).log()
    mean = weighted_sum(logs.masked_fill(ngrams == 0, 0) if effective_order else logs)
    if effective_order:
        used_weight = weighted_sum(fixed.real(ngrams > 0))
        mean, any_match = mean * sum(weights) / used_weight, any_match & (used_weight > 0)
    brevity = (1 - nearest / length).clamp(max=0)
    return torch.where(any_match, (mean + brevity).exp(), 0)


def bleu_of_row(
    sums: Sequence[int], weights: Sequence[float], smoothing: int, smooth_value: float, effective_order: bool
) -> float:
    """`bleu_formula` for one row in plain Python, which numba compiles too."""
    mean, used_weight, all_weights, exp_smoothed = 0.0, 0.0, 0.0, 1.0
    for order in range(len(weights)):
        extra = smooth_value if smoothing == ADD_K and order else 0.0
        matches, ngrams = sums[2 + order] + extra, sums[2 + len(weights) + order] + extra
        if not matches:
            exp_smoothed /= 2
            matches = exp_smoothed if smoothing == EXP else smooth_value if smoothing == FLOOR else 0.0
        all_weights += weights[order]
        if weights[order] and (ngrams or not effective_order):
            if not (matches and ngrams):
                return 0.0
            mean, used_weight = mean + weights[order] * math.log(matches / ngrams), used_weight + weights[order]
    if not (sums[2] and used_weight):
        return 0.0
    return math.exp((mean * all_weights / used_weight if effective_order else mean) + min(1 - sums[1] / sums[0], 0.0))


def _bleu_probe(_: None) -> probes.Cases:
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 7, (70, 2))
    ngrams = (lengths[:, :1] - np.arange(4)).clip(0)
    statistics = torch.from_numpy(np.c_[lengths, rng.integers(0, ngrams + 1), ngrams])
    methods, weights = (EXP, NO_SMOOTHING, FLOOR, ADD_K), (0.4, 0.0, 0.2, 0.1)
    return [(statistics, BleuFormula(weights, method, 0.3, on)) for method in methods for on in (False, True)]


@primitive(empty=no_scores, triton=launcher("formulas.bleu"), probe=_bleu_probe, tolerance=1e-7)
def bleu_scores(statistics: Tensor, formula: BleuFormula) -> Tensor:
    return bleu_formula(statistics, formula).float().view(1, -1)


def perplexity_formula(sums: Tensor) -> Tensor:
    """The statistics are those that `sum_losses` gives."""
    tokens, infinite, nans, out_of_range = sums[..., 2:].split(1, -1)
    value = (fixed.join(sums[..., :2]) / tokens).exp().masked_fill(infinite > 0, torch.inf)
    return value.masked_fill(nans + out_of_range > 0, torch.nan)


def _perplexity_probe(_: None) -> probes.Cases:
    statistics = torch.from_numpy(np.random.default_rng(0).integers(0, [2**16, 2**16, 4, 2, 2, 2], (70, 6)))
    statistics[:40, 3:], statistics[statistics[:, 2] == 0] = 0, 0
    return [(statistics,)]


@primitive(empty=no_scores, triton=launcher("formulas.perplexity"), probe=_perplexity_probe, tolerance=3e-7)
def perplexity_scores(statistics: Tensor) -> Tensor:
    return perplexity_formula(statistics).float().view(1, -1)
