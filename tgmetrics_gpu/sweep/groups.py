"""The groups of `--group-by`."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.sweep.names import natural_order
from tgmetrics_gpu.sweep.references import References
from tgmetrics_gpu.sweep.source import Source

_NO_LABEL = "(none)"


class Groups(NamedTuple):
    labels: list[str]
    indices: np.ndarray
    """Each row's index in `labels`."""
    digest: str


def find_groups(group_by: str | list[Any], sources: Sequence[Source], references: References) -> Groups:
    """`group_by` is a label for each row, or a field of the first source that has it. `sources[0]` is the system."""
    system = sources[0].path
    if isinstance(group_by, str):
        if (source := next((source for source in sources if source.has_field(group_by)), None)) is None:
            raise FileError(f"Neither {system} nor its references have the field {group_by!r} of --group-by.")
        given = [_NO_LABEL if label is None else label for label in source.column(group_by, required=False)]
        if given.count(_NO_LABEL) == len(given):
            source.column(group_by)  # Raises an error that says what the field holds.
    elif references.order is not None:
        raise FileError(f"{system} is joined by id, so its rows have no one order, and `group_by` must name a field.")
    else:
        given = group_by
    if len(given) != references.rows:
        raise FileError(f"{system} has {references.rows} rows, but `group_by` has {len(given)} labels.")
    labels = sorted({*map(str, given)}, key=natural_order)
    places = {label: place for place, label in enumerate(labels)}
    indices = np.array([places[str(label)] for label in given], "<i4")
    return Groups(labels, indices, hashlib.sha256(indices.data).hexdigest())
