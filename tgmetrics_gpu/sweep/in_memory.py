"""Predictions and references that are passed from Python: lists, arrays, tensors, columns and whole tables."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.fields import Role
from tgmetrics_gpu.files.records import InMemory
from tgmetrics_gpu.files.tables import PANDAS_INDEX
from tgmetrics_gpu.inputs.tensors import from_column
from tgmetrics_gpu.sweep.file_sources import TensorSource
from tgmetrics_gpu.sweep.record_source import RecordSource
from tgmetrics_gpu.sweep.source import Source, digest_of
from tgmetrics_gpu.sweep.values import ID_TENSOR


def _plain(value: Any) -> Any:
    """The value with Python's own types, as if it had been read from JSON."""
    if type(value) in (str, int, float):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", None), "kind", "") != "O":
        return value.tolist()
    if isinstance(value, list | tuple | range) or hasattr(value, "tolist"):
        return list(map(_plain, value))
    return None if type(value).__name__ == "NAType" else value


def plain_rows(argument: str, value: Any) -> list[Any]:
    """A column as a list of values, or a table as a list of dicts."""
    if hasattr(value, "iterrows"):  # pandas
        value = value.to_dict("records")
    elif hasattr(value, "to_dicts"):  # Polars
        value = value.to_dicts()
    elif hasattr(value, "to_pylist"):  # Arrow
        value = value.to_pylist()
    elif isinstance(value, Tensor) and value.is_nested:
        value = value.unbind()
    is_rows = isinstance(value, Iterable) or (hasattr(value, "__getitem__") and hasattr(value, "__len__"))
    if not is_rows or isinstance(value, str | bytes | Mapping | set) or getattr(value, "ndim", 1) == 0:
        raise TypeError(f"`{argument}` must be a list, an array, a column or a data frame of rows, got {show(value)}.")
    return list(map(_plain, from_column(value)))


def _index_of(value: Any) -> tuple[str, list[Any]] | None:
    """The name and the values of a pandas index, unless it only counts the rows."""
    index: Any = getattr(value, "index", None)
    if getattr(index, "nlevels", 0) != 1:
        return None
    values = _plain(index.to_list())
    if index.name is None and values == list(range(len(values))):
        return None
    return PANDAS_INDEX if index.name is None else str(index.name), values


class Data:
    """Rows in memory. Its `repr` has a hash of the contents, so that ranks can compare their arguments."""

    def __init__(self, name: str, argument: str, value: Any) -> None:
        if isinstance(value, Tensor) and not (value.is_nested or value.is_floating_point()):
            value = value.cpu().numpy()
        self.name, self.rows, self.index = name, value, _index_of(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.ndim != 1:
            self.shape: tuple[int, ...] | None = value.shape
            contents = hashlib.sha256(np.ascontiguousarray(value, np.int64).data)
        else:
            self.shape, self.rows, contents = None, plain_rows(argument, value), hashlib.sha256()
            for row in self.rows:
                contents.update(ascii(row).encode())
        self.digest = digest_of(ID_TENSOR, self.shape, contents.hexdigest())

    def __repr__(self) -> str:
        return f"{self.name} {self.digest}"

    def source(self, role: Role, field: str | None) -> Source:
        if self.shape is not None:
            return _ArraySource(self, role)
        has_fields = bool(self.rows) and isinstance(self.rows[0], dict)
        rows, field = self.rows, field if has_fields else None
        if self.index is not None:  # As a field, it is checked and joined like any id.
            key, ids = self.index
            field = field if has_fields else role.names[0]
            rows = [{key: id, **(row if has_fields else {field: row})} for id, row in zip(ids, rows, strict=True)]
        return RecordSource(InMemory(self.name, rows), role, field)


class _ArraySource(TensorSource):
    def __init__(self, data: Data, role: Role) -> None:
        super().__init__(data.name, role)
        self.data, self.shape = data, data.shape

    def _open(self, verify: bool = False) -> "_ArraySource":
        return self

    def _hashes(self) -> tuple[str | None, str]:
        return None, self.data.digest

    def rows(self, start: int, stop: int) -> np.ndarray:
        return np.array(self.data.rows[start:stop], np.int64, order="C")
