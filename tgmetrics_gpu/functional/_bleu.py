"""BLEU (Papineni et al. 2002), as sacrebleu computes it."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.functional.evaluate import evaluate_text
from tgmetrics_gpu.functional.overlap import OverlapScorer
from tgmetrics_gpu.inputs import Batch, InputOptions, Options, Reader
from tgmetrics_gpu.kernels.constants import BLEU, MAX_ORDER
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.overlap import Recipe

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SMOOTH_VALUES = {"exp": None, "none": None, "floor": 0.1, "add-k": 1.0}


def _check_weights(weights: Any, n_gram: int) -> tuple[float, ...]:
    if weights is None:
        return (1 / n_gram,) * n_gram
    if isinstance(weights, Tensor | np.ndarray):
        weights = weights.tolist()
    if not isinstance(weights, list | tuple):
        raise TypeError(f"`weights` must be a list of {n_gram} numbers, got {_checks.show(weights)}.")
    if len(weights) != n_gram:
        raise ValueError(
            f"`weights` must have one number for each order, and `n_gram` is {n_gram}, got {len(weights)}. "
            f"Pass `n_gram={len(weights)}` to use these."
        )
    checked = tuple(_checks.real("weights", weight, positive=False) for weight in weights)
    if not any(checked):
        raise ValueError(f"`weights` must have a number above 0, got {list(weights)}.")
    return checked


class BleuScorer(OverlapScorer):
    """Statistics: the prediction's length, the nearest reference's, then matches and n-grams by order."""

    name = "bleu"

    def __init__(
        self,
        options: InputOptions,
        n_gram: int,
        weights: Sequence[float] | None,
        smooth_method: str,
        smooth_value: float | None,
        effective_order: bool | None,
    ) -> None:
        super().__init__(Reader(options))
        self.n_gram = _checks.integer("n_gram", n_gram, least=1, most=MAX_ORDER)
        self.weights = _check_weights(weights, self.n_gram)
        self.smooth_method = _checks.choice("smooth_method", smooth_method, _SMOOTH_VALUES)
        self.smooth_value = _SMOOTH_VALUES[smooth_method]
        if smooth_value is not None:
            if self.smooth_value is None:
                raise ValueError(
                    f"`smooth_value` belongs to `smooth_method` 'floor' or 'add-k', got it with {smooth_method!r}."
                )
            self.smooth_value = _checks.real("smooth_value", smooth_value, positive=False)
        self.effective_order = None if effective_order is None else _checks.flag("effective_order", effective_order)
        self.size = 2 + 2 * self.n_gram

    def own_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"n_gram": self.n_gram}
        if self.weights != _check_weights(None, self.n_gram):
            settings["weights"] = self.weights
        value = "" if self.smooth_value is None else f"[{self.smooth_value}]"
        return {**settings, "smooth": self.smooth_method + value, "eff": bool(self.effective_order)}

    def make_recipe(self) -> Recipe:
        return Recipe.of(BLEU, range(1, self.n_gram + 1))

    def statistics(self, batch: Batch) -> Tensor:
        return ops.overlap_statistics(batch.pairs, [], self.recipe, self.backend)

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        length, nearest, matches, ngrams = fixed.real(sums).split([1, 1, self.n_gram, self.n_gram], -1)
        any_match = matches[..., :1] > 0
        if self.smooth_method == "add-k":
            extra = fixed.real(torch.arange(self.n_gram, device=sums.device) > 0) * (self.smooth_value or 0.0)
            matches, ngrams = matches + extra, ngrams + extra
        elif self.smooth_method == "exp":
            matches = torch.where(matches > 0, matches, 0.5 ** fixed.real((matches == 0).cumsum(-1)))
        elif self.smooth_method == "floor":
            matches = torch.where(matches > 0, matches, self.smooth_value or 0.0)

        # An order with no n-grams has precision 0. Effective order shares its weight among the others.
        logs = fixed.ratio(matches, ngrams).log()
        effective = per_sample if self.effective_order is None else self.effective_order
        if effective:
            logs = logs.masked_fill(ngrams == 0, 0)
        mean = self._weighted_sum(logs)
        if effective:
            used = self._weighted_sum(fixed.real(ngrams > 0))
            mean, any_match = mean * sum(self.weights) / used, any_match & (used > 0)
        brevity = (1 - nearest / length).clamp(max=0)
        return torch.where(any_match, (mean + brevity).exp(), 0)

    def host_formula(self, sums: list[int], rows: int) -> list[float] | None:
        """Only where every order has a match, as in any real corpus, so that there is nothing to smooth."""
        (length, nearest), matches, ngrams = sums[:2], sums[2 : 2 + self.n_gram], sums[2 + self.n_gram :]
        if self.smooth_method == "add-k" or not all(matches):
            return None
        mean = sum(w * math.log(hits / count) for w, hits, count in zip(self.weights, matches, ngrams, strict=True))
        return [math.exp(mean + min(1 - nearest / length, 0))]

    def _weighted_sum(self, by_order: Tensor) -> Tensor:
        # Order by order: the sum's order is fixed, a weight of 0 hides a logarithm of 0, and nothing is uploaded.
        terms = [by_order[..., n, None] * weight for n, weight in enumerate(self.weights) if weight]
        return sum(terms[1:], terms[0])


def bleu(
    preds: Any,
    target: Any,
    *,
    n_gram: int = 4,
    weights: Sequence[float] | None = None,
    smooth_method: str = "exp",
    smooth_value: float | None = None,
    effective_order: bool | None = None,
    reduction: str = "corpus",
    **options: "Unpack[Options]",
) -> Tensor:
    """BLEU from 0 to 1, equal to sacrebleu's divided by 100.

    Args:
        preds: `[B, L]` token ids, or a list of rows or strings. An empty one scores 0.
        target: `[B, L']` or `[B, R, L']` token ids, or a list with each row's reference or references.
        n_gram: The highest order.
        weights: One for each order, used as given. Uniform by default.
        smooth_method: What an order without a match gets: `exp`, `floor`, `add-k` or `none`.
        smooth_value: The floor (0.1), or k (1).
        effective_order: Leave out the orders that a short prediction has no n-grams of, and share their
            weight among the others. By default on per sample and off per corpus.
        reduction: `corpus` for one score, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> bleu([[1, 2, 3, 4, 9]], [[1, 2, 3, 4, 5]])
        tensor(0.6687)
    """
    settings = (n_gram, weights, smooth_method, smooth_value, effective_order)
    return evaluate_text(bleu, BleuScorer, settings, preds, target, options, reduction)
