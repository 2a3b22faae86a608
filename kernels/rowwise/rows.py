"""Running a metric's step, which `ops/rowwise/steps.py` describes. Each lane serves one row.

There is a kernel for statistics, one for scores, and one for both. Each is built for its steps by binding the names
`step` and `formula` in it.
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
from tgmetrics_gpu.kernels.rowwise.sums import (
    Destination,
    Table,
    column_sums,
    nearest_integer,
    new_destination,
    put_flags,
    put_statistic,
)
from tgmetrics_gpu.kernels.runtime.launch import Kernel, ceil_div, constants_on, interpreted, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer, define

_COUNTERS, _SCORED, _NO_REFERENCE = map(tl.constexpr, (constants.COUNTERS, constants.SCORED, constants.NO_REFERENCE))
_REFUSED_IF_ANY = tl.constexpr(sum(1 << flag for flag in constants.REFUSED_IF_ANY))
_REFUSED_IF_MOST = tl.constexpr(sum(1 << flag for flag in constants.REFUSED_IF_MOST))
# The rows that a program of `_batch_kernel` takes at a time.
_BATCH_ROWS, _MOST_PROGRAMS = tl.constexpr(128), 128
step: Any = None
formula: Any = None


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


class _Totals(NamedTuple):
    """As in `ops/rowwise/rows.py`."""

    statistics: _Values
    rows: _Values
    rows_mask: tl.tensor


class _Batch(NamedTuple):
    """What `_batch_kernel` writes. A line of sums has COUNTERS counters, and then the statistics."""

    rows: Destination
    parts: Pointer
    """A line of sums for each program."""
    total: Pointer
    sums: Pointer
    """A metric's state, to which the total is added if `adds` is set."""
    adds: tl.int32
    scores: Pointer
    rows_per_program: tl.int32


class _Scored(NamedTuple):
    """What `_batch_kernel` gives to the formula: each row's statistics and flags, or the total as a single row."""

    rows: tl.int64
    statistics: Pointer
    first_column: tl.int32
    samples: Pointer
    samples_mask: tl.int32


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


@triton.jit
def _is_refused(counters: tl.tensor) -> tl.tensor:
    bit = tl.arange(0, _COUNTERS)
    all_rows = tl.sum(tl.where((bit == _SCORED) | (bit == _NO_REFERENCE), counters, 0), 0)
    flag = tl.full([], 1, tl.int64) << bit
    refuses = ((flag & _REFUSED_IF_ANY) != 0) | (((flag & _REFUSED_IF_MOST) != 0) & (counters * 2 > all_rows))
    return tl.max(tl.where(refuses, counters, 0), 0) > 0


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
    refused = _is_refused(tl.load(counters_ptr + bit, mask=bit < has_counters * _COUNTERS, other=0))
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    step(_Scores(out_ptr, rows, row, refused), tl.minimum(row, rows - 1), counts, settings)


@triton.jit
def _sum_parts(parts_ptr: tl.tensor, columns: tl.tensor, column: tl.tensor) -> tl.tensor:
    partial = tl.zeros([4, _COUNTERS], tl.int64)
    base = 0
    while base < tl.num_programs(0):
        part = base + tl.arange(0, 4)[:, None]
        live = (part < tl.num_programs(0)) & (column < columns)[None, :]
        partial += tl.load(parts_ptr + part * columns + column[None, :], mask=live, other=0)
        base += 4
    return tl.sum(partial, 0)


def _batch_kernel(
    to: _Batch,
    scored: _Scored,
    flags: TextFlags,
    counts: tl.tuple,
    settings: tl.tuple,
    formula_settings: tl.tuple,
    counts_rows: tl.int32,
    scores_rows: tl.int32,
) -> None:
    """First each program writes its rows' statistics and sums them. Then it adds up all programs' sums, and scores.

    Programs cannot wait for each other, so if there are several, each phase is a launch.
    """
    program, size, lane = tl.program_id(0).to(tl.int64), to.rows.size, tl.arange(0, _COUNTERS)
    start, columns = program * to.rows_per_program, size + _COUNTERS
    stop = tl.minimum(start + to.rows_per_program, flags.rows)
    if counts_rows != 0:
        base = start
        while base < stop:
            row = base + tl.arange(0, _BATCH_ROWS)
            live, last = row < stop, tl.minimum(row, stop - 1)
            own = Destination(to.rows.flags, to.rows.statistics, size, tl.zeros([], tl.int32))
            step(step_output(own, last, live, tl.where(live, merged_flags(flags, last), 0)), last, counts, settings)
            base += _BATCH_ROWS
        tl.debug_barrier()
        first = 0
        while first < columns:
            sums = column_sums(
                Table(to.rows.flags, 1, to.rows.statistics, size, 1, size), start, stop, first + lane, 32
            )
            tl.store(to.parts + program * columns + first + lane, sums, mask=first + lane < columns)
            first += _COUNTERS
        tl.debug_barrier()

    if scores_rows != 0:
        refused = _is_refused(_sum_parts(to.parts, columns, lane))
        column = tl.where(program == 0, 0, columns)
        while column < columns:
            total = _sum_parts(to.parts, columns, column + lane)
            tl.store(to.total + column + lane, total, mask=column + lane < columns)
            tl.atomic_add(to.sums + column + lane, total, mask=total * to.adds != 0, sem="relaxed")
            column += _COUNTERS
        tl.debug_barrier()
        rows, statistics_ptr = scored.rows, scored.statistics + scored.first_column
        totals = _Totals(_Values(statistics_ptr, size, 1, 0), _Values(scored.samples, 1, 0, 0), scored.samples_mask)
        while start < tl.minimum(stop, rows):
            at = start + tl.arange(0, _BATCH_ROWS)
            formula(_Scores(to.scores, rows, at, refused), tl.minimum(at, rows - 1), totals, formula_settings)
            start += _BATCH_ROWS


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
def kernel_for(template: Any, own_step: Any, own_formula: Any = None) -> Kernel:
    """The kernel `template`, with its global names `step` and `formula` bound to these steps."""
    given = own_step.function.__annotations__
    names, types_of = (
        {"step": _compiled(own_step)},
        {name: _struct_type(given[name]) for name in ("counts", "settings")},
    )
    if own_formula is not None:
        names["formula"] = _compiled(own_formula)
        types_of["formula_settings"] = _struct_type(own_formula.function.__annotations__["settings"])
    function = types.FunctionType(template.__code__, template.__globals__ | names)
    function.__annotations__ = template.__annotations__
    return Kernel(function, **types_of)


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
    rows, device = flags.preds.shape[0], flags.preds.device
    to, result = new_destination(flags.preds, rows, size, sums)
    launch = kernel_for(_statistics_kernel, own_step)[(ceil_div(rows, ROWS.value),)]
    arguments = step_argument(counts, device), _settings_argument(settings, device)
    launch(to, text_flags_of(flags), *arguments, **launch_options(1, 255, fuse=False))
    return result


def scores(
    counts: Any, settings: Any, own_step: Any, shape: tuple[int, int], counters: Tensor | None, device: torch.device
) -> Tensor:
    """`row_scores`, as `ops/rowwise/rows.py` defines it."""
    # Without counters, any int64 tensor stands in for them, so that one binary serves both.
    given = (constants_on(device, (0,), torch.int64), 0) if counters is None else (counters, 1)
    out = new_buffer(given[0], *shape, dtype=torch.float32)
    launch = kernel_for(_scores_kernel, own_step)[(ceil_div(shape[1], ROWS.value),)]
    arguments = step_argument(counts, device), _settings_argument(settings, device)
    launch(out, shape[1], *given, *arguments, **launch_options(1, 255, fuse=False))
    return out


def score_batch(counted: Any, size: int, scoring: Any, sums: Tensor | None) -> tuple[Tensor, Tensor]:
    """As `ops/rowwise/batch.py` defines it."""
    flags, columns = text_flags_of(counted.flags), constants.COUNTERS + size
    like, rows, block = flags.preds, flags.rows, _BATCH_ROWS.value
    # Up to two blocks are quicker in one program than in two launches.
    rows_per_program = 2 * block if rows <= 2 * block else block * ceil_div(rows, block * _MOST_PROGRAMS)
    programs = ceil_div(rows, rows_per_program)
    (own, _), total = new_destination(like, rows, size, None), new_buffer(like, columns)
    values = new_buffer(like, scoring.results, *[rows] * scoring.per_row, dtype=torch.float32)
    state = (total, False) if sums is None else (sums, True)
    to = _Batch(own, new_buffer(like, programs, columns), total, *state, values, rows_per_program)
    scored = _Scored(rows, own.statistics, 0, own.flags, 1 << constants.SCORED)
    if not scoring.per_row:  # The counter of scored rows is the first.
        scored = _Scored(1, total, constants.COUNTERS, total, -1)
    settings = (_settings_argument(each.settings, like.device) for each in (counted, scoring))
    arguments = to, scored, flags, step_argument(counted.counts, like.device), *settings
    launch = kernel_for(_batch_kernel, counted.step, scoring.formula)[(programs,)]
    for phase in [(True, True)] if programs == 1 else [(True, False), (False, True)]:
        launch(*arguments, *phase, **launch_options(4, 255, fuse=False))
    return total, values
