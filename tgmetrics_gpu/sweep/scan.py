"""The first pass over a sweep's files, which validates each system and pairs it with its references."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tgmetrics_gpu._checks import show
from tgmetrics_gpu._warnings import SweepWarning
from tgmetrics_gpu.files import FileError, fields
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, REFERENCE, Role
from tgmetrics_gpu.files.json_records import COCO_ID, CocoAnnotations, JsonArray, JsonLines
from tgmetrics_gpu.files.tables import column_key
from tgmetrics_gpu.sweep import pairing
from tgmetrics_gpu.sweep.blank_lines import find_shifts
from tgmetrics_gpu.sweep.file_sources import open_source
from tgmetrics_gpu.sweep.file_warnings import FileWarning, find_file_warnings
from tgmetrics_gpu.sweep.groups import Groups, find_groups
from tgmetrics_gpu.sweep.in_memory import Data
from tgmetrics_gpu.sweep.misreadings import AsScored, Head, find_misreadings
from tgmetrics_gpu.sweep.names import natural_order
from tgmetrics_gpu.sweep.record_source import FILTER, RecordSource
from tgmetrics_gpu.sweep.references import Limits, References, cut, head_span
from tgmetrics_gpu.sweep.source import FileInfo, Scanned, Source, Span, digest_of

_MIXED_FILTERS = f"it holds each row once for each of several filters. Pass --group-by {FILTER} for each one's score."

Given = str | Data
"""A file's path, or rows in memory."""


class ReadOptions(NamedTuple):
    fields: dict[Role, str | None]
    """The kinds of input that the metrics need, each with its field if the user named one."""
    reference_field: str | None
    id_field: str | None
    group_by: str | list[Any] | None
    """A field, or each row's label."""
    encoding: str | None
    as_is: bool
    """Whether a file is scored even though it looks misread."""
    limits: Limits
    knows_padding: bool
    needs_references: bool
    scores_empty_references: bool


class Input(NamedTuple):
    """A system's predictions or log-probabilities, and what they are scored against."""

    source: Source
    info: FileInfo
    references: References
    pieces: dict[Span, list[Span]]
    """The batches that must be split because the system's rows are too long, each with its pieces."""

    def spans(self, batches: Sequence[Span]) -> list[Span]:
        return [piece for span in batches for piece in self.pieces.get(span, [span])]


class System(NamedTuple):
    inputs: dict[Role, Input]
    file_warnings: tuple[FileWarning, ...]
    groups: Groups | None
    ids: tuple[Source, str] | None
    """Where the rows' ids can be read, if they have any."""

    @property
    def references(self) -> References:
        return next(iter(self.inputs.values())).references


def _open(given: Given, role: Role, field: str | None, encoding: str | None) -> Source:
    return given.source(role, field) if isinstance(given, Data) else open_source(given, role, field, encoding)


def _coco_annotations(source: Source) -> CocoAnnotations | None:
    return records if isinstance(records := getattr(source, "records", None), CocoAnnotations) else None


def scan_references(given: Sequence[Given], options: ReadOptions) -> References | str:
    """The references that several systems share, or an error message."""
    try:
        files = [Scanned.of(_open(each, REFERENCE, options.reference_field, options.encoding)) for each in given]
        first, order = files[0].source, None
        if field := options.id_field or (COCO_ID if _coco_annotations(first) else None):
            order = pairing.Order.of(field, first.path, pairing.read_ids(first, field))
        return References.of(files, options.limits, order)
    except FileError as error:
        return str(error)


class Scanner:
    """Scans systems. They share equal groups, orders and references, so memory does not grow with their number."""

    def __init__(self, options: ReadOptions, as_scored: AsScored) -> None:
        self.options, self.as_scored = options, as_scored
        self._common: dict[str, Any] = {}

    def scan(self, given: Given, shared: References | str | None) -> System | str:
        """The system, or an error message. Without `shared` references, its records hold their own."""
        try:
            return shared if isinstance(shared, str) else self._scan(given, shared)
        except FileError as error:
            return str(error)
        except (TypeError, ValueError) as error:  # As from the user's `normalize`.
            return f"{given.name if isinstance(given, Data) else given} cannot be scored: {error}"

    def _scan(self, given: Given, shared: References | None) -> System:
        options, warnings = self.options, list[FileWarning]()
        sources = [_open(given, role, field, options.encoding) for role, field in options.fields.items()]
        first, *others = map(Scanned.of, sources)
        references = self._own_references(first) if shared is None else self._adapted(shared, first, warnings)
        if references.order is not None:
            first, *others = (pairing.join(file, references.order) for file in (first, *others))
        references.check_rows(first.source, first.info)
        files = [(first.source, first.info), *references.files]
        _check_field(files)
        misreadings: list[tuple[str, str]] = []
        for source, info in [*files, *((other.source, other.info) for other in others)]:
            misreadings += ((source.path, each) for each in info.misreadings)
            if info.mixes_filters and options.group_by != FILTER:
                misreadings.append((source.path, _MIXED_FILTERS))
        if shared is not None and references.order is None:
            for file in references.files:
                misreadings += ((first.source.path, each) for each in pairing.check_places(*files[0], *file))

        inputs = {file.source.role: self._input(file, references) for file in (first, *others)}
        for each in inputs.values():
            warnings += (FileWarning(each.source.path, message) for message in each.info.warnings)
        if predictions := inputs.get(PREDICTION):
            _check_padding(files, options)
            spans = predictions.spans(references.spans)
            head, *ref_heads = self._heads(first, references)
            misreadings += itertools.chain(find_misreadings(head, ref_heads), find_shifts(*files[0], references))
            found = find_file_warnings(head, first.info, ref_heads, references, spans)
            warnings += (FileWarning(first.source.path, message) for message in found if not options.as_is)
        if misreadings and not options.as_is:
            raise FileError("{}: {} To score it as it is, pass --as-is.".format(*misreadings[0]))
        groups = None
        if options.group_by is not None:
            groups = find_groups(options.group_by, [source for source, _ in files], references)
            groups = self._common.setdefault(digest_of(groups.labels, groups.digest), groups)
        return System(inputs, tuple(warnings), groups, _find_ids(files, references))

    def _heads(self, system: Scanned, references: References) -> Iterator[Head]:
        """The first rows of the system, and then of each file of references."""
        (predictions,) = system.source.read([head_span(system.sizes[: references.rows], self.options.limits)])
        yield Head.of(system.source, [[row] for row in predictions], self.as_scored)
        for (file, _), head in zip(references.files, references.heads, strict=True):
            yield Head.of(file, head, self.as_scored)

    def _input(self, file: Scanned, references: References) -> Input:
        limits = self.options.limits
        if file.source.role == LOG_PROBS:
            references = References.none(references.rows, limits)
        pieces = {
            (start, stop): cut(file.sizes[start:stop], limits.prediction_cost(cost), stop - start, start)
            for (start, stop), cost in zip(references.spans, references.costs, strict=True)
        }
        return Input(file.source, file.info, references, {span: cuts for span, cuts in pieces.items() if cuts[1:]})

    def _own_references(self, system: Scanned) -> References:
        source, options, order = system.source, self.options, None
        if not system.info.rows:
            raise FileError(f"{source.path} is empty.")
        if options.id_field is not None:
            # Sorted, so that systems whose rows come in different orders can still be compared.
            ids = sorted(pairing.read_ids(source, options.id_field), key=natural_order)
            order = self._common.setdefault(digest_of(ids), pairing.Order.of(options.id_field, source.path, ids))
        if not options.needs_references:
            return References.none(system.info.rows, options.limits)._replace(order=order)
        own = None
        if isinstance(source, RecordSource) and source.field is not None:
            own = RecordSource(source.records, REFERENCE, options.reference_field)
        if own is None or (own.is_guessed and own.field == source.field):
            raise FileError(f"{source.path} has no references of its own. Name them with --ref.")
        return References.of([Scanned.of(own)], options.limits, order)

    def _adapted(self, shared: References, system: Scanned, warnings: list[FileWarning]) -> References:
        """Adapt the shared references to one system: to its COCO images, its single row or its blank last rows."""
        (source, info, _), (first, _) = system, shared.files[0]
        if shared.order and (coco := _coco_annotations(first)) and len(shared.files) == 1:
            return self._of_images(shared, coco, source, warnings)
        if info.trimmed_rows <= 1 < shared.rows and shared.order is None:
            return self._as_one_row(shared)
        return shared.with_blank_rows(info.rows) if self.options.scores_empty_references else shared

    def _of_images(
        self, shared: References, coco: CocoAnnotations, source: Source, warnings: list[FileWarning]
    ) -> References:
        """COCO's tools score the images that have a result, which are often a split of the annotations."""
        assert shared.order is not None
        field, _, places = shared.order
        if not source.has_field(field):
            raise FileError(f"{source.path} has no `{field}`, by which COCO's annotations are joined.")
        ids = pairing.read_ids(source, field)
        if len(ids) >= len(places) or not places.keys() >= {*ids}:
            return shared
        message = f"only its {len(ids):,} images are scored, of the {len(places):,} in {coco.name}."
        warnings.append(FileWarning(source.path, message, SweepWarning))
        ids.sort(key=places.__getitem__)
        if (key := digest_of(shared.digest, ids)) not in self._common:
            images = CocoAnnotations(coco.name, [coco.rows[places[id]] for id in ids])
            scanned = Scanned.of(RecordSource(images, REFERENCE, self.options.reference_field))
            self._common[key] = References.of([scanned], self.options.limits, pairing.Order.of(field, coco.name, ids))
        return self._common[key]

    def _as_one_row(self, shared: References) -> References:
        """For a system of one row, a JSON list on one line holds that row's references."""
        sources = []
        for source, _ in shared.files:
            records = getattr(source, "records", None)
            if not (isinstance(records, JsonArray) and source.field is None and records.is_one_line):
                return shared
            sources.append(RecordSource(JsonLines(records.name, records.encoding), REFERENCE, None))
        return References.of(list(map(Scanned.of, sources)), self.options.limits)


def _find_ids(files: Sequence[tuple[Source, FileInfo]], references: References) -> tuple[Source, str] | None:
    if references.order is not None:
        return files[0][0], references.order.field
    found = [(source, field) for source, info in files for field, _ in info.id_digests if fields.is_id_field(field)]
    return min(found, key=lambda pair: pair[1] != "id", default=None)


def _check_field(files: Sequence[tuple[Source, FileInfo]]) -> None:
    """Refuse a guess at the predictions' field if another field, not that of the references, could be meant."""
    (source, info), *references = files
    taken = {column_key(file.field).partition(".")[0] for file, _ in references if file.field}
    if others := [name for name in info.other_fields if column_key(name) not in taken]:
        raise FileError(
            f"{source.path}: name the field that holds the prediction with --field, since both {show(source.field)} "
            f"and {show(others[0])} could."
        )


def _check_padding(files: Sequence[tuple[Source, FileInfo]], options: ReadOptions) -> None:
    for source, info in files:
        if info.padded and not options.knows_padding:
            raise FileError(
                f"{source.path} holds ids whose padding is not stated, and counted padding inflates scores. "
                "Pass --pad-id (none if there is no padding) or --tokenizer."
            )
