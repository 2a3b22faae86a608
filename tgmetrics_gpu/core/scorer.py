"""What defines a metric: per-sample statistics that add up, and a formula on their sums."""

import abc
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from typing_extensions import Self, TypedDict

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import declared, with_defaults
from tgmetrics_gpu._version import __version__
from tgmetrics_gpu.core.formulas import Formula, Totals, mean_of
from tgmetrics_gpu.inputs import IDS, Batch, BatchOptions, InputOptions, Reader
from tgmetrics_gpu.kernels.constants import COUNTERS
from tgmetrics_gpu.ops.rowwise.flags import Selection
from tgmetrics_gpu.ops.rowwise.rows import scores_of_one_row
from tgmetrics_gpu.ops.rowwise.sums import RowsOrNothing
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows
from tgmetrics_gpu.text.words import rows_by_rule

Scores = dict[str, Tensor]
Result = Tensor | Scores
# Like a scorer's `revision`, for how every metric reads text.
_READER_REVISION = 1


class RowStatistics(NamedTuple):
    """One batch, row by row."""

    flags: Tensor
    """`[B]` row flags. 0 where `sample_mask` is false."""
    statistics: Tensor
    """`[B, size]` int64, 0 for rows that are not scored. `[B, 0]` if they depend on the whole corpus."""
    selection: Selection
    text: Pairs | None = None
    """The rows themselves, if the statistics depend on the whole corpus."""


class NoOptions(TypedDict): ...


class Scorer(abc.ABC):
    """A metric with its settings. It has no state: functions and classes share it.

    Its constructor takes the input options that were given, and then all of its own.
    """

    name: ClassVar[str]
    takes: ClassVar[str] = "text"
    """The kind of input: `text`, `logits` or `embeddings`."""
    higher_is_better: ClassVar[bool] = True
    needs_references: ClassVar[bool] = True
    """False for a metric of the predictions alone. It is read with `target=None`, and ignores any other."""
    scores_empty_references: ClassVar[bool] = False
    """Whether a row whose references are all empty is scored, as a silent clip is. Otherwise it is left out."""
    own_options: ClassVar[type] = NoOptions
    """A TypedDict, like the next two. `_options.py` describes them."""
    input_options: ClassVar[type] = InputOptions
    batch_options: ClassVar[type] = BatchOptions
    splitting_options: ClassVar[tuple[str, ...]] = ()
    """Input options that a sweep does not pass on, because this metric splits text in its own way."""
    partial_results: ClassVar[dict[str, str]] = {}
    """Maps the suffix of a secondary result, such as `_precision`, to that of its main result."""
    other_metrics_results: ClassVar[tuple[str, ...]] = ()
    """Results that repeat another metric, which comparisons of metrics leave out."""

    backend: str
    size: int
    """The number of statistics for each sample."""
    reader: Reader | None = None
    keys: tuple[str, ...] = ()
    """The names of the results, unless the result is one number."""
    needs_corpus = False
    """Whether the statistics depend on all references, so that rows are deferred to `compute`."""
    frozen_by = ""
    """The argument that freezes the corpus statistics; warnings quote it."""
    costly = False
    """Whether scoring is so slow that even a few rows should be sharded over the ranks."""
    shards_rows = False
    """Whether each rank scores only its share of the rows that need the corpus. It does if they are `costly` too."""
    noise = 0.0
    """How far a model's rounding may move one row's value from batch to batch."""
    revision = 0
    """It rises when a release corrects this metric's values, so that what earlier ones stored is not used."""
    likely_unit = IDS
    """Whether the options suggest ids or words, for the signature before there is data."""
    opaque: object = None
    """An option that `settings` cannot describe in full, such as a callable or a loaded model."""

    @classmethod
    def create(cls, options: Mapping[str, Any], caller: Callable | None = None) -> Self:
        """From the metric's own options and its input options. An error lists those of `caller` too."""
        own, shared = declared(cls.own_options), declared(cls.input_options)
        _checks.known_options(options, own | shared, caller)
        inputs = {name: value for name, value in options.items() if name in shared}
        return cls(inputs, with_defaults(cls.own_options, options))  # type: ignore[call-arg]

    @classmethod
    def options_for(cls, short_name: str) -> dict[str, Any] | None:
        """The options that a name such as `bleu1` stands for, if it is one of this metric's."""
        return None

    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """Everything that changes the value. Checkpoint keys hash these, so omit a new option at its default."""

    def released_settings(self) -> dict[str, Any]:
        """`settings` as the first release described them. State that was saved under those still loads."""
        return self.settings()

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Any:
        """Check one batch. The result has a `device`, a `selection` and a `unit`."""
        assert self.reader is not None
        return self.reader.read(preds, target, options, default_device)

    @abc.abstractmethod
    def score(self, batch: Any, sums: Tensor | None) -> RowsOrNothing:
        """Return the flags and statistics of a batch from `read`, or add them to `sums` if that is given."""

    def score_rows(self, batch: Any) -> RowStatistics:
        if self.needs_corpus:
            flags, pairs = self.tokenized(batch)
            statistics = flags.new_empty(len(flags), 0)
        else:
            (flags, statistics), pairs = self.score(batch, None), None
        if batch.selection.ids is not None and (refs := pairs.refs if pairs else self.references(batch)):
            flags = ops.mark_references(self.backend, refs, flags)
        return RowStatistics(flags, statistics, batch.selection, pairs)

    def references(self, batch: Any) -> Rows | None:
        """`[B, R]`: what rows with one sample id must have in common."""
        return batch.references() if self.reader else None

    def tokenized(self, batch: Batch) -> tuple[Tensor, Pairs]:
        """The row flags and the tokens of a batch of text."""
        return ops.merge_flags(self.backend, batch.flags()), batch.pairs

    def formula(self, per_sample: bool) -> Formula:
        """By default, the mean of values in fixed point. Where lower is better, no rows would look perfect."""
        return mean_of(len(self.keys) or 1, needs_samples=not (per_sample or self.higher_is_better))

    def scores(self, totals: Totals, per_sample: bool, counters: Tensor | None = None) -> Tensor:
        """float32 `[results, N]`. All are NaN if the batch's `counters` show that there can be no right score."""
        (step, settings), shape = self.formula(per_sample), (len(self.keys) or 1, totals.rows.shape[0])
        backend = (
            self.backend if self.backend != "triton" or counters is not None or not totals.rows.is_cpu else "torch"
        )
        if shape[1] == 1 and totals.rows.is_cpu and backend != "triton":
            return scores_of_one_row(totals, settings, step, shape[0], counters)
        return ops.row_scores(backend, totals, settings, step, shape, counters)

    def corpus_statistics(self, pairs: Pairs, corpus: Rows) -> Tensor:
        """The statistics of `pairs`, given every sample's references. Only if `needs_corpus`."""
        raise NotImplementedError

    def frozen_options(self, target: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """What to add to its `options` to freeze the statistics of these references. Only if `needs_corpus`."""
        raise NotImplementedError

    def opaque_folder(self, options: Mapping[str, Any]) -> Any:
        """The folder among this scorer's `options` whose files make up all of `opaque`, if there is one."""
        return None

    def check_flags(self, counts: Sequence[int]) -> None:  # noqa: B027
        """Raise if the counters of the rows' flags show that this metric can give no right score."""

    def check(self, sums: Sequence[int]) -> None:  # noqa: B027
        """Raise if the summed statistics show that there can be no score."""

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        """The named figures behind the score, from the summed statistics."""
        return {}

    def result(self, values: Tensor, output: str | None) -> Result:
        """Turn `[results, ...]` values into a dict by key, or the one tensor that `output` names."""
        if not self.keys or output is not None:
            return values[0 if output is None else self.keys.index(output)]
        return dict(zip(self.keys, values.unbind(), strict=True))

    def digest(self) -> str:
        """A hash of the settings and the revision, without the version or the back end."""
        revision = {"revision": revision_of(self)} if self.reader or self.revision else {}
        return hash_settings(self.name, self.settings() | revision)

    def settings_in(self, unit: str) -> dict[str, Any]:
        """The settings that apply to one unit."""
        return {key: value for key, value in self.settings().items() if unit != IDS or key not in ("tok", "case")}

    def signature(self, unit: str | None = None, counts: Sequence[int] = (0,) * COUNTERS) -> str:
        """It names the word rules that the rows with these counters took; before there are any, the usual one."""
        unit = unit or self.likely_unit
        settings = self.settings_in(unit)
        if "tok" in settings:
            rows = rows_by_rule(settings["tok"], counts)
            settings["tok"] = tuple(rule for rule in rows if rows[rule]) or next(iter(rows))
        return _describe(self.name, {"unit": unit, **settings, "version": __version__})


def revision_of(scorer: Scorer) -> tuple[int, int]:
    """It changes when a release corrects the metric's values: in the scorer itself, or in how text is read."""
    return scorer.revision, _READER_REVISION if scorer.reader else 0


def hash_settings(name: str, settings: dict[str, Any]) -> str:
    return hashlib.sha256(_describe(name, settings).encode()).hexdigest()[:12]


def _describe(name: str, settings: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return ",".join(map(text, value)) if isinstance(value, tuple) else str(value)

    return "|".join([name, *(f"{key}:{text(value)}" for key, value in settings.items())])


class TextScorer(Scorer):
    """A metric that compares predictions with references, token by token."""

    reader: Reader

    def __init__(self, reader: Reader) -> None:
        self.reader, self.backend, self.likely_unit = reader, reader.backend, reader.likely_unit
        self.opaque = reader.opaque

    @abc.abstractmethod
    def own_settings(self) -> dict[str, Any]: ...

    def settings(self) -> dict[str, Any]:
        return {**self.own_settings(), **self.reader.settings}

    def released_settings(self) -> dict[str, Any]:
        if self.reader.released_settings == self.reader.settings:
            return self.settings()  # Which a subclass may have added to.
        return {**self.own_settings(), **self.reader.released_settings}
