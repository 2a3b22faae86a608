"""A metric's formula, and the one that most metrics share: the mean over the rows."""

from typing import Any, NamedTuple, Protocol

from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.ops.rowwise.rows import Totals, scores_of_one_row, scores_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Int,
    Output,
    Row,
    Step,
    maximum,
    nan_where,
    read,
    read_fixed,
    real,
    where,
    write_score,
)


class AnyFormula(Protocol):
    def apply(self, backend: str, totals: Totals, results: int, counters: Tensor | None) -> Tensor:
        """float32 `[results, N]`. All are NaN if the batch's `counters` show that there can be no right score."""


class Formula(NamedTuple):
    """A `scores_step` that turns `Totals` into scores, with its settings."""

    step: Step
    settings: Any

    def apply(self, backend: str, totals: Totals, results: int, counters: Tensor | None) -> Tensor:
        rows, is_on_cpu = totals.rows.shape[0], totals.rows.is_cpu
        if backend == "triton" and is_on_cpu and counters is None:
            backend = "torch"  # These sums were brought to the host, to get the same bits on every rank.
        # Python gives a corpus the same bits on every back end. For a batch of one row, it beats only PyTorch.
        is_corpus = totals.rows_mask == -1
        if is_on_cpu and backend != "triton" and rows == 1 and (is_corpus or backend == "torch"):
            return scores_of_one_row(totals, self.settings, self.step, results, counters)
        return ops.row_scores(backend, totals, self.settings, self.step, (results, rows), counters)


@Step
def samples_in(totals: Totals, row: Row) -> Int:
    return read(totals.rows, row) & totals.rows_mask


class MeanSettings(NamedTuple):
    results: int = 1
    has_faults: int = 0
    """Whether one more statistic follows the values and counts invalid rows. Any such row makes the results NaN."""
    needs_samples: int = 1
    """Whether the mean of no samples is NaN. Otherwise it is 0."""


@scores_step
def _means(out: Output, row: Row, counts: Totals, settings: MeanSettings) -> None:
    samples = samples_in(counts, row)
    is_undefined = where(samples == 0, settings.needs_samples, 0) != 0
    if settings.has_faults != 0:
        is_undefined = is_undefined | (read(counts.statistics, row, 2 * settings.results) > 0)
    for nth in range(settings.results):
        mean = read_fixed(counts.statistics, row, nth, settings.results) / real(maximum(samples, 1))
        write_score(out, nth, nan_where(is_undefined, mean))


def mean_of(results: int, has_faults: bool = False, needs_samples: bool = False) -> Formula:
    """The mean over the samples, for statistics that begin with each sample's `results` values in fixed point."""
    return Formula(_means, MeanSettings(results, int(has_faults), int(needs_samples)))
