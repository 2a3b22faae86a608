"""One reader of records: JSON Lines, JSON arrays, COCO's annotations, CSV, TSV and Parquet."""

import abc
import contextlib
import itertools
import json
import os
from collections.abc import Collection, Generator, Iterable, Sequence
from typing import Any

from tgmetrics_gpu.files.errors import FileError, Path, reading
from tgmetrics_gpu.files.lines import LongLineError, read_lines, read_text
from tgmetrics_gpu.files.tables import Table

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (*JSON_LINES_SUFFIXES, ".json")
TABLE_SUFFIXES = (".csv", ".tsv")
PARQUET_SUFFIXES = (".parquet", ".pq")
COCO_ID = "image_id"

_PARQUET_BATCH_ROWS = 128

Numbered = Generator[tuple[int, Any], None, None]
"""Each record, after its place in the file for messages."""


class Records(abc.ABC):
    """A file of records, which can be read any number of times. A record is a dict, or a bare value."""

    unit = "line"
    is_table = False
    """Whether every value is text, so that a list stands in its printed form."""
    skips_columns = False
    """Whether `read` leaves out the fields that are not asked for."""

    def __init__(self, name: str, encoding: str | None = None) -> None:
        self.name, self.encoding = name, encoding

    @abc.abstractmethod
    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        """The records from index `start` on. Top-level fields outside `columns` may be left out. Raises FileError."""

    def first(self) -> tuple[int, Any] | None:
        with contextlib.closing(self.read()) as records:
            return next(records, None)

    def error(self, number: int, problem: object) -> FileError:
        return FileError(f"{self.name}, {self.unit} {number}: {problem}")


class JsonLines(Records):
    """A value on each line that is not blank."""

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        for number, line in itertools.islice(self.lines(), start, None):
            yield number, parse_json(line, self.name, number)

    def lines(self) -> Generator[tuple[int, str], None, None]:
        return ((number, line) for number, line in enumerate(read_lines(self.name, self.encoding), 1) if line.strip())


class JsonArray(Records):
    """One JSON list, which is parsed whole."""

    unit = "record"

    def __init__(self, name: str, encoding: str | None, is_one_line: bool) -> None:
        super().__init__(name, encoding)
        self.is_one_line = is_one_line

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        value = _parse_document(self.name, self.encoding)
        yield from enumerate(value[start:] if isinstance(value, list) else [value][start:], start + 1)


class InMemory(Records):
    """A list of records. They are numbered from 0, as in Python."""

    unit = "row"

    def __init__(self, name: str, rows: Sequence[Any]) -> None:
        super().__init__(name)
        self.rows = rows

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        yield from enumerate(self.rows[start:], start)


class CocoAnnotations(InMemory):
    """A record for each image, with the list of its captions."""

    unit = "image"

    @classmethod
    def grouped(cls, name: str, annotations: Iterable[Any]) -> "CocoAnnotations":
        captions: dict[Any, list[Any]] = {}
        for number, each in enumerate(annotations, 1):
            if not (isinstance(each, dict) and isinstance(each.get(COCO_ID), int | str) and "caption" in each):
                raise FileError(f"{name}, annotation {number}: COCO's captions each have `{COCO_ID}` and `caption`.")
            captions.setdefault(each[COCO_ID], []).append(each["caption"])
        return cls(name, [{COCO_ID: image, "caption": texts} for image, texts in captions.items()])


class TableRecords(Records):
    """CSV or TSV. The keys are `column_key`s, and columns of one name make a list."""

    is_table = True

    def __init__(self, table: Table) -> None:
        super().__init__(table.name)
        self.table = table

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        header = self.table.header
        repeated = {name for name in header if header.count(name) > 1}
        for number, cells in itertools.islice(self.table, start, None):
            yield number, dict(cells) | {name: [cell for key, cell in cells if key == name] for name in repeated}


class Parquet(Records):
    unit, skips_columns = "record", True

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        try:
            import pyarrow.parquet
        except ImportError:
            raise FileError(f"{self.name}: reading it needs `pip install pyarrow` (the `parquet` extra).") from None
        done = 0
        with reading(self.name), open(self.name, "rb") as stream:
            try:
                # Without a buffer, a whole row group would be loaded at once.
                file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**18, pre_buffer=False)
                names = [name for name in file.schema_arrow.names if columns is None or name in columns]
                for batch in file.iter_batches(_PARQUET_BATCH_ROWS, columns=names, use_threads=False):
                    if done + len(batch) > start:
                        yield from enumerate(batch.slice(max(start - done, 0)).to_pylist(), max(start, done) + 1)
                    done += len(batch)
            except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
                reason = str(error).partition("\n")[0].partition(". ")[0]
                raise FileError(f"{self.name} is truncated, damaged or not Parquet ({reason}).") from None


def parse_json(text: str, name: str, line: int | None = None) -> Any:
    """A whole file, or its line of this number. Raises FileError."""
    try:
        # Concatenated files can have a byte order mark at the start of any line.
        return json.loads(text.removeprefix("\ufeff"), strict=False)
    except json.JSONDecodeError as error:
        line = line or error.lineno
        problem = (
            f"not JSON ({error.msg}: column {error.colno}). The file must be one list, or a whole value on each line."
        )
    except RecursionError:
        problem = "its lists and objects are nested too deeply."
    except ValueError:
        problem = "it has a number with too many digits."
    raise FileError(f"{name}{f', line {line}' if line else ''}: {problem}")


def _parse_document(name: str, encoding: str | None) -> Any:
    return parse_json("".join(read_text(name, encoding)).removesuffix("\x1a"), name)


def _is_value(line: str) -> bool:
    with contextlib.suppress(FileError):
        parse_json(line, "")
        return True
    return False


def open_json(name: str, encoding: str | None) -> Records:
    """The contents tell JSON Lines from one document, since `.json` is used for both."""
    by_line = JsonLines(name, encoding)
    is_named_lines = has_suffix(name, JSON_LINES_SUFFIXES)
    try:
        with contextlib.closing(by_line.lines()) as lines:
            head = [line.strip() for _, line in itertools.islice(lines, 2)]
    except LongLineError:
        if is_named_lines:
            raise
        head = ["["]
    if not head or not head[0].startswith(("[", "{")):
        return by_line
    if len(head) == 2 and (_is_value(head[0]) or (head[0][0] == "{" and _is_value(head[1]))):
        return by_line

    value = _parse_document(name, encoding)
    if _is_coco(value):
        return CocoAnnotations.grouped(name, value["annotations"])
    if len(head) == 1 and not _holds_rows(value, is_named_lines):
        return by_line
    return JsonArray(name, encoding, len(head) == 1)


def _is_coco(value: Any) -> bool:
    annotations = value.get("annotations") if isinstance(value, dict) else None
    first = annotations[0] if isinstance(annotations, list) and annotations else None
    return isinstance(first, dict) and COCO_ID in first


def _holds_rows(value: Any, is_named_lines: bool) -> bool:
    """Whether a file's only line is a list of rows, and not one row, such as a list of token ids."""
    if not isinstance(value, list) or all(isinstance(item, int | float) for item in value):
        return False
    return isinstance(value[0], dict) or not is_named_lines


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return os.fspath(path).lower().removesuffix(".gz").endswith(suffixes)


def is_parquet(name: str) -> bool:
    with reading(name), open(name, "rb") as file:
        return name.lower().endswith(PARQUET_SUFFIXES) or file.read(5) == b"PAR1\x15"


def open_records(name: str, encoding: str | None, is_json: bool, needed: Sequence[str]) -> Records:
    """Parquet by its contents, or else JSON or a table. `needed` finds a table's header, as in `Table`."""
    if is_parquet(name):
        return Parquet(name)
    if is_json:
        return open_json(name, encoding)
    return TableRecords(Table(name, needed, encoding, " Name other columns with --field or --ref-field."))
