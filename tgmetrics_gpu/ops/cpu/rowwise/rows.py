"""Running a metric's step on the CPU. Each loop is built for a step by binding the name `step` in it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SCORED
from tgmetrics_gpu.ops.cpu.rowwise.flags import flags_array
from tgmetrics_gpu.ops.cpu.rowwise.sums import total_of
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows, subroutine
from tgmetrics_gpu.ops.rowwise.flags import TextFlags, refusals
from tgmetrics_gpu.ops.rowwise.pairs import PairMatches, indices_of_pair
from tgmetrics_gpu.ops.rowwise.steps import Step, with_globals
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics

step: Any = None
constant_settings: Any = None


class _Output(NamedTuple):
    values: ndarray
    row: Any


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
}


def statistics_loop(flags: ndarray, counts: tuple, settings: tuple, out: ndarray) -> None:
    for row in range(len(flags)):
        if flags[row] >> SCORED & 1:
            step(_Output(out, row), row, counts, settings)


def scores_loop(begin: int, end: int, counts: tuple, settings: tuple, out: ndarray) -> None:
    for row in range(begin, end):
        step(_Output(out, row), row, counts, settings)


def _pairs_loop(begin: int, end: int, shape: tuple, counts: tuple, settings: tuple, out: ndarray) -> None:
    """From candidate `begin` to `end`. With no division and no signed index, the inner loop runs on vectors."""
    candidates, references = shape
    own_settings = constant_settings if settings is None else settings
    for candidate in range(begin, end):
        first_pair, first_reference = candidate * references, candidate // candidates * references
        for at in range(min(references, out.shape[1] - first_pair)):
            pair = uint64(first_pair + at)
            step(_Output(out, pair), (pair, uint64(candidate), uint64(first_reference + at)), counts, own_settings)


@functools.cache
def _compiled(own_step: Step) -> Any:
    if own_step is indices_of_pair:  # `_pairs_loop` passes them as the row.
        return subroutine(lambda pairs, row: row)
    return subroutine(own_step.rebuilt(_OPERATIONS, _compiled), forceinline=True)


@functools.cache
def loop_for(template: Callable[..., None], own_step: Step, constants: Any = None) -> Any:
    loop = with_globals(template, globals() | {"step": _compiled(own_step), "constant_settings": constants})
    # It names the machine code on disk.
    loop.__qualname__ = "_".join([own_step.name, own_step.digest, *map(str, constants or ())]).replace(".", "_")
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


def plain_settings(settings: Any) -> tuple:
    """numba takes a plain tuple from Python a microsecond sooner than a named one."""
    return tuple(_settings_argument(settings))


def row_statistics(
    counts: Any, settings: Any, own_step: Step, flags: TextFlags, size: int, sums: Tensor | None
) -> FlagsAndStatistics:
    row_flags = flags_array(flags)
    out = np.zeros((len(row_flags), size), np.int64)
    loop_for(statistics_loop, own_step)(row_flags, _argument(counts), _settings_argument(settings), out)
    if sums is None:
        return torch.from_numpy(row_flags), torch.from_numpy(out)
    total_of(row_flags, out, sums)
    return ()


def row_scores(counts: Any, settings: Any, own_step: Step, shape: tuple[int, int], counters: Tensor | None) -> Tensor:
    out, arguments = np.empty(shape, np.float32), (_argument(counts), _settings_argument(settings))
    if counters is not None and refusals(counters.tolist()):
        out.fill(np.nan)
    elif isinstance(pairs := counts[0] if isinstance(counts[0], tuple) else counts, PairMatches):
        # A loop over orders must be unrolled for the loop around it to run on vectors, so its settings are compiled in.
        constants = settings if len(pairs.matches) > 1 else None
        arguments = (pairs.candidates, pairs.references), arguments[0], None if constants else arguments[1]  # type: ignore[assignment]
        for_rows(
            loop_for(_pairs_loop, own_step, constants), -(-shape[1] // pairs.references), shape[1] // 2, *arguments, out
        )
    else:
        for_rows(loop_for(scores_loop, own_step), shape[1], 8 * shape[1], *arguments, out)
    return torch.from_numpy(out)
