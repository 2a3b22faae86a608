"""The released way to add a metric, whose scorer takes the input options and then a tuple of settings."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tgmetrics_gpu.core import evaluate_function
from tgmetrics_gpu.inputs import BatchOptions
from tgmetrics_gpu.metrics import text_metric


def _scorer_type(scorer: Callable, settings: tuple) -> Any:
    return SimpleNamespace(batch_options=BatchOptions, create=lambda options, caller: scorer(options, *settings))


def evaluate_text(
    function: Callable,
    scorer: Callable,
    settings: tuple,
    preds: Any,
    target: Any,
    options: Any,
    reduction: str,
    output: str | None = None,
) -> Any:
    options = {**options, "reduction": reduction}
    return evaluate_function(function, _scorer_type(scorer, settings), preds, target, options, output)


class TextMetric(text_metric.TextMetric):
    def __init__(self, scorer: Callable, settings: tuple, options: Any, output: str | None = None) -> None:
        self.__dict__["scorer_type"] = _scorer_type(scorer, settings)
        super().__init__(dict(options), output)
        del self.__dict__["scorer_type"]
