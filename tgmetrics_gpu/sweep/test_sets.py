"""Sorting systems into test sets and checkpoints, by their paths."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tgmetrics_gpu._warnings import SweepWarning, warn
from tgmetrics_gpu.sweep import names
from tgmetrics_gpu.sweep.discovery import entry_for, find_systems
from tgmetrics_gpu.sweep.entries import Entry


class _Reading(NamedTuple):
    """One way to take the name of a test set out of the path `root + rest`."""

    test_set: str
    root: str
    rest: str
    places: list[names.Place]

    def checkpoint(self, keep_ending: bool = False) -> str:
        return (self.root + names.checkpoint_name(self.rest, self.places, keep_ending)).rstrip(os.sep) or os.curdir


class TestSets:
    """Gives each system its test set and checkpoint, and each set its baseline."""

    def __init__(self, entries: list[Entry], test_sets: Collection[str]) -> None:
        self.entries, self.test_sets = entries, test_sets
        # A set's name in the systems' common folder, as in /home/test, counts only if the rest of a path has none.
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
        # Reports and plots show a checkpoint without the systems' common folder, so that name will do too.
        for name in map(os.path.abspath, [baseline, *[self.root + baseline] * (not os.path.lexists(baseline))]):
            if found := [each for each in self.entries if each.checkpoint and os.path.abspath(each.checkpoint) == name]:
                return found
        found = [entry_for(self.entries, entry.system) for entry in find_systems([baseline], not_systems)]
        self._assign_all()
        # One file of a checkpoint stands for its files on the other sets too.
        for entry in (entry for entry in found if entry.test_set):
            root, rest = self._split(entry.system)
            for other in self.test_sets:
                if os.path.isfile(path := root + names.for_test_set(rest, str(entry.test_set), other)):
                    entry_for(self.entries, path)
        self._assign_all()
        return found

    def _split(self, path: str) -> tuple[str, str]:
        """The start of the path that is not searched for names, and the rest."""
        root = names.common_folder([self.root, path])
        return (root, path[len(root) :]) if names.find_test_sets(path[len(root) :], self.test_sets) else ("", path)

    def _readings(self, path: str) -> list[_Reading]:
        """Every way to find a set's name in the path. In `llama-chat/chat.txt`, `chat` is in the model's name too."""
        root, rest = self._split(path)
        return [
            _Reading(test_set, root, rest, chosen)
            for test_set, places in names.find_test_sets(rest, self.test_sets).items()
            for chosen in ([places] if len(places) == 1 else [*([place] for place in reversed(places)), places])
        ]

    def _assign_all(self) -> None:
        options = [(entry, self._readings(entry.system)) for entry in self.entries if entry.error is None]
        cells = {(reading.checkpoint(), reading.test_set) for _, readings in options for reading in readings}
        sets_by_checkpoint = Counter(checkpoint for checkpoint, _ in cells)
        members = []
        for entry, readings in options:
            # The right reading is the one whose checkpoint is found on the most test sets.
            most = max((sets_by_checkpoint[each.checkpoint()] for each in readings), default=0)
            best = [each for each in readings if sets_by_checkpoint[each.checkpoint()] == most]
            if len(found := list(dict.fromkeys(each.test_set for each in best))) == 1:
                # The first reading removes only the name's last occurrence, and the last removes them all.
                reading = best[0] if most > 1 else best[-1]
                members.append((entry, reading))
                entry.test_set, entry.checkpoint = reading.test_set, reading.checkpoint()
            else:
                problem = f"both {found[0]} and {found[1]}" if found else f"none of {', '.join(self.test_sets)}"
                entry.error = f"{entry.system} must have the name of one test set in its path, and has {problem}."
        _separate(members)


def _separate(members: list[tuple[Entry, _Reading]]) -> None:
    """Rename checkpoints so that none has two files on one test set. Of timestamped runs, the latest keeps its name."""
    runs = [(time, entry) for entry, _ in members if (time := names.time_of_run(entry.system))]
    latest: dict[tuple, Entry] = {}
    for _, entry in sorted(runs, key=lambda run: run[0], reverse=True):
        if latest.setdefault((entry.checkpoint, entry.test_set), entry) is not entry:
            entry.checkpoint = entry.system
    for by_whole_path in (False, True):
        cells = Counter((entry.checkpoint, entry.test_set) for entry, _ in members)
        shared = {checkpoint for (checkpoint, _), count in cells.items() if count > 1}
        for entry, reading in members:
            if entry.checkpoint in shared:
                entry.checkpoint = entry.system if by_whole_path else reading.checkpoint(keep_ending=True)
