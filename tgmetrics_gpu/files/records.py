"""What the readers of records have in common. `formats.py` picks the reader for a file."""

import abc
import contextlib
from collections.abc import Collection, Generator, Sequence
from typing import Any

from tgmetrics_gpu.files.errors import FileError

Numbered = Generator[tuple[int, Any], None, None]
"""Yields `(number, record)`. The number is the line or position that messages name."""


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


class InMemory(Records):
    """A list of records. They are numbered from 0, as in Python."""

    unit = "row"

    def __init__(self, name: str, rows: Sequence[Any]) -> None:
        super().__init__(name)
        self.rows = rows

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        yield from enumerate(self.rows[start:], start)
