"""Sources of plain text and of id tensors, and choosing the source for a file."""

import array
import contextlib
import itertools
import os
import stat
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from tgmetrics_gpu.files import FileError, fields, formats, read_lines
from tgmetrics_gpu.files.errors import reading
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, REFERENCE, Role
from tgmetrics_gpu.files.json_records import JsonArray, JsonLines, parse_json
from tgmetrics_gpu.files.lines import first_lines
from tgmetrics_gpu.files.records import Records
from tgmetrics_gpu.files.unsupported import HEAD_LINES, refuse_markup
from tgmetrics_gpu.sweep import id_files
from tgmetrics_gpu.sweep.record_source import RecordSource
from tgmetrics_gpu.sweep.source import ID_SIZE, FileInfo, Source, Span, checksum, digest_of
from tgmetrics_gpu.sweep.values import ID_TENSOR, TEXT


class TextSource(Source):
    """A row on each line."""

    def __init__(self, path: str, role: Role, encoding: str | None) -> None:
        super().__init__(path, role)
        self.encoding = encoding

    def scan(self) -> tuple[FileInfo, np.ndarray]:
        file_hash, sizes, trimmed_rows = checksum(self.path), array.array("i"), 0
        lines = read_lines(self.path, self.encoding)
        while block := list(itertools.islice(lines, HEAD_LINES)):
            filled = list(itertools.compress(range(len(block)), map(str.strip, block)))
            if not sizes:
                refuse_markup(self.path, block)
            trimmed_rows = len(sizes) + filled[-1] + 1 if filled else trimmed_rows
            sizes.extend(map(len, block))
        digest = digest_of(TEXT, file_hash, self.encoding)
        return FileInfo(len(sizes), trimmed_rows, TEXT, file_hash, digest), np.asarray(sizes)

    def read(self, spans: Sequence[Span]) -> Generator[Any, None, None]:
        with contextlib.closing(read_lines(self.path, self.encoding)) as lines:
            for rows in self._slices(lines, spans):
                yield rows if self.role == PREDICTION else [[row] for row in rows]


class TensorSource(Source):
    """`[B, L]` ids. References may be `[B, R, L]`, and are always yielded in that shape."""

    def _open(self, verify: bool = False) -> Any:
        """An object with the `shape` and the `rows` of an `IdFile`."""
        return id_files.IdFile(self.path, self._choose, verify)

    def _choose(self, names: Any) -> str:
        if self.field is not None and self.field not in names:
            raise fields.no_such_field(dict.fromkeys(names), self.field)
        return self.field or fields.choose_field(dict.fromkeys(names), self.role)

    def _hashes(self) -> tuple[str | None, str]:
        """The `checksum` and the `digest` of its `FileInfo`."""
        return (file_hash := checksum(self.path)), digest_of(ID_TENSOR, file_hash, self.role.noun, self.field)

    def scan(self) -> tuple[FileInfo, np.ndarray]:
        hashes, file = self._hashes(), self._open(verify=True)
        if len(file.shape) != 2 and (len(file.shape) != 3 or self.role == PREDICTION):
            wanted = "[rows, length]" + ("" if self.role == PREDICTION else " or [rows, references, length]")
            raise FileError(f"{self.path} must hold token ids of shape {wanted}, got {list(file.shape)}.")
        rows, *widths = file.shape
        if rows and not all(widths):
            raise FileError(f"{self.path} holds no token ids: its shape is {list(file.shape)}.")
        if rows:
            file.rows(0, 1)
        return FileInfo(rows, rows, ID_TENSOR, *hashes, padded=True), np.broadcast_to(np.prod(widths) * ID_SIZE, rows)

    def read(self, spans: Sequence[Span]) -> Generator[Any, None, None]:
        file = self._open()
        for start, stop in spans:
            if len(rows := file.rows(start, stop)) != stop - start:
                raise self.changed()
            yield rows[:, None] if self.role == REFERENCE and rows.ndim == 2 else rows


def open_source(path: str, role: Role, field: str | None, encoding: str | None) -> Source:
    """Choose the reader from the file's extension, or else from its first line."""
    with reading(path):
        mode = os.stat(path).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise FileError(f"{path} is a pipe or a device, and a sweep reads a file twice. Save it to a file first.")
    is_json = formats.has_suffix(path, formats.JSON_SUFFIXES)
    if path.lower().endswith(id_files.SUFFIXES):
        source: Source = TensorSource(path, role, field)
    elif is_json or formats.has_suffix(path, formats.TABLE_SUFFIXES) or formats.is_parquet(path):
        records = formats.open_records(path, encoding, is_json, [role.column_pattern(field)], role.option)
        if role == REFERENCE and _is_list_of_numbers(records):
            records = JsonArray(path, encoding, is_one_line=True)
        return RecordSource(records, role, field)
    elif _begins_with_record(path, role, field, encoding):
        return RecordSource(JsonLines(path, encoding), role, field)
    else:
        source = TextSource(path, role, encoding)
    if role == LOG_PROBS:
        raise FileError(f"{path} has no fields. Perplexity needs records with a list of log-probabilities in each.")
    return source


def _is_list_of_numbers(records: Records) -> bool:
    """Whether it is a `.json` file of one list on one line. If the system has one row, `scan.py` takes it for ids."""
    if not isinstance(records, JsonLines) or formats.has_suffix(records.name, formats.JSON_LINES_SUFFIXES):
        return False
    with contextlib.closing(records.read()) as values:
        return [type(value) for _, value in itertools.islice(values, 2)] == [list]


def _begins_with_record(path: str, role: Role, field: str | None, encoding: str | None) -> bool:
    """Predictions may be JSON themselves, so a record must have `field`, `hypothesis` or `references` as a key."""
    first = "".join(first_lines(path, encoding, 1))
    with contextlib.suppress(FileError):
        record = parse_json(first, path)
        names = {field, *(each.names[0] for each in (role, PREDICTION, REFERENCE))}
        return isinstance(record, dict) and bool(record.keys() & names)
    return False
