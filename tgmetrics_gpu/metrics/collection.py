"""A collection whose members read each batch once."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torchmetrics
from torch import Tensor
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
from torchmetrics.metric import CompositionalMetric

from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._overrides import overrides
from tgmetrics_gpu._recording import NotRecordable, must_stay_equal
from tgmetrics_gpu.inputs import batch_cache
from tgmetrics_gpu.metrics.base import ScoreMetric
from tgmetrics_gpu.ops.runtime.plans import Plans

_OUTPUT = operator.attrgetter("output")


def _taken_by(metric: Any, kwargs: dict[str, Any]) -> list[str]:
    if isinstance(metric, CompositionalMetric):  # Such as `metric * 100`, which claims every keyword.
        return _taken_by(metric.metric_a, kwargs) + _taken_by(metric.metric_b, kwargs)
    return list(metric._filter_kwargs(**kwargs)) if isinstance(metric, torchmetrics.Metric) else []


class MetricCollection(torchmetrics.MetricCollection):
    """`torchmetrics.MetricCollection`, in which members with the same input options pack and split a batch once.

    It also refuses a keyword that no member takes, which torchmetrics' drops in silence. As there, if a member refuses
    a batch, those before it have already counted it.

    No collection puts this library's metrics in a compute group by itself. To name groups in `compute_groups`, use
    torchmetrics 1.9 or later: older ones save only a group's first member in a `state_dict()`.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> metrics = MetricCollection({"bleu": tg.BLEUScore(n_gram=1), "chrf": tg.CHRFScore()})
        >>> metrics(["the cat sat"], ["the cat sat"])
        {'bleu': tensor(1.), 'chrf': tensor(1.)}
    """

    @functools.cached_property
    def _plans(self) -> Plans:
        return Plans()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_plans"}

    @outside_compile
    def update(self, *args: Any, **kwargs: Any) -> None:
        self._one_batch(super().update, True, args, kwargs)

    @outside_compile
    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self._one_batch(super().forward, False, args, kwargs)

    def _one_batch(self, method: Callable, is_update: bool, args: tuple, kwargs: dict[str, Any]) -> Any:
        members: list[Any] = list(self._modules.values())
        key, arguments = (is_update, len(args), *kwargs), (*args, *kwargs.values())
        if (found := self._plans.replay(key, arguments)) is not None:
            names, added = found
            values = list(map(ScoreMetric._commit, members, added))
            return None if is_update else dict(zip(names, _flat(members, values), strict=True))

        for name in kwargs.keys() - {name for member in members for name in _taken_by(member, kwargs)}:
            value = f"={kwargs[name]!r}" if name == "reduction" else ""
            raise TypeError(f"No metric in the collection takes `{name}{value}`.")
        # Any method but the library's own might edit the batch before the next member reads it.
        read_only = not any(overrides(member, "update", "forward") for member in members)
        with batch_cache() if read_only else contextlib.nullcontext():
            result = method(*args, **kwargs)
        if read_only and members and len(args) == 2:
            score = functools.partial(self._score, None if is_update else tuple(result), tuple(kwargs))
            self._plans.record(key, score, arguments, members[0].scorer.backend, members[0].device)
        return result

    def _score(self, names: tuple | None, keywords: tuple, preds: Any, target: Any, *values: Any) -> tuple:
        """What the members' own plans would hold, with the batch read once. `names` are those of a call's results."""
        members: list[Any] = list(self._modules.values())
        results = sum(1 if member.output else len(member.scorer.keys) or 1 for member in members)
        if self._plain_members() is None or (names is not None and len(names) != results):
            raise NotRecordable
        added = []
        with batch_cache({}):
            for member in members:
                options = member._filter_kwargs(**dict(zip(keywords, values, strict=True)))
                per_row = options.pop("reduction", "corpus") == "none"
                added.append(member._score(None, None if names is None else per_row, preds, target, options))
        return names, tuple(added)

    @must_stay_equal
    def _plain_members(self) -> tuple | None:
        """All that names the results. None if a member would do more or less than it does by default."""
        members: Any = self._modules.values()
        # A user's compute group updates only its first member.
        if len(self._groups) not in (0, len(members)) or _global_forward_hooks or _global_forward_pre_hooks:
            return None
        for member in members:
            has_hook = member._forward_pre_hooks or member._forward_hooks
            if overrides(member, "update", "forward") or has_hook or member.dist_sync_on_step:
                return None
        return self.prefix, self.postfix, *self._modules, *map(id, members), *map(_OUTPUT, members)


def _flat(members: list[ScoreMetric], values: list[Tensor]) -> Iterator[Tensor]:
    for result in map(ScoreMetric._result_of_call, members, values):
        yield from result.values() if isinstance(result, dict) else [result]
