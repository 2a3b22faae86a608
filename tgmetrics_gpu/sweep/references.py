"""The references of a sweep, from one file or several, and the batches that they are cut into."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.sweep.fields import ID_TENSOR, TEXT
from tgmetrics_gpu.sweep.sources import FileInfo, Source, Span, digest_of

# The fixed overhead of a row, in characters, when sizing batches.
_ROW_COST = 64


class Limits(NamedTuple):
    """Size limits. A cost is roughly a number of reference characters."""

    batch_rows: int
    batch_cost: int
    cache_cost: int
    """Prepared references are cached between rounds if they cost at most this per rank."""


CPU_LIMITS = Limits(2**11, 3 * 2**18, 3 * 2**19)
GPU_LIMITS = Limits(2**14, 2**23, 2**26)


class References(NamedTuple):
    files: list[tuple[Source, FileInfo]]
    rows: int
    spans: list[Span]
    """Each batch's row range. Batches do not depend on the number of ranks, so neither do the results."""
    costs: list[int]

    @classmethod
    def scan(cls, sources: Sequence[Source], limits: Limits) -> "References":
        infos, sizes = zip(*(source.scan() for source in sources), strict=True)
        files = list(zip(sources, infos, strict=True))
        longest, rows = max(((source.path, info.trimmed_rows) for source, info in files), key=lambda pair: pair[1])
        if not rows:
            raise FileError(f"{longest} holds no references.")
        for source, info in files:
            if info.rows < rows:
                raise FileError(f"{source.path} has {_rows(info.rows)}, but {longest} has {rows}.")
            if info.kind != infos[0].kind:
                raise FileError(f"{source.path} holds {info.kind}, but {sources[0].path} holds {infos[0].kind}.")
            _check_order(source, info, files)

        ends = np.r_[0, np.cumsum(sum(size[:rows].astype(np.int64) for size in sizes) + _ROW_COST)]
        cuts = [0]
        while (start := cuts[-1]) < rows:
            fitting = int(np.searchsorted(ends, ends[start] + limits.batch_cost, "right")) - 1
            cuts.append(min(max(fitting, start + 1), start + limits.batch_rows))
        return cls(files, rows, list(itertools.pairwise(cuts)), np.diff(ends[cuts]).tolist())

    @property
    def digest(self) -> str:
        return digest_of([info.digest for _, info in self.files])

    @property
    def are_text(self) -> bool:
        return self.files[0][1].kind == TEXT

    def check_system(self, source: Source, info: FileInfo) -> None:
        """Raise FileError unless the system's rows line up with these. Trailing blank lines may fill missing rows."""
        if not info.trimmed_rows <= self.rows <= info.rows:
            found = info.trimmed_rows if info.trimmed_rows > self.rows else info.rows
            hint = ""
            if all(self.rows < found <= other.rows for _, other in self.files):
                hint = " Blank lines at the end of the references are not rows."
            raise FileError(f"{source.path} has {_rows(found)}, but the references have {self.rows}.{hint}")
        _check_order(source, info, self.files)

    def read(self, spans: Sequence[Span]) -> Generator[Any, None, None]:
        """Each span as `[B, R, L]` ids, or as a list with each row's references."""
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


def _check_order(source: Source, info: FileInfo, others: Iterable[tuple[Source, FileInfo]]) -> None:
    for other, other_info in others:
        if not (info.order and other_info.order) or info.order == other_info.order:
            continue
        own, wanted = source.ids(), other.ids()
        pairs = enumerate(zip(own, wanted, strict=False))
        i = next((i for i, pair in pairs if None not in pair and pair[0] != pair[1]), None)
        # Files with no `id` in common use different id schemes, so their order cannot be compared.
        if i is None or not ({*own} & {*wanted}) - {None}:
            continue
        if Counter(own) == Counter(wanted):
            raise FileError(
                f"{source.path} has the `id`s of {other.path} in another order, and rows are paired by their place. "
                "Sort both alike."
            )
        raise FileError(
            f"{source.path} has the `id` {show(own[i])} in row {i + 1}, where {other.path} has {show(wanted[i])}, "
            "and rows are paired by their place. Give both the same `id`s in the same order."
        )


def _join(parts: Sequence[list[list[Any]]]) -> list[list[Any]]:
    return [[text for texts in row for text in texts] for row in zip(*parts, strict=True)]


def _stack(parts: Sequence[np.ndarray]) -> np.ndarray:
    width = max(part.shape[2] for part in parts)
    # Pad with -1, since metrics ignore negative ids.
    padded = [np.pad(part, [(0, 0), (0, 0), (0, width - part.shape[2])], constant_values=-1) for part in parts]
    return np.concatenate(padded, 1)
