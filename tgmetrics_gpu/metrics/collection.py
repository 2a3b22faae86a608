"""Finding the call of a `MetricCollection` that is updating a metric, so that its members read the batch once.

A collection has no hook for this. It does ask each member to filter the keyword arguments just before it
calls that member. The memo is kept with the collection's own stack frame, so it cannot reach another batch.
"""

import inspect
from collections.abc import Callable
from types import FrameType

from torchmetrics import Metric, MetricCollection

_NAME = "tgmetrics memo"
_CALLS = {
    inspect.unwrap(getattr(MetricCollection, name)).__code__
    for name in ("update", "_compute_and_reduce")
    if hasattr(MetricCollection, name)
}


def memo_of(frame: FrameType, is_plain: Callable[[Metric], bool]) -> dict | None:
    """The memo of this call, if it is a collection's and all members are plain. Any other might edit the batch."""
    if frame.f_code not in _CALLS:
        return None
    names = frame.f_locals
    if _NAME not in names:
        names[_NAME] = {} if all(map(is_plain, names["self"].children())) else None
    return names[_NAME]
