"""Reading a batch in parts, where padding all its rows alike would take far more memory than its tokens do."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._recording import reads_lists
from tgmetrics_gpu.inputs.tensors import from_column
from tgmetrics_gpu.ops.rowwise.flags import Selection

# Any part may have so many padded positions.
_SMALL = 2**15


class Parts(NamedTuple):
    """Consecutive rows of one batch, each run as the reader gave it."""

    batches: list[Any]
    selection: Selection
    """Only its `ids` and `group` are of use."""
    unit: str | None
    device: torch.device


def even_runs(sizes: Sequence[int]) -> list[int]:
    """The edges of runs of rows that are small, or of which at most half is padding."""
    edges, widest, total = [0], 0, 0
    if len(sizes) * max(sizes, default=0) > 2 * sum(sizes) + _SMALL:
        for row, size in enumerate(sizes):
            if (row + 1 - edges[-1]) * max(widest, size) > 2 * (total + size) + _SMALL:
                edges.append(row)
                widest = total = 0
            widest, total = max(widest, size), total + size
    return [*edges, len(sizes)]


@reads_lists
def runs_of_references(target: Any) -> Sequence[int]:
    """`even_runs` by each row's number of references, or none for a single run. Rows of ids are never cut."""
    rows = target if type(target) is list or isinstance(target, Tensor) else from_column(target)
    if (
        type(rows) not in (list, tuple)
        or len(rows) < 3
        or (type(rows[0]) is list and rows[0] and type(rows[0][0]) is int)
    ):
        return ()
    edges = even_runs([len(row) if type(row) in (list, tuple) else 1 for row in rows])
    return edges if len(edges) > 2 else ()


def runs_of_log_probs(log_probs: Any) -> list[int]:
    """`even_runs` by each row's length. On the CPU a tensor is cut too, since its temporaries are 25 times its size."""
    rows = from_column(log_probs)
    if isinstance(rows, list | tuple):
        return even_runs(
            [len(row) if isinstance(row, list | tuple) or getattr(row, "ndim", False) else 1 for row in rows]
        )
    if isinstance(rows, Tensor | np.ndarray) and getattr(rows, "is_cpu", True) and math.prod(rows.shape) > _SMALL:
        return [*range(0, len(rows), max(len(rows) * _SMALL // math.prod(rows.shape), 1)), len(rows)]
    return []


def read_in_parts(
    read: Callable[..., Any],
    edges: Sequence[int],
    preds: Any,
    target: Any,
    options: Mapping[str, Any],
    device: torch.device,
) -> Any:
    """`read` on the rows between each two `edges`. An argument may have several rows for each of those."""

    def part(value: Any, start: int, stop: int) -> Any:
        if not isinstance(value, Tensor | np.ndarray | list | tuple | range) or not getattr(value, "ndim", 1):
            return value
        each, left_over = divmod(len(value), edges[-1])
        if left_over or (isinstance(value, Tensor) and (type(value) is not Tensor or value.is_nested)):
            raise ValueError("It cannot be cut into these rows.")
        return value[start * each : stop * each]

    if len(edges) <= 2:
        return read(preds, target, options, device)
    batches, (preds, target) = [], map(from_column, (preds, target))
    options = {name: from_column(value) for name, value in options.items()}
    try:
        for span in itertools.pairwise(edges):
            own_options = {name: part(value, *span) for name, value in options.items()}
            batches.append(read(part(preds, *span), part(target, *span), own_options, device))
    except (TypeError, ValueError):  # Reading the whole batch raises it with the right rows and sizes.
        batches = []
    units = {batch.unit for batch in batches} - {None}
    if len(units) > 1 or len({batch.device for batch in batches}) != 1:
        return read(preds, target, options, device)
    first = batches[0].selection
    ids = None if first.ids is None else torch.cat([batch.selection.ids for batch in batches])
    return Parts(batches, first._replace(mask=None, ids=ids), units.pop() if units else None, batches[0].device)
