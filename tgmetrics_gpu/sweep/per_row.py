"""Writing every system's score for every row."""

import contextlib
import importlib.util
import io
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from tgmetrics_gpu.files import FileError, replacing
from tgmetrics_gpu.files.csv_output import write_csv
from tgmetrics_gpu.files.formats import open_records
from tgmetrics_gpu.files.spool import Spool

FORMATS = ("jsonl", "csv", "parquet")
_BLOCK_ROWS = 2**14

Columns = dict[str, list[Any]]


def check_per_row(path: str) -> str:
    """Return the format that `path` implies, or raise if the file could not be written."""
    kind = os.path.splitext(path)[1][1:].lower()
    if kind not in FORMATS:
        raise ValueError(f"The name of the per-row file must end in .{', .'.join(FORMATS)}, got {path}.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise ValueError(f"The per-row file cannot be written, because there is no folder {folder}.")
    if kind == "parquet" and importlib.util.find_spec("pyarrow") is None:
        raise ImportError("Parquet needs `pip install pyarrow` (the `parquet` extra).")
    return kind


def holds_row_scores(path: str) -> bool:
    """Whether the file is an earlier run's per-row output, which must not be taken for a system in its folder."""
    try:
        records = open_records(path, None, path.lower().endswith(".jsonl"), ["system", "row"], "")
        _, record = records.first() or (0, None)
    except FileError:
        return False
    return isinstance(record, dict) and list(record)[:2] == ["system", "row"]


class RowScores:
    """Collects per-row scores in a temporary file, and writes them in the order of the systems."""

    def __init__(self, path: str) -> None:
        self.path, self._kind = path, check_per_row(path)
        self._spool = Spool()
        self._scores: dict[tuple[int, str], int] = {}
        self._ids: dict[int, int] = {}
        self._ids_are_numbers = True

    def add_scores(self, index: int, key: str, bits: np.ndarray) -> None:
        self._scores[index, key] = self._spool.put(bits.astype(np.int32).view(np.float32))

    def add_ids(self, index: int, ids: list[Any]) -> None:
        self._ids[index] = self._spool.put(ids)
        self._ids_are_numbers &= all(id is None or (type(id) is int and abs(id) < 2**63) for id in ids)

    def write(self, systems: dict[int, str], keys: Sequence[str]) -> None:
        """`systems` has each one's name by its index. Raises OSError."""
        names = ["system", "row", *["id"] * bool(self._ids), *keys]
        blocks = (block for index, name in systems.items() for block in self._blocks(index, name, keys))
        with contextlib.closing(self._spool), replacing(self.path) as file:
            if self._kind == "parquet":
                return self._write_parquet(file, names, blocks)
            rows = (dict(zip(names, row, strict=True)) for block in blocks for row in zip(*block.values(), strict=True))
            text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
            if self._kind == "csv":
                write_csv(text, names, rows)
            else:
                text.writelines(f"{json.dumps(row)}\n" for row in rows)
            text.detach()

    def _blocks(self, index: int, system: str, keys: Sequence[str]) -> Iterator[Columns]:
        scores = {key: self._spool.get(self._scores[index, key]) for key in keys if (index, key) in self._scores}
        rows = range(max(map(len, scores.values())))
        ids = self._spool.get(self._ids[index]) if index in self._ids else [None] * len(rows)
        for start in rows[::_BLOCK_ROWS]:
            part = slice(start, start + _BLOCK_ROWS)
            block: Columns = {"system": [system] * len(rows[part]), "row": list(rows[part])}
            block |= {"id": ids[part]} if self._ids else {}
            for key in keys:
                values = scores[key][part].tolist() if key in scores else [math.nan] * len(rows[part])
                block[key] = [None if math.isnan(value) else value for value in values]
            yield block

    def _write_parquet(self, file: IO[bytes], names: Sequence[str], blocks: Iterator[Columns]) -> None:
        import pyarrow
        import pyarrow.parquet

        types = {"system": "string", "row": "int64", "id": "int64" if self._ids_are_numbers else "string"}
        schema = pyarrow.schema([(name, types.get(name, "float64")) for name in names])
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for block in blocks:
                texts = {name: list(map(_as_text, block[name])) for name in names if types.get(name) == "string"}
                writer.write_table(pyarrow.table(block | texts, schema))


def _as_text(value: object) -> str | None:
    """A file's name may hold bytes that are not UTF-8, which Parquet refuses."""
    return None if value is None else str(value).encode(errors="backslashreplace").decode()
