"""Pairing the rows of two files: by an id field, or else by their position."""

import contextlib
import hashlib
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.files.errors import reading
from tgmetrics_gpu.files.spool import Spool
from tgmetrics_gpu.files.tables import PANDAS_INDEX
from tgmetrics_gpu.sweep.record_source import RecordSource
from tgmetrics_gpu.sweep.source import FileInfo, Scanned, Source, Span, row_bytes
from tgmetrics_gpu.sweep.summary import INPUT_FIELDS

_SHOWN_IDS = 5
_HASHED_ROWS = 128
# An API gives each response an id of its own, which says nothing of its row.
_RESPONSE_ID = re.compile(r"(chatcmpl|cmpl|msg|resp|req|batch_req|gen)[-_]\w{8}|(-?[0-9a-f]){32}")


class Order(NamedTuple):
    """The order of a sweep's rows, by their ids."""

    field: str
    path: str
    """The file that the order comes from."""
    places: dict[str, int]

    @classmethod
    def of(cls, field: str, path: str, ids: Iterable[str]) -> "Order":
        return cls(field, path, {id: place for place, id in enumerate(ids)})


def list_ids(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _SHOWN_IDS:,} more" if len(ids) > _SHOWN_IDS else ""
    return ", ".join(map(show, ids[:_SHOWN_IDS])) + more


def read_ids(source: Source, field: str) -> list[str]:
    """Each row's id as text, so that 7 equals "7". Raises FileError if an id is missing or repeated."""
    ids = list(map(str, source.column(field)))
    if repeated := [id for id, count in Counter(ids).items() if count > 1]:
        raise FileError(f"{source.path} has more than one row with the `{field}` {list_ids(repeated)}.")
    return ids


def join(scanned: Scanned, order: Order) -> Scanned:
    """Put a file's rows in `order`. Raises FileError unless the file has exactly the same ids."""
    source, info, sizes = scanned
    ids = read_ids(source, order.field)
    own, problems = set(ids), []
    if missing := [id for id in order.places if id not in own]:
        problems.append(f"lacks the `{order.field}` {list_ids(missing)} of {order.path}")
    if extra := [id for id in ids if id not in order.places]:
        problems.append(f"has the `{order.field}` {list_ids(extra)}, which {order.path} lacks")
    if problems:
        raise FileError(f"{source.path} {', and '.join(problems)}.")
    taken = np.argsort([order.places[id] for id in ids]).astype(np.int64)
    if (taken == np.arange(len(ids))).all():
        return scanned
    assert isinstance(source, RecordSource)
    reordered, contents = _Reordered(source, order), hashlib.sha256()
    # The digest is that of a file with the rows in this order, so that files in any order compare and resume.
    spans = [(start, min(start + _HASHED_ROWS, len(ids))) for start in range(0, len(ids), _HASHED_ROWS)]
    for rows in reordered.read(spans):
        contents.update(b"".join(map(row_bytes, rows)))
    return Scanned(reordered, info._replace(digest=contents.hexdigest()), sizes[taken])


class _Reordered(Source):
    """A source's rows in another order. They pass through a temporary file, so that only ids are held in memory."""

    def __init__(self, source: RecordSource, order: Order) -> None:
        super().__init__(source.path, source.role, source.field)
        self.source, self.order = source, order

    def scan(self) -> tuple[FileInfo, np.ndarray]:
        return join(Scanned.of(self.source), self.order)[1:]

    def read(self, spans: Sequence[Span]) -> Generator[Any, None, None]:
        if not spans:
            return
        first, last = spans[0][0], spans[-1][1]
        offsets = np.full(last - first, -1)
        with reading(f"A temporary copy of {self.path}"), contextlib.closing(Spool()) as spool:
            for id, row in self.source.rows_with_ids(self.order.field):
                if first <= (place := self.order.places.get(str(id), -1)) < last:
                    offsets[place - first] = spool.put(row)
            if offsets.min() < 0:
                raise self.changed()
            for start, stop in spans:
                yield list(map(spool.get, offsets[start - first : stop - first].tolist()))

    def has_field(self, field: str) -> bool:
        return self.source.has_field(field)

    def column(self, field: str, required: bool = True) -> list[Any]:
        ids = map(str, self.source.column(self.order.field))
        values = dict(zip(ids, self.source.column(field, required), strict=False))
        return [values.get(id) for id in self.order.places]


def _ids_as_text(source: Source, field: str) -> list[str | None]:
    return [None if id is None else str(id) for id in source.column(field, required=False)]


def _shuffled_ids(source: Source, info: FileInfo, other: Source, theirs: dict[str, str]) -> Iterator[str]:
    """For files with no id field in common: report ids that are shuffled row numbers, as several ranks write them."""
    for field, digest in info.id_digests:
        if field in INPUT_FIELDS or digest in theirs.values():
            continue
        numbers = [re.search(r"[0-9]{1,18}$", id or "") for id in _ids_as_text(source, field)]
        places = [int(number[0]) for number in numbers if number]
        in_order = list(range(min(places, default=0), min(places, default=0) + len(numbers)))
        if places != in_order and sorted(places) == in_order:
            yield (
                f"its `{field}`s are out of order, but rows are paired with those of {other.path} by their place. "
                "Sort them, or give both a field for --id-field."
            )
            return


def check_places(source: Source, info: FileInfo, other: Source, other_info: FileInfo) -> Iterator[str]:
    """Raise FileError if a shared id field shows that rows do not pair by position. Yield a message if in doubt."""
    theirs = dict(other_info.id_digests)
    if not theirs.keys() & dict(info.id_digests).keys():
        yield from _shuffled_ids(source, info, other, theirs)
    for field in (field for field, digest in info.id_digests if theirs.get(field, digest) != digest):
        own, wanted = _ids_as_text(source, field), _ids_as_text(other, field)
        pairs = enumerate(zip(own, wanted, strict=False))
        row = next((row for row, pair in pairs if None not in pair and pair[0] != pair[1]), None)
        if row is None:
            continue
        if Counter(own) == Counter(wanted):
            raise FileError(
                f"{source.path} has the `{field}`s of {other.path} in another order, and rows are paired by their "
                f"place. Pass --id-field {field} to join them."
            )
        # A field with one value, such as `model_id`, names the file and not its rows.
        is_constant = len(own) > 1 and 1 in (len({*own}), len({*wanted}))
        if field in (*INPUT_FIELDS, PANDAS_INDEX) or (is_constant and field != "id"):
            continue
        if not ({*own} & {*wanted}) - {None}:
            if not any(_RESPONSE_ID.match(str(ids[row])) for ids in (own, wanted)):
                yield (
                    f"none of its `{field}`s is among those of {other.path}, and rows are paired by their place. "
                    "Pass --id-field to join them by a field."
                )
            continue
        raise FileError(
            f"{source.path} has the `{field}` {show(own[row])} in row {row + 1}, where {other.path} has "
            f"{show(wanted[row])}, and rows are paired by their place. Pass --id-field to join them by a field."
        )
