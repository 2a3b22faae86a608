"""One file of predictions or references: a first pass that checks and counts it, then its rows in batches."""

import array
import collections
import contextlib
import functools
import hashlib
import itertools
import os
import re
import stat
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu.files import FileError, read_lines
from tgmetrics_gpu.files.errors import reading
from tgmetrics_gpu.files.records import parse_record
from tgmetrics_gpu.sweep import fields, id_files
from tgmetrics_gpu.sweep.fields import ID_LISTS, ID_TENSOR, PREDICTION, REFERENCE, TEXT, Role

Span = tuple[int, int]

_RECORDS = (".jsonl", ".ndjson", ".json")
_JSON_START = re.compile(r'\s*(\{\s*"[^"]*"\s*:|\[+\s*("|-?[0-9]+\s*,))')
_TABLES = (".csv", ".tsv")
# Approximate characters per token, so that rows of text and rows of ids have comparable sizes.
_ID_SIZE = 4


class FileInfo(NamedTuple):
    rows: int
    trimmed_rows: int
    """The number of rows without trailing blank lines, which may be empty rows or just stray newlines."""
    kind: str
    checksum: str
    """SHA-256 of the file's bytes, to detect a change during the sweep."""
    digest: str
    """A hash that identifies the rows read from the file, for the keys of saved results."""
    order: str | None = None
    """A hash of the records' `id` fields in file order, or None if they have none."""
    padded: bool = False
    """Whether it holds a tensor of ids, or several lists of ids that all have one length."""
    looks_like_json: bool = False
    """Whether it is read as text, though most of its lines look like JSON objects or lists."""


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def checksum(path: str) -> str:
    with reading(path):
        mode = os.stat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise FileError(f"{path} is a pipe or a device, and a sweep reads a file twice. Save it to a file first.")
        digest = hashlib.sha256()
        with open(path, "rb") as file:
            while chunk := file.read(2**18):
                digest.update(chunk)
    return digest.hexdigest()


class Source:
    """A text file with a row on each line. A row of references is a list."""

    def __init__(self, path: str, role: Role, field: str | None, encoding: str | None) -> None:
        self.path, self.role, self.field, self.encoding = path, role, field, encoding

    def scan(self) -> tuple[FileInfo, np.ndarray]:
        """Validate the file. Returns its summary, and each row's size in characters."""
        file_hash, sizes, trimmed_rows = checksum(self.path), array.array("i"), 0
        json_votes = 0
        for line in read_lines(self.path, self.encoding):
            sizes.append(len(line))
            if line and not line.isspace():
                trimmed_rows = len(sizes)
                json_votes += 1 if _JSON_START.match(line) else -1
        digest = digest_of(TEXT, file_hash, self.encoding)
        info = FileInfo(len(sizes), trimmed_rows, TEXT, file_hash, digest, looks_like_json=json_votes > 0)
        return info, np.asarray(sizes)

    def ids(self) -> list[str | None]:
        """Each record's `id`, if it has one."""
        return []

    def read(self, spans: Iterable[Span]) -> Generator[Any, None, None]:
        """The rows of each span. Spans come in order, and do not overlap."""
        with contextlib.closing(read_lines(self.path, self.encoding)) as lines:
            for rows in self._slices(lines, spans):
                yield rows if self.role == PREDICTION else [[row] for row in rows]

    def check_unchanged(self, info: FileInfo) -> None:
        if checksum(self.path) != info.checksum:
            raise self._changed()

    def _changed(self) -> FileError:
        return FileError(f"{self.path} changed during the sweep, or differs between nodes. Run the sweep again.")

    def _slices(self, items: Iterator[Any], spans: Iterable[Span]) -> Iterator[list[Any]]:
        position = 0
        for start, stop in spans:
            taken = list(itertools.islice(items, start - position, stop - position))
            if len(taken) != stop - start:
                raise self._changed()
            position = stop
            yield taken


def _id_of(record: Any) -> str | None:
    return str(record["id"]) if isinstance(record, dict) and record.get("id") is not None else None


class RecordSource(Source):
    """JSON Lines. The first record determines which field is read, and blank lines are not records."""

    def scan(self) -> tuple[FileInfo, np.ndarray]:
        file_hash, sizes, kind = checksum(self.path), array.array("i"), None
        contents, id_hash, has_ids = hashlib.sha256(), hashlib.sha256(), False
        lengths: collections.Counter[int] = collections.Counter()
        field = self.chosen_field()
        for number, line in self._lines():
            record = parse_record(line, self.path, number)
            row = self._row(record, field, number)
            texts = [text for text in ([row] if self.role == PREDICTION else row) if text]
            for text in texts:
                found = TEXT if isinstance(text, str) else ID_LISTS
                if found != (kind := kind or found):
                    raise FileError(f"{self.path}, line {number}: the file mixes text and token ids. Use one kind.")
            sizes.append(sum(map(len, texts)) * (1 if kind == TEXT else _ID_SIZE))
            contents.update(ascii(row).encode())
            if kind == ID_LISTS:
                lengths.update(map(len, texts))
            id_hash.update(ascii(name := _id_of(record)).encode())
            has_ids |= name is not None
        order = id_hash.hexdigest() if has_ids else None
        padded = len(lengths) == 1 and sum(lengths.values()) > 1
        info = FileInfo(len(sizes), len(sizes), kind or TEXT, file_hash, contents.hexdigest(), order, padded)
        return info, np.asarray(sizes)

    def ids(self) -> list[str | None]:
        return [_id_of(parse_record(line, self.path, number)) for number, line in self._lines()]

    def other_candidates(self) -> list[str]:
        """If the prediction field was guessed, the first record's other fields that could be the prediction."""
        if self.field is not None or (field := self.chosen_field()) in (None, PREDICTION.fields[0]):
            return []
        with contextlib.closing(self._lines()) as lines:
            number, line = next(lines)
        return fields.other_candidate_fields(parse_record(line, self.path, number), str(field))

    def read(self, spans: Iterable[Span]) -> Generator[Any, None, None]:
        field = self.chosen_field()
        with contextlib.closing(self._lines()) as lines:
            for taken in self._slices(lines, spans):
                yield [self._row(parse_record(line, self.path, number), field, number) for number, line in taken]

    def _lines(self) -> Generator[tuple[int, str], None, None]:
        return ((number, line) for number, line in enumerate(read_lines(self.path, self.encoding), 1) if line.strip())

    def chosen_field(self) -> str | None:
        """The field to read. None if the records are bare values, not objects."""
        for number, line in itertools.islice(self._lines(), 1):
            if isinstance(record := parse_record(line, self.path, number), dict):
                try:
                    return fields.choose_field(record, self.role, self.field)
                except ValueError as error:
                    raise FileError(f"{self.path}, line {number}: {error}") from None
        return self.field

    def _row(self, record: Any, field: str | None, number: int) -> Any:
        try:
            if field is not None:
                record = record[fields.choose_field(record if isinstance(record, dict) else (), self.role, field)]
            return fields.as_row(record, self.role)
        except ValueError as error:
            raise FileError(f"{self.path}, line {number}: {error}") from None


class TensorSource(Source):
    """`[B, L]` ids. References may be `[B, R, L]`, and are always yielded in that shape."""

    def _open(self, verify: bool = False) -> id_files.IdFile:
        file = id_files.IdFile(
            self.path, functools.partial(fields.choose_field, role=self.role, given=self.field), verify
        )
        if len(file.shape) != 2 and (len(file.shape) != 3 or self.role == PREDICTION):
            wanted = "[rows, length]" + ("" if self.role == PREDICTION else " or [rows, references, length]")
            raise FileError(f"{self.path} must hold token ids of shape {wanted}, got {list(file.shape)}.")
        return file

    def scan(self) -> tuple[FileInfo, np.ndarray]:
        file_hash = checksum(self.path)
        rows, *widths = (file := self._open(verify=True)).shape
        if rows and not all(widths):
            raise FileError(f"{self.path} holds no token ids: its shape is {list(file.shape)}.")
        if rows:
            file.rows(0, 1)
        digest = digest_of(ID_TENSOR, file_hash, self.role.noun, self.field)
        info = FileInfo(rows, rows, ID_TENSOR, file_hash, digest, padded=True)
        return info, np.broadcast_to(np.prod(widths) * _ID_SIZE, rows)

    def read(self, spans: Iterable[Span]) -> Generator[Any, None, None]:
        file = self._open()
        for start, stop in spans:
            if len(rows := file.rows(start, stop)) != stop - start:
                raise self._changed()
            yield rows[:, None] if self.role == REFERENCE and rows.ndim == 2 else rows


def open_source(path: str, role: Role, field: str | None, encoding: str | None) -> Source:
    """Choose the reader from the file's extension, or else from its first line."""
    name = path.lower()
    if name.endswith(id_files.SUFFIXES):
        return TensorSource(path, role, field, encoding)
    if name.removesuffix(".gz").endswith(_TABLES):
        raise FileError(f"{path} is named like a table. Save its column as lines of text, or as JSON Lines.")
    is_records = name.removesuffix(".gz").endswith(_RECORDS) or _begins_with_record(path, field, encoding)
    return (RecordSource if is_records else Source)(path, role, field, encoding)


def _begins_with_record(path: str, field: str | None, encoding: str | None) -> bool:
    """Predictions may be JSON themselves, so a record must have `field`, `hypothesis` or `references` as a key."""
    if not os.path.isfile(path):
        return False
    with contextlib.closing(read_lines(path, encoding)) as lines:
        first = next(lines, "")
    with contextlib.suppress(FileError):
        record = parse_record(first, path, 1)
        return isinstance(record, dict) and bool(record.keys() & {field, PREDICTION.fields[0], REFERENCE.fields[0]})
    return False
