"""Per-sample scores of several metrics, as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu import _registry
from tgmetrics_gpu._checks import show
from tgmetrics_gpu.core import NgramTable, Scorer
from tgmetrics_gpu.core.evaluate import score_each_row
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.core.scorer import make_scorer

Metrics = Sequence[str] | Mapping[str, Any]
_Q_BASES = ("bleu1", "bleu2", "bleu3", "bleu4", "rougeL", "meteor")
# The names that users may give, in lower case, each with the metric and the options that it stands for.
_SHORT_NAMES: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, {}) for name in _registry.METRICS},
    **{f"bleu{n}": ("bleu", {"n_gram": n}) for n in range(1, 10)},
    **{f"rouge{kind}".lower(): ("rouge", {"rouge_keys": f"rouge{kind}"}) for kind in [*range(1, 10), "L", "Lsum"]},
    **{f"q{mark}{base}".lower(): ("q_score", {"base": base}) for mark in "_-" for base in _Q_BASES},
    "qscore": ("q_score", {}),
    "bertscore": ("bert_score", {}),
}


def scorer_by_name(name: str, options: Mapping[str, Any]) -> Scorer:
    """From a metric's name, or a short one such as `bleu1`, `rougeL` or `q_bleu1`."""
    if not isinstance(name, str):
        raise TypeError(
            f"A list of `metrics` must hold names, got {show(name)}. Pass a dict, such as {{'mine': metric}}."
        )
    if name.lower() not in _SHORT_NAMES:
        names = ", ".join(_registry.METRICS)
        raise ValueError(f"A metric must be one of {names}, or such as bleu1, rougeL or q_bleu1, got {name!r}.")
    metric, implied = _SHORT_NAMES[name.lower()]
    if isinstance(table := options.get("table"), str):
        options = {**options, "table": NgramTable.load(table)}
    return make_scorer(_registry.scorer_type(metric), {**implied, **options})


def _by_scorer(scorer: Scorer, output: str | None, preds: Any, target: Any) -> Any:
    result, scored = score_each_row(scorer, preds, target, output, torch.get_default_device())
    if unscored := scored.count(False):
        raise ValueError(
            f"{count_rows(unscored)} had no reference for {scorer.name}, and would count as 0. Leave such rows out."
        )
    return result


def _result(name: str, metric: Any, preds: Any, target: Any) -> Any:
    """One metric's per-row scores, or a dict of them if it has several results."""
    if isinstance(metric, Mapping | Scorer):
        return _by_scorer(metric if isinstance(metric, Scorer) else scorer_by_name(name, metric), None, preds, target)
    if isinstance(getattr(metric, "scorer", None), Scorer):
        return _by_scorer(metric.scorer, metric.output, preds, target)
    if callable(metric):
        return metric(preds, target)
    raise TypeError(f"`metrics[{name!r}]` must be options, a metric or a function, got {show(metric)}.")


def sample_scores(preds: Any, target: Any, metrics: Metrics) -> dict[str, np.ndarray]:
    """Each metric's value for each row. For a metric with several results, precision and recall are left out.

    Args:
        preds: All the predictions, in any form that the metrics take.
        target: Their references.
        metrics: Names such as `chrf`, `bleu1`, `rougeL` or `q_bleu1`; or a dict from a name to its options, to
            one of this library's metric objects, which is not updated, or to any `f(preds, target)` that gives
            a number for each row.
    """
    if not isinstance(metrics, Mapping):
        metrics = {name: {} for name in ([metrics] if isinstance(metrics, str) else metrics)}
    scores: dict[str, Any] = {}
    for name, metric in metrics.items():
        result = _result(name, metric, preds, target)
        if not isinstance(result, Mapping):
            scores[name] = result
            continue
        shown = {key: value for key, value in result.items() if _registry.is_compared(key)}
        for key, value in shown.items():
            label = name if len(shown) == 1 or key in _registry.METRICS else key
            scores[f"{name}.{key}" if label in scores else label] = value
    arrays = {name: torch.as_tensor(values).detach().cpu().double().numpy() for name, values in scores.items()}
    for name, values in arrays.items():
        if values.shape != (len(preds),):
            raise ValueError(
                f"`metrics[{name!r}]` must give {len(preds)} values, got the shape {list(values.shape)}. "
                "This library's functions need `reduction='none'`."
            )
    return arrays
