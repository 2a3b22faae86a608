"""What defines a metric: per-sample statistics that add up, and a formula on their sums."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple

import torch
from numpy import ndarray
from torch import Tensor
from typing_extensions import TypedDict, TypeVar

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import declared, with_defaults
from tgmetrics_gpu.core.formulas import AnyFormula, Totals, mean_of
from tgmetrics_gpu.core.kept_text import KeptText
from tgmetrics_gpu.inputs import BaseReader, Batch, BatchOptions, InputOptions
from tgmetrics_gpu.inputs.parts import Parts, read_in_parts, runs_of_references
from tgmetrics_gpu.ops.rowwise.batch import Counted
from tgmetrics_gpu.ops.rowwise.flags import Selection
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics
from tgmetrics_gpu.ops.runtime.rows import Pairs

Scores = dict[str, Tensor]
Result = Tensor | Scores
_ReaderT = TypeVar("_ReaderT", bound=BaseReader, default=Any)
_ScorerT = TypeVar("_ScorerT", bound="Scorer")


class NoOptions(TypedDict): ...


class OptionTypes(NamedTuple):
    """The TypedDicts that declare a metric's options, as `_options.py` describes."""

    own: type = NoOptions
    inputs: type = InputOptions
    batch: type = BatchOptions


class Corpus(abc.ABC):
    """For statistics that depend on the references of all rows, such as idf. Rows are then kept until `compute`."""

    frozen_by: str
    """The argument that fixes the corpus in advance, such as `table=`. Messages quote it."""

    @abc.abstractmethod
    def frozen_options(self, target: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options to add to the metric's `options`, so that its corpus is fixed to the references in `target`."""

    @abc.abstractmethod
    def rows_to_keep(self, batch: Batch) -> tuple[Tensor, Pairs]:
        """The flags and the tokens of a batch's rows."""

    @abc.abstractmethod
    def score_kept(
        self, text: KeptText, tokens: Tensor, corpus: ndarray, rows: ndarray, flags: ndarray, sums: Tensor | None
    ) -> FlagsAndStatistics:
        """`Scorer.statistics` for the kept rows with the indices `rows`. Those in `corpus` supply the corpus.

        `tokens` is the buffer of both sides, on the device that does the work. `flags` are those of all rows.
        """


class ScoredBatch(NamedTuple):
    """A batch that was read and scored in one go, on the CPU."""

    flags: ndarray
    sums: ndarray
    values: ndarray
    """float32 `[results, B]`, or `[results, 1]` for all rows together."""
    unit: str | None
    device: torch.device = torch.device("cpu")

    def tensor(self, per_row: bool) -> Tensor:
        return torch.from_numpy(self.values if per_row else self.values[:, 0])


class Scorer(abc.ABC, Generic[_ReaderT]):
    """A metric with its settings. It has no state: functions and classes share it.

    A subclass's constructor takes two dicts: the input options that the user gave, and its own with their defaults.
    """

    name: ClassVar[str]
    options: ClassVar[OptionTypes] = OptionTypes()
    higher_is_better: ClassVar[bool] = True
    keys: tuple[str, ...] = ()
    """The names of the results, unless the result is one number."""
    size: int
    """The number of statistics for each sample."""
    revision: int = 0
    """It rises when a release corrects this metric's values, so that what earlier ones stored is not used."""

    def __init__(self, reader: _ReaderT) -> None:
        """The reader checks each batch, and knows all about the metric's input."""
        self.reader, self.backend = reader, reader.backend

    @property
    def corpus(self) -> Corpus | None:
        """None if each row's statistics depend on that row alone."""
        return None

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        """The metric's own settings that change its value. With `unit`, only those that apply to ids, or to words.

        The keys of stored state hash these, so leave a new option out while it has its default value.
        """
        return {}

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], device: torch.device, per_row: bool) -> Any:
        """The reader's batch, or `Parts` of those; or a `ScoredBatch`, for a metric that has a shorter route."""
        edges = runs_of_references(target) if self.reader.takes == "text" else []
        return read_in_parts(self.reader.read, edges, preds, target, options, device)

    @abc.abstractmethod
    def statistics(self, batch: Any, sums: Tensor | None) -> FlagsAndStatistics:
        """Return the flags and statistics of each row of a batch, or add them to `sums` if that is given."""

    def formula(self, per_sample: bool) -> AnyFormula:
        """By default, the mean of the rows' values. With no rows it is 0, or NaN if 0 would be a perfect score."""
        return mean_of(len(self.keys) or 1, needs_samples=not (per_sample or self.higher_is_better))

    def check(self, sums: Sequence[int], counters: Sequence[int]) -> str | None:
        """Raise if the summed statistics, or the counters of the rows' flags, show that there is no right score.

        Returns the text of a warning, if the score is right but deserves a second look.
        """
        return None

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        """The named figures behind the score, from the summed statistics."""
        return {}


class StepScorer(Scorer[_ReaderT]):
    """A metric whose statistics are one step on a batch's counts. A GPU then scores a call in that same launch."""

    @abc.abstractmethod
    def counted(self, batch: Batch) -> Counted:
        """`batch` has loose widths."""

    def statistics(self, batch: Batch, sums: Tensor | None) -> FlagsAndStatistics:
        return ops.row_statistics(self.backend, *self.counted(batch.with_loose_widths()), self.size, sums)


def make_scorer(scorer_type: type[_ScorerT], options: Mapping[str, Any], caller: Callable | None = None) -> _ScorerT:
    """From the metric's own options and its input options. An error for an unknown one lists `caller`'s too."""
    own, shared = declared(scorer_type.options.own), declared(scorer_type.options.inputs)
    _checks.known_options(options, own | shared, caller)
    inputs = {name: value for name, value in options.items() if name in shared}
    return scorer_type(inputs, with_defaults(scorer_type.options.own, options))  # type: ignore[call-arg]


class RowStatistics(NamedTuple):
    """One batch, row by row."""

    flags: Tensor
    """`[B]` row flags. 0 where `sample_mask` is false."""
    statistics: Tensor
    """`[B, size]` int64, 0 for rows that are not scored. `[B, 0]` if they depend on the whole corpus."""
    selection: Selection
    text: Pairs | None = None
    """The rows themselves, if the statistics depend on the whole corpus."""
    parts: "tuple[RowStatistics, ...]" = ()
    """If the batch came in `Parts`, those have the text."""


def add_statistics(scorer: Scorer, batch: Any, sums: Tensor) -> None:
    """An error leaves `sums` as they were."""
    if type(batch) is not Parts:
        scorer.statistics(batch, sums)
        return
    own = torch.zeros_like(sums)
    for part in batch.batches:
        scorer.statistics(part, own)
    sums.add_(own)


def score_rows(scorer: Scorer, batch: Any) -> RowStatistics:
    if type(batch) is Parts:
        parts = tuple(score_rows(scorer, part) for part in batch.batches)
        flags, statistics = torch.cat([part.flags for part in parts]), torch.cat([part.statistics for part in parts])
        return RowStatistics(flags, statistics, batch.selection, None, parts)
    if corpus := scorer.corpus:
        flags, pairs = corpus.rows_to_keep(batch)
        statistics = flags.new_empty(len(flags), 0)
    else:
        (flags, statistics), pairs = scorer.statistics(batch, None), None
    if batch.selection.ids is not None and (refs := pairs.refs if pairs else scorer.reader.references(batch)):
        flags = ops.mark_references(scorer.backend, refs, flags)
    return RowStatistics(flags, statistics, batch.selection, pairs)


def apply_formula(scorer: Scorer, totals: Totals, per_sample: bool, counters: Tensor | None = None) -> Tensor:
    """float32 `[results, N]`. All are NaN if the batch's `counters` show that there can be no right score."""
    return scorer.formula(per_sample).apply(scorer.backend, totals, len(scorer.keys) or 1, counters)


def as_result(scorer: Scorer, values: Tensor, output: str | None) -> Result:
    """Turn `[results, ...]` values into a dict by key, or the one tensor that `output` names."""
    if not scorer.keys or output is not None:
        return values[0 if output is None else scorer.keys.index(output)]
    return dict(zip(scorer.keys, values.unbind(), strict=True))
