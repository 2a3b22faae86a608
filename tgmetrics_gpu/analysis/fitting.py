"""Fitting the Q-score's weights to human ratings."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from typing_extensions import Unpack

from tgmetrics_gpu import _checks
from tgmetrics_gpu._options import lists_options
from tgmetrics_gpu.analysis.correlation import mean_ratings, scipy_module
from tgmetrics_gpu.core.scorer import make_scorer
from tgmetrics_gpu.functional._q_score.scorer import QOptions, QScorer, answerability
from tgmetrics_gpu.inputs import InputOptions
from tgmetrics_gpu.kernels.constants import SCORED
from tgmetrics_gpu.text import word_classes

_MIN_ROWS = 5


@dataclasses.dataclass(frozen=True)
class QScoreFit:
    """Pass `weights` and `delta` to `QScore`, with the options that the fit was given."""

    weights: tuple[float, ...]
    delta: float
    held_out: float
    """Pearson's r on the rows that the fit did not see."""
    held_out_default: float
    """The same with the default weights, or with those that were given."""
    held_out_base: float
    """The same for the base metric alone."""
    fitted: float
    """Pearson's r on the rows that it saw."""
    held_out_rows: tuple[int, ...] = dataclasses.field(repr=False)


def _pearson(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) > 1e-12 else 0.0


def _split(means: np.ndarray, usable: np.ndarray, held_out: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit on, and those to test on."""
    rows = np.random.default_rng(_checks.integer("seed", seed, least=0)).permutation(np.flatnonzero(usable))
    test, train = np.split(rows, [round(len(rows) * _checks.real("held_out", held_out, positive=True, most=1))])
    if min(len(test), len(train)) < _MIN_ROWS or not (np.ptp(means[test]) and np.ptp(means[train])):
        raise ValueError(
            f"The fit and its test each need at least {_MIN_ROWS} rated rows whose ratings differ, "
            f"got {len(train)} and {len(test)}. Pass more rows, or another `held_out`."
        )
    return train, test


def _maximise(objective: Callable[[np.ndarray], float], default: np.ndarray) -> np.ndarray:
    """The best point: four weights that sum to 1, then delta."""
    minimize = scipy_module("optimize").minimize
    limits = {"bounds": [(0, 1)] * 5, "constraints": {"type": "eq", "fun": lambda point: point[:4].sum() - 1}}
    # The objective is not convex, so the search starts from the default, and from points that each favour one class.
    starts = [default, *(np.r_[0.1 + 0.6 * one_hot, 0.5] for one_hot in np.eye(4))]
    ends = [minimize(lambda point: -objective(point), start, method="SLSQP", **limits).x for start in starts]
    best = max((point.clip(0, 1) for point in [default, *ends]), key=objective)
    best[:4] /= best[:4].sum()
    return best


class _Arguments(QOptions, InputOptions): ...


@lists_options
def fit_q_score(
    preds: Any,
    target: Any,
    ratings: Sequence[Any],
    *,
    held_out: float = 0.3,
    seed: int = 0,
    **options: Unpack[_Arguments],
) -> QScoreFit:
    """The weights and delta that maximise Pearson's r with the ratings.

    Args:
        ratings: For each row a number, a list of numbers to average, or None.
        held_out: The fraction of rated rows that is held out to evaluate the fit.
        seed: The random seed of that split.
        **options: Those of `QScore`, such as `base` and `variant`.
    """
    scorer = make_scorer(QScorer, options, fit_q_score)
    parts = scorer.parts(scorer.reader.read(preds, target, {}, torch.get_default_device()))
    means = mean_ratings(ratings)
    word_classes.check_all_listed(int(parts.unlisted.sum()))
    if len(means) != len(parts.classes):
        raise ValueError(f"`ratings` must have an entry for each of {len(parts.classes)} rows, got {len(means)}.")
    usable = ~np.isnan(means) & (parts.flags.cpu().numpy() & (1 << SCORED) != 0)
    train, test = _split(means, usable, held_out, seed)
    classes, base = parts.classes.cpu(), parts.base_scores.double().cpu().numpy()

    def agreement(point: Any, rows: np.ndarray) -> float:
        mixed = answerability(classes, list(map(float, point[:4]))).numpy()
        return _pearson((point[4] * mixed + (1 - point[4]) * base)[rows], means[rows])

    default = np.array([*scorer.weights, scorer.delta])
    best = _maximise(lambda point: agreement(point, train), default)
    return QScoreFit(
        weights=tuple(best[:4].tolist()),
        delta=float(best[4]),
        held_out=agreement(best, test),
        held_out_default=agreement(default, test),
        held_out_base=_pearson(base[test], means[test]),
        fitted=agreement(best, train),
        held_out_rows=tuple(sorted(test.tolist())),
    )
