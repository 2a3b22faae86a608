"""The labels of `by_group`: the group of each sample id."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.inputs.layout import is_missing
from tgmetrics_gpu.inputs.tensors import from_column


def read_labels(labels: Any) -> Sequence[Any] | Mapping[int, Any]:
    if isinstance(labels, Mapping):
        return labels
    index: Any = getattr(labels, "index", None)
    if hasattr(index, "dtype") and getattr(labels, "ndim", 0) == 1 and not np.array_equal(index, range(len(labels))):
        raise ValueError(
            "The index of `labels` is not 0, 1, 2 and so on, so a sample id could mean a position or an index. "
            "Pass `labels.tolist()` for positions, or `labels.to_dict()` for the index."
        )
    values = from_column(labels)
    if isinstance(values, Tensor | ndarray) and values.ndim == 1:
        return list(values) if getattr(values.dtype, "kind", "") in ("M", "m") else values.tolist()
    if not isinstance(values, list | tuple | range):
        raise TypeError(f"`labels` must be a list, array, column or dict with each sample's group, got {show(labels)}.")
    return values


def number_groups(labels: Sequence[Any] | Mapping[int, Any], ids: ndarray) -> tuple[list[Hashable], ndarray]:
    """The groups in the order of their first samples, and the number of each sample's group."""
    if isinstance(labels, Mapping):
        found = list(map(labels.get, ids.tolist()))
    else:
        found = [labels[id] if 0 <= id < len(labels) else None for id in ids.tolist()]
    if missing := sorted({id for id, label in zip(ids.tolist(), found, strict=True) if is_missing(label)}):
        others = f", nor have {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise ValueError(
            f"The sample id {missing[0]} has no label{others}. `labels` has {len(labels):,} entries, and "
            "`labels[i]` must be the group of the sample id i."
        )
    numbers: dict[Hashable, int] = {}
    for label in found:
        if isinstance(label, Tensor) or not isinstance(label, Hashable):
            raise TypeError(f"Each label must be a string, a number or a tuple of those, got {show(label)}.")
        numbers.setdefault(label, len(numbers))
    return list(numbers), np.array([numbers[label] for label in found], np.int64)
