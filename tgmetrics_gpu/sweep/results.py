"""Collecting a sweep's results on rank 0: loading saved ones, saving new ones, and filling in the entries."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tgmetrics_gpu._warnings import ScoreError, ScoreWarning, SweepWarning, warn
from tgmetrics_gpu.core import resampling
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.sweep import row_warnings
from tgmetrics_gpu.sweep.entry import Entry
from tgmetrics_gpu.sweep.per_row import RowScores
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.reuse import Saved
from tgmetrics_gpu.sweep.scan import System
from tgmetrics_gpu.sweep.store import MetricStats, Store, UnreadableError

_Columns = dict[str, np.ndarray]
"""For each score, the corpus value followed by every resample's."""


class Results:
    """`systems` holds the systems that can be scored, keyed by their index in `entries`."""

    def __init__(self, entries: list[Entry], systems: dict[int, System], plan: Plan, store: Store | None) -> None:
        self.entries, self.systems, self.plan, self.metrics = entries, systems, plan, plan.metrics
        self._saved = None if store is None else Saved(store, plan)
        self._values: dict[int, _Columns] = {index: {} for index in systems}
        self._refusals: dict[int, dict[str, list[str]]] = {}
        """For a system, each reason why there is no score, with the metrics that gave it."""
        self._warnings: dict[tuple[str, type[Warning]], dict[str, None]] = {}
        self._row_scores: RowScores | None = None
        self._row_error: Exception | None = None

    def _saved_for(self, name: str) -> Saved | None:
        return self._saved if self._saved and self.metrics[name].identities else None

    def load_saved(self) -> dict[int, tuple[str, ...]]:
        """Load the saved results. Returns the names of the metrics that each unfinished system still needs."""
        for name in self.metrics:
            if self._saved and not self._saved_for(name):
                warn(f"{name} is not saved, because it depends on a function or an object of yours.", SweepWarning)
        pending = {}
        for index in self.systems:
            if missing := tuple(name for name in self.metrics if not self._load_one(index, name)):
                pending[index] = missing
            self.entries[index].reused = not missing
        return pending

    def _load_one(self, index: int, name: str) -> bool:
        try:
            stats = saved.load(self.systems[index], name) if (saved := self._saved_for(name)) else None
        except UnreadableError as error:
            warn(f"The saved result {error}, so {self.entries[index].system} is scored again.", SweepWarning)
            return False
        if stats is not None:
            self._add_stats(index, name, stats)
        return stats is not None

    def record(self, outcomes: Iterable[tuple[int, dict[str, MetricStats] | str]]) -> None:
        """Add and save each system's statistics, or record its error message."""
        for index, outcome in outcomes:
            entry = self.entries[index]
            if isinstance(outcome, str):
                entry.error = outcome
                continue
            for name, stats in outcome.items():
                if self._add_stats(index, name, stats) and (saved := self._saved_for(name)):
                    try:
                        saved.save(self.systems[index], entry.system, name, stats)
                    except OSError as error:
                        if not entry.unsaved:
                            warn(f"{entry.system} was scored, but cannot be saved: {error}", SweepWarning)
                        entry.unsaved = True

    def _note(self, path: str, message: str, category: type[Warning] = ScoreWarning) -> None:
        self._warnings.setdefault((message, category), {})[path] = None

    def _add_stats(self, index: int, name: str, stats: MetricStats) -> bool:
        """Turn one metric's statistics into a system's scores. Returns False if the metric refuses them."""
        entry, system, metric = self.entries[index], self.systems[index], self.metrics[name]
        try:
            messages = row_warnings.check(metric.scorer, stats.sums.tolist())
            self._values[index] |= metric.values(stats)
        except ScoreError as error:
            self._refusals.setdefault(index, {}).setdefault(str(error), []).append(name)
            return False
        entry.signatures[name] = stats.signature
        for message in messages:
            self._note(entry.system, message)
        references = " or ".join(source.path for source, _ in system.references.files)
        for path, message in row_warnings.find(stats.sums, entry.system, references):
            self._note(path, message)
        if system.groups and stats.groups is not None:
            for label, sums in zip(system.groups.labels, stats.groups, strict=True):
                entry.groups.setdefault(label, {}).update(metric.group_scores(sums))
        if stats.per_row is not None:
            for key, column in metric.columns.items():
                self._with_row_scores(RowScores.add_scores, index, key, stats.per_row[:, column])
        return True

    def _with_row_scores(self, step: Callable[..., None], *arguments: Any) -> None:
        """Run a method of `RowScores`, if per-row scores were asked for. If it fails, only their file is lost."""
        if self.plan.per_row is not None and self._row_error is None:
            try:
                self._row_scores = self._row_scores or RowScores(self.plan.per_row)
                step(self._row_scores, *arguments)
            except (OSError, FileError) as error:
                self._row_error = error

    def finalize(self) -> list[Entry]:
        """Fill in the entries, write the rows' scores, and emit the collected warnings."""
        keys = [key for metric in self.metrics.values() for key in metric.columns]
        scored = [index for index in self.systems if self.entries[index].error is None and self._values[index]]
        for entry in (entry for entry in self.entries if entry.error is not None):
            entry.signatures, entry.groups = {}, {}
        for index, refusals in self._refusals.items():
            entry = self.entries[index]
            reasons = (
                f"{entry.system} cannot be scored by {', '.join(names)}: {why}" for why, names in refusals.items()
            )
            entry.error = entry.error or " ".join(reasons)
        for index in scored:
            self._fill_in(index, [key for key in keys if key in self._values[index]])
        for test_set in self.plan.references:
            self._compare([index for index in scored if self.entries[index].test_set == test_set])
        if scored:
            self._with_row_scores(self._write_rows, scored, keys)
        if self._row_error is not None:
            warn(f"The scores of the rows cannot be written: {self._row_error}", SweepWarning)
            for index in scored:
                self.entries[index].unsaved = True
        # Each distinct warning is given once, with the first file that it concerns and a count of the others.
        for (message, category), (first, *others) in self._warnings.items():
            warn(f"{first}{f' and {len(others)} more' if others else ''}: {message}", category)
        return self.entries

    def _fill_in(self, index: int, keys: Sequence[str]) -> None:
        """Complete a system's entry. Its dicts follow the order of the metrics, whichever of them were reused."""
        entry, columns = self.entries[index], self._values[index]
        entry.signatures = {name: entry.signatures[name] for name in self.metrics if name in entry.signatures}
        entry.scores = {key: float(columns[key][0]) for key in keys}
        lower = (metric for metric in self.metrics.values() if not metric.scorer.higher_is_better)
        entry.lower_is_better = tuple(key for metric in lower for key in metric.columns)
        for label, scores in entry.groups.items():
            entry.groups[label] = {key: scores[key] for key in keys if key in scores}
        if self.plan.resamples:
            entry.intervals = {key: resampling.interval(columns[key][1:]) for key in keys}
        for warning in self.systems[index].file_warnings:
            self._note(*warning)

    def _write_rows(self, rows: RowScores, scored: Sequence[int], keys: Sequence[str]) -> None:
        for index in scored:
            if (ids := self.systems[index].ids) is not None:
                rows.add_ids(index, ids[0].column(ids[1], required=False))
        rows.write({index: self.entries[index].system for index in scored}, keys)

    def _compare(self, scored: list[int]) -> None:
        """Test each system of one set against its baseline. Warn about those whose references differ."""
        digests = {index: self.systems[index].references.digest for index in scored}
        uses = Counter(digests.values())
        baseline = next((index for index in scored if self.entries[index].is_baseline), None)
        common = max(scored, key=lambda index: (uses[digests[index]], self.systems[index].references.rows), default=0)
        other = common if baseline is None else baseline
        for index in scored:
            if digests[index] != digests[other]:
                self._warn_of_other_references(index, other)
            elif baseline is not None:
                own, theirs, rows = self._values[index], self._values[baseline], self.systems[index].references.rows
                keys = (key for key in self.entries[index].scores if key in theirs)
                self.entries[index].p_values = {key: resampling.p_value(own[key], theirs[key], rows) for key in keys}

    def _warn_of_other_references(self, index: int, other: int) -> None:
        system, is_baseline = self.systems[index], self.entries[other].is_baseline
        own, theirs = system.references, self.systems[other].references
        message = f"{self.entries[index].system} has other {'references' if own.files else 'rows'} than "
        message += "the baseline " * is_baseline + self.entries[other].system
        if own.rows != theirs.rows:
            message += f" ({own.rows} against {theirs.rows} rows)"
        message += ": no p-values." if is_baseline else ", so their scores do not compare."
        if own.rows == theirs.rows and own.order is None and system.ids is not None:
            message += f" If only their order differs, pass --id-field {system.ids[1]}."
        warn(message, SweepWarning)
