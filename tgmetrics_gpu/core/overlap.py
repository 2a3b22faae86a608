"""What BLEU and ROUGE share: `ops` makes their statistics from a spec, and can add them straight to the sums."""

import abc
import functools
from typing import Any

from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.core.scorer import FusedScorer
from tgmetrics_gpu.inputs import Batch
from tgmetrics_gpu.ops.overlap import OverlapSpec
from tgmetrics_gpu.ops.sums import RowsOrNothing


class OverlapScorer(FusedScorer):
    @abc.abstractmethod
    def make_spec(self) -> OverlapSpec: ...

    @functools.cached_property
    def spec(self) -> OverlapSpec:
        return self.make_spec()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached spec out of pickles, so that its layout can change between releases."""
        return {name: value for name, value in self.__dict__.items() if name != "spec"}

    def score(self, batch: Batch, sums: Tensor | None) -> RowsOrNothing:
        return ops.score_overlap(self.backend, batch, self.spec, sums)
