"""What BLEU and ROUGE share: statistics made by a recipe, and a way through one kernel for short rows of ids."""

import abc
import functools
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.functional.scorer import Measured, TextScorer
from tgmetrics_gpu.inputs import SampleOptions, Selection
from tgmetrics_gpu.inputs.short import short_ids
from tgmetrics_gpu.inputs.units import IDS
from tgmetrics_gpu.kernels.constants import SHORT_KEYS, UNION
from tgmetrics_gpu.ops.backends import uses_triton
from tgmetrics_gpu.ops.overlap import Recipe
from tgmetrics_gpu.ops.pack import PackRule
from tgmetrics_gpu.ops.short import ShortIds


class OverlapScorer(TextScorer):
    zero_without_reference = True

    @abc.abstractmethod
    def make_recipe(self) -> Recipe: ...

    @functools.cached_property
    def recipe(self) -> Recipe:
        return self.make_recipe()

    def compares_ids_as_they_are(self) -> bool:
        return True

    @functools.cached_property
    def _short_rule(self) -> PackRule | None:
        """How short rows are packed, if one kernel can follow the recipe."""
        recipe, reader = self.recipe, self.reader
        fits = max(len(recipe.orders), recipe.last) <= SHORT_KEYS and UNION not in recipe.orders
        rule = PackRule(reader.eos, reader.pad + reader.ignore, reader.keep_eos, False)
        return rule if fits and self.compares_ids_as_they_are() else None

    def _short(self, preds: Any, target: Any, options: SampleOptions, device: torch.device) -> ShortIds | None:
        if self._short_rule is None or not uses_triton(self.backend, device):
            return None
        return short_ids(self.reader, preds, target, options, device)

    def add_ids(self, sums: Tensor, preds: Any, target: Any, options: SampleOptions) -> bool:
        if (ids := self._short(preds, target, options, sums.device)) is None:
            return False
        ops.score_short(ids, self._short_rule, self.recipe, sums, self.backend)  # type: ignore[arg-type]
        return True

    def measure(self, preds: Any, target: Any, options: SampleOptions, home: torch.device) -> Measured:
        if not isinstance(preds, Tensor) or (ids := self._short(preds, target, options, preds.device)) is None:
            return super().measure(preds, target, options, home)
        table = torch.empty(preds.shape[0], 1 + self.size, dtype=torch.int64, device=preds.device)
        ops.score_short(ids, self._short_rule, self.recipe, table, self.backend)  # type: ignore[arg-type]
        mask = None if ids.sample_mask is None else ids.sample_mask.bool()
        return Measured(table[:, 0], table[:, 1:], None, Selection(mask, None, ids.group), IDS)
