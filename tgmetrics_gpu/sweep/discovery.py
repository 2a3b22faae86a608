"""Expanding the user's files, globs and folders into a list of systems."""

import glob
import os
import re
from collections.abc import Iterator, Sequence

from tgmetrics_gpu.sweep.entry import Entry

_JUNK_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")
_NOT_PREDICTIONS = ("~", ".png", ".svg", ".pdf", ".npz")
_SAVED_RESULT = re.compile(r"-[0-9a-f]{32}\.npz$")


def find_systems(given: Sequence[str], baseline: str | None, not_systems: Sequence[str]) -> list[Entry]:
    """One entry per distinct file, in order. A baseline that is not among them is put first.

    Globs and folders skip saved results and the files in `not_systems`. A file that is named directly always counts.
    """
    excluded = {os.path.realpath(path) for path in not_systems}
    entries: dict[str, Entry] = {}
    for name in given:
        is_pattern = not os.path.lexists(name) and re.search(r"[*?\[]", name)
        if not is_pattern and not os.path.isdir(name):
            entries.setdefault(name, Entry(name))
            continue
        matches = glob.glob(name, recursive=True) if is_pattern else [name]
        paths = {path for match in matches for path in _files(match)}
        found = [path for path in paths if os.path.realpath(path) not in excluded and not _SAVED_RESULT.search(path)]
        for path in sorted(found, key=natural_order):
            entries.setdefault(path, Entry(path))
        if not found:
            entries[name] = Entry(name, error=f"{name} {'matches' if is_pattern else 'holds'} no file to score.")

    listed = list(entries.values())
    if baseline is not None:
        same = (entry for entry in listed if os.path.realpath(entry.system) == os.path.realpath(baseline))
        chosen = entries.get(baseline) or next(same, None)
        if chosen is None:
            listed.insert(0, chosen := Entry(baseline))
        chosen.is_baseline = True
    return listed


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Puts step-900 before step-1000."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))], name


def _files(path: str) -> Iterator[str]:
    """The file, or a folder's files at any depth. Unreadable folders are included, so that they get reported."""
    if not os.path.isdir(path):
        yield path
        return
    errors: list[OSError] = []
    seen = set()
    for folder, inner, names in os.walk(path, onerror=errors.append, followlinks=True):
        seen.add(os.path.realpath(folder))
        inner[:] = [name for name in inner if _wanted(name) and os.path.realpath(f"{folder}/{name}") not in seen]
        yield from (os.path.join(folder, name) for name in names if _wanted(name))
    yield from (error.filename for error in errors)


def _wanted(name: str) -> bool:
    return not name.startswith(".") and not name.lower().endswith(_NOT_PREDICTIONS) and name.lower() not in _JUNK_NAMES
