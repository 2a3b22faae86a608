"""The result of a sweep for one system."""

import dataclasses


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
    """Whether saving one of its results failed."""
    test_set: str | None = None
    checkpoint: str | None = None
    """With test sets: the path without the set's name, which one model's files on all sets share."""
    groups: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    """For each value of `group_by`, the scores of its rows. A metric that scored none of them is left out."""
    lower_is_better: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """The keys of `scores` for which a lower value is better."""
