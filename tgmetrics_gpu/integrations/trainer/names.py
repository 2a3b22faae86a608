"""The names under which metrics are logged, and the parts of those that arithmetic made, such as `100 * metric`."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torchmetrics import Metric, MetricCollection
from torchmetrics.metric import CompositionalMetric

from tgmetrics_gpu import _checks
from tgmetrics_gpu.integrations.trainer import foreign
from tgmetrics_gpu.metrics.base import ScoreMetric

Named = tuple[Any, tuple[str, ...]]
"""A metric, and the logged name of each of its results."""

RECORD_FIELDS = ("id", "prompt", "prediction", "references", "finished", "group")
# What a trainer logs itself.
_LOGGED = ("loss", "runtime", "samples_per_second", "steps_per_second", "model_preparation_time")
_TAKEN = (*_LOGGED, "gen_len", "unfinished", *RECORD_FIELDS)


def parts(metric: Any) -> list[Any]:
    """The metrics from which arithmetic made this one, or else itself."""
    if isinstance(metric, CompositionalMetric):
        return parts(metric.metric_a) + parts(metric.metric_b)
    return [metric] if callable(metric) else []


def combined(metric: Any, result_of: Callable[[Any], Any]) -> Any:
    """A metric's result from those of its parts. Arithmetic on a dict of results applies to each."""
    if not isinstance(metric, CompositionalMetric):
        return result_of(metric) if callable(metric) else metric.cpu() if torch.is_tensor(metric) else metric
    sides = [combined(side, result_of) for side in (metric.metric_a, metric.metric_b) if side is not None]
    if len(sides) == 2 and (keys := next((side for side in sides if isinstance(side, dict)), None)):
        return {key: metric.op(*(side[key] if isinstance(side, dict) else side for side in sides)) for key in keys}
    return metric.op(*sides)


def higher_is_better(metric: Any) -> bool | None:
    """None if that is not known. Arithmetic such as `1 - metric` turns it round."""
    part, *others = parts(metric)
    if others or (higher := getattr(part, "higher_is_better", None)) is None or _keys(part):
        return higher if part is metric else None
    low, high = combined(metric, lambda _: torch.tensor([0.25, 0.5]))
    return bool(high > low) == higher


def _keys(metric: Any) -> tuple[str, ...]:
    """The keys of a metric's results, if it has several."""

    def sample(part: Any) -> Any:
        if not isinstance(part, ScoreMetric):
            return foreign.sample(part)
        return dict.fromkeys(() if part.output else part.scorer.keys, torch.ones(())) or torch.ones(())

    return tuple(result) if isinstance(result := combined(metric, sample), dict) else ()


def _own_name(metric: Any) -> str:
    part = parts(metric)[0]
    if isinstance(part, ScoreMetric):
        return part.output or part.scorer.name
    name = type(part).__name__ if isinstance(part, Metric) else getattr(part, "__name__", "")
    if not name.isidentifier():
        raise ValueError(f"{_checks.show(metric)} has no name to be logged as. Pass `metrics` as a dict that names it.")
    return name


def name_results(metrics: Any) -> list[Named]:
    """Name each result for logging. As in `MetricCollection`, only colliding keys get the metric's name in front."""
    prefix = postfix = ""
    pairs: list[tuple[Any, Any]]
    if isinstance(metrics, MetricCollection):
        pairs, prefix, postfix = list(metrics.items(keep_base=True)), metrics.prefix or "", metrics.postfix or ""
    elif isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        pairs = [(None, metric) for metric in (metrics if isinstance(metrics, list | tuple) else [metrics])]
    if not pairs:
        raise ValueError("`metrics` must hold at least one metric, got none.")
    for name, metric in pairs:
        if not callable(metric) or isinstance(metric, type | MetricCollection) or not isinstance(name, str | None):
            raise TypeError(
                "`metrics` must be a metric such as `tg.BLEUScore(tokenizer=tokenizer)`, a function of strings, or a "
                f"list, a dict by name or a `MetricCollection` of them, got {_checks.show(metric)}"
                f"{'' if name is None else f' under {name!r}'}."
            )
    all_keys = [_keys(metric) for _, metric in pairs]
    uses, named = Counter(key for keys in all_keys for key in keys), []
    for (name, metric), keys in zip(pairs, all_keys, strict=True):
        if name and any(uses[key] > 1 for key in keys):
            keys = tuple(f"{name}_{key}" for key in keys)
        named.append((metric, tuple(prefix + key + postfix for key in keys or [name or _own_name(metric)])))
    with_groups(named, ())
    return named


def with_groups(named: list[Named], groups: Iterable[Any]) -> dict[str, Any]:
    """The metric behind each name that is logged for a set with these groups. Refuses names that collide."""
    ends = ["", *(f"_{group}" for group in dict.fromkeys(groups))]
    logged = [(name + end, metric) for metric, names in named for name in names for end in ends]
    for key, count in Counter(key for key, _ in logged).items():
        if count > 1:
            cause = ", since `group_by` adds each group to the names" * (len(ends) > 1)
            raise ValueError(
                f"{count} of `metrics` would be logged as {key!r}{cause}. Pass a dict that names each one."
            )
        if key in _TAKEN:
            raise ValueError(f"An evaluation logs {key!r} itself. Give that one of `metrics` another name.")
    return dict(logged)
