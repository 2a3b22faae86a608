"""Running a metric's step on the CPU. Each loop is built for a step by binding the name `step` in it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SCORED
from tgmetrics_gpu.ops.cpu.rowwise.flags import flags_array
from tgmetrics_gpu.ops.cpu.rowwise.sums import total_of
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows, subroutine
from tgmetrics_gpu.ops.rowwise.flags import TextFlags, refusals
from tgmetrics_gpu.ops.rowwise.steps import Step, with_globals
from tgmetrics_gpu.ops.rowwise.sums import RowsUnlessSummed

step: Any = None


class _Output(NamedTuple):
    values: ndarray
    row: int


def _write(out: _Output, column: int, value: int) -> None:
    out.values[out.row, column] = value


def _write_score(out: _Output, nth: int, value: float) -> None:
    out.values[nth, out.row] = value


_OPERATIONS = {
    "read": subroutine(lambda values, *index: values[index] + 0),  # Adding widens an int32.
    "write": subroutine(_write),
    "write_score": subroutine(_write_score),
    "zero": subroutine(lambda row: 0),
    "real": float,
    "where": subroutine(lambda condition, chosen, otherwise: chosen if condition else otherwise),
    "nan_where": subroutine(lambda condition, otherwise: math.nan if condition else otherwise),
    "minimum": min,
    "maximum": max,
    "log": math.log,
    "exp": math.exp,
    "nearest_integer": subroutine(lambda value: np.int64(np.rint(value))),
    # The half keeps the product clear of whole numbers, where rounding could tip it.
    "quotient": subroutine(lambda dividend, divisor: np.int64((dividend + 0.5) * (1.0 / divisor))),
}


def _statistics_loop(flags: ndarray, counts: tuple, settings: tuple, out: ndarray) -> None:
    for row in range(len(flags)):
        if flags[row] >> SCORED & 1:
            step(_Output(out, row), row, counts, settings)


def _scores_loop(begin: int, end: int, counts: tuple, settings: tuple, out: ndarray) -> None:
    for row in range(begin, end):
        step(_Output(out, row), row, counts, settings)


@functools.cache
def _compiled(own_step: Step) -> Any:
    return subroutine(own_step.rebuilt(_OPERATIONS, _compiled), forceinline=True)


@functools.cache
def _loop_for(template: Callable[..., None], own_step: Step) -> Any:
    loop = with_globals(template, globals() | {"step": _compiled(own_step)})
    loop.__qualname__ = f"{own_step.name}_{own_step.digest}"  # It names the machine code on disk.
    return compiled(loop, _nrt=False)  # Or else each row would count references to the arrays.


def _argument(value: Any) -> Any:
    """Counts or settings, with an array in the place of each tensor and each tuple of numbers."""
    if (kind := type(value)) is int or kind is float:
        return value
    if kind is tuple:
        return np.array(value)
    if isinstance(value, tuple):
        return tuple.__new__(kind, map(_argument, value))  # Quicker than the named tuple's `_make`.
    # Each layout would be compiled for.
    return np.ascontiguousarray(value.numpy()) if isinstance(value, Tensor) else value


_settings_argument = functools.lru_cache(256, typed=True)(_argument)


def row_statistics(
    counts: Any, settings: Any, own_step: Step, flags: TextFlags, size: int, sums: Tensor | None
) -> RowsUnlessSummed:
    row_flags = flags_array(flags)
    out = np.zeros((len(row_flags), size), np.int64)
    _loop_for(_statistics_loop, own_step)(row_flags, _argument(counts), _settings_argument(settings), out)
    if sums is None:
        return torch.from_numpy(row_flags), torch.from_numpy(out)
    total_of(row_flags, out, sums)
    return ()


def row_scores(counts: Any, settings: Any, own_step: Step, shape: tuple[int, int], counters: Tensor | None) -> Tensor:
    out, arguments = np.empty(shape, np.float32), (_argument(counts), _settings_argument(settings))
    if counters is not None and refusals(counters.tolist()):
        out.fill(np.nan)
    else:
        for_rows(_loop_for(_scores_loop, own_step), shape[1], 8 * shape[1], *arguments, out)
    return torch.from_numpy(out)
