"""A system made ready to score: its file scanned, paired with its references, checked and grouped."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.files import FileError, explaining
from tgmetrics_gpu.files.fields import REFERENCE, Role, is_id_field
from tgmetrics_gpu.files.scan import Scan, as_lists, digest_of
from tgmetrics_gpu.files.values import ID_TENSOR
from tgmetrics_gpu.sweep import checks
from tgmetrics_gpu.sweep.entries import Entry
from tgmetrics_gpu.sweep.names import natural_order
from tgmetrics_gpu.sweep.plan import Limits, Plan

Span = tuple[int, int]
_Joined = tuple[Scan, str | None, list[int] | None]
# The fixed overhead of a row, in characters, when sizing batches.
_ROW_COST = 64


def cut(costs: np.ndarray, most_cost: int, most_rows: int, first: int = 0) -> list[Span]:
    """Split rows into spans within both limits. An oversized row is a span. `first` is the first row's index."""
    ends, cuts = np.r_[0, np.cumsum(costs, dtype=np.int64)], [0]
    while (start := cuts[-1]) < len(costs):
        fitting = int(np.searchsorted(ends, ends[start] + most_cost, "right")) - 1
        cuts.append(min(max(fitting, start + 1), start + most_rows))
    return list(itertools.pairwise(first + row for row in cuts))


def _listed(ids: list[str]) -> str:
    return ", ".join(map(show, ids[:5])) + f" and {len(ids) - 5:,} more" * (len(ids) > 5)


def _places(scan: Scan, field: str, other_field: str) -> dict[str, int]:
    """Each id's row. Beside another kind of id, an audio file stands for its name without folder and ending."""
    places = scan.places(field)
    stems = {Path(id).stem: row for id, row in places.items()} if field == "audio_filepath" != other_field else {}
    return stems if len(stems) == len(places) else places


def _overlap(scan: Scan, other: Scan, own: str, theirs: str) -> bool:
    try:
        return not _places(scan, own, theirs).keys().isdisjoint(_places(other, theirs, own))
    except FileError:  # Ids that are absent or repeat cannot join rows.
        return False


def _join(scan: Scan, other: Scan, field: str | None, other_field: str | None, as_is: bool) -> _Joined:
    """`scan` in the order of `other`, and its id field; or as it is, and None, if rows are paired by their place.

    Raises FileError unless both have the same ids. Only COCO's annotations may have more, since its tools score the
    images that have a result. The third value is then the rows of those.
    """
    if own := field or other_field:
        fields: Any = [f if s.has(f) else s.key or f for s, f in ((scan, own), (other, other_field or own))]
        if not field and scan.key and not _overlap(scan, other, *fields):  # As a batch's `id` is not its `custom_id`.
            fields[0] = scan.key
    elif other.format == "coco" or scan.format == other.format == "transcripts":
        fields = other.key, other.key
    else:  # The ids that the files' formats bring, if they have values in common.
        keys = [key for key in (scan.key, other.key) if key and not as_is]
        pairs = [*zip(keys, keys, strict=True), (scan.key or "id", other.key or "id")] if keys else []
        if not (fields := next((pair for pair in pairs if _overlap(scan, other, *pair)), None)):
            return scan, None, None
    places, theirs = _places(scan, *fields), _places(other, *fields[::-1])
    missing, extra = [id for id in theirs if id not in places], [id for id in places if id not in theirs]
    is_split = other.format == "coco" and places
    problems = [f"lacks the `{fields[0]}` {_listed(missing)} of {other.name}"] if missing and not is_split else []
    if problems := problems + [f"has the `{fields[0]}` {_listed(extra)}, which {other.name} lacks"] * bool(extra):
        raise FileError(f"{scan.name} {', and '.join(problems)}.")
    kept = [row for id, row in theirs.items() if id in places] if missing else None
    return scan.take([places[id] for id in theirs if id in places]), fields[0], kept


class References:
    """The first `rows` rows of some files, in batches. There are no files if no metric needs references."""

    def __init__(self, files: Sequence[Scan], rows: int, limits: Limits) -> None:
        self.files, self.rows, self.kind = files, rows, files[0].data[REFERENCE].kind if files else None
        for file in files:
            if len(file) < rows:
                raise FileError(f"{file.name} has {count_rows(len(file))}, but {max(files, key=len).name} has {rows}.")
            if (kind := file.data[REFERENCE].kind) != self.kind:
                raise FileError(f"{file.name} holds {kind}, but {files[0].name} holds {self.kind}.")
        costs = sum((file.data[REFERENCE].sizes[:rows] for file in files), np.full(rows, _ROW_COST, np.int64))
        self.batches = {(a, b): int(costs[a:b].sum()) for a, b in cut(costs, limits.batch_cost, limits.batch_rows)}
        """Each batch's cost. Batches do not depend on the number of ranks, so neither do the results."""
        self.is_large = int(costs.sum()) > limits.cache_cost

    @functools.cached_property
    def digest(self) -> str:
        digests = [file.digest(REFERENCE) for file in self.files]
        return digest_of(digests, *[self.rows] * all(file.filled != self.rows for file in self.files))

    def read(self, start: int, stop: int) -> Any:
        """`[B, R, L]` ids, or a list with each row's reference or references. None if there are no files."""
        parts = [file.data[REFERENCE].column.rows(start, stop) for file in self.files]
        if len(parts) < 2:
            return parts[0] if parts else None
        if self.kind != ID_TENSOR:
            return [[*itertools.chain(*row)] for row in zip(*map(as_lists, parts), strict=True)]
        width = max(part.shape[2] for part in parts)  # The others are padded with -1, which metrics ignore.
        return np.hstack([np.pad(p, [(0, 0), (0, 0), (0, width - p.shape[2])], constant_values=-1) for p in parts])


class Summary(NamedTuple):
    """What rank 0 needs to know of a system that any rank has scanned. A digest that nothing needs is empty."""

    rows: int
    digests: dict[Role, str]
    references_digest: str
    reference_names: str
    groups: list[str]
    groups_digest: str
    id_field: str | None
    """An id by which its rows could be joined, if they are not."""
    warnings: list[tuple[str, str]]


class System:
    """`files` are the shared references. Without any, the system's own are used if it has been scanned for them."""

    def __init__(self, scan: Scan, files: list[Scan], scanner: "Scanner") -> None:
        plan, self.scan, self.warnings = scanner.plan, scan, list[tuple[str, str]]()
        files, rows, joined_by = self._paired(files, plan) if files else self._alone(plan.request.id_field)
        self.references = scanner.references(tuple(files), rows)
        self.warnings += checks.run(self.scan, files, rows, joined_by is not None, plan)
        self.counted: np.ndarray | None = None
        """Which rows make up the overall score, unless all do."""
        labels = self._with_filters(self._labels(files, plan, joined_by is not None), plan.request.group_field)
        places = {name: place for place, name in enumerate(sorted({*labels}, key=natural_order))}
        self.groups = np.fromiter(map(places.get, labels), "<i4")
        ids = [(file, field) for file in (self.scan, *files) for field in file.labels if is_id_field(field)]
        self.ids = (self.scan, joined_by) if joined_by else min(ids, key=lambda pair: pair[1] != "id", default=None)
        """The file and the field of the rows' ids."""
        digests = {role: self.scan.digest(role) for role in plan.request.fields if plan.out or plan.has_ranks}
        self.summary = Summary(
            rows,
            digests if self.counted is None else {role: digest_of(each, labels) for role, each in digests.items()},
            self.references.digest if digests or scanner.has_several else "",
            " or ".join(file.name for file in files),
            list(places),
            hashlib.sha256(self.groups.data).hexdigest(),
            self.ids[1] if self.ids and not joined_by else None,
            self.warnings,
        )

    def _paired(self, files: list[Scan], plan: Plan) -> tuple[list[Scan], int, str | None]:
        """The files of references, the number of rows, and the field by which they are joined."""
        ids = plan.request.id_field, plan.reference_id_field
        self.scan, field, kept = _join(self.scan, files[0], *ids, plan.request.as_is)
        if kept:
            words = f": only its {len(kept):,} images are scored, of the {len(files[0]):,} in {files[0].name}."
            self.warnings.append((self.scan.name, words))
            files = [file.take(kept) for file in files]
        rows = max(file.filled for file in files)
        if any(reader.scores_empty_references for reader in plan.readers):  # Blank last lines of all files are rows.
            rows = max(rows, min(map(len, [self.scan, *files])))
        return files, rows, field

    def _alone(self, field: str | None) -> tuple[list[Scan], int, str | None]:
        if not len(self.scan):
            raise FileError(f"{self.scan.name} is empty.")
        if field is not None:  # Sorted, so that systems whose rows come in different orders can be compared.
            places = self.scan.places(field)
            self.scan = self.scan.take([places[id] for id in sorted(places, key=natural_order)])
        return [self.scan] if REFERENCE in self.scan.data else [], len(self.scan), field

    def _labels(self, files: list[Scan], plan: Plan, is_joined: bool) -> list[str]:
        name, field, labels = self.scan.name, plan.request.group_field, plan.group_labels
        if field is not None:
            if (file := next((file for file in (self.scan, *files) if file.has(field)), None)) is None:
                raise FileError(f"Neither {name} nor its references have the field {field!r} of --group-by.")
            labels = list(file.labels_of(field, is_required=all(each is None for each in file.labels_of(field))))
        elif labels is not None and is_joined:
            raise FileError(f"{name} is joined by id, so its rows have no one order. `group_by` must name a field.")
        if labels is not None and len(labels) != self.references.rows:
            raise FileError(f"{name} has {self.references.rows} rows, but `group_by` has {len(labels)} labels.")
        return ["(none)" if label is None else str(label) for label in labels or ()]

    def _with_filters(self, labels: list[str], field: str | None) -> list[str]:
        """lm-evaluation-harness writes each row once for each of its filters, whose scores must not be mixed."""
        if not (filters := self.scan.filters()):
            return labels
        first = filters[np.argmin(list(self.scan.numbers))]
        self.counted = np.array(filters) == first
        words = f": its overall scores are those of its first filter, {first!r}. Its groups have each filter's."
        self.warnings.append((self.scan.name, words))
        return list(map("{}: {}".format, filters, labels)) if labels and field != "filter" else filters


class Scanner:
    """Makes systems. Shared references are scanned once, when a system first needs them."""

    def __init__(self, plan: Plan, has_several: bool) -> None:
        self.plan, self.has_several = plan, has_several
        self.references = functools.lru_cache(1)(functools.partial(References, limits=plan.limits))
        self._scanned = functools.lru_cache(2)(functools.partial(_scan_references, plan))

    def system(self, entry: Entry) -> System:
        """Raises FileError for whatever is wrong with it, down to a failure of the user's `normalize`."""
        plan, request, name = self.plan, self.plan.request, entry.system
        with explaining(name, "cannot be scored"):
            if files := self._shared(entry.test_set, lists_are_text=False):
                ids = files[0].places("id") if files[0].format == "transcripts" else ()
                id_field, has_labels = request.id_field or plan.reference_id_field, any(file.labels for file in files)
                request = request._replace(known_ids=ids, id_field=id_field, keeps_others=has_labels)
            elif any(metric.needs_references for metric in plan.metrics.values()):
                request = request._replace(fields={**request.fields, REFERENCE: plan.reference_field})
            scan = plan.scan(plan.systems.get(name, name) if isinstance(plan.systems, dict) else name, request)
            if scan.data[request.role].holds_lists and any(file.data[REFERENCE].parses_lists for file in files):
                files = self._shared(entry.test_set, lists_are_text=True)  # Both sides are read alike.
            return System(scan, files, self)

    def _shared(self, test_set: str | None, lists_are_text: bool) -> list[Scan]:
        if isinstance(files := self._scanned(test_set, lists_are_text), str):
            raise FileError(files)
        return files


def _scan_references(plan: Plan, test_set: str | None, lists_are_text: bool) -> list[Scan] | str:
    """A test set's files of references, all in the order of the first; or an error message, which can be cached."""
    field = plan.reference_id_field or plan.request.id_field
    request = plan.request._replace(fields={REFERENCE: plan.reference_field}, id_field=field)
    request = request._replace(keeps_others=True, lists_are_text=lists_are_text)
    try:
        files = [plan.scan(given, request) for given in plan.references[test_set]]
        if files and not any(file.filled for file in files):
            return f"{files[0].name} holds no references."
        return files[:1] + [_join(file, files[0], field, field, request.as_is)[0] for file in files[1:]]
    except FileError as error:
        return str(error)
