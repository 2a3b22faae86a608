"""Reading a batch in parts, where padding all its rows alike would take far more memory than its tokens do."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.inputs.tensors import from_column

# Any part may have so many padded positions.
_SMALL = 2**16


class Parts(NamedTuple):
    """Consecutive rows of one batch, each run as the reader gave it."""

    batches: list[Any]
    unit: str | None
    device: torch.device


def even_runs(sizes: Sequence[int], cost: int = 1) -> list[int]:
    """The edges of runs of rows in which at most half is padding. A padded position takes `cost` times the usual room."""
    edges, widest, total = [0], 0, 0
    if len(sizes) * max(sizes, default=0) * cost > _SMALL:
        for row, size in enumerate(sizes):
            if row > edges[-1] and (row + 1 - edges[-1]) * max(widest, size) > 2 * (total + size) + _SMALL // cost:
                edges, widest, total = [*edges, row], 0, 0
            widest, total = max(widest, size), total + size
    return [*edges, len(sizes)]


def read_in_parts(
    read: Callable[..., Any],
    edges: list[int],
    preds: Any,
    target: Any,
    options: Mapping[str, Any],
    device: torch.device,
) -> Any:
    """`read` on the rows between each two `edges`. An argument may have several rows for each of those."""

    def part(value: Any, start: int, stop: int) -> Any:
        value = from_column(value)
        if not isinstance(value, Tensor | np.ndarray | list | tuple | range) or not getattr(value, "ndim", 1):
            return value
        each, left_over = divmod(len(value), edges[-1])
        if left_over:
            raise ValueError
        return value[start * each : stop * each]

    batches = []
    try:
        for span in itertools.pairwise(edges) if len(edges) > 2 else ():
            own_options = {name: part(value, *span) for name, value in options.items()}
            batches.append(read(part(preds, *span), part(target, *span), own_options, device))
    except (TypeError, ValueError):  # Reading the whole batch raises it with the right rows and sizes.
        batches = []
    units = {batch.unit for batch in batches} - {None}
    if len(units) > 1 or len({batch.device for batch in batches}) != 1:
        return read(preds, target, options, device)
    return Parts(batches, units.pop() if units else None, batches[0].device)
