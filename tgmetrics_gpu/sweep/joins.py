"""Joining the rows of two files by their ids."""

from pathlib import Path
from typing import Any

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


def _overlap(scan: Scan, other: Scan, own: str, theirs: str) -> bool:
    try:
        return not _places(scan, own, theirs).keys().isdisjoint(_places(other, theirs, own))
    except FileError:  # Ids that are absent or repeat cannot join rows.
        return False


def join(scan: Scan, other: Scan, field: str | None, other_field: str | None, as_is: bool) -> _Joined:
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
