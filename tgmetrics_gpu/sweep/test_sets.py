"""Sorting systems into test sets and checkpoints, by their paths."""

import os
from collections import Counter
from collections.abc import Collection, Sequence

from tgmetrics_gpu._warnings import SweepWarning, warn
from tgmetrics_gpu.sweep import names
from tgmetrics_gpu.sweep.discovery import entry_for, find_systems
from tgmetrics_gpu.sweep.entry import Entry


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
            entry.checkpoint = self._checkpoint(entry, keep_ending=False)
        # Files that would share a cell of the table get rows of their own.
        for rename in (lambda entry: self._checkpoint(entry, keep_ending=True), lambda entry: entry.system):
            cells = Counter((entry.checkpoint, entry.test_set) for entry in members)
            shared = {checkpoint for (checkpoint, _), count in cells.items() if count > 1}
            for entry in (entry for entry in members if entry.checkpoint in shared):
                entry.checkpoint = rename(entry)

    def _checkpoint(self, entry: Entry, keep_ending: bool) -> str:
        root, rest = self._split(entry.system)
        return (root + names.checkpoint_name(rest, str(entry.test_set), keep_ending)).rstrip(os.sep) or os.curdir
