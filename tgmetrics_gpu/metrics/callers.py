"""Who is calling: for the few facts that torchmetrics and PyTorch show a metric in no other way."""

import sys
from collections.abc import Iterator
from types import FrameType


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def stack(*skipped: str) -> Iterator[FrameType]:
    """The calls in progress from the innermost outwards, but for those in this package, PyTorch and `skipped`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if module_of(frame).partition(".")[0] not in ("tgmetrics_gpu", "torch", *skipped):
            yield frame
        frame = frame.f_back


def caller() -> FrameType:
    """The frame that called the function which asks."""
    return sys._getframe(2)
