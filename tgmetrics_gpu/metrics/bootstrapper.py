"""Refusing the batches that torchmetrics' `BootStrapper` would resample wrongly.

It indexes the first dimension of each tensor that it is given, and passes anything else on as it is. The wrapper does
not tell its metrics that they are wrapped, so a metric looks at the call stack when it is copied.
"""

import sys
import traceback
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu.core import Scorer


def is_copying() -> bool:
    """Whether a `BootStrapper` is making the copies of a metric that it will feed."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    return "torchmetrics.wrappers.bootstrapping" in callers


def _fault(scorer: Scorer, preds: Any, target: Any, options: Mapping[str, Any]) -> str | None:
    if options.get("sample_ids") is not None:
        return "draws some rows twice, and `sample_ids` would count them once. Drop repeats with `sample_mask` instead"
    if options.get("num_return_sequences", 1) != 1:
        return "would part the predictions from their references. Repeat `target`, in place of `num_return_sequences`"
    if scorer.reader.takes == "logits" and getattr(preds, "ndim", 0) == 2 and scorer.reader.shift:
        return "would reorder the tokens of `[N, V]` logits before they are shifted. Pass `[B, T, V]` logits"
    arguments = {"preds": preds, "target": target, **options}
    # Without a tensor `BootStrapper` itself raises, so such a batch comes from a subclass that resamples lists.
    if any(isinstance(value, Tensor) for value in arguments.values()):
        for name, value in arguments.items():
            if not (value is None or isinstance(value, Tensor) or _checks.is_integer(value)):
                return (
                    f"resamples only tensors, so the rows of `{name}` would not match the others. Pass it as a tensor"
                )
    return None


def check_batch(scorer: Scorer, preds: Any, target: Any, options: Mapping[str, Any]) -> None:
    if fault := _fault(scorer, preds, target, options):
        raise ValueError(f"`BootStrapper` {fault}. The metric's own `interval()` needs no wrapper.")
