"""From `[N, size]` statistics to float32 scores, in float64. Each lane serves one row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import ceil_div, constants_on, kernel, launch_options
from tgmetrics_gpu.kernels.sums import join

_EXP, _FLOOR, _ADD_K = map(tl.constexpr, (constants.EXP, constants.FLOOR, constants.ADD_K))
_BLOCK = tl.constexpr(64)


@triton.jit
def program_rows(rows: tl.tensor) -> tl.tuple:
    row = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    return row, row < rows


@kernel
def _mean_kernel(
    out_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    rows: tl.int64,
    stride: tl.int64,
    count_ptr: tl.tensor,
    has_faults: tl.int32,
) -> None:
    row, live = program_rows(rows)
    high_ptr = statistics_ptr + row * stride + tl.program_id(1)
    value = join(tl.load(high_ptr, mask=live, other=0), tl.load(high_ptr + tl.num_programs(1), mask=live, other=0))
    if count_ptr is not None:
        value /= tl.maximum(tl.load(count_ptr), 1).to(tl.float64)
    if has_faults != 0:
        faults = tl.load(statistics_ptr + row * stride + 2 * tl.num_programs(1), mask=live, other=0)
        value = tl.where(faults > 0, float("nan"), value)
    tl.store(out_ptr + tl.program_id(1) * rows + row, value.to(tl.float32), mask=live)


@kernel
def _rate_kernel(out_ptr: tl.tensor, statistics_ptr: tl.tensor, rows: tl.int64, stride: tl.int64) -> None:
    row, live = program_rows(rows)
    count = tl.load(statistics_ptr + row * stride, mask=live, other=0).to(tl.float64)
    total = tl.maximum(tl.load(statistics_ptr + row * stride + 1, mask=live, other=0), 1).to(tl.float64)
    tl.store(out_ptr + row, (count / total).to(tl.float32), mask=live)


@triton.jit
def bleu_value(statistics_ptr: tl.tensor, live: tl.tensor, formula: tl.tuple) -> tl.tensor:
    """Each lane points to its row of statistics. `formula` is from `bleu_arguments`."""
    numbers_ptr, orders, smoothing, effective_order = formula
    smooth_value = tl.load(numbers_ptr)
    positive = tl.load(statistics_ptr + 2, mask=live, other=0) > 0
    mean, used = tl.zeros(live.shape, tl.float64), tl.zeros(live.shape, tl.float64)
    exp_smoothed = tl.full(live.shape, 1, tl.float64)
    all_weights = tl.zeros([], tl.float64)
    order = 0
    while order < orders:
        extra = tl.where((smoothing == _ADD_K) & (order > 0), smooth_value, 0.0)
        matches = tl.load(statistics_ptr + 2 + order, mask=live, other=0).to(tl.float64) + extra
        ngrams = tl.load(statistics_ptr + 2 + orders + order, mask=live, other=0).to(tl.float64) + extra
        exp_smoothed = tl.where(matches == 0, exp_smoothed * 0.5, exp_smoothed)
        smoothed = tl.where(smoothing == _EXP, exp_smoothed, tl.where(smoothing == _FLOOR, smooth_value, 0.0))
        matches = tl.where(matches == 0, smoothed, matches)

        weight = tl.load(numbers_ptr + 1 + order)
        own_weight = tl.where(ngrams > 0, weight, weight * (1 - effective_order))
        defined = (matches > 0) & (ngrams > 0)
        positive = positive & (defined | (own_weight == 0))
        mean += weight * tl.log(tl.where(defined, matches, 1.0) / tl.where(defined, ngrams, 1.0))
        used += own_weight
        all_weights += weight
        order += 1

    mean = tl.where(effective_order != 0, mean * all_weights / tl.where(used > 0, used, 1.0), mean)
    length = tl.maximum(tl.load(statistics_ptr, mask=live, other=0), 1).to(tl.float64)
    brevity = tl.minimum(1.0 - tl.load(statistics_ptr + 1, mask=live, other=0).to(tl.float64) / length, 0.0)
    return tl.where(positive & (used > 0), tl.exp(mean + brevity), 0.0)


@kernel
def _bleu_kernel(
    out_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    rows: tl.int64,
    stride: tl.int64,
    numbers_ptr: tl.tensor,
    orders: tl.int32,
    smoothing: tl.int32,
    effective_order: tl.int32,
) -> None:
    row, live = program_rows(rows)
    value = bleu_value(statistics_ptr + row * stride, live, (numbers_ptr, orders, smoothing, effective_order))
    tl.store(out_ptr + row, value.to(tl.float32), mask=live)


@kernel
def _perplexity_kernel(out_ptr: tl.tensor, statistics_ptr: tl.tensor, rows: tl.int64, stride: tl.int64) -> None:
    row, live = program_rows(rows)
    columns = (tl.load(statistics_ptr + row * stride, mask=live, other=0),)
    for column in tl.static_range(1, 6):
        columns = columns + (tl.load(statistics_ptr + row * stride + column, mask=live, other=0),)  # type: ignore[assignment]
    high, low, tokens, infinite, nans, out_of_range = columns  # type: ignore[misc]
    value = tl.exp(join(high, low) / tl.maximum(tokens, 1).to(tl.float64)).to(tl.float32)
    value = tl.where(infinite > 0, float("inf"), value)
    tl.store(out_ptr + row, tl.where((tokens == 0) | (nans + out_of_range > 0), float("nan"), value), mask=live)


def launch_formula(formula: object, statistics: Tensor, results: int, *arguments: object) -> Tensor:
    """`[results, N]`. The columns of `statistics` lie side by side."""
    rows = statistics.shape[0]
    out = statistics.new_empty(results, rows, dtype=torch.float32)
    grid, options = (ceil_div(rows, _BLOCK.value), results), launch_options(1, 128, fuse=False)
    formula[grid](out, statistics, rows, statistics.stride(0), *arguments, **options)  # type: ignore[index]
    return out


def mean(statistics: Tensor, results: int, count: Tensor | None, has_faults: bool = False) -> Tensor:
    """With `has_faults`, the column after the values counts faults, any of which makes them NaN."""
    return launch_formula(_mean_kernel, statistics, results, count, int(has_faults))


def rate(statistics: Tensor) -> Tensor:
    return launch_formula(_rate_kernel, statistics, 1)


def bleu_arguments(formula: tuple, device: torch.device) -> tuple:
    weights, smoothing, smooth_value, effective_order = formula
    return constants_on(device, (smooth_value, *weights)), len(weights), smoothing, int(effective_order)


def bleu(statistics: Tensor, formula: tuple) -> Tensor:
    return launch_formula(_bleu_kernel, statistics, 1, *bleu_arguments(formula, statistics.device))


def perplexity(statistics: Tensor) -> Tensor:
    return launch_formula(_perplexity_kernel, statistics, 1)
