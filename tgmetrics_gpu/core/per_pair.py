"""The scorer of a metric that is one primitive on pairs of texts. `ops/per_pair.py` says what that gives."""

from typing import Any

from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.core.scorer import FusedScorer
from tgmetrics_gpu.inputs import Batch
from tgmetrics_gpu.ops.per_pair import PairSpec
from tgmetrics_gpu.ops.sums import RowsOrNothing


class PairScorer(FusedScorer):
    scores_empty_references = True
    spec: PairSpec
    """A class variable or a property, so that pickles leave it out."""

    def own_settings(self) -> dict[str, Any]:
        return {}

    def score(self, batch: Batch, sums: Tensor | None) -> RowsOrNothing:
        return ops.score_pairs(self.backend, batch, self.spec, sums)
