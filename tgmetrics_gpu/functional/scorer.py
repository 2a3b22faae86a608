"""What defines a metric: per-sample statistics that add up, and a formula on their sums."""

import abc
import hashlib
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._version import __version__
from tgmetrics_gpu.inputs import Batch, Note, Reader, SampleOptions, Selection
from tgmetrics_gpu.inputs.units import IDS, WORDS
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.rows import Pairs, Rows

Result = Tensor | dict[str, Tensor]


class Measured(NamedTuple):
    """One batch, row by row."""

    flags: Tensor
    """`[B]`: a bit for each `Note` that the row has. 0 where `sample_mask` is false."""
    statistics: Tensor
    """`[B, size]` int64, 0 for rows that are not scored. `[B, 0]` while they wait for the corpus."""
    text: Pairs | None
    """The rows themselves, where the statistics depend on the whole corpus."""
    selection: Selection
    unit: str | None = None


def flags_of(scored: Tensor, notes: dict[Note, Tensor], mask: Tensor | None, in_words: bool = False) -> Tensor:
    """Each row's bits. A row that is not `scored` has no reference."""
    yes, no = 1 << Note.SCORED | in_words << Note.IN_WORDS, 1 << Note.NO_REFERENCE
    flags = torch.full_like(scored, no, dtype=torch.int64).add_(scored, alpha=yes - no)
    for note, rows in notes.items():
        flags.add_(rows, alpha=1 << note)
    return flags if mask is None else flags.mul_(mask)


def only_scored(statistics: Tensor, flags: Tensor) -> Tensor:
    return statistics * (flags & (1 << Note.SCORED)).unsqueeze(1)


class Scorer(abc.ABC):
    """A metric with its settings. It has no state: functions and classes share it."""

    name: ClassVar[str]
    backend: str
    size: int
    """Statistics for each sample."""
    keys: tuple[str, ...] = ()
    """The names of the results, unless the result is one number."""
    needs_corpus = False
    """Whether the statistics depend on all references, so that rows are kept until the end."""
    frozen_by = "`table=NgramTable.fit(references, ...)`"
    """What to pass so that they do not."""
    costly = False
    """Whether such rows are so slow to score that ranks should share the work."""
    noise = 0.0
    """How far a model's rounding may move one row's value from batch to batch."""
    without_data = "0"
    likely_unit = IDS
    """The unit that the options point to, before there is data."""
    opaque: object = None
    """A setting that `settings` cannot describe in full, such as a function."""

    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """Everything that changes the value. Saved state is named by these: leave a new one out at its default."""

    @abc.abstractmethod
    def measure(self, preds: Any, target: Any, options: Any, home: torch.device) -> Measured:
        """Check one batch and measure it."""

    def add_ids(self, sums: Tensor, preds: Any, target: Any, options: Any) -> bool:
        """Add a batch of bare ids straight to `sums`, if there is a quick way, and say whether there was."""
        return False

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        """The `[..., results]` values of `[..., size]` statistics, each summed over `[..., 1]` rows.

        By default, the mean of values in fixed point.
        """
        return fixed.join(sums) / rows.clamp(min=1)

    def host_formula(self, sums: list[int], rows: int) -> list[float] | None:
        """The corpus `formula` in plain Python, for a metric so quick that tensor operations would be most of its time.

        The sums have passed `check`, and `rows` is above 0.
        """
        return None

    def corpus_statistics(self, pairs: Pairs, corpus: Rows) -> Tensor:
        """The statistics of `pairs`, given every sample's references. Only if `needs_corpus`."""
        raise NotImplementedError

    def check(self, sums: Sequence[int]) -> None:  # noqa: B027
        """Raise if the summed statistics show that there can be no score."""

    def result(self, values: Tensor, output: str | None) -> Result:
        if not self.keys:
            return values[..., 0]
        if output is not None:
            return values[..., self.keys.index(output)].contiguous()
        by_key = values if values.ndim == 1 else values.movedim(-1, 0).contiguous()
        return dict(zip(self.keys, by_key.unbind(), strict=True))

    def digest(self) -> str:
        """Names the settings, and neither the version nor the back end."""
        return hashlib.sha256(_describe(self.name, self.settings()).encode()).hexdigest()[:12]

    def settings_in(self, unit: str) -> dict[str, Any]:
        """The settings that apply to one unit."""
        return {key: value for key, value in self.settings().items() if unit != IDS or key not in ("tok", "case")}

    def signature(self, unit: str | None = None) -> str:
        unit = unit or self.likely_unit
        return _describe(self.name, {"unit": unit, **self.settings_in(unit), "version": __version__})


def _describe(name: str, settings: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return ",".join(map(text, value)) if isinstance(value, tuple) else str(value)

    return "|".join([name, *(f"{key}:{text(value)}" for key, value in settings.items())])


class TextScorer(Scorer):
    """A metric that compares predictions with references, token by token."""

    zero_without_reference = False
    """Whether `statistics` gives 0 for a row with no reference, which saves clearing it."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.backend, self.likely_unit = reader, reader.backend, reader.likely_unit
        self.opaque = reader.rule.tokenize if callable(reader.rule.tokenize) else None

    @abc.abstractmethod
    def own_settings(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def statistics(self, batch: Batch) -> Tensor:
        """`[B, size]` int64. What it gives for a row with no reference is not used."""

    def settings(self) -> dict[str, Any]:
        return {**self.own_settings(), **self.reader.settings}

    def measure(self, preds: Any, target: Any, options: SampleOptions, home: torch.device) -> Measured:
        batch = self.reader.read(preds, target, options, home)
        statistics = None if self.needs_corpus else self.statistics(batch)
        flags = flags_of(batch.pairs.refs.lengths.any(1), batch.notes, batch.selection.mask, batch.unit == WORDS)
        if statistics is None:
            return Measured(flags, flags.new_empty(len(flags), 0), batch.pairs, batch.selection, batch.unit)
        if statistics.shape != (flags.shape[0], self.size) or statistics.dtype != torch.int64:
            raise ValueError(
                f"`{type(self).__name__}.statistics` must give int64 of shape {[len(flags), self.size]}, "
                f"got {_checks.show(statistics)}. A value in fixed point takes two columns."
            )
        if batch.selection.mask is not None or not self.zero_without_reference:
            statistics = only_scored(statistics, flags)
        return Measured(flags, statistics, None, batch.selection, batch.unit)
