"""The result of a sweep for one system; ranking systems, and checkpoints by their mean over test sets."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tgmetrics_gpu import _registry
from tgmetrics_gpu.core import resampling

T = TypeVar("T")
SIGNIFICANT = 0.05
# The scores that are shares of a whole. CIDEr, NIST and perplexity are not, and of users' metrics it is not known.
_SHARES = re.compile(
    r"bleu|chrf|meteor|[wct]er|answer_match|repetition|exact_match|f1|answerability|q_base|q_score"
    r"|(rouge\w+|bertscore)_(precision|recall|fmeasure|f1)"
)


class Origin(NamedTuple):
    """What is needed to compare an entry with others, and to read its rows again."""

    plan: Any
    references_digest: str
    values: dict[str, np.ndarray]
    """For each score, the corpus value followed by every resample's."""


class _WithOrigin:
    """An entry's `origin` is none of its fields: pickles, copies and `vars` leave it out."""

    __slots__ = ("origin",)
    origin: Origin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


@dataclasses.dataclass
class Entry(_WithOrigin):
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
    """Whether saving its results, its rows, the plot or the report failed."""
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
    mean: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """With test sets and intervals: the `scores`, `intervals` and `p_values` of its checkpoint's mean over the sets."""


def number(value: float, key: str, percent: bool, sign: str = "") -> str:
    """A score for people to read. A `sign` of `+` shows that of a positive value too."""
    return f"{100 * value:{sign}.2f}" if percent and _SHARES.fullmatch(key) else f"{value:{sign}.4f}"


def in_percent(entry: Entry) -> Entry:
    """A copy whose scores from 0 to 1 go from 0 to 100."""

    def scaled(values: dict[str, Any]) -> dict[str, Any]:
        return {key: np.multiply(each, 100 if _SHARES.fullmatch(key) else 1).tolist() for key, each in values.items()}

    groups = {label: scaled(scores) for label, scores in entry.groups.items()}
    mean = {name: each if name == "p_values" else scaled(each) for name, each in entry.mean.items()}
    scores, intervals = scaled(entry.scores), scaled(entry.intervals)
    return dataclasses.replace(entry, scores=scores, intervals=intervals, groups=groups, mean=mean)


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
        rows = sum(entry.rows for entry in self.entries.values() if entry)
        known = next((entry.mean for entry in self.entries.values() if entry and entry.mean), {})
        # The sweep's mean is another one if the user has since left test sets out.
        same = [key for key in scores if math.isclose(known.get("scores", {}).get(key, math.nan), scores[key])]
        figures: Any = {
            name: {k: known[name][k] for k in same if k in known[name]} for name in ("intervals", "p_values")
        }
        return Entry(self.name, scores, is_baseline=is_baseline, lower_is_better=lower, rows=rows, **figures)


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


def resample_means(entries: Sequence[Entry]) -> None:
    """Fill in each entry's `mean`. A resample of the mean is the mean of one resample of each test set.

    Sets of equal size draw the same rows, so that translations of one text do not count as independent evidence.
    """

    def averaged(members: Sequence[Entry], key: str) -> Any:
        return np.mean([entry.origin.values[key] for entry in members], 0, np.float64)

    baselines = [entry for entry in entries if entry.is_baseline and entry.test_set]
    for checkpoint in checkpoints(entries):
        members = [entry for entry in checkpoint.entries.values() if entry]
        scores = checkpoint.mean_entry(list(members[0].scores)).scores
        intervals = {key: resampling.interval(averaged(members, key)[1:]) for key in scores}
        p_values = {
            key: resampling.p_value(averaged(members, key), averaged(baselines, key), min(e.rows for e in members))
            for key in scores
            if all(key in entry.p_values for entry in members)
        }
        for entry in members if scores else ():
            entry.mean = {"scores": scores, "intervals": intervals, "p_values": p_values}
