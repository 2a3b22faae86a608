"""The first pass over a sweep's files, which settles what can be scored, and against which references."""

from collections.abc import Sequence
from typing import NamedTuple

from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.sweep.doubts import Doubt, find_doubts
from tgmetrics_gpu.sweep.fields import PREDICTION, REFERENCE
from tgmetrics_gpu.sweep.ranks import Ranks
from tgmetrics_gpu.sweep.references import Limits, References
from tgmetrics_gpu.sweep.sources import RecordSource, Source, Survey, open_source


class Reading(NamedTuple):
    field: str | None
    reference_field: str | None
    encoding: str | None
    limits: Limits
    knows_padding: bool
    need_spaces: tuple[str, ...]
    """The metrics whose word rule, which nobody chose, would not split Chinese or Japanese."""


class System(NamedTuple):
    source: Source
    survey: Survey
    references: References
    doubts: tuple[Doubt, ...]


def take_in(paths: Sequence[str], references: Sequence[str], reading: Reading, ranks: Ranks) -> list[System | str]:
    """Each system, or why it cannot be scored. With no `references`, each brings its own."""
    shared = ranks.first(lambda: _shared_references(references, reading)) if references else None
    if isinstance(shared, str):
        return [shared] * len(paths)

    def survey(path: str) -> System | str:
        try:
            source = open_source(path, PREDICTION, reading.field, reading.encoding)
            found, _ = source.survey()
            if not (shared or found.rows):
                raise FileError(f"{path} is empty.")
            against = shared or _own_references(source, reading)
            against.check_system(source, found)
            _check_padding([(source, found), *against.files], reading)
            return System(source, found, against, tuple(find_doubts(source, found, against, reading.need_spaces)))
        except FileError as error:
            return str(error)

    return ranks.share_out(survey, paths)


def _check_padding(files: Sequence[tuple[Source, Survey]], reading: Reading) -> None:
    for source, survey in files:
        if survey.padded and not reading.knows_padding:
            raise FileError(
                f"{source.path} holds ids whose padding is not stated, and counted padding inflates scores. "
                "Pass --pad-id (none if there is no padding) or --tokenizer."
            )


def _shared_references(paths: Sequence[str], reading: Reading) -> References | str:
    try:
        sources = [open_source(path, REFERENCE, reading.reference_field, reading.encoding) for path in paths]
        return References.survey(sources, reading.limits)
    except FileError as error:
        return str(error)


def _own_references(system: Source, reading: Reading) -> References:
    source = RecordSource(system.path, REFERENCE, reading.reference_field, reading.encoding)
    if not (isinstance(system, RecordSource) and source.has_field()):
        raise FileError(f"{system.path} has no references of its own. Name them with --ref.")
    return References.survey([source], reading.limits)
