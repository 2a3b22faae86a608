"""Predictions and references that are passed from Python: lists, arrays, tensors, columns and whole tables."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.binary import tensor_blocks
from tgmetrics_gpu.files.fields import Request
from tgmetrics_gpu.files.records import PANDAS_INDEX, VALUE, Records, blocks_of
from tgmetrics_gpu.files.scan import Scan, digest_of
from tgmetrics_gpu.files.values import ID_TENSOR
from tgmetrics_gpu.inputs.tensors import from_column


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
    elif convert := getattr(value, "to_dicts", getattr(value, "to_pylist", None)):  # Polars and Arrow
        value = convert()
    elif isinstance(value, Tensor) and value.is_nested:
        value = value.unbind()
    is_rows = isinstance(value, Iterable) or (hasattr(value, "__getitem__") and hasattr(value, "__len__"))
    if not is_rows or isinstance(value, str | bytes | Mapping | set) or getattr(value, "ndim", 1) == 0:
        raise TypeError(f"`{argument}` must be a list, an array, a column or a data frame of rows, got {show(value)}.")
    return list(map(_plain, from_column(value)))


class Data:
    """Rows in memory. Its `repr` is a hash of them, by which ranks compare their arguments."""

    def __init__(self, name: str, argument: str, value: Any) -> None:
        if isinstance(value, Tensor) and not (value.is_nested or value.is_floating_point()):
            value = value.cpu().numpy()
        self.name, self.is_tensor = name, isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.ndim != 1
        self.rows: Any = value if self.is_tensor else plain_rows(argument, value)
        index: Any = getattr(value, "index", None)
        # A pandas index is checked and joined like any id, unless it only counts the rows.
        if getattr(index, "nlevels", 0) == 1 and (index.name is not None or list(index) != list(range(len(index)))):
            key, pairs = str(index.name or PANDAS_INDEX), zip(_plain(index.to_list()), self.rows, strict=True)
            self.rows = [{key: id, **(row if isinstance(row, dict) else {VALUE: row})} for id, row in pairs]

    def __repr__(self) -> str:
        if not self.is_tensor:
            return digest_of(self.rows)
        contents = hashlib.sha256(np.ascontiguousarray(self.rows, np.int64).data)
        return digest_of(ID_TENSOR, self.rows.shape, contents.hexdigest())

    def scan(self, request: Request) -> Scan:
        if not self.is_tensor:
            return Scan(Records(self.name, "records", "row", blocks_of(self.rows, 0)), request)
        blocks = tensor_blocks(self.name, self.rows.shape, self.rows.__getitem__, request)
        scan = Scan(Records(self.name, "tensor", "row", blocks), request)
        scan.whole_digest = self.__repr__
        return scan
