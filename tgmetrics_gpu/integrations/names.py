"""The names under which a set of metrics is logged."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tgmetrics_gpu import _checks

if TYPE_CHECKING:
    from tgmetrics_gpu.metrics.base import ScoreMetric


class Named(NamedTuple):
    metric: "ScoreMetric"
    names: tuple[str, ...]
    """The logged name of each of the metric's results, in order."""

    @property
    def takes_logits(self) -> bool:
        return self.metric.scorer.reader.takes == "logits"

    @property
    def tokenizer(self) -> Any:
        """The metric's tokenizer, or None."""
        return self.metric.scorer.reader.tokenizer


def name_results(metrics: Any) -> list[Named]:
    """Name each result for logging. As in `MetricCollection`, only colliding keys get the metric's name in front."""
    from torchmetrics import MetricCollection

    from tgmetrics_gpu.metrics.base import ScoreMetric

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
        if not isinstance(metric, ScoreMetric) or not isinstance(name, str | None):
            raise TypeError(
                "`metrics` must be one of this library's metrics, such as `tg.BLEUScore(tokenizer=tokenizer)`, or a "
                f"list, a dict by name or a `MetricCollection` of them, got {_checks.show(metric)}"
                f"{'' if name is None else f' under {name!r}'}."
            )

    def own_keys(metric: ScoreMetric) -> tuple[str, ...]:
        return () if metric.output else metric.scorer.keys

    uses = Counter(key for _, metric in pairs for key in own_keys(metric))
    named = []
    for name, metric in pairs:
        keys = own_keys(metric)
        if name and any(uses[key] > 1 for key in keys):
            keys = tuple(f"{name}_{key}" for key in keys)
        keys = keys or (name or metric.output or metric.scorer.name,)
        named.append(Named(metric, tuple(prefix + key + postfix for key in keys)))
    for key, count in Counter(key for each in named for key in each.names).items():
        if count > 1:
            raise ValueError(f"{count} of `metrics` would be logged as {key!r}. Pass a dict that names each one.")
    return named
