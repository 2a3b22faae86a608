"""The result of a sweep for one system; ranking systems, and checkpoints by their mean over test sets."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from tgmetrics_gpu import _registry

T = TypeVar("T")


@dataclasses.dataclass
class Entry:
    """One system's results, or the reason why it has none."""

    system: str
    """The path as it was given or found, or the name of rows in memory."""
    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    signatures: dict[str, str] = dataclasses.field(default_factory=dict)
    """Keyed by metric name."""
    intervals: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    """95% bootstrap intervals, keyed like `scores`."""
    p_values: dict[str, float] = dataclasses.field(default_factory=dict)
    """The p-values of the difference from the baseline, keyed like `scores`."""
    error: str | None = None
    """Why scores are missing: all of them, or those of a metric that refused these rows."""
    is_baseline: bool = False
    reused: bool = False
    """Whether every score came from a saved result."""
    unsaved: bool = False
    """Whether saving its results, its rows or the plot failed."""
    test_set: str | None = None
    checkpoint: str | None = None
    """With test sets: the path without the set's name, which one model's files on all sets share."""
    groups: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    """The scores of the rows with each value of `group_by`, or with each filter of lm-evaluation-harness."""
    lower_is_better: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """The keys of `scores` for which a lower value is better."""
    rows: int = 0
    """The number of rows that its first metric scored."""
    warnings: list[str] = dataclasses.field(default_factory=list)
    """What deserves a second look, though the scores are right."""


def main_keys(entries: Iterable[Entry]) -> list[str]:
    """The scores that tables and plots show: precision and recall are omitted where there is an F-score."""
    whole_first = sorted(entries, key=lambda entry: -len(entry.scores))  # Only these show the metrics' order.
    return _registry.main_results(dict.fromkeys(key for entry in whole_first for key in entry.scores))


def higher_is_better(key: str, entries: Iterable[Entry] = ()) -> bool:
    """For a user's own metric, or one that was renamed, only the `entries` record the direction."""
    is_lower = key == "perplexity" or any(key in entry.lower_is_better for entry in entries)
    return not is_lower and _registry.higher_is_better(key)


def ranked(
    items: Iterable[T], key: str, value_of: Callable[[T], float | None], entries: Iterable[Entry] = ()
) -> list[tuple[int | None, T]]:
    """The items with their places, best first. Equal values share a place, and items with no value come last."""
    sign = -1 if higher_is_better(key, entries) else 1
    pairs = [(value_of(item), item) for item in items]
    valued = sorted((pair for pair in pairs if pair[0] is not None), key=lambda pair: sign * (pair[0] or 0))
    places: dict[float | None, int] = {}
    placed = [(places.setdefault(value, place), item) for place, (value, item) in enumerate(valued, 1)]
    return [*placed, *((None, item) for value, item in pairs if value is None)]


class Checkpoint(NamedTuple):
    name: str
    entries: dict[str, Entry | None]
    """By test set. None where it has no file."""

    def mean(self, key: str) -> float | None:
        """The unweighted mean over the test sets. None unless all of them were scored."""
        scores = [entry.scores[key] for entry in self.entries.values() if entry and key in entry.scores]
        return math.fsum(scores) / len(scores) if len(scores) == len(self.entries) else None

    def mean_entry(self, keys: Sequence[str]) -> Entry:
        scores = {key: mean for key in keys if (mean := self.mean(key)) is not None}
        lower = tuple(key for entry in self.entries.values() if entry for key in entry.lower_is_better)
        is_baseline = all(entry and entry.is_baseline for entry in self.entries.values())
        return Entry(self.name, scores, is_baseline=is_baseline, lower_is_better=lower)


def checkpoints(entries: Sequence[Entry], order: Sequence[str] = ()) -> list[Checkpoint]:
    """The checkpoints, each with every test set that has a system. The sets in `order` come first."""
    present = dict.fromkeys(entry.test_set for entry in entries if entry.test_set)
    test_sets = [name for name in dict.fromkeys([*order, *present]) if name in present]
    found: dict[str, Checkpoint] = {}
    for entry in entries:
        if entry.test_set:
            name = entry.checkpoint or entry.system
            found.setdefault(name, Checkpoint(name, dict.fromkeys(test_sets))).entries[entry.test_set] = entry
    return list(found.values())
