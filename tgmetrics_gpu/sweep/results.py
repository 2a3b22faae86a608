"""Collecting a sweep's results on rank 0: loading saved ones, saving new ones, and filling in the entries."""

import warnings
from collections import Counter
from collections.abc import Iterable

import numpy as np

from tgmetrics_gpu._warnings import ScoreWarning, SweepWarning, warn
from tgmetrics_gpu.core import resampling
from tgmetrics_gpu.sweep import row_warnings
from tgmetrics_gpu.sweep.entry import Entry
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.scan import System
from tgmetrics_gpu.sweep.sources import digest_of
from tgmetrics_gpu.sweep.store import MetricStats, Store, UnreadableError


class Results:
    """`systems` holds the systems that can be scored, keyed by their index in `entries`."""

    def __init__(self, entries: list[Entry], systems: dict[int, System], plan: Plan, store: Store | None) -> None:
        self.entries, self.systems, self.store = entries, systems, store
        self.metrics, self.resamples, self.seed = plan.metrics, plan.resamples, plan.seed
        self._values: dict[int, dict[str, dict[str, np.ndarray]]] = {index: {} for index in systems}
        self._warnings: dict[str, dict[str, None]] = {}

    def _key(self, index: int, name: str) -> str:
        _, info, references, _ = self.systems[index]
        settings = self.metrics[name].identity, self.resamples, self.seed
        return f"{name}-{digest_of(info.digest, references.digest, *settings)[:32]}"

    def _store_for(self, name: str) -> Store | None:
        return self.store if self.store and self.metrics[name].identity else None

    def load_saved(self) -> dict[int, tuple[str, ...]]:
        """Load the saved results. Returns the names of the metrics that each unfinished system still needs."""
        for name in self.metrics:
            if self.store and not self._store_for(name):
                warn(f"{name} is not saved, because one of its options is a function or an object.", SweepWarning)
        pending = {}
        for index in self.systems:
            if missing := tuple(name for name in self.metrics if not self._load_one(index, name)):
                pending[index] = missing
            self.entries[index].reused = not missing
        return pending

    def _load_one(self, index: int, name: str) -> bool:
        store = self._store_for(name)
        try:
            stats = store.load(self._key(index, name), *self.metrics[name].shapes(self.resamples)) if store else None
        except UnreadableError as error:
            warn(f"The saved result {error}, so {self.entries[index].system} is scored again.", SweepWarning)
            return False
        if stats is not None:
            self._add_stats(index, name, stats)
        return stats is not None

    def record(self, outcomes: dict[int, dict[str, MetricStats] | str]) -> None:
        """Add and save each system's statistics, or record its error message."""
        for index, outcome in outcomes.items():
            entry = self.entries[index]
            if isinstance(outcome, str):
                entry.error = outcome
                continue
            for name, stats in outcome.items():
                self._add_stats(index, name, stats)
                if (store := self._store_for(name)) and entry.error is None:
                    try:
                        store.save(self._key(index, name), entry.system, stats)
                    except OSError as error:
                        if not entry.unsaved:
                            warn(f"{entry.system} was scored, but cannot be saved: {error}", SweepWarning)
                        entry.unsaved = True

    def _add_stats(self, index: int, name: str, stats: MetricStats) -> None:
        entry = self.entries[index]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ScoreWarning)
            try:
                self._values[index][name] = self.metrics[name].values(stats)
            except ValueError as error:
                entry.error = f"{entry.system} cannot be scored: {error}"
        entry.signatures[name] = stats.signature
        for warning in caught:
            self._warnings.setdefault(str(warning.message), {})[entry.system] = None
        if name not in self._values[index]:
            return
        references = " or ".join(source.path for source, _ in self.systems[index].references.files)
        for path, message in row_warnings.find(stats.sums, entry.system, references):
            self._warnings.setdefault(message, {})[path] = None

    def finalize(self) -> list[Entry]:
        """Fill in the entries, and emit the collected warnings."""
        values = {
            index: {key: column for name in self.metrics for key, column in by_metric[name].items()}
            for index, by_metric in self._values.items()
            if self.entries[index].error is None
        }
        baseline = next((index for index in values if self.entries[index].is_baseline), None)
        for index, entry in enumerate(self.entries):
            entry.signatures = {name: entry.signatures[name] for name in self.metrics if index in values}
            if (columns := values.get(index)) is not None:
                entry.scores = {key: float(column[0]) for key, column in columns.items()}
                if self.resamples:
                    entry.intervals = {key: resampling.interval(column[1:]) for key, column in columns.items()}
                if baseline is not None and self._comparable(index, baseline):
                    entry.p_values = {key: resampling.p_value(columns[key], values[baseline][key]) for key in columns}
        if baseline is None:
            self._compare_references(list(values))
        self._warn_once(values)
        return self.entries

    def _warn_once(self, scored: Iterable[int]) -> None:
        """Emit each distinct warning once, with the first file that it concerns and a count of the others."""
        for index in scored:
            for path, message in self.systems[index].file_warnings:
                self._warnings.setdefault(message, {})[path] = None
        for message, (first, *others) in self._warnings.items():
            warn(f"{first}{f' and {len(others)} more' if others else ''}: {message}")

    def _compare_references(self, scored: list[int]) -> None:
        """Warn about each system whose references differ from the most common ones."""
        digests = {index: self.systems[index].references.digest for index in scored}
        uses = Counter(digests.values())
        common = max(scored, key=lambda index: (uses[digests[index]], self.systems[index].references.rows), default=0)
        for index in scored:
            if digests[index] != digests[common]:
                rows, common_rows = (self.systems[each].references.rows for each in (index, common))
                sizes = "" if rows == common_rows else f" ({rows} against {common_rows} rows)"
                warn(
                    f"{self.entries[index].system} has other references than {self.entries[common].system}{sizes}, "
                    "so their scores do not compare.",
                    SweepWarning,
                )

    def _comparable(self, index: int, baseline: int) -> bool:
        entry, other = self.entries[index], self.entries[baseline]
        if self.systems[index].references.digest != self.systems[baseline].references.digest:
            warn(f"{entry.system} has other references than the baseline {other.system}: no p-values.", SweepWarning)
            return False
        return True
