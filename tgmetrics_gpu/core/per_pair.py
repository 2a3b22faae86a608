"""The scorer of a metric that is one primitive on pairs of texts. `ops/per_pair.py` says what that gives."""

from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.core.scorer import FusedScorer
from tgmetrics_gpu.inputs import Batch
from tgmetrics_gpu.ops.per_pair import PairSpec
from tgmetrics_gpu.ops.sums import RowsOrNothing


class PairScorer(FusedScorer):
    spec: PairSpec
    """A class variable or a property, so that pickles leave it out."""

    def own_settings(self) -> dict[str, Any]:
        return {}

    def score(self, batch: Batch, sums: Tensor | None) -> RowsOrNothing:
        batch, spec = batch.without_waiting(), self.spec
        preds, refs = batch.tokens()
        flags = ops.merge_flags(self.backend, preds.flags, refs.flags, torch.ones_like(refs.flags), batch.selection)
        values = spec.primitive(self.backend, batch.pairs, *[spec.order] * bool(spec.order))
        return ops.finish_pairs(self.backend, flags, values, refs.rows.lengths, spec.real, sums)
