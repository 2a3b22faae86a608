"""What a sweep asks of predictions or references: a first pass that checks and counts them, then rows in batches."""

import abc
import hashlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.files.errors import reading
from tgmetrics_gpu.files.fields import Role

Span = tuple[int, int]

ID_SIZE = 4
"""Approximate characters per token, so that rows of text and rows of ids have comparable sizes."""


class FileInfo(NamedTuple):
    rows: int
    trimmed_rows: int
    """The number of rows without trailing blank lines, which may be empty rows or just stray newlines."""
    kind: str
    checksum: str | None
    """SHA-256 of the file's bytes, to detect a change during the sweep. None for rows in memory."""
    digest: str
    """A hash that identifies the rows read from the file, for the keys of saved results."""
    id_digests: tuple[tuple[str, str], ...] = ()
    """Each field that could identify a row, with a hash of its values in file order."""
    padded: bool = False
    """Whether it holds a tensor of ids, or several lists of ids that all have one length."""
    other_fields: tuple[str, ...] = ()
    """If the prediction's field was guessed, the others that could have been meant."""
    misreadings: tuple[str, ...] = ()
    """Reasons to think that its score would be wrong."""
    warnings: tuple[str, ...] = ()
    mixes_filters: bool = False
    """Whether lm-evaluation-harness wrote each row several times, once for each of its filters."""


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def row_bytes(row: object) -> bytes:
    """What is hashed of a row of records. The keys of saved results depend on it."""
    return ascii(row).encode()


def checksum(path: str) -> str:
    digest = hashlib.sha256()
    with reading(path), open(path, "rb") as file:
        while chunk := file.read(2**18):
            digest.update(chunk)
    return digest.hexdigest()


class Source(abc.ABC):
    """The rows of one file, or of one of its fields. A row of references is a list."""

    def __init__(self, path: str, role: Role, field: str | None = None) -> None:
        self.path, self.role, self.field = path, role, field

    @abc.abstractmethod
    def scan(self) -> tuple[FileInfo, np.ndarray]:
        """Validate the rows. Returns their summary, and each one's size in characters."""

    @abc.abstractmethod
    def read(self, spans: Sequence[Span]) -> Generator[Any, None, None]:
        """The rows of each span. Spans come in order, and do not overlap."""

    def has_field(self, field: str) -> bool:
        return False

    def column(self, field: str, required: bool = True) -> list[Any]:
        """Each row's id or label in another field. Unless `required`, it is None where a row has none."""
        raise FileError(f"{self.path} has no fields, so it has no {field!r}.")

    def check_unchanged(self, info: FileInfo) -> None:
        if info.checksum is not None and checksum(self.path) != info.checksum:
            raise self.changed()

    def changed(self) -> FileError:
        return FileError(f"{self.path} changed during the sweep, or differs between nodes. Run the sweep again.")

    def _slices(self, items: Iterator[Any], spans: Sequence[Span], position: int = 0) -> Iterator[list[Any]]:
        """`position` is the index of the first item."""
        for start, stop in spans:
            taken = list(itertools.islice(items, start - position, stop - position))
            if len(taken) != stop - start:
                raise self.changed()
            position = stop
            yield taken


class Scanned(NamedTuple):
    source: Source
    info: FileInfo
    sizes: np.ndarray

    @classmethod
    def of(cls, source: Source) -> "Scanned":
        return cls(source, *source.scan())
