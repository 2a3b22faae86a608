"""BLEU (Papineni et al. 2002), as sacrebleu computes it."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, OverlapScorer, evaluate_function, register
from tgmetrics_gpu.inputs import InputOptions, Reader, Texts
from tgmetrics_gpu.kernels.constants import ADD_K, EXP, FLOOR, MAX_ORDER, NO_SMOOTHING
from tgmetrics_gpu.ops.formulas import BleuFormula, bleu_formula, bleu_of_row
from tgmetrics_gpu.ops.overlap import OverlapSpec

# Each method's code, and its default `smooth_value` if it takes one.
_SMOOTHING = {"exp": (EXP, None), "none": (NO_SMOOTHING, None), "floor": (FLOOR, 0.1), "add-k": (ADD_K, 1.0)}


class BleuOptions(TypedDict, total=False):
    n_gram: Annotated[int, Default(4)]
    weights: Annotated[Sequence[float] | None, Default(None)]
    smooth_method: Annotated[Literal["exp", "none", "floor", "add-k"], Default("exp")]
    smooth_value: Annotated[float | None, Default(None)]
    effective_order: Annotated[bool | None, Default(None)]


class _Arguments(BleuOptions, FunctionOptions): ...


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


@register("bleu")
class BleuScorer(OverlapScorer):
    """Statistics: the prediction's length, the nearest reference's, then matches and n-grams by order."""

    name, own_options = "bleu", BleuOptions

    def __init__(self, inputs: InputOptions, own: BleuOptions) -> None:
        super().__init__(Reader(inputs))
        self.n_gram = _checks.integer("n_gram", own["n_gram"], least=1, most=MAX_ORDER)
        self.weights = _check_weights(own["weights"], self.n_gram)
        self.smooth_method = _checks.choice("smooth_method", own["smooth_method"], _SMOOTHING)
        self.smooth_value = _SMOOTHING[self.smooth_method][1]
        smooth_value, effective_order = own["smooth_value"], own["effective_order"]
        if smooth_value is not None:
            if self.smooth_value is None:
                raise ValueError(
                    f"`smooth_value` belongs to `smooth_method` 'floor' or 'add-k', got it with {self.smooth_method!r}."
                )
            self.smooth_value = _checks.real("smooth_value", smooth_value, positive=False)
        self.effective_order = None if effective_order is None else _checks.flag("effective_order", effective_order)
        self.size = 2 + 2 * self.n_gram

    @classmethod
    def options_for(cls, short_name: str) -> dict[str, Any] | None:
        return {"n_gram": int(found[1])} if (found := re.fullmatch(r"bleu([1-9])", short_name)) else None

    def own_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"n_gram": self.n_gram}
        if self.weights != _check_weights(None, self.n_gram):
            settings["weights"] = self.weights
        value = "" if self.smooth_value is None else f"[{self.smooth_value}]"
        return {**settings, "smooth": self.smooth_method + value, "eff": bool(self.effective_order)}

    def make_spec(self) -> OverlapSpec:
        return OverlapSpec.bleu(self.n_gram)

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        """As sacrebleu reports them, so the precisions are smoothed."""
        length, nearest, *counts = sums
        precisions, halved = [], 1.0
        for order, (matches, ngrams) in enumerate(zip(counts[: self.n_gram], counts[self.n_gram :], strict=True)):
            extra = self.smooth_value or 0.0 if self.smooth_method == "add-k" and order else 0.0
            found = matches + extra
            if not found:
                halved /= 2
                found = {"exp": halved, "floor": self.smooth_value or 0.0}.get(self.smooth_method, 0.0)
            precisions.append(found / (ngrams + extra) if counts[0] and ngrams + extra else 0.0)
        return {
            "precisions": precisions,
            "brevity_penalty": 1.0 if length >= nearest else math.exp(1 - nearest / length) if length else 0.0,
            "length_ratio": length / nearest if nearest else 0.0,
            "pred_length": length,
            "target_length": nearest,
        }

    def formula_for(self, per_sample: bool) -> BleuFormula:
        effective_order = per_sample if self.effective_order is None else self.effective_order
        return BleuFormula(self.weights, _SMOOTHING[self.smooth_method][0], self.smooth_value or 0.0, effective_order)

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        return bleu_formula(sums, self.formula_for(per_sample))

    def fused_formula(self, statistics: Tensor, count: Tensor | None) -> Tensor:
        return ops.bleu_scores(self.backend, statistics, self.formula_for(count is None))

    def host_formula(self, sums: list[int], rows: int) -> list[float]:
        return [bleu_of_row(sums, *self.formula_for(False))]


@lists_options
def bleu(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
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
    return evaluate_function(bleu, BleuScorer, preds, target, options)
