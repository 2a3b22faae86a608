"""Fitting the Q-score's weights to human ratings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu.analysis.correlation import mean_ratings, scipy_module
from tgmetrics_gpu.functional import answerability
from tgmetrics_gpu.functional._q_score import QScorer
from tgmetrics_gpu.functional.registry import make_scorer
from tgmetrics_gpu.inputs import Note

_FEWEST_ROWS = 5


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


def fit_q_score(
    preds: Any, target: Any, ratings: Sequence[Any], *, held_out: float = 0.3, seed: int = 0, **options: Any
) -> QScoreFit:
    """The weights and delta that maximise Pearson's r with the ratings.

    Args:
        ratings: For each row a number, a list of numbers to average, or None.
        held_out: The share of rated rows that is kept out of the fit, to measure it.
        seed: Of that split.
        **options: Those of `QScore`, such as `base` and `variant`.
    """
    scorer, minimize = make_scorer("q_score", **options), scipy_module("optimize").minimize
    assert isinstance(scorer, QScorer)
    parts, means = scorer.parts(preds, target, {}, torch.get_default_device()), mean_ratings(ratings)
    scorer.check([0] * 6 + [int(parts.unlisted.sum())])
    if len(means) != len(parts.classes):
        raise ValueError(f"`ratings` must have an entry for each of {len(parts.classes)} rows, got {len(means)}.")
    usable = ~np.isnan(means) & (parts.base.flags.cpu().numpy() & (1 << Note.SCORED) != 0)
    rows = np.random.default_rng(_checks.integer("seed", seed, least=0)).permutation(np.flatnonzero(usable))
    test, train = np.split(rows, [round(len(rows) * _checks.real("held_out", held_out, positive=True, most=1))])
    if min(len(test), len(train)) < _FEWEST_ROWS or not (np.ptp(means[test]) and np.ptp(means[train])):
        raise ValueError(
            f"The fit and its test each need at least {_FEWEST_ROWS} rated rows whose ratings differ, "
            f"got {len(train)} and {len(test)}. Pass more rows, or another `held_out`."
        )
    classes, base = parts.classes.cpu(), parts.base_scores.double().cpu().numpy()

    def agreement(point: Any, among: np.ndarray) -> float:
        mixed = answerability.mixed(classes, list(map(float, point[:4]))).numpy()
        return _pearson((point[4] * mixed + (1 - point[4]) * base)[among], means[among])

    # The objective is not convex, so the search starts from the default, and from each class in the lead.
    default = np.array([*scorer.weights, scorer.delta])
    limits = {"bounds": [(0, 1)] * 5, "constraints": {"type": "eq", "fun": lambda point: point[:4].sum() - 1}}
    starts = [default, *(np.r_[0.1 + 0.6 * lead, 0.5] for lead in np.eye(4))]
    ends = [minimize(lambda point: -agreement(point, train), start, method="SLSQP", **limits).x for start in starts]
    best = max((point.clip(0, 1) for point in [default, *ends]), key=lambda point: agreement(point, train))
    best[:4] /= best[:4].sum()
    on_test = agreement(best, test), agreement(default, test), _pearson(base[test], means[test])
    return QScoreFit(
        tuple(best[:4].tolist()), float(best[4]), *on_test, agreement(best, train), tuple(sorted(test.tolist()))
    )
