"""Expanding the user's files, globs and folders into a list of systems, with their test sets and baselines."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tgmetrics_gpu._warnings import SweepWarning, warn
from tgmetrics_gpu.sweep import names
from tgmetrics_gpu.sweep.entry import Entry

_JUNK_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")
_NOT_PREDICTIONS = ("~", ".png", ".svg", ".pdf", ".npz")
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
            entries.setdefault(path, Entry(path))
        if not found:
            entries[name] = Entry(name, error=f"{name} {'matches' if is_pattern else 'holds'} no file to score.")
    return list(entries.values())


def _entry_for(entries: list[Entry], path: str) -> Entry:
    """The entry of this name or file. If there is none, a new one is put first."""
    same = (entry for entry in entries if os.path.realpath(entry.system) == os.path.realpath(path))
    if (found := next((entry for entry in entries if entry.system == path), None) or next(same, None)) is None:
        entries.insert(0, found := Entry(path))
    return found


def mark_baseline(entries: list[Entry], baseline: str) -> None:
    _entry_for(entries, baseline).is_baseline = True


class TestSets:
    """Gives each system its test set and checkpoint, and each set its baseline."""

    def __init__(self, entries: list[Entry], test_sets: Collection[str]) -> None:
        self.entries, self.test_sets = entries, test_sets
        # A name in the folder above all systems, such as /home/test, says nothing if the rest of the path has one.
        self.root = names.common_folder([entry.system for entry in entries if entry.error is None])

    def assign(self, baselines: Sequence[str], not_systems: Sequence[str]) -> None:
        self._assign_all()
        named = [entry for baseline in baselines for entry in self._named(baseline, not_systems)]
        checkpoints = {entry.checkpoint for entry in named}
        for name in self.test_sets:
            members = [entry for entry in self.entries if entry.test_set == name]
            chosen = [entry for entry in members if any(entry is other for other in named)]
            chosen = chosen or [entry for entry in members if entry.checkpoint in checkpoints]
            if len(chosen) > 1:
                raise ValueError(f"The test set {name} has two baselines, {chosen[0].system} and {chosen[1].system}.")
            if chosen:
                chosen[0].is_baseline = True
            elif not members:
                warn(f"No system has the name of the test set {name} in its path.", SweepWarning)
            elif baselines:
                warn(f"The baseline has no file for the test set {name}, which gets no p-values.", SweepWarning)

    def _named(self, baseline: str, not_systems: Sequence[str]) -> list[Entry]:
        """The entries that a checkpoint's name, a file, a folder or a glob stands for. New files are added."""
        name = os.path.abspath(baseline)
        found = [entry for entry in self.entries if entry.checkpoint and os.path.abspath(entry.checkpoint) == name]
        if found:
            return found
        found = [_entry_for(self.entries, entry.system) for entry in find_systems([baseline], not_systems)]
        self._assign_all()
        for entry in found:
            root, rest = self._split(entry.system)
            for other in self.test_sets if entry.test_set else ():
                if os.path.isfile(path := root + names.for_test_set(rest, str(entry.test_set), other)):
                    _entry_for(self.entries, path)
        self._assign_all()
        return found

    def _split(self, path: str) -> tuple[str, str]:
        """The start of the path that is not searched for names, and the rest."""
        root = names.common_folder([self.root, path])
        return (root, path[len(root) :]) if names.find_test_sets(path[len(root) :], self.test_sets) else ("", path)

    def _assign_all(self) -> None:
        for entry in (entry for entry in self.entries if entry.error is None):
            found = names.find_test_sets(self._split(entry.system)[1], self.test_sets)
            if len(found) == 1:
                entry.test_set = found[0]
            else:
                problem = f"both {found[0]} and {found[1]}" if found else f"none of {', '.join(self.test_sets)}"
                entry.error = f"{entry.system} must have the name of one test set in its path, and has {problem}."

        members = [entry for entry in self.entries if entry.test_set]
        for entry in members:
            entry.checkpoint = self._checkpoint(entry, keep_extension=False)
        # Files that would share a cell of the table get rows of their own.
        for rename in (lambda entry: self._checkpoint(entry, keep_extension=True), lambda entry: entry.system):
            cells = Counter((entry.checkpoint, entry.test_set) for entry in members)
            shared = {checkpoint for (checkpoint, _), count in cells.items() if count > 1}
            for entry in (entry for entry in members if entry.checkpoint in shared):
                entry.checkpoint = rename(entry)

    def _checkpoint(self, entry: Entry, keep_extension: bool) -> str:
        root, rest = self._split(entry.system)
        return (root + names.checkpoint_name(rest, str(entry.test_set), keep_extension)).rstrip(os.sep) or os.curdir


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
