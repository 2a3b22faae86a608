"""A collection whose members read each batch once."""

import contextlib
from typing import Any

import torchmetrics
from torchmetrics.metric import CompositionalMetric

from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._overrides import overrides
from tgmetrics_gpu.inputs import batch_cache


def _taken_by(metric: Any, kwargs: dict[str, Any]) -> list[str]:
    if isinstance(metric, CompositionalMetric):  # Such as `metric * 100`, which claims every keyword.
        return _taken_by(metric.metric_a, kwargs) + _taken_by(metric.metric_b, kwargs)
    return list(metric._filter_kwargs(**kwargs)) if isinstance(metric, torchmetrics.Metric) else []


class MetricCollection(torchmetrics.MetricCollection):
    """`torchmetrics.MetricCollection`, in which members with the same input options pack and split a batch once.

    It also refuses a keyword that no member takes, which torchmetrics' drops in silence.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> metrics = MetricCollection({"bleu": tg.BLEUScore(n_gram=1), "chrf": tg.CHRFScore()})
        >>> metrics(["the cat sat"], ["the cat sat"])
        {'bleu': tensor(1.), 'chrf': tensor(1.)}
    """

    def _one_batch(self, kwargs: dict[str, Any]) -> contextlib.AbstractContextManager:
        members = list(self.values(copy_state=False))
        for name in kwargs.keys() - {name for member in members for name in _taken_by(member, kwargs)}:
            value = f"={kwargs[name]!r}" if name == "reduction" else ""
            raise TypeError(f"No metric in the collection takes `{name}{value}`.")
        # Any method but the library's own might edit the batch before the next member reads it.
        read_only = not any(overrides(member, "update", "forward") for member in members)
        return batch_cache() if read_only else contextlib.nullcontext()

    @outside_compile
    def update(self, *args: Any, **kwargs: Any) -> None:
        with self._one_batch(kwargs):
            super().update(*args, **kwargs)

    @outside_compile
    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        with self._one_batch(kwargs):
            return super().forward(*args, **kwargs)
