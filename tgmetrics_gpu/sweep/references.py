"""The references of a sweep, from one file or several, and the batches that they are cut into."""

import contextlib
import itertools
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.files.tables import TableRecords
from tgmetrics_gpu.sweep import pairing
from tgmetrics_gpu.sweep.source import FileInfo, Scanned, Source, Span, digest_of
from tgmetrics_gpu.sweep.values import ID_TENSOR, TEXT

# The fixed overhead of a row, in characters, when sizing batches.
_ROW_COST = 64
# Only this many rows are inspected, since a formatting mistake shows in most rows of a file.
HEAD_ROWS = 64


class Limits(NamedTuple):
    """Size limits. A cost is roughly a number of reference characters."""

    batch_rows: int
    batch_cost: int
    cache_cost: int
    """Prepared references are cached between rounds if their cost per rank is at most this."""

    def prediction_cost(self, reference_cost: int) -> int:
        """The most characters of predictions that are scored at once against a batch of references.

        Predictions about as long as their references fit, since a batch that is split has to be prepared again.
        """
        return max(self.batch_cost // 2, reference_cost * 5 // 4)


CPU_LIMITS = Limits(2**11, 3 * 2**18, 3 * 2**19)
GPU_LIMITS = Limits(2**14, 2**23, 2**26)


def cut(costs: np.ndarray, most_cost: int, most_rows: int, first: int = 0) -> list[Span]:
    """Split rows into spans within both limits. An oversized row is a span. `first` is the first row's index."""
    ends, cuts = np.r_[0, np.cumsum(costs, dtype=np.int64)], [0]
    while (start := cuts[-1]) < len(costs):
        fitting = int(np.searchsorted(ends, ends[start] + most_cost, "right")) - 1
        cuts.append(min(max(fitting, start + 1), start + most_rows))
    return list(itertools.pairwise(first + row for row in cuts))


def head_span(costs: np.ndarray, limits: Limits) -> Span:
    """The span of the first `HEAD_ROWS` rows, or of fewer if they are very long."""
    return cut(costs[:HEAD_ROWS], limits.batch_cost, HEAD_ROWS)[0]


class References(NamedTuple):
    files: list[tuple[Source, FileInfo]]
    """Empty for metrics that need no references."""
    rows: int
    spans: list[Span]
    """Each batch's row range. Batches do not depend on the number of ranks, so neither do the results."""
    costs: list[int]
    heads: list[Sequence[Any]]
    """The first rows of each file."""
    order: pairing.Order | None = None
    """Set if rows are joined by id."""

    @classmethod
    def none(cls, rows: int, limits: Limits) -> "References":
        spans = cut(np.full(rows, _ROW_COST), limits.batch_cost, limits.batch_rows)
        return cls([], rows, spans, [(stop - start) * _ROW_COST for start, stop in spans], [])

    @classmethod
    def of(cls, files: Sequence[Scanned], limits: Limits, order: pairing.Order | None = None) -> "References":
        """Raises FileError unless the files line up: by `order`, or else by position."""
        files = [pairing.join(file, order) for file in files] if order else files
        first, longest = files[0], max(files, key=lambda file: file.info.trimmed_rows)
        if not (rows := longest.info.trimmed_rows):
            raise FileError(f"{longest.source.path} holds no references.")
        for source, info, _ in files:
            if info.rows < rows:
                raise FileError(f"{source.path} has {_rows(info.rows)}, but {longest.source.path} has {rows}.")
            if info.kind != first.info.kind:
                raise FileError(f"{source.path} holds {info.kind}, but {first.source.path} holds {first.info.kind}.")
        for later, earlier in itertools.combinations(files[::-1] if order is None else (), 2):
            list(pairing.check_places(*later[:2], *earlier[:2]))

        costs = sum((file.sizes[:rows] for file in files), np.full(rows, _ROW_COST, np.int64))
        spans = cut(costs, limits.batch_cost, limits.batch_rows)
        heads = [head for file in files for head in file.source.read([head_span(costs, limits)])]
        return cls([file[:2] for file in files], rows, spans, [int(costs[a:b].sum()) for a, b in spans], heads, order)

    def with_blank_rows(self, rows: int) -> "References":
        """A copy in which trailing blank lines count as empty references, up to `rows` rows in all."""
        rows = min([rows, *(info.rows for _, info in self.files)])
        if rows <= self.rows:
            return self
        costs = [*self.costs, (rows - self.rows) * _ROW_COST]
        return self._replace(rows=rows, spans=[*self.spans, (self.rows, rows)], costs=costs)

    @property
    def digest(self) -> str:
        digests = [info.digest for _, info in self.files]
        is_trimmed = any(info.trimmed_rows == self.rows for _, info in self.files)
        return digest_of(digests) if is_trimmed else digest_of(digests, self.rows)

    @property
    def are_text(self) -> bool:
        return bool(self.files) and self.files[0][1].kind == TEXT

    def check_rows(self, source: Source, info: FileInfo) -> None:
        """Raise FileError unless the system has as many rows. Trailing blank lines may fill missing ones."""
        if info.trimmed_rows <= self.rows <= info.rows:
            return
        found = info.trimmed_rows if info.trimmed_rows > self.rows else info.rows
        hint = ""
        if all(self.rows < found <= other.rows for _, other in self.files):
            hint = " Blank lines at the end of the references are not rows."
        for each in (source, *(file for file, _ in self.files)):
            if isinstance(records := getattr(each, "records", None), TableRecords):
                counted = "are skipped" if len(records.table.header) > 1 else "count, but for the last ones"
                hint += f" The empty rows of {each.path} {counted}."
        if any(dict(info.id_digests).keys() & dict(other.id_digests) for _, other in self.files):
            hint += " --id-field names the rows that differ."
        raise FileError(f"{source.path} has {_rows(found)}, but the references have {self.rows}.{hint}")

    def read(self, spans: Sequence[Span]) -> Generator[Any, None, None]:
        """Each span as `[B, R, L]` ids, or as a list with each row's references. None if there are no files."""
        if not self.files:
            yield from [None] * len(spans)
        with contextlib.ExitStack() as stack:
            readers = [stack.enter_context(contextlib.closing(source.read(spans))) for source, _ in self.files]
            for parts in zip(*readers, strict=True):
                yield _stack(parts) if self.files[0][1].kind == ID_TENSOR else _join(parts)

    def read_all(self) -> Any:
        """All rows at once, for fitting corpus statistics."""
        (target,) = self.read([(0, self.rows)])
        self.check_unchanged()
        return target

    def check_unchanged(self) -> None:
        for source, info in self.files:
            source.check_unchanged(info)


def _rows(count: int) -> str:
    return f"{count} row{'' if count == 1 else 's'}"


def _join(parts: Sequence[list[list[Any]]]) -> list[list[Any]]:
    return [[text for texts in row for text in texts] for row in zip(*parts, strict=True)]


def _stack(parts: Sequence[np.ndarray]) -> np.ndarray:
    width = max(part.shape[2] for part in parts)
    # Pad with -1, since metrics ignore negative ids.
    padded = [np.pad(part, [(0, 0), (0, 0), (0, width - part.shape[2])], constant_values=-1) for part in parts]
    return np.concatenate(padded, 1)
