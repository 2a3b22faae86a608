"""The first pass over a sweep's files, which validates each system and pairs it with its references."""

from collections.abc import Sequence
from typing import NamedTuple

from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.sweep.fields import PREDICTION, REFERENCE
from tgmetrics_gpu.sweep.file_warnings import FileWarning, find_file_warnings
from tgmetrics_gpu.sweep.ranks import Ranks
from tgmetrics_gpu.sweep.references import Limits, References
from tgmetrics_gpu.sweep.sources import FileInfo, RecordSource, Source, open_source


class ReadOptions(NamedTuple):
    field: str | None
    reference_field: str | None
    encoding: str | None
    limits: Limits
    knows_padding: bool


class System(NamedTuple):
    source: Source
    info: FileInfo
    references: References
    file_warnings: tuple[FileWarning, ...]


def scan_systems(
    paths: Sequence[str], references: Sequence[str], options: ReadOptions, ranks: Ranks
) -> list[System | str]:
    """A `System` or an error message per path. Without `references`, they are read from each system's records."""
    shared = ranks.run_on_main(lambda: _shared_references(references, options)) if references else None
    if isinstance(shared, str):
        return [shared] * len(paths)

    def scan(path: str) -> System | str:
        try:
            source = open_source(path, PREDICTION, options.field, options.encoding)
            info, _ = source.scan()
            if not (shared or info.rows):
                raise FileError(f"{path} is empty.")
            refs = shared or _own_references(source, options)
            refs.check_system(source, info)
            _check_padding([(source, info), *refs.files], options)
            return System(source, info, refs, tuple(find_file_warnings(source, info, refs)))
        except FileError as error:
            return str(error)

    return ranks.map(scan, paths)


def _check_padding(files: Sequence[tuple[Source, FileInfo]], options: ReadOptions) -> None:
    for source, info in files:
        if info.padded and not options.knows_padding:
            raise FileError(
                f"{source.path} holds ids whose padding is not stated, and counted padding inflates scores. "
                "Pass --pad-id (none if there is no padding) or --tokenizer."
            )


def _shared_references(paths: Sequence[str], options: ReadOptions) -> References | str:
    try:
        sources = [open_source(path, REFERENCE, options.reference_field, options.encoding) for path in paths]
        return References.scan(sources, options.limits)
    except FileError as error:
        return str(error)


def _own_references(system: Source, options: ReadOptions) -> References:
    source = RecordSource(system.path, REFERENCE, options.reference_field, options.encoding)
    if not isinstance(system, RecordSource) or source.chosen_field() is None:
        raise FileError(f"{system.path} has no references of its own. Name them with --ref.")
    return References.scan([source], options.limits)
