"""Joining the rows of two files by their ids."""

import contextlib
from pathlib import Path

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.files.scan import Scan

_Joined = tuple[Scan, str | None, list[int] | None]


def _listed(ids: list[str]) -> str:
    return ", ".join(map(show, ids[:5])) + f" and {len(ids) - 5:,} more" * (len(ids) > 5)


def _places(scan: Scan, field: str, other_field: str) -> dict[str, int]:
    """Each id's row. Beside another kind of id, an audio file stands for its name without folder and ending."""
    places = scan.places(field)
    stems = {Path(id).stem: row for id, row in places.items()} if field == "audio_filepath" != other_field else {}
    return stems if len(stems) == len(places) else places


def _own_fields(scan: Scan, other: Scan) -> tuple[str, str] | None:
    """The ids that the files' formats bring, if they have values in common."""
    keys = [key for key in (scan.key, other.key) if key]
    for own, theirs in [*zip(keys, keys, strict=True), (scan.key or "id", other.key or "id")] if keys else ():
        # Ids that are absent or repeat, as the segments of one recording do, cannot join rows.
        with contextlib.suppress(FileError):
            if _places(scan, own, theirs).keys() & _places(other, theirs, own).keys():
                return own, theirs
    return None


def join(scan: Scan, other: Scan, field: str | None, other_field: str | None, as_is: bool) -> _Joined:
    """`scan` in the order of `other`, and its id field; or as it is, and None, if rows are paired by their place.

    Raises FileError unless both have the same ids. Only COCO's annotations may have more, since its tools score the
    images that have a result. The third value is then the rows of those.
    """
    if own := field or other_field:
        fields: tuple = tuple(f if s.has(f) else s.key or f for s, f in ((scan, own), (other, other_field or own)))
    elif other.format == "coco" or scan.format == other.format == "transcripts":
        fields = other.key, other.key
    elif as_is or not (fields := _own_fields(scan, other) or ()):
        return scan, None, None
    places, theirs = _places(scan, *fields), _places(other, *fields[::-1])
    missing, extra = [id for id in theirs if id not in places], [id for id in places if id not in theirs]
    is_split = other.format == "coco" and places
    problems = [f"lacks the `{fields[0]}` {_listed(missing)} of {other.name}"] if missing and not is_split else []
    if problems := problems + [f"has the `{fields[0]}` {_listed(extra)}, which {other.name} lacks"] * bool(extra):
        raise FileError(f"{scan.name} {', and '.join(problems)}.")
    kept = [row for id, row in theirs.items() if id in places] if missing else None
    return scan.take([places[id] for id in theirs if id in places]), fields[0], kept
