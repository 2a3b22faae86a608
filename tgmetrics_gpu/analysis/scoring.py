"""Per-sample scores of several metrics, as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.evaluate import score_each_row
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.functional import registry

Metrics = Sequence[str] | Mapping[str, Any]


def _expand(name: str) -> tuple[str, dict[str, Any]]:
    """A function's name and options from a short name, such as `bleu1`, `rougeL` or `q_bleu1`."""
    if not isinstance(name, str):
        raise TypeError(
            f"A list of `metrics` must hold names, got {show(name)}. Pass a dict, such as {{'mine': metric}}."
        )
    for function, scorer in registry.SCORERS.items():
        if (options := {} if name == function else scorer.options_for(name)) is not None:
            return function, options
    names = ", ".join(registry.SCORERS)
    raise ValueError(f"A metric must be one of {names}, or such as bleu1, rougeL or q_bleu1, got {name!r}.")


def scorer_type(name: str) -> type[Scorer]:
    return registry.SCORERS[_expand(name)[0]]


def _by_scorer(scorer: Scorer, output: str | None, preds: Any, target: Any) -> Any:
    result, scored = score_each_row(scorer, preds, target, output, torch.get_default_device())
    if unscored := scored.count(False):
        raise ValueError(
            f"{count_rows(unscored)} had no reference for {scorer.name}, and would count as 0. Leave such rows out."
        )
    return result


def _result(name: str, metric: Any, preds: Any, target: Any) -> Any:
    """One metric's per-row scores, or a dict of them if it has several results."""
    if isinstance(metric, Mapping):
        function, options = _expand(name)
        return _by_scorer(registry.make_scorer(function, **{**options, **metric}), None, preds, target)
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
        shown = {key: value for key, value in result.items() if registry.is_compared(key)}
        for key, value in shown.items():
            label = name if len(shown) == 1 or key in registry.SCORERS else key
            scores[f"{name}.{key}" if label in scores else label] = value
    arrays = {name: torch.as_tensor(values).detach().cpu().double().numpy() for name, values in scores.items()}
    for name, values in arrays.items():
        if values.shape != (len(preds),):
            raise ValueError(
                f"`metrics[{name!r}]` must give {len(preds)} values, got the shape {list(values.shape)}. "
                "This library's functions need `reduction='none'`."
            )
    return arrays
