"""Metrics that are not this library's: other torchmetrics classes, and functions. They score strings."""

import copy
import inspect
import re
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric

from tgmetrics_gpu import _checks

_LIST_OF_LISTS = re.compile(r"(Sequence|[Ll]ist)\[[\w.]*(Sequence|[Ll]ist)\[str")


def copy_of(metric: Metric, syncs: bool) -> Any:
    """A copy that syncs over all ranks, or not at all. One of this library's shares its table or model."""
    copied = copy.deepcopy(metric, {id(metric.process_group): None})
    for module in copied.modules():
        if isinstance(module, Metric):
            module.sync_on_compute = module._to_sync = syncs
    return copied


def of_class(metric: Metric, preds: list[str], target: list[Any]) -> Any:
    """The result for these rows alone, on the CPU. `metric` is a copy that does not sync."""
    parameters = list(inspect.signature(metric.update).parameters.values())
    if any(_LIST_OF_LISTS.search(str(parameter.annotation)) for parameter in parameters[1:2]):
        # torchmetrics' BLEU would take each letter of a string for a reference.
        target = [[row] if isinstance(row, str) else row for row in target]
    metric.reset()
    metric.update(preds, target)
    result = metric.compute()
    if isinstance(result, dict):
        return {key: torch.as_tensor(value).float().cpu() for key, value in result.items()}
    return torch.as_tensor(result).float().cpu()


def of_function(function: Any, preds: list[str], target: list[Any]) -> list[float]:
    """Each row's score. None becomes NaN."""
    values = function(preds, target) if preds else []
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple) or np.shape(values) != (len(preds),):
        raise ValueError(
            f"{_checks.show(function)} must return a number for each of {len(preds)} rows, got {_checks.show(values)}."
        )
    return [np.nan if value is None else float(value) for value in values]


def trial(metric: Any, target: list[Any]) -> Any:
    """A result for one row, which shows its keys. A function is not called, since that may be slow or cost money."""
    try:
        return of_class(copy_of(metric, False), ["a b"], target) if isinstance(metric, Metric) else torch.ones(())
    except Exception as error:
        raise TypeError(
            f"{type(metric).__name__} gives no scores for the predictions ['a b'] and the references {target}: {error}"
        ) from error
