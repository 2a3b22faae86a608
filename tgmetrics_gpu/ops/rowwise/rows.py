"""Running a step on every row: from counts to statistics, and from counts or statistics to scores.

Such a step takes `(out, row, counts, settings)`. `counts` is a NamedTuple of tensors and of their sizes. `settings` is
one of numbers and tuples of numbers, each with a default, on which the step is checked. Both may nest.
"""

import array
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import COUNTERS, SCORED
from tgmetrics_gpu.ops.rowwise.flags import TextFlags, is_refused, merge_flags, probe_flags, refusals
from tgmetrics_gpu.ops.rowwise.steps import OPERATIONS, Matrix, Step, Vector
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics, no_rows, only_scored, store_or_add
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import device_of, launcher, primitive

# PyTorch works on so many rows at a time, which bounds its temporaries.
_CHUNK_ROWS = 2**16
PROBE_ROWS = 40


class NoSettings(NamedTuple):
    unused: int = 0


class Totals(NamedTuple):
    """A formula's input. Each row of `statistics` belongs to one sample, or is the sum over several samples."""

    statistics: Matrix
    rows: Vector
    rows_mask: int = -1
    """`rows & rows_mask` counts each row's scored samples. With the SCORED bit as the mask, `rows` can be flags."""

    @classmethod
    def of_rows(cls, statistics: Tensor, flags: Tensor) -> "Totals":
        return cls(statistics, flags, 1 << SCORED)

    @classmethod
    def of_sums(cls, sums: Tensor) -> "Totals":
        """From the counters and statistics of one corpus."""
        return cls(sums[None, COUNTERS:], sums[SCORED, None])

    @classmethod
    def of_table(cls, table: Tensor) -> "Totals":
        """From a table whose first column counts the samples, and whose other columns are their statistics."""
        return cls(table[:, 1:], table[:, 0])


def _real(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return float(value)
    return value.to(torch.float32 if value.is_mps else torch.float64)


def _read(values: Any, *index: Any) -> Any:
    if not isinstance(values, Tensor):
        return values[index[0]]
    return values[index] if values.is_floating_point() else values[index].long()


_TORCH_OPERATIONS = {
    "read": _read,
    "write": Tensor.__setitem__,
    "write_score": Tensor.__setitem__,
    "zero": torch.zeros_like,
    "real": _real,
    "where": lambda test, a, b: torch.where(test, a, b) if isinstance(test, Tensor) else a if test else b,
    "nan_where": lambda test, value: value.masked_fill(test, torch.nan),
    "minimum": lambda a, b: a.clamp(max=b) if isinstance(a, Tensor) else min(a, b),
    "maximum": lambda a, b: a.clamp(min=b) if isinstance(a, Tensor) else max(a, b),
    "log": torch.log,
    "exp": torch.exp,
    "nearest_integer": lambda value: value.round().long(),
}


@functools.cache
def on_tensors(step: Step) -> Callable[..., Any]:
    """The step in PyTorch. One that neither reads nor writes takes tensors of any shape."""
    return step.rebuilt(_TORCH_OPERATIONS, on_tensors)


def _run_in_torch(step: Step, counts: Any, settings: Any, out: Tensor) -> Tensor:
    """Fill `[columns, rows]`."""
    for start in range(0, out.shape[1], _CHUNK_ROWS):
        part = out[:, start : start + _CHUNK_ROWS]
        on_tensors(step)(part, torch.arange(start, start + part.shape[1], device=out.device), counts, settings)
    return out


@functools.cache
def _in_python(step: Step) -> Callable[..., Any]:
    """The step with direct calls, which is quicker than calling it as it is."""
    builtins = {"real": float, "minimum": min, "maximum": max}
    return step.rebuilt({operation.__name__: operation for operation in OPERATIONS} | builtins, _in_python)


def _as_lists(counts: Any) -> Any:
    if isinstance(counts, tuple):
        return counts._make(map(_as_lists, counts))  # type: ignore[attr-defined]
    return counts.tolist() if isinstance(counts, Tensor) else counts


def probe_arguments(step: Step, rows: int = PROBE_ROWS) -> tuple[Any, Any, int]:
    """Random counts, the default settings, and how many columns the step writes."""
    rng = np.random.default_rng(0)

    def random(kind: Any) -> Any:
        if kind is int:
            return 3
        if hasattr(kind, "_fields"):
            return kind._make(map(random, kind.__annotations__.values()))
        _, dimensions, dtype = get_args(kind)
        shape = (rows, *[PROBE_ROWS] * (dimensions - 1))
        return torch.from_numpy(rng.integers(1, 9, shape) * (rng.random(shape) < 0.7)).to(dtype)

    counts, settings = random(step.function.__annotations__["counts"]), step.function.__annotations__["settings"]()
    written: dict[int, Any] = {}
    step(written, 0, _as_lists(counts), settings)
    return counts, settings, len(written)


def _statistics_probe(key: tuple) -> probes.Cases:
    step, mask_dtype = key
    counts, settings, size = probe_arguments(step)
    flags = [probe_flags(PROBE_ROWS, mask_dtype, scores_empty) for scores_empty in (False, True)]
    return [
        (counts, settings, step, *each)
        for each in ((flags[0], size, None), (flags[1], size, torch.arange(COUNTERS + size)))
    ]


@primitive(
    empty=lambda counts, settings, step, flags, size, sums: (
        None if flags.preds.numel() else no_rows(flags.preds, size, sums)
    ),
    triton=launcher("rowwise.rows.statistics"),
    key=lambda counts, settings, step, flags, *_: (step, probes.dtype_of(flags.selection.mask)),
    probe=_statistics_probe,
    sample_keys=[],
)
def row_statistics(
    counts: Any, settings: Any, step: Step, flags: TextFlags, size: int, sums: Tensor | None
) -> FlagsAndStatistics:
    """Each row's flags, as `merge_flags` gives them, and the `size` statistics that the step writes.

    The statistics of a row that is not scored are 0.
    """
    return statistics_in_torch(counts, settings, step, merge_flags.twin(flags), size, sums)


def statistics_in_torch(
    counts: Any, settings: Any, step: Step, row_flags: Tensor, size: int, sums: Tensor | None
) -> FlagsAndStatistics:
    """`row_statistics` for `[B]` flags that are complete already."""
    statistics = _run_in_torch(step, counts, settings, row_flags.new_empty(size, len(row_flags))).T.contiguous()
    return store_or_add(row_flags, only_scored(statistics, row_flags), sums)


def _scores_probe(step: Step) -> probes.Cases:
    counts, settings, results = probe_arguments(step)
    counters = None, torch.zeros(COUNTERS, dtype=torch.int64), torch.arange(COUNTERS)
    return [(counts, settings, step, (results, PROBE_ROWS), each) for each in counters]


def _no_scores(
    counts: Any, settings: Any, step: Step, shape: tuple[int, int], counters: Tensor | None
) -> Tensor | None:
    return None if shape[1] else torch.empty(shape, dtype=torch.float32, device=device_of(counts))


@primitive(
    empty=_no_scores,
    triton=lambda counts, *rest: launcher("rowwise.rows.scores")(counts, *rest, device_of(counts)),
    key=lambda counts, settings, step, *_: step,
    probe=_scores_probe,
    sample_keys=[],
    tolerance=1e-6,
)
def row_scores(counts: Any, settings: Any, step: Step, shape: tuple[int, int], counters: Tensor | None) -> Tensor:
    """float32 `[results, rows]`, as the step writes them. All are NaN if a batch's `counters` refuse a score."""
    scores = _run_in_torch(step, counts, settings, torch.empty(shape, dtype=torch.float32, device=device_of(counts)))
    return scores if counters is None else scores.masked_fill_(is_refused(counters), torch.nan)


def scores_of_one_row(counts: Any, settings: Any, step: Step, results: int, counters: Tensor | None) -> Tensor:
    """`row_scores` in plain Python. It compiles nothing, and gives every rank the same bits."""
    scores = [torch.nan] * results
    if counters is None or not refusals(counters.tolist()):
        _in_python(step)(scores, 0, _as_lists(counts), settings)
    return torch.from_numpy(np.frombuffer(array.array("f", scores), np.float32).reshape(results, 1))


def statistics_step(function: Callable[..., None]) -> Step:
    """Decorates a step for `row_statistics`, which `tgmetrics selfcheck` then checks."""
    row_statistics.sample_keys.append((step := Step(function), None))  # type: ignore[attr-defined]
    return step


def scores_step(function: Callable[..., None]) -> Step:
    """The same for `row_scores`."""
    row_scores.sample_keys.append(step := Step(function))  # type: ignore[attr-defined]
    return step
