"""BLEU (Papineni et al. 2002), as sacrebleu computes it."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, OptionTypes, evaluate_function
from tgmetrics_gpu.core.counting import Counting, CountingScorer
from tgmetrics_gpu.core.formulas import Formula, Totals
from tgmetrics_gpu.inputs import InputOptions, Reader, Texts
from tgmetrics_gpu.kernels.constants import MAX_ORDER
from tgmetrics_gpu.ops.rowwise.batch import add_sample
from tgmetrics_gpu.ops.rowwise.rows import scores_step, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Cube,
    Matrix,
    Output,
    Real,
    Row,
    Step,
    Vector,
    exp,
    log,
    maximum,
    minimum,
    ngrams_in,
    ratio,
    read,
    real,
    where,
    write,
    write_score,
    zero,
)
from tgmetrics_gpu.ops.runtime.rows import Pairs

EXP, NO_SMOOTHING, FLOOR, ADD_K = range(4)
# Each method's code, and its default `smooth_value` if it takes one.
_SMOOTHING = {"exp": (EXP, None), "none": (NO_SMOOTHING, None), "floor": (FLOOR, 0.1), "add-k": (ADD_K, 1.0)}
# The statistics: the prediction's length, the nearest reference's, each order's matches, and each order's n-grams.
LENGTH, REF_LENGTH, MATCHES = range(3)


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


class BleuCounts(NamedTuple):
    lengths: Vector
    ref_lengths: Matrix
    references: int
    matches: Cube
    """`[B, 1, orders]`, clipped by all the references together."""


class BleuSettings(NamedTuple):
    orders: int = 3
    weights: tuple[float, ...] = (0.4, 0.0, 0.3)
    all_weights: float = 0.7
    smoothing: int = EXP
    smooth_value: float = 0.0
    effective_order: int = 1


@Step
def _count(backend: str, pairs: Pairs, options: tuple[int]) -> BleuCounts:
    matches = ops.match_ngrams(backend, pairs, 1, options[0], False)
    return BleuCounts(pairs.preds.lengths, pairs.refs.lengths, pairs.refs.lengths.shape[1], matches)


@statistics_step
def _statistics(out: Output, row: Row, counts: BleuCounts, settings: BleuSettings) -> None:
    length, nearest = read(counts.lengths, row), zero(row)
    for reference in range(counts.references):
        other = read(counts.ref_lengths, row, reference)
        distance, least = maximum(other - length, length - other), maximum(nearest - length, length - nearest)
        is_nearer = (nearest == 0) | (distance < least) | ((distance == least) & (other < nearest))
        nearest = where(is_nearer & (other > 0), other, nearest)
    write(out, LENGTH, length)
    write(out, REF_LENGTH, nearest)
    for nth in range(settings.orders):
        write(out, MATCHES + nth, read(counts.matches, row, 0, nth))
        write(out, settings.orders + MATCHES + nth, ngrams_in(length, nth + 1))


@Step
def _smoothed(statistics: Matrix, row: Row, nth: int, last_stand_in: Real, settings: BleuSettings) -> tuple[Real, ...]:
    """An order's matches and n-grams after smoothing, and the last value that stood in for 0 matches under EXP."""
    matches = real(read(statistics, row, MATCHES + nth))
    ngrams = real(read(statistics, row, settings.orders + MATCHES + nth))
    stand_in = where(matches == 0, last_stand_in * 0.5, last_stand_in)
    if settings.smoothing == EXP:
        matches = where(matches == 0, stand_in, matches)
    elif settings.smoothing == FLOOR:
        matches = where(matches == 0, settings.smooth_value, matches)
    elif settings.smoothing == ADD_K:
        added = real(zero(row) + minimum(nth, 1)) * settings.smooth_value  # Unigrams get none.
        matches, ngrams = matches + added, ngrams + added
    return matches, ngrams, stand_in


@Step
def _log_brevity_penalty(statistics: Matrix, row: Row) -> Real:
    return minimum(1 - ratio(read(statistics, row, REF_LENGTH), read(statistics, row, LENGTH)), 0.0)


@Step
def bleu_of(statistics: Matrix, row: Row, settings: BleuSettings) -> Real:
    """The weighted geometric mean of the precisions, times the brevity penalty."""
    log_mean, used_weight, stand_in = real(zero(row)), real(zero(row)), real(zero(row) + 1)
    is_positive = read(statistics, row, MATCHES) > 0
    for nth in range(settings.orders):
        matches, ngrams, stand_in = _smoothed(statistics, row, nth, stand_in, settings)
        weight, precision = real(zero(row)) + read(settings.weights, nth), ratio(matches, ngrams)
        if settings.effective_order != 0:  # An order with no n-grams leaves its weight to the others.
            weight = where(ngrams > 0, weight, 0.0)
        is_positive = is_positive & ((precision > 0) | (weight == 0))
        log_mean += weight * log(where(precision > 0, precision, 1.0))
        used_weight += weight
    if settings.effective_order != 0:
        log_mean = ratio(log_mean * settings.all_weights, used_weight)
    return where(is_positive & (used_weight > 0), exp(log_mean + _log_brevity_penalty(statistics, row)), 0.0)


@scores_step
def _formula(out: Output, row: Row, counts: Totals, settings: BleuSettings) -> None:
    write_score(out, 0, bleu_of(counts.statistics, row, settings))


add_sample(_statistics, _formula)


class BleuScorer(CountingScorer):
    name, options = "bleu", OptionTypes(BleuOptions)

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
        smoothing = _SMOOTHING[self.smooth_method][0], self.smooth_value or 0.0
        of_corpus = BleuSettings(self.n_gram, self.weights, sum(self.weights), *smoothing, int(bool(effective_order)))
        of_row = of_corpus._replace(effective_order=1) if effective_order is None else of_corpus
        self._corpus_formula, self._row_formula = Formula(_formula, of_corpus), Formula(_formula, of_row)
        self.counting = Counting(_count, (self.n_gram,), _statistics, of_corpus)

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        settings: dict[str, Any] = {"n_gram": self.n_gram}
        if self.weights != _check_weights(None, self.n_gram):
            settings["weights"] = self.weights
        value = "" if self.smooth_value is None else f"[{self.smooth_value}]"
        return {**settings, "smooth": self.smooth_method + value, "eff": bool(self.effective_order)}

    def formula(self, per_sample: bool) -> Formula:
        return self._row_formula if per_sample else self._corpus_formula

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        """As sacrebleu reports them, so the precisions are smoothed."""
        length, nearest, precisions, stand_in = sums[LENGTH], sums[REF_LENGTH], [], 1.0
        for nth in range(self.n_gram):
            matches, ngrams, stand_in = _smoothed([sums], 0, nth, stand_in, self._corpus_formula.settings)
            precisions.append(ratio(matches, ngrams) if sums[MATCHES] else 0.0)
        return {
            "precisions": precisions,
            "brevity_penalty": exp(_log_brevity_penalty([sums], 0)) if length or not nearest else 0.0,
            "length_ratio": ratio(length, nearest),
            "pred_length": length,
            "target_length": nearest,
        }


@lists_options
def bleu(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """BLEU from 0 to 1, equal to sacrebleu's divided by 100.

    The brevity penalty uses the reference of the nearest length, and the shorter one on a tie. With no match at all,
    BLEU is 0 whatever the smoothing.

    Args:
        preds: `[B, L]` token ids, or a list of rows or strings. An empty one scores 0.
        target: `[B, L']` or `[B, R, L']` token ids, or a list with each row's reference or references.
        n_gram: The highest order.
        weights: One for each order, used as given; an order of weight 0 has no effect. Uniform by default.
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
