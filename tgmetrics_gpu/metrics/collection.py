"""Finding the call of a `MetricCollection` that is updating a metric, so that its members read the batch once.

A collection has no hook for this. It does ask each member to filter the keyword arguments just before it
calls that member. The memo is kept with the collection's own stack frame, so it cannot reach another batch.
"""

import inspect
from types import FrameType

from torchmetrics import MetricCollection

_NAME = "tgmetrics memo"
_CALLS = {
    inspect.unwrap(getattr(MetricCollection, name)).__code__
    for name in ("update", "_compute_and_reduce")
    if hasattr(MetricCollection, name)
}


def memo_of(frame: FrameType) -> dict | None:
    """The memo of this call, if it is a collection's."""
    if frame.f_code not in _CALLS:
        return None
    names = frame.f_locals
    if _NAME not in names:
        names[_NAME] = {}
    return names[_NAME]
