"""Each token's cross-entropy on the CPU. A token's logits are read twice, the second time from the cache.

The loops are written so that LLVM turns them into vector instructions: the maximum is taken over integers,
and the exponential is a polynomial.
"""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np
import torch
from numpy import float32, int32, ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.loss.probabilities import SUM_TOLERANCE
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows
from tgmetrics_gpu.ops.loss import hidden
from tgmetrics_gpu.ops.loss import logits as loss

_BITS = {torch.float32: torch.int32, torch.bfloat16: torch.int16, torch.float16: torch.uint16}
_INFINITY, _HALF_INFINITY = 0x7F800000, 0x7C000000
# Sums in float32 cover this many terms, and are then added up in float64.
_BLOCK = 2048
# 2^x from -0.5 to 0.5, by its Taylor series, which is off by less than 1e-8.
_C1, _C2, _C3, _C4, _C5, _C6, _C7 = (float32(math.log(2) ** n / math.factorial(n)) for n in range(1, 8))
_LOG2_E = float32(math.log2(math.e))

_vectorised = functools.partial(numba.njit, error_model="numpy")


@_vectorised
def _sortable(bits: int) -> int:
    """Integers that compare as the floats with these bits do. Its own inverse."""
    return int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))  # type: ignore[return-value]


@_vectorised
def _bits(row: ndarray, at: int) -> int:
    """The rows hold the bits of float32, of bfloat16 or, unsigned, of float16. 16 bits become the upper half."""
    return int32(row[uint64(at)] << (32 - 8 * row.itemsize))  # type: ignore[return-value]


@_vectorised
def _value(row: ndarray, bits: int) -> float:
    """Not every processor can convert float16, so its fields are moved and it is scaled. Its infinity becomes 2^16."""
    if isinstance(row[0], np.uint16):
        return int32(bits >> 3 & 0x8FFFFFFF).view(float32) * float32(2.0**112)  # type: ignore[return-value]
    return int32(bits).view(float32)  # type: ignore[return-value]


@_vectorised
def _logit(row: ndarray, at: int) -> float:
    return _value(row, _bits(row, at))


@_vectorised
def _extremes(row: ndarray) -> tuple[int, int]:
    least, most = int32(2**31 - 1), int32(-(2**31))
    for at in range(len(row)):
        key = _sortable(_bits(row, at))
        least, most = min(least, key), max(most, key)
    return least, most  # type: ignore[return-value]


@_vectorised(fastmath={"contract"})
def _exp(x: float) -> float:
    """For x up to 0. It never falls below 2^-100, which no sum that holds a 1 can tell from 0."""
    x = x * _LOG2_E  # type: ignore[assignment]
    x = x if x > float32(-100) else float32(-100)  # type: ignore[assignment]
    whole = np.rint(x)
    r = x - whole
    power = float32(1) + r * (_C1 + r * (_C2 + r * (_C3 + r * (_C4 + r * (_C5 + r * (_C6 + r * _C7))))))
    return power * int32((int32(whole) + 127) << 23).view(float32)


@_vectorised(fastmath={"reassoc"})
def _sum_of_exps(row: ndarray, peak: float) -> float:
    total = float32(0)
    for at in range(len(row)):
        total += _exp(_logit(row, at) - peak)
    return total  # type: ignore[return-value]


@_vectorised(fastmath={"reassoc"})
def _sum(row: ndarray) -> float:
    total = 0.0
    for at in range(len(row)):
        total += _logit(row, at)
    return total


@_vectorised
def _has_nan_or_plus_inf(least: int, most: int, infinity: int) -> bool:
    return least < -infinity - 1 or most >= infinity


@_vectorised
def _log_sum_of_exps(row: ndarray, peak: float) -> float:
    total = 0.0
    for at in range(0, len(row), _BLOCK):
        total += _sum_of_exps(row[at : at + _BLOCK], peak)
    return math.log(total)


class _Logits(NamedTuple):
    """`[B, T, vocabulary]` logits as a flat array of their bits."""

    bits: ndarray
    row_stride: int
    column_stride: int
    vocabulary: int


@compiled
def _loss_loop(begin: int, end: int, logits: _Logits, target: ndarray, out: ndarray) -> None:
    infinity = _HALF_INFINITY if isinstance(logits.bits[0], np.uint16) else _INFINITY
    for token in range(begin, end):
        b, t = divmod(token, target.shape[1])
        if not 0 <= target[b, t] < logits.vocabulary:
            continue
        start = b * logits.row_stride + t * logits.column_stride
        row = logits.bits[start : start + logits.vocabulary]
        least, most = _extremes(row)
        if _has_nan_or_plus_inf(least, most, infinity) or most < -infinity:
            out[b, t] = np.nan
            continue
        peak, label = _value(row, _sortable(most)), _bits(row, target[b, t])
        gap = np.inf if _sortable(label) < -infinity else np.float64(peak) - _value(row, label)
        out[b, t] = gap + _log_sum_of_exps(row, peak)
        if _value(row, _sortable(least)) >= 0 and 0 < peak <= 1 and abs(_sum(row) - 1) < SUM_TOLERANCE:
            out[b, t] = -out[b, t]


def token_losses(logits: Tensor, target: Tensor) -> Tensor:
    if logits.stride(2) != 1 or logits.dtype not in _BITS:
        return loss.token_losses.twin(logits, target)
    span = 1 + sum((size - 1) * stride for size, stride in zip(logits.shape, logits.stride(), strict=True))
    bits = logits.as_strided((span,), (1,)).view(_BITS[logits.dtype])
    out = np.zeros(target.shape, float32)
    given = _Logits(bits.numpy(), logits.stride(0), logits.stride(1), logits.shape[2])
    for_rows(_loss_loop, out.size, logits.numel() // 16, given, target.numpy(), out)
    return torch.from_numpy(out)


@compiled
def _logsumexp_loop(begin: int, end: int, bits: ndarray, out: ndarray) -> None:
    for token in range(begin, end):
        least, most = _extremes(bits[token])
        peak = int32(_sortable(most)).view(float32)
        out[token] = (
            np.nan if _has_nan_or_plus_inf(least, most, _INFINITY) else peak + _log_sum_of_exps(bits[token], peak)
        )


def _logsumexp(logits: Tensor) -> Tensor:
    out = np.empty(len(logits))
    for_rows(_logsumexp_loop, len(out), logits.numel() // 16, logits.view(torch.int32).numpy(), out)
    return torch.from_numpy(out)


def hidden_losses(states: Tensor, target: Tensor, layer: hidden.OutputLayer) -> Tensor:
    return hidden.losses_by_slices(states, target, layer, _logsumexp)
