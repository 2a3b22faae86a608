"""Writing every system's rows with their scores."""

import io
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

import numpy as np

from tgmetrics_gpu.files import replacing
from tgmetrics_gpu.files.columns import Column, Spool
from tgmetrics_gpu.files.fields import PREDICTION
from tgmetrics_gpu.files.scan import as_lists
from tgmetrics_gpu.files.writing import output_format, to_json, write_csv
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.systems import System


class RowScores:
    """Collects the rows in a temporary file, and writes them in the order of the systems."""

    def __init__(self, path: str, plan: Plan) -> None:
        self._format = output_format("per-row file", path)
        self._path, self._spool, self._found, self._int_ids = path, Spool(path), set[str](), True
        keys = [key for metric in plan.metrics.values() for key in metric.columns]
        self._columns = ["system", "row", "id", *keys, "prediction", "references"]
        self._systems: dict[int, Column] = {}

    def add(self, index: int, name: str, system: System, bits: Mapping[str, np.ndarray]) -> None:
        """`bits` has the bits of the float32 scores by their key. Raises FileError."""
        self._systems[index], ids = Column(self._spool), system.ids and system.ids[0].labels_of(system.ids[1])
        for start, stop in system.references.batches:
            block: dict[str, Any] = {"system": [name] * (stop - start), "row": range(start, stop)}
            block |= {"id": list(itertools.islice(ids, stop - start))} if ids else {}
            self._int_ids &= all(type(i) is int and abs(i) < 2**63 for i in block.get("id", ()) if i is not None)
            for key, own in bits.items():
                values = own[start:stop].astype(np.int32).view(np.float32).tolist()
                block[key] = [value if value == value else None for value in values]
            if PREDICTION in system.scan.data:
                block["prediction"] = _listed(system.scan.data[PREDICTION].column.rows(start, stop))
            if system.references.files:
                block["references"] = as_lists(_listed(system.references.read(start, stop)))
            self._found.update(block)
            rows = [dict(zip(block, row, strict=True)) for row in zip(*block.values(), strict=True)]
            self._systems[index].add(rows, sys.maxsize)  # Straight to the file, since they are needed only at the end.

    def write(self) -> None:
        """Raises OSError."""
        names = [name for name in self._columns if name in self._found]
        blocks = (block for index in sorted(self._systems) for block in self._systems.pop(index).blocks())
        with replacing(self._path) as file:
            if self._format == "parquet":
                return self._write_parquet(file, names, blocks)
            text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
            rows = ({name: row.get(name) for name in names} for block in blocks for row in block)
            write_csv(text, names, rows) if self._format == "csv" else text.writelines(f"{to_json(r)}\n" for r in rows)
            text.detach()

    def _write_parquet(self, file: IO[bytes], names: Sequence[str], blocks: Iterable[list[dict[str, Any]]]) -> None:
        import pyarrow.parquet

        texts = {"system", "prediction", *["id"] * (not self._int_ids)}
        types = {"row": "int64", "id": "int64", "references": pyarrow.list_(pyarrow.string())}
        schema = pyarrow.schema([(name, "string" if name in texts else types.get(name, "float64")) for name in names])
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for block in blocks:
                rows: Any = [row | {name: _as_text(row.get(name)) for name in texts} for row in block]
                rows = [row | {"references": list(map(_as_text, row.get("references", ())))} for row in rows]
                writer.write_table(pyarrow.Table.from_pylist(rows, schema))


def _listed(rows: Any) -> list[Any]:
    return rows.tolist() if isinstance(rows, np.ndarray) else rows


def _as_text(value: object) -> str | None:
    """A file's name or a text may hold what is not UTF-8, which Parquet refuses."""
    return None if value is None else str(value).encode(errors="backslashreplace").decode()
