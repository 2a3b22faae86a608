"""The scorer behind `@text_metric`: it runs a user's `statistics` and `score`, which are plain PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._recording import never_recorded
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core.formulas import AnyFormula, Totals
from tgmetrics_gpu.core.scorer import Scorer
from tgmetrics_gpu.core.signature import describe_option
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader
from tgmetrics_gpu.kernels.constants import FRACTION_BITS, LOW_BITS, MAX_ORDER, SCORED
from tgmetrics_gpu.ops.rowwise import fixed
from tgmetrics_gpu.ops.rowwise.flags import is_refused
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics, no_rows, only_scored, store_or_add
from tgmetrics_gpu.ops.runtime.transfers import to_device

# Each of the user's sums takes four int64 statistics, so that it is exact in any order of rows: the whole part, the
# fraction in fixed point (two), and the number of rows whose value was NaN or past `_LARGEST`.
_COLUMNS, _LARGEST = 4, 2**32


class TextPairs:
    """A batch's B predictions, each with R references, as a metric's `statistics` gets them.

    Counts are int64, in words or in ids. Where a row has fewer references, the counts of the others are 0.
    """

    def __init__(self, batch: Batch, backend: str) -> None:
        self._batch, self._backend = batch, backend

    @property
    def pred_lengths(self) -> Tensor:
        """`[B]`."""
        return self._batch.pairs.preds.lengths.clone()

    @property
    def target_lengths(self) -> Tensor:
        """`[B, R]`."""
        return self._batch.pairs.refs.lengths.clone()

    def ngram_matches(self, n: int) -> Tensor:
        """`[B, R]`: the n-grams that both texts have, each counted as often as the text with fewer has it."""
        n = _checks.integer("n", n, least=1, most=MAX_ORDER)
        return ops.match_ngrams(self._backend, self._batch.pairs, n, n, True)[..., 0].long()

    def lcs(self) -> Tensor:
        """`[B, R]`: the length of the longest common subsequence."""
        return ops.lcs_lengths(self._backend, self._batch.pairs).long()

    def edits(self) -> Tensor:
        """`[B, R]`: the fewest substitutions, deletions and insertions."""
        return ops.count_edits(self._backend, self._batch.pairs).long() * (self._batch.pairs.refs.lengths > 0)

    def strings(self) -> tuple[list[str], list[list[str]]]:
        """Each prediction, and each row's references, after any thought is cut. It waits for the device.

        Empty references are dropped. A row without any has one empty string, and will not count.
        """
        preds, references = self._batch.strings()
        return preds, [row or [""] for row in references]


class UserScorer(Scorer[Reader]):
    definition: ClassVar[type]
    """The class that the user wrote."""

    def __init__(self, inputs: InputOptions, own: Mapping[str, Any]) -> None:
        super().__init__(Reader(inputs))
        self.own, self._user = own, self.definition()
        vars(self._user).update(own)
        self._label, self._sums = self.definition.__name__, tuple(self._user.sums)
        self.size = _COLUMNS * len(self._sums)
        # A trial on two rows shows the names of the results, and mistakes that one corpus's sums would hide.
        trial = self._score(torch.ones(2, len(self._sums), dtype=torch.float64, device="cpu"))
        self.keys = tuple(key for key in trial if key is not None)

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        own = {name: describe_option(value) for name, value in self.own.items()}
        taken = {*self.reader.settings, "unit", "version", "revision"}
        return {f"own_{name}" if name in taken else name: value for name, value in own.items()}

    def statistics(self, batch: Batch, sums: Tensor | None) -> FlagsAndStatistics:
        never_recorded()
        batch = batch.with_loose_widths()
        flags = ops.merge_flags(self.backend, batch.flags())
        if not len(flags):
            return no_rows(flags, self.size, sums)
        found = self._user.statistics(TextPairs(batch, self.backend))
        if not isinstance(found, Mapping) or found.keys() != set(self._sums):
            got = f"the keys {list(found)}" if isinstance(found, Mapping) else _checks.show(found)
            raise TypeError(
                f"`{self._label}.statistics` must return a dict with the keys {list(self._sums)}, got {got}."
            )
        values = torch.stack([self._for_each_row(name, found[name], flags) for name in self._sums], 1)
        is_valid = values.abs() < _LARGEST
        values = values.where(is_valid, 0)
        whole = values.floor()
        columns = whole.long(), fixed.split(fixed.quantize(values - whole)), (~is_valid).long()
        return store_or_add(flags, only_scored(torch.cat(columns, 1), flags), sums, self.backend)

    def _for_each_row(self, name: str, values: Any, flags: Tensor) -> Tensor:
        try:
            column = values.detach() if isinstance(values, Tensor) else torch.tensor(values, dtype=torch.float64)
        except (TypeError, ValueError, RuntimeError):
            column = None
        if column is None or column.shape != flags.shape:
            raise TypeError(
                f"`{self._label}.statistics` must give {name!r} one number for each of the {len(flags)} rows, got "
                f"{_checks.show(values)}. Give a `[B]` tensor or a list of numbers: reduce `[B, R]` by `.sum(1)` or "
                "`.amax(1)`, and count rows by `torch.ones_like(pairs.pred_lengths)`."
            )
        return fixed.real(to_device(column, flags.device))

    def read_sums(self, statistics: Tensor) -> tuple[Tensor, Tensor]:
        """From `[N, size]`: the `[N, sums]` values, and how many rows had no valid value for each."""
        whole, high, low, invalid = fixed.real(statistics).view(len(statistics), _COLUMNS, len(self._sums)).unbind(1)
        return whole + (high * 2.0**LOW_BITS + low) / 2.0**FRACTION_BITS, invalid

    def _score(self, sums: Tensor) -> dict[str | None, Tensor]:
        """The user's results by key. That of a single result is None."""
        advice = "It gets a tensor for each sum, with a value for each row or resample, and must work elementwise."
        try:
            result = self._user.score(**dict(zip(self._sums, sums.unbind(1), strict=True)))
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(
                f"`{self._label}.score` failed: {error}. {advice} Use `torch.where` and `clamp` for `if` and `max`."
            ) from error
        results = dict(result) if isinstance(result, Mapping) and result else {None: result}
        for values in results.values():
            if not isinstance(values, Tensor) or values.shape != sums.shape[:1]:
                raise TypeError(f"`{self._label}.score` returned {_checks.show(values)} for {len(sums)} rows. {advice}")
        return results

    def scores(self, sums: Tensor) -> Tensor:
        """float32 `[results, N]`."""
        return torch.stack([values.float() for values in self._score(sums).values()])

    def formula(self, per_sample: bool) -> AnyFormula:
        return _UserFormula(self, 0.0 if per_sample or self.higher_is_better else torch.nan)

    def check(self, sums: Sequence[int], counters: Sequence[int]) -> None:
        for name, rows in zip(self._sums, sums[-len(self._sums) :], strict=True):
            if rows:
                raise ScoreError(
                    f"`{self._label}.statistics` gave {name!r} a value that is NaN, infinite or past {_LARGEST:,} in "
                    f"{rows:,} of the rows. A prediction can be empty, so guard each division, as with `clamp(min=1)`."
                )
        if counters[SCORED] and self.scores(self.read_sums(torch.tensor([sums], device="cpu"))[0]).isnan().any():
            raise ScoreError(f"`{self._label}.score` gave NaN for {self.details(sums)}. Guard each division.")

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        values = self.read_sums(torch.tensor([sums], device="cpu"))[0][0].tolist()
        return {
            name: int(value) if value.is_integer() else value for name, value in zip(self._sums, values, strict=True)
        }


class _UserFormula(NamedTuple):
    scorer: UserScorer
    of_no_rows: float

    def apply(self, backend: str, totals: Totals, results: int, counters: Tensor | None) -> Tensor:
        sums, invalid = self.scorer.read_sums(totals.statistics.contiguous())
        scores = self.scorer.scores(sums).masked_fill(totals.rows & totals.rows_mask == 0, self.of_no_rows)
        is_wrong = invalid.any(1)
        return scores.masked_fill(is_wrong if counters is None else is_wrong | is_refused(counters), torch.nan)
