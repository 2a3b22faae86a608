"""A metric's results: the score of all ranks, and what is behind it."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import Result, evaluate
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.core.samples import Samples, Work
from tgmetrics_gpu.inputs.groups import number_groups, read_labels
from tgmetrics_gpu.kernels.constants import COUNTERS, NO_REFERENCE, SCORED
from tgmetrics_gpu.metrics import sync
from tgmetrics_gpu.metrics.loaded import MISCOUNTED
from tgmetrics_gpu.metrics.synced import SyncedMetric

ResultT = TypeVar("ResultT", bound=Result)


def is_library_method(method: Any) -> bool:
    """Whether the method is the library's, or one that it inherits, and not a user's replacement."""
    return getattr(method, "__module__", "").partition(".")[0] in ("tgmetrics_gpu", "torchmetrics")


class ComputedMetric(SyncedMetric, Generic[ResultT]):
    """The part of every metric class that gives results.

    Every rank must make each of these calls, and gets the same result. None of them changes the state.
    """

    output: str | None

    @outside_compile
    def compute(self) -> ResultT:
        """The score of all rows since the last `reset`, on all ranks. Every rank must call it."""
        return self._result(evaluate.final_values(self.scorer, self._all_sums()))

    @outside_compile
    def details(self) -> dict[str, Tensor]:
        """The named figures behind the score, such as BLEU's brevity penalty, and the number of scored `rows`."""
        sums = self._all_sums().tolist()
        evaluate.report_sums(self.scorer, sums, needs_data=True)
        figures = {**self.scorer.details(sums[COUNTERS:]), "rows": sums[SCORED]}
        return {
            name: torch.tensor(value, dtype=torch.int64 if type(value) is int else torch.float32, device=self._device)
            for name, value in figures.items()
        }

    @outside_compile
    def per_sample(self) -> tuple[Tensor, ResultT]:
        """The sample ids in order, and each row's score as `reduction="none"` gives it. It needs `sample_ids`.

        Under `num_return_sequences`, an id stands once for each of its rows.
        """
        samples = self._samples("per_sample")
        return samples.ids.to(self._device), self._result(samples.row_values())

    @outside_compile
    def by_group(self, labels: Any) -> dict[Any, ResultT]:
        """The corpus score of each group that has a scored row. It needs `sample_ids`.

        N-gram tables and idf stay those of the whole corpus.

        Args:
            labels: `labels[i]` is the group of the sample id i: a list, an array, a column of a data set, or a dict.
        """
        samples = self._samples("by_group")
        names, groups = number_groups(read_labels(labels), samples.ids.numpy())
        return {names[group]: self._result(values) for group, values in samples.group_values(groups).items()}

    @outside_compile
    def interval(self, confidence: float = 0.95, resamples: int = 1000, seed: int = 12345) -> tuple[ResultT, ResultT]:
        """The low and the high end of the score's percentile bootstrap interval. It needs `sample_ids`.

        With the ids 0 to n-1 it is the interval of a sweep. N-gram tables and idf stay those of the whole corpus.
        """
        if not 0 < _checks.real("confidence", confidence, positive=True) < 1:
            raise ValueError(f"`confidence` must be between 0 and 1, such as 0.95, got {confidence}.")
        resamples, seed = _checks.integer("resamples", resamples, least=1), _checks.integer("seed", seed, least=0)
        low, high = self._samples("interval").interval(confidence, resamples, seed)
        return self._result(low), self._result(high)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Draw a result, or a list of them as a curve; by default `compute()`. Returns the figure and axes."""
        return self._plot(val, ax)

    def _wrap_compute(self, compute: Callable) -> Callable:
        # torchmetrics' wrapper caches, which skips the collective while other ranks wait in it.
        return compute

    def _result(self, values: Tensor) -> Any:
        return self.scorer.result(values.to(self._device), self.output)

    def _add_shards(self, work: Work, size: int) -> Tensor:
        return sync.sum_over_ranks(work, size, self.process_group, self._device)

    def _check_loaded(self, is_miscounted: bool) -> None:
        if is_miscounted:
            raise ScoreError(MISCOUNTED.format(name=self.scorer.name))
        if self.scorer.reader is not None:
            self.scorer.reader.vocabulary(thorough=True)  # Warns if the tokenizer changed unnoticed.

    def _all_sums(self) -> Tensor:
        """The sums of all rows, on the CPU."""
        state, is_miscounted, is_sharded = self._whole_state(sync.COMPUTE)

        def work(rank: int, ranks: int) -> Tensor:
            sums = torch.zeros_like(state.sums, device=self._device)
            return evaluate.add_kept(self.scorer, state.deferred_rows(), sums, rank, ranks)

        sums = state.sums + self._add_shards(work, len(state.sums)) if is_sharded else state.all_sums(self._device)
        self._check_loaded(is_miscounted)
        self._state.computed_counts = sums[:COUNTERS].tolist()
        return sums

    def _samples(self, method: str) -> Samples:
        if not is_library_method(type(self).compute):
            raise ValueError(
                f"{type(self).__name__} has its own `compute`, which `{method}()` cannot apply to its values. "
                "Use the class that it derives from, and change the values yourself."
            )
        state, is_miscounted, is_sharded = self._whole_state(sync.SAMPLES)
        deferred, sums = state.deferred_rows(), state.sums.cpu()
        if without_id := int(sums[SCORED] + sums[NO_REFERENCE] + deferred.flags[~deferred.has_id].count_nonzero()):
            raise ValueError(
                f"`{method}()` needs each row's id, and {count_rows(without_id)} came without one. "
                "Pass `sample_ids` with every batch, such as each row's index in the data set."
            )
        add_shards = self._add_shards if is_sharded else lambda work, size: work(0, 1)
        samples = Samples.of(self.scorer, deferred, self._device, add_shards)
        self._check_loaded(is_miscounted)
        self._state.computed_counts = (sums + samples.sums)[:COUNTERS].tolist()
        evaluate.report_sums(self.scorer, (sums + samples.sums).tolist(), needs_data=True)
        return samples
