"""Metrics that are not this library's: other torchmetrics classes, and functions. They score strings."""

import contextlib
import copy
import inspect
import re
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric

from tgmetrics_gpu import _checks

_LIST_OF_LISTS = re.compile(r"(Sequence|[Ll]ist)\[[\w.]*(Sequence|[Ll]ist)\[str")
# A prediction, and two references of its length, of which only the first is right.
_TRIAL, _WRONG = "The cat sat on the red mat.", "Six dogs ran by every hill!"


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


def sample(metric: Any) -> Any:
    """A result that shows the metric's keys."""
    try:
        return of_class(copy_of(metric, False), [_TRIAL], [_TRIAL]) if isinstance(metric, Metric) else torch.ones(())
    except Exception as error:
        raise TypeError(f"{type(metric).__name__} gives no scores for lists of strings: {error}") from error


def check(name: str, metric: Any, several_references: bool) -> None:
    """Try a metric on two made-up rows. A function may fail on those, as one does that looks up each row's source."""

    def scores(target: list[Any]) -> Any:
        with contextlib.suppress(Exception):
            if isinstance(metric, Metric):
                return [of_class(metric, [_TRIAL], [row]) for row in target]
            return metric([_TRIAL] * 2, target)

    def differ(rows: Any) -> bool:
        return rows is not None and len(set(map(str, rows))) > 1

    alone = scores([_TRIAL, _WRONG])
    if alone is not None and (isinstance(alone, dict) or np.isscalar(alone) or getattr(alone, "ndim", 1) == 0):
        raise ValueError(f"{name} must return a number for each of 2 rows, got {_checks.show(alone)}.")
    if not several_references or alone is None:
        return
    # A metric that takes a row's list for one text fails, or no longer tells right from wrong.
    in_lists = scores([[_TRIAL] * 2, [_WRONG] * 2])
    if in_lists is None or (differ(alone) and not differ(in_lists)):
        raise TypeError(
            f"{name} cannot take several references for a row, which `reference_column` has. Name a column with one "
            "reference a row, or use a metric that takes a list of them."
        )
