"""`per_sample`, `by_group` and `interval`: the scores of rows, groups and resamples, from the kept rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu.core import evaluate, resampling
from tgmetrics_gpu.core.deferred import DeferredRows
from tgmetrics_gpu.core.formulas import Totals
from tgmetrics_gpu.core.scorer import Scorer, apply_formula
from tgmetrics_gpu.kernels.constants import CONFLICTING_ID, COUNTERS, RECORD_LABELS, REFERENCE_HASH_SHIFT, SCORED
from tgmetrics_gpu.ops.rowwise.sums import only_scored

Work = Callable[[int, int], Tensor]
"""`work(shard, shards)` returns one shard's part of a sum."""


def bootstrap_options(confidence: float, resamples: int, seed: int) -> tuple[float, int, int]:
    """The same, checked."""
    if not 0 < _checks.real("confidence", confidence, positive=True) < 1:
        raise ValueError(f"`confidence` must be between 0 and 1, such as 0.95, got {confidence}.")
    return confidence, _checks.integer("resamples", resamples, least=1), _checks.integer("seed", seed, least=0)


def _score_by_corpus(
    scorer: Scorer, deferred: DeferredRows, device: torch.device, add_shards: Callable[[Work, int], Tensor]
) -> tuple[Tensor, Tensor]:
    flags, corpus = deferred.deduplicated(scorer)
    shape = len(flags), 1 + scorer.size

    def work(shard: int, shards: int) -> Tensor:
        rows, table = np.array_split(np.flatnonzero(flags.numpy()), shards)[shard], flags.new_zeros(shape)
        if len(rows):
            scored = evaluate.score_by_corpus(scorer, deferred, corpus, rows, flags, None, device)
            table[torch.from_numpy(rows)] = torch.column_stack(scored).cpu()
        return table.view(-1)

    table = add_shards(work, shape[0] * shape[1]).view(shape)
    return table[:, 0], table[:, 1:]


class Samples(NamedTuple):
    """Each kept row once, in the order of the sample ids, on the CPU."""

    scorer: Scorer
    ids: Tensor
    rows: Tensor
    """`[N, 1 + size]`: whether the row is scored, then its statistics."""
    sums: Tensor
    """The counters and statistics of all rows."""
    references: Tensor
    """A hash of each row's references, or 0 where that is not known."""

    @classmethod
    def of(
        cls, scorer: Scorer, deferred: DeferredRows, device: torch.device, add_shards: Callable[[Work, int], Tensor]
    ) -> "Samples":
        """Rows that need the corpus are scored on `device`, in shards that `add_shards(work, size)` adds up."""
        if deferred.text is None:
            flags = deferred.deduplicated(scorer)[0]
            statistics = only_scored(deferred.statistics, flags)
        else:
            flags, statistics = _score_by_corpus(scorer, deferred, device, add_shards)
        # Leave out repeated rows, which have no flag left but CONFLICTING_ID.
        order = torch.from_numpy(deferred.by_id(np.flatnonzero(flags.numpy() & ~(1 << CONFLICTING_ID))))
        rows = torch.column_stack([flags >> SCORED & 1, statistics])[order]
        references = deferred.table[order, RECORD_LABELS - 1] >> REFERENCE_HASH_SHIFT
        return cls(scorer, deferred.ids[order], rows, evaluate.total(flags, statistics), references)

    def row_values(self) -> Tensor:
        """float32 `[results, N]`."""
        return apply_formula(self.scorer, Totals.of_table(self.rows), per_sample=True)

    def _sums_by(self, groups: Tensor) -> Tensor:
        count = int(groups.max()) + 1 if len(groups) else 0
        return self.rows.new_zeros(count, self.rows.shape[1]).index_add_(0, groups, self.rows)

    def group_values(self, groups: ndarray) -> dict[int, Tensor]:
        """The `[results]` values of each group that has a scored row. `groups` has each row's number."""
        grouped = self._sums_by(torch.from_numpy(groups))
        sums = torch.nn.functional.pad(grouped[:, 1:], (COUNTERS, 0))
        sums[:, SCORED] = grouped[:, 0]
        return {group: evaluate.host_values(self.scorer, row) for group, row in enumerate(sums) if row[SCORED]}

    def resampled_values(self, resamples: int, seed: int) -> ndarray:
        """float32 `[results, resamples]`. Rows that share a sample id are drawn together."""
        sums = resampling.resampled_sums(self._sums_by(self.ids.unique(return_inverse=True)[1]), resamples, seed)
        return apply_formula(self.scorer, Totals.of_table(sums), per_sample=False).numpy()

    def interval(self, confidence: float, resamples: int, seed: int) -> Tensor:
        """float32 `[2, results]`."""
        if not self.sums[SCORED]:
            return evaluate.host_values(self.scorer, self.sums).repeat(2, 1)
        values = self.resampled_values(resamples, seed)
        return torch.from_numpy(np.array([resampling.interval(column, confidence) for column in values], "f").T)
