"""How well metrics agree with human ratings."""

import dataclasses
import importlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._plotting import literal, pyplot
from tgmetrics_gpu._warnings import warn

METHODS = ("pearson", "spearman", "kendall")
_MAX_BATCH_VALUES = 2**21


class Coefficient(NamedTuple):
    """A correlation, and the ends of its bootstrap interval."""

    value: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class Correlation:
    """One metric's coefficients with their bootstrap intervals; or None for each, and the `problem`."""

    rows: int
    pearson: Coefficient | None = None
    spearman: Coefficient | None = None
    kendall: Coefficient | None = None
    """Tau-b."""
    problem: str | None = None


def scipy_module(name: str) -> Any:
    try:
        return importlib.import_module(f"scipy.{name}")
    except ImportError as error:
        raise ImportError("This needs SciPy: `pip install scipy` (the `analysis` extra).") from error


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        values = values.detach().cpu().double().numpy() if isinstance(values, torch.Tensor) else values
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"`{name}` must hold numbers, got {_checks.show(values)}.") from None
    if np.isinf(numbers).any():
        raise ValueError(f"`{name}` must be finite, got {_checks.show(values)}.")
    return numbers


def mean_ratings(ratings: Any) -> np.ndarray:
    """Each row's mean rating, or NaN if it has none. Warns if any row is unrated."""
    if isinstance(ratings, str | Mapping) or not hasattr(ratings, "__len__"):
        raise TypeError(f"`ratings` must be a list with each row's rating or ratings, got {_checks.show(ratings)}.")
    given = [numbers[~np.isnan(numbers)] for numbers in (_numbers("ratings", row) for row in ratings)]
    means = np.array([row.mean() if row.size else np.nan for row in given])
    if unrated := int(np.isnan(means).sum()):
        warn(f"{unrated:,} of {len(means):,} rows have no rating, and are left out.")
    return means


def _coefficients(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Pearson, Spearman and Kendall as `[3, K]`, for the K rows of `x` and `y`. NaN where a row is constant."""
    stats = scipy_module("stats")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        pearson = stats.pearsonr(x, y, axis=1).statistic
        spearman = stats.pearsonr(stats.rankdata(x, axis=1), stats.rankdata(y, axis=1), axis=1).statistic
        return np.stack([pearson, spearman, [stats.kendalltau(*pair).statistic for pair in zip(x, y, strict=True)]])


def _correlate_one(
    scores: np.ndarray, ratings: np.ndarray, resamples: int, confidence: float, seed: int
) -> Correlation:
    rows = len(scores)
    if rows < 3:
        return Correlation(rows, problem=f"a correlation needs at least 3 rated rows, and there are {rows}")
    for name, values in (("rating", ratings), ("score", scores)):
        if np.ptp(values) == 0:
            return Correlation(rows, problem=f"every {name} is {values[0]:.4g}, so there is nothing to correlate")
    rng, step = np.random.default_rng(seed), max(_MAX_BATCH_VALUES // rows, 1)
    draws = (rng.integers(rows, size=(min(step, resamples - i), rows)) for i in range(0, resamples, step))
    point = _coefficients(scores[None], ratings[None])
    spread = np.concatenate([point, *(_coefficients(scores[draw], ratings[draw]) for draw in draws)], 1)
    low, high = np.nanquantile(spread, [(1 - confidence) / 2, (1 + confidence) / 2], axis=1)
    pearson, spearman, kendall = (Coefficient(*row) for row in np.stack([point[:, 0], low, high], 1).tolist())
    return Correlation(rows, pearson, spearman, kendall)


def correlate(
    scores: Mapping[str, Any], ratings: Sequence[Any], *, resamples: int = 1000, confidence: float = 0.95, seed: int = 0
) -> dict[str, Correlation]:
    """Pearson, Spearman and Kendall correlation, with percentile bootstrap intervals over rows.

    Args:
        scores: For each metric's name, a value for each row, as from `sample_scores`.
        ratings: For each row a number, a list of numbers to average, or None.

    Example:
        >>> round(correlate({"mine": [0.1, 0.2, 0.3, 0.9]}, [1, 3, [1, 3], 5])["mine"].spearman.value, 2)
        0.8
    """
    if not isinstance(scores, Mapping):
        raise TypeError(f"`scores` must be a dict from a metric's name to its values, got {_checks.show(scores)}.")
    resamples, seed = _checks.integer("resamples", resamples, least=1), _checks.integer("seed", seed, least=0)
    confidence, means = _checks.real("confidence", confidence, positive=True, most=1), mean_ratings(ratings)
    results, rated = {}, ~np.isnan(means)
    for name, given in scores.items():
        values = _numbers(f"scores[{name!r}]", given)
        if values.shape != means.shape:
            raise ValueError(
                f"`scores[{name!r}]` must have a value for each of {len(means)} ratings, got {list(values.shape)}."
            )
        if np.isnan(values[rated]).any():
            raise ValueError(f"`scores[{name!r}]` is NaN for a row that has a rating. Leave such rows out.")
        results[name] = _correlate_one(values[rated], means[rated], resamples, confidence, seed)
    return results


def plot_correlations(results: Mapping[str, Correlation], ax: Any = None) -> Any:
    """Each metric's three coefficients with their intervals. Returns the figure and axes."""
    if ax is None:
        ax = pyplot().subplots(figsize=(7, 1.4 + 0.55 * len(results)), layout="constrained")[1]
    for shift, method, marker in zip((-0.22, 0, 0.22), METHODS, "osD", strict=True):
        found = [
            (i + shift, *getattr(result, method)) for i, result in enumerate(results.values()) if not result.problem
        ]
        places, values, lows, highs = np.array(found).reshape(-1, 4).T
        (points,) = ax.plot(values, places, marker, markersize=5, label=method.capitalize())
        ax.hlines(places, lows, highs, color=points.get_color())
    labels = [literal(name) + (" (undefined)" if result.problem else "") for name, result in results.items()]
    ax.set_yticks(range(len(results)), labels)
    ax.set(ylim=(len(results) - 0.5, -0.5), xlabel="correlation with human ratings, and its bootstrap interval")
    ax.axvline(0, color="gray", linewidth=0.8)
    ax.grid(axis="x", alpha=0.3)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax.figure, ax
