"""What BLEU and ROUGE share: statistics made by a recipe, and a way past the reader for padded ids on a GPU."""

import abc
import functools
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.functional.scorer import Measured, TextScorer
from tgmetrics_gpu.inputs import SampleOptions, Selection
from tgmetrics_gpu.inputs.padded import padded_ids
from tgmetrics_gpu.inputs.sharing import is_sharing
from tgmetrics_gpu.inputs.units import IDS
from tgmetrics_gpu.kernels.constants import SHORT_WIDTH, UNION
from tgmetrics_gpu.ops.backends import uses_triton
from tgmetrics_gpu.ops.overlap import Recipe
from tgmetrics_gpu.ops.pack import PackRule
from tgmetrics_gpu.ops.padded import PaddedIds


class OverlapScorer(TextScorer):
    zero_without_reference = True

    @abc.abstractmethod
    def make_recipe(self) -> Recipe: ...

    @functools.cached_property
    def recipe(self) -> Recipe:
        return self.make_recipe()

    def __getstate__(self) -> dict[str, Any]:
        """What is derived stays out of pickles, which later releases must open."""
        return {name: value for name, value in self.__dict__.items() if name not in ("recipe", "_rule")}

    def compares_ids_as_they_are(self) -> bool:
        return True

    @functools.cached_property
    def _rule(self) -> PackRule | None:
        """How padded ids are packed, if nothing else has to be done to them."""
        reader, plain = self.reader, self.compares_ids_as_they_are() and UNION not in self.recipe.orders
        return PackRule(reader.eos, reader.pad + reader.ignore, reader.keep_eos, False) if plain else None

    def _padded(self, preds: Any, target: Any, options: SampleOptions, device: torch.device) -> PaddedIds | None:
        if self._rule is None or not uses_triton(self.backend, device):
            return None
        ids = padded_ids(self.reader, preds, target, options, device)
        # Long rows are packed in memory, which the reader does once for a whole collection.
        return None if ids is not None and is_sharing() and ids.width > SHORT_WIDTH else ids

    def add_ids(self, sums: Tensor, preds: Any, target: Any, options: SampleOptions) -> bool:
        if (ids := self._padded(preds, target, options, sums.device)) is None:
            return False
        ops.score_padded(ids, self._rule, self.recipe, sums, self.backend)  # type: ignore[arg-type]
        return True

    def measure(self, preds: Any, target: Any, options: SampleOptions, home: torch.device) -> Measured:
        if not isinstance(preds, Tensor) or (ids := self._padded(preds, target, options, preds.device)) is None:
            return super().measure(preds, target, options, home)
        table = torch.empty(preds.shape[0], 1 + self.size, dtype=torch.int64, device=preds.device)
        ops.score_padded(ids, self._rule, self.recipe, table, self.backend)  # type: ignore[arg-type]
        mask = None if ids.sample_mask is None else ids.sample_mask.bool()
        return Measured(table[:, 0], table[:, 1:], None, Selection(mask, None, ids.group), IDS)
