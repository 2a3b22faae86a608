"""Expanding the user's files, globs and folders into a list of systems."""

import glob
import os
import re
from collections.abc import Iterator, Sequence

from tgmetrics_gpu.files.text import is_pipe
from tgmetrics_gpu.sweep import names
from tgmetrics_gpu.sweep.entries import Entry

_JUNK_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")
_NOT_PREDICTIONS = ("~", ".png", ".svg", ".pdf", ".html", ".npz")
# What transformers, LLaMA-Factory and lm-evaluation-harness write beside predictions.
_JOB_FILES = re.compile(
    r"""(?x) (\w+_)?config\.json | trainer_state\.json | (all|train|predict)_results\.json | results_\d{4}-.*\.json
    | trainer_log\.jsonl | running_log\.txt | (training_args|llamaboard_config)\.(bin|yaml) | events\.out\.tfevents\..*
    | (adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)? | (optimizer|scheduler|scaler)\.pt
    | rng_state(_\d+)?\.pth | (tokenizer|special_tokens_map|added_tokens|vocab)\.json | (tokenizer|spiece)\.model
    | (merges|vocab)\.txt | chat_template\.jinja | README\.md | ~\$.*"""
)
_SAVED_RESULT = re.compile(r"-[0-9a-f]{32}\.npz$")


def find_systems(given: Sequence[str], not_systems: Sequence[str]) -> list[Entry]:
    """One entry per distinct file, in order.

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
        for path in sorted(found, key=names.natural_order):
            # Opening a pipe that nothing writes to would never end.
            error = f"{path} is a pipe, which is read only if it is named itself." if is_pipe(path) else None
            entries.setdefault(path, Entry(path, error=error))
        if not found:
            entries[name] = Entry(name, error=f"{name} {'matches' if is_pattern else 'holds'} no file to score.")
    return list(entries.values())


def entry_for(entries: list[Entry], path: str) -> Entry:
    """The entry of this name or file. If there is none, a new one is put first."""
    same = (entry for entry in entries if os.path.realpath(entry.system) == os.path.realpath(path))
    if (found := next((entry for entry in entries if entry.system == path), None) or next(same, None)) is None:
        entries.insert(0, found := Entry(path))
    return found


def _files(path: str) -> Iterator[str]:
    """The file, or a folder's files at any depth. Unreadable folders are included, so that they get reported."""
    if not os.path.isdir(path):
        yield path
        return
    errors: list[OSError] = []
    seen = set()
    for folder, inner, files in os.walk(path, onerror=errors.append, followlinks=True):
        seen.add(os.path.realpath(folder))
        inner[:] = [name for name in inner if _wanted(name) and os.path.realpath(f"{folder}/{name}") not in seen]
        yield from (os.path.join(folder, name) for name in files if _wanted(name) and not _JOB_FILES.fullmatch(name))
    yield from (error.filename for error in errors)


def _wanted(name: str) -> bool:
    return not name.startswith(".") and not name.lower().endswith(_NOT_PREDICTIONS) and name.lower() not in _JUNK_NAMES
