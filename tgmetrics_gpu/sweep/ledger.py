"""Rank 0's account of a sweep: what was saved before, what comes in, and the entries that they make."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from tgmetrics_gpu._warnings import ScoreWarning, SweepWarning, warn
from tgmetrics_gpu.sweep import bootstrap
from tgmetrics_gpu.sweep.entry import Entry
from tgmetrics_gpu.sweep.intake import System
from tgmetrics_gpu.sweep.measures import Measure
from tgmetrics_gpu.sweep.sources import digest_of
from tgmetrics_gpu.sweep.store import Store, Tally, UnreadableError


class Ledger:
    """`systems` has those of the `entries` that can be scored, by their place."""

    def __init__(
        self,
        entries: list[Entry],
        systems: dict[int, System],
        measures: Sequence[Measure],
        store: Store | None,
        resamples: int,
        seed: int,
    ) -> None:
        self.entries, self.systems, self.store, self.resamples, self.seed = entries, systems, store, resamples, seed
        self.measures = {measure.name: measure for measure in measures}
        self._values: dict[int, dict[str, dict[str, np.ndarray]]] = {at: {} for at in systems}
        self._notes: dict[str, dict[str, None]] = {}

    def _key(self, at: int, name: str) -> str:
        _, survey, references, _ = self.systems[at]
        settings = self.measures[name].identity, self.resamples, self.seed
        return f"{name}-{digest_of(survey.digest, references.digest, *settings)[:32]}"

    def _store_for(self, name: str) -> Store | None:
        return self.store if self.store and self.measures[name].identity else None

    def recall(self) -> dict[int, tuple[str, ...]]:
        """Take in the saved results. Returns the metrics that each unfinished system lacks."""
        for name in self.measures:
            if self.store and not self._store_for(name):
                warn(f"{name} is not saved, because one of its options is a function or an object.", SweepWarning)
        pending = {}
        for at in self.systems:
            if lacking := tuple(name for name in self.measures if not self._recall(at, name)):
                pending[at] = lacking
            self.entries[at].reused = not lacking
        return pending

    def _recall(self, at: int, name: str) -> bool:
        store = self._store_for(name)
        try:
            tally = store.load(self._key(at, name), *self.measures[name].shapes(self.resamples)) if store else None
        except UnreadableError as error:
            warn(f"The saved result {error}, so {self.entries[at].system} is scored again.", SweepWarning)
            return False
        if tally is not None:
            self._enter(at, name, tally)
        return tally is not None

    def record(self, outcomes: dict[int, dict[str, Tally] | str]) -> None:
        """Take in and save each system's tallies, or note why it failed."""
        for at, outcome in outcomes.items():
            self._record(at, outcome)

    def _record(self, at: int, outcome: dict[str, Tally] | str) -> None:
        entry = self.entries[at]
        if isinstance(outcome, str):
            entry.error = outcome
            return
        for name, tally in outcome.items():
            self._enter(at, name, tally)
            if (store := self._store_for(name)) and entry.error is None:
                try:
                    store.save(self._key(at, name), entry.system, tally)
                except OSError as error:
                    if not entry.unsaved:
                        warn(f"{entry.system} was scored, but cannot be saved: {error}", SweepWarning)
                    entry.unsaved = True

    def _enter(self, at: int, name: str, tally: Tally) -> None:
        entry = self.entries[at]
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", ScoreWarning)
            try:
                self._values[at][name] = self.measures[name].values(tally)
            except ValueError as error:
                entry.error = f"{entry.system} cannot be scored: {error}"
        entry.signatures[name] = tally.signature
        for note in notes:
            self._notes.setdefault(str(note.message), {})[entry.system] = None

    def close(self) -> list[Entry]:
        """Fill in the entries, and give the warnings."""
        values = {
            at: {key: column for name in self.measures for key, column in by_metric[name].items()}
            for at, by_metric in self._values.items()
            if self.entries[at].error is None
        }
        baseline = next((at for at in values if self.entries[at].is_baseline), None)
        for at, entry in enumerate(self.entries):
            entry.signatures = {name: entry.signatures[name] for name in self.measures if at in values}
            if at in values:
                entry.scores = {key: float(column[0]) for key, column in values[at].items()}
                if self.resamples:
                    entry.intervals = {key: bootstrap.interval(column[1:]) for key, column in values[at].items()}
                if baseline is not None and self._comparable(at, baseline):
                    entry.p_values = {
                        key: bootstrap.p_value(values[at][key], values[baseline][key]) for key in values[at]
                    }
        if baseline is None:
            self._compare_references(list(values))
        self._warn_once(values)
        return self.entries

    def _warn_once(self, scored: Iterable[int]) -> None:
        """Give each warning once, for all the files that it concerns."""
        for at in scored:
            for path, message in self.systems[at].doubts:
                self._notes.setdefault(message, {})[path] = None
        for message, (first, *others) in self._notes.items():
            warn(f"{first}{f' and {len(others)} more' if others else ''}: {message}")

    def _compare_references(self, scored: list[int]) -> None:
        """Name each system whose references are not those that most have."""
        digests = {at: self.systems[at].references.digest for at in scored}
        uses = Counter(digests.values())
        usual = max(scored, key=lambda at: (uses[digests[at]], self.systems[at].references.rows), default=0)
        for at in scored:
            if digests[at] != digests[usual]:
                rows, usual_rows = (self.systems[each].references.rows for each in (at, usual))
                sizes = "" if rows == usual_rows else f" ({rows} against {usual_rows} rows)"
                warn(
                    f"{self.entries[at].system} has other references than {self.entries[usual].system}{sizes}, "
                    "so their scores do not compare.",
                    SweepWarning,
                )

    def _comparable(self, at: int, baseline: int) -> bool:
        entry, other = self.entries[at], self.entries[baseline]
        if self.systems[at].references.digest != self.systems[baseline].references.digest:
            warn(f"{entry.system} has other references than the baseline {other.system}: no p-values.", SweepWarning)
            return False
        return True
