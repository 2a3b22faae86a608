"""The result of a sweep for one system."""

import dataclasses
from collections.abc import Iterable

from tgmetrics_gpu.functional import registry


@dataclasses.dataclass
class Entry:
    """One system's results, or the reason why it has none."""

    system: str
    """The path as it was given or found."""
    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    signatures: dict[str, str] = dataclasses.field(default_factory=dict)
    """Keyed by metric name."""
    intervals: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    """95% bootstrap intervals, keyed like `scores`."""
    p_values: dict[str, float] = dataclasses.field(default_factory=dict)
    """The p-values of the difference from the baseline, keyed like `scores`."""
    error: str | None = None
    is_baseline: bool = False
    reused: bool = False
    """Whether every score came from a saved result."""
    unsaved: bool = False
    """Whether saving one of its results failed."""


def main_keys(entries: Iterable[Entry]) -> list[str]:
    """The scores that tables and plots show: precision and recall are omitted where there is an F-score."""
    return registry.main_results(dict.fromkeys(key for entry in entries for key in entry.scores))


def ranked(entries: Iterable[Entry], key: str) -> list[Entry]:
    """The scored entries, best first."""
    sign = -1 if registry.higher_is_better(key) else 1
    return sorted((entry for entry in entries if entry.scores), key=lambda entry: sign * entry.scores[key])
