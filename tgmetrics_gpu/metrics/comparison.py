"""`compare`: whether one system's score beats another's on the same rows."""

from collections import Counter

import numpy as np
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu.core import resampling
from tgmetrics_gpu.core.evaluate import host_values
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.core.samples import Samples, bootstrap_options
from tgmetrics_gpu.core.signature import all_settings
from tgmetrics_gpu.kernels.constants import SCORED
from tgmetrics_gpu.metrics.base import ScoreMetric

_SHOWN_IDS = 5


def _check_settings(a: ScoreMetric, b: ScoreMetric) -> None:
    for name, metric in (("a", a), ("b", b)):
        if not isinstance(metric, ScoreMetric):
            raise TypeError(f"`{name}` must be a metric object, such as `tg.BLEUScore()`, got {_checks.show(metric)}.")
    if a.scorer.name != b.scorer.name:
        raise ValueError(
            f"`compare` needs one metric on both sides, but `a` is {a.scorer.name} and `b` {b.scorer.name}."
        )
    of_a, of_b = (all_settings(each.scorer) | {"output": each.output} for each in (a, b))
    if names := [name for name in of_a | of_b if of_a.get(name) != of_b.get(name)]:
        found = (f"`{name}` is {of_a.get(name, 'unset')} in `a` and {of_b.get(name, 'unset')} in `b`" for name in names)
        advice = " For models with different tokenizers, pass decoded strings." * ("tokenizer" in names)
        raise ValueError(f"`compare` needs the same settings, but {'; '.join(found)}.{advice}")
    if len(keys := a.scorer.keys) > 1 and a.output is None:
        raise ValueError(
            f"`compare` needs one result, but {a.scorer.name} gives {', '.join(keys)}. "
            f"Pick one when you make the metrics, such as with `output={keys[-1]!r}`."
        )


def _listed(ids: list[str]) -> str:
    return ", ".join(ids[:_SHOWN_IDS] + ["..."] * (len(ids) > _SHOWN_IDS))


def _check_ids(a: Tensor, b: Tensor) -> None:
    if a.equal(b):
        return
    of_a, of_b, found = Counter(a.tolist()), Counter(b.tolist()), []
    for name, extra in (("a", of_a - of_b), ("b", of_b - of_a)):
        if ids := list(map(str, extra)):
            found.append(f"`{name}` has {count_rows(extra.total())} that the other lacks (ids: {_listed(ids)})")
    raise ValueError(
        f"`compare` needs the same `sample_ids` in both metrics, but {', and '.join(found)}. "
        "Score the same rows with both, with the same `sample_mask` and `num_return_sequences`."
    )


def _check_references(a: Samples, b: Samples) -> None:
    differs = (a.references != b.references) & (a.references != 0) & (b.references != 0)
    if ids := list(map(str, a.ids[differs].unique().tolist())):
        raise ValueError(
            "`compare` pairs rows by their `sample_ids`, but `a` and `b` have other references for the ids "
            f"{_listed(ids)}. Number the rows by the data set, and score both against the same references."
        )


@outside_compile
def compare(
    a: ScoreMetric, b: ScoreMetric, confidence: float = 0.95, resamples: int = 1000, seed: int = 12345
) -> dict[str, float]:
    """A paired bootstrap test of two metrics with the same settings, one result and the same `sample_ids`.

    Every rank must call it, and gets the same result. Neither state changes.

    Returns:
        A dict with the `difference` of the scores, a minus b; the `low` and `high` end of its interval; a two-sided
        `p_value`, as in a sweep; and a's `wins`, `ties` and `losses` in rows. Where lower is better, the lower wins.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> a, b, refs = tg.WordErrorRate(), tg.WordErrorRate(), ["a cat", "a dog"]
        >>> a.update(["a cat", "the dog"], refs, sample_ids=[0, 1])
        >>> b.update(["the cat", "the dog"], refs, sample_ids=[0, 1])
        >>> found = tg.compare(a, b)
        >>> found["difference"], found["wins"], found["ties"], found["losses"]
        (-0.25, 1, 1, 0)
    """
    confidence, resamples, seed = bootstrap_options(confidence, resamples, seed)
    _check_settings(a, b)
    sides = a._samples("compare"), b._samples("compare")
    _check_ids(sides[0].ids, sides[1].ids)
    if not all(side.sums[SCORED] for side in sides):
        raise ValueError("`compare` got a metric with no scored row. Call `update` first, with `sample_ids`.")
    if a._state.unit != b._state.unit:
        raise ValueError(f"`compare` needs one unit, but `a` scored {a._state.unit} and `b` {b._state.unit}.")
    _check_references(*sides)

    column = a.scorer.keys.index(a.output) if a.output else 0
    of_a, of_b = (
        np.append(host_values(side.scorer, side.sums).numpy()[column], side.resampled_values(resamples, seed)[column])
        for side in sides
    )
    with np.errstate(invalid="ignore"):  # Two infinite perplexities differ by NaN.
        gaps = of_a.astype(np.float64) - of_b
    low, high = resampling.interval(gaps[1:], confidence)
    is_scored = (sides[0].rows[:, 0] & sides[1].rows[:, 0]).bool()
    rows_a, rows_b = (side.row_values()[column, is_scored] * (1 if a.higher_is_better else -1) for side in sides)
    wins, losses = int((rows_a > rows_b).sum()), int((rows_a < rows_b).sum())
    p_value = resampling.p_value(of_a, of_b, len(sides[0].ids[is_scored].unique()))
    counts = {"wins": wins, "ties": len(rows_a) - wins - losses, "losses": losses}
    return {"difference": float(gaps[0]), "low": low, "high": high, "p_value": p_value, **counts}
