"""Running a metric's step, which `ops/rowwise/steps.py` describes. Each lane serves one row.

There is one kernel for statistics and one for scores. Each is built for a step by binding the name `step` in it.
"""

import ast
import functools
import inspect
import types
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.rowwise.flags import ROWS, TextFlags, merged_flags, text_flags_of
from tgmetrics_gpu.kernels.rowwise.sums import Destination, nearest_integer, new_destination, put_flags, put_statistic
from tgmetrics_gpu.kernels.runtime.launch import Kernel, ceil_div, constants_on, interpreted, launch_options
from tgmetrics_gpu.kernels.runtime.structs import Pointer, define

_COUNTERS, _SCORED, _NO_REFERENCE = map(tl.constexpr, (constants.COUNTERS, constants.SCORED, constants.NO_REFERENCE))
_REFUSED_IF_ANY = tl.constexpr(sum(1 << flag for flag in constants.REFUSED_IF_ANY))
_REFUSED_IF_MOST = tl.constexpr(sum(1 << flag for flag in constants.REFUSED_IF_MOST))
step: Any = None


class _Values(NamedTuple):
    """A tensor of up to three dimensions."""

    first: Pointer
    stride_0: tl.int64
    stride_1: tl.int64
    stride_2: tl.int64


class _Statistics(NamedTuple):
    """Where a block of rows' statistics go."""

    destination: Destination
    row: tl.tensor
    live: tl.tensor
    scored: tl.tensor


class _Scores(NamedTuple):
    out: Pointer
    rows: tl.int64
    row: tl.tensor
    refused: tl.tensor


@triton.jit
def read(values: _Values, i: tl.tensor, j: tl.tensor = 0, k: tl.tensor = 0) -> tl.tensor:
    value = tl.load(values.first + values.stride_0 * i + values.stride_1 * j + values.stride_2 * k)
    if value.dtype.is_int():
        value = value.to(tl.int64)
    return value


@triton.jit
def write(to: _Statistics, column: tl.tensor, value: tl.tensor) -> None:
    put_statistic(to.destination, to.row, to.live, column, tl.where(to.scored, value, 0))


@triton.jit
def step_output(to: Destination, row: tl.tensor, live: tl.tensor, flags: tl.tensor) -> _Statistics:
    """Put a block of rows' flags, and return the `out` to which a step writes their statistics."""
    put_flags(to, row, live, flags)
    return _Statistics(to, row, live, ((flags >> _SCORED) & 1) != 0)


@triton.jit
def write_score(to: _Scores, nth: tl.tensor, value: tl.tensor) -> None:
    score = tl.where(to.refused, float("nan"), value.to(tl.float32))
    tl.store(to.out + to.rows.to(tl.int64) * nth + to.row, score, mask=to.row < to.rows)


@triton.jit
def zero(row: tl.tensor) -> tl.tensor:
    return tl.zeros(row.shape, tl.int64)


@triton.jit
def real(value: tl.tensor) -> tl.tensor:
    return value.to(tl.float64)


# The interpreter patches only the attributes of `tl`, so a step cannot be given its functions themselves.
@triton.jit
def where(condition: tl.tensor, chosen: tl.tensor, otherwise: tl.tensor) -> tl.tensor:
    return tl.where(condition, chosen, otherwise)


@triton.jit
def nan_where(condition: tl.tensor, otherwise: tl.tensor) -> tl.tensor:
    return tl.where(condition, float("nan"), otherwise)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def log(value: tl.tensor) -> tl.tensor:
    return tl.log(value)


@triton.jit
def exp(value: tl.tensor) -> tl.tensor:
    return tl.exp(value)


_ARITHMETIC = (real, where, nan_where, minimum, maximum, log, exp, nearest_integer)
_OPERATIONS = {each.fn.__name__: each for each in (read, write, write_score, zero, *_ARITHMETIC)}


def _statistics_kernel(to: Destination, flags: TextFlags, counts: tl.tuple, settings: tl.tuple) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = row < flags.rows
    row = tl.minimum(row, flags.rows - 1)  # Spare lanes repeat the last row, so that no load needs a mask.
    step(step_output(to, row, live, tl.where(live, merged_flags(flags, row), 0)), row, counts, settings)


def _scores_kernel(
    out_ptr: tl.tensor,
    rows: tl.int64,
    counters_ptr: tl.tensor,
    has_counters: tl.int32,
    counts: tl.tuple,
    settings: tl.tuple,
) -> None:
    bit = tl.arange(0, _COUNTERS)
    counters = tl.load(counters_ptr + bit, mask=bit < has_counters * _COUNTERS, other=0)
    all_rows = tl.sum(tl.where((bit == _SCORED) | (bit == _NO_REFERENCE), counters, 0), 0)
    flag = tl.full([], 1, tl.int64) << bit
    refuses = ((flag & _REFUSED_IF_ANY) != 0) | (((flag & _REFUSED_IF_MOST) != 0) & (counters * 2 > all_rows))
    refused = tl.max(tl.where(refuses, counters, 0), 0) > 0
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    step(_Scores(out_ptr, rows, row, refused), tl.minimum(row, rows - 1), counts, settings)


def _interpreted_range(stop: Any) -> range:
    """Some releases of the interpreter cannot loop up to a value that is known only at run time."""
    return range(stop if isinstance(stop, int) else stop.handle.data.item())


def _converted(part: Any) -> Any:
    """Triton's version of a step, or of a number that a step uses."""
    if isinstance(part, int | float):
        return part if interpreted() else tl.constexpr(part)
    return _compiled(part)


@functools.cache
def _compiled(own_step: Any) -> Any:
    """Triton would evaluate a step's annotations, which are not its own types, so they are left out."""
    definition: Any = ast.parse(inspect.getsource(own_step.function)).body[0]
    definition.decorator_list, definition.returns = [], None
    for parameter in definition.args.args:
        parameter.annotation = None
    names = own_step.globals_for(_OPERATIONS, _converted) | ({"range": _interpreted_range} if interpreted() else {})
    return triton.jit(define(ast.unparse(definition) + "\n", own_step.function, names))


def _struct_type(kind: Any) -> Any:
    """The kernel's annotation for that of a step's argument."""
    if hasattr(kind, "_fields"):
        return NamedTuple(kind.__name__, [(name, _struct_type(each)) for name, each in kind.__annotations__.items()])
    return {int: tl.int32, bool: tl.int32, float: tl.float64}.get(kind, _Values)


@functools.cache
def kernel_for(template: Any, own_step: Any) -> Kernel:
    """The kernel `template`, with its global name `step` bound to this step."""
    function = types.FunctionType(template.__code__, template.__globals__ | {"step": _compiled(own_step)})
    function.__annotations__ = template.__annotations__
    given = own_step.function.__annotations__
    return Kernel(function, counts=_struct_type(given["counts"]), settings=_struct_type(given["settings"]))


def step_argument(value: Any, device: torch.device) -> Any:
    """Counts or settings, with a `_Values` in the place of each tensor and each tuple of numbers."""
    if isinstance(value, Tensor):
        return _Values(value, *(*value.stride(), 0, 0)[:3])
    if type(value) is tuple:
        return _Values(constants_on(device, value, torch.int64 if type(value[0]) is int else torch.float64), 1, 0, 0)
    return value._make([step_argument(each, device) for each in value]) if isinstance(value, tuple) else value  # type: ignore[attr-defined]


_settings_argument = functools.lru_cache(256, typed=True)(step_argument)


def statistics(counts: Any, settings: Any, own_step: Any, flags: Any, size: int, sums: Tensor | None) -> tuple:
    """`row_statistics`, as `ops/rowwise/rows.py` defines it."""
    rows, device = len(flags.preds), flags.preds.device
    to, result = new_destination(flags.preds, rows, size, sums)
    launch = kernel_for(_statistics_kernel, own_step)[(ceil_div(rows, ROWS.value),)]
    arguments = step_argument(counts, device), _settings_argument(settings, device)
    launch(to, text_flags_of(flags), *arguments, **launch_options(1, 255, fuse=False))
    return result


def scores(
    counts: Any, settings: Any, own_step: Any, shape: tuple[int, int], counters: Tensor | None, device: torch.device
) -> Tensor:
    """`row_scores`, as `ops/rowwise/rows.py` defines it."""
    out = torch.empty(shape, dtype=torch.float32, device=device)
    # Without counters, any int64 tensor stands in for them, so that one binary serves both.
    given = (constants_on(device, (0,), torch.int64), 0) if counters is None else (counters, 1)
    launch = kernel_for(_scores_kernel, own_step)[(ceil_div(shape[1], ROWS.value),)]
    arguments = step_argument(counts, device), _settings_argument(settings, device)
    launch(out, shape[1], *given, *arguments, **launch_options(1, 255, fuse=False))
    return out
