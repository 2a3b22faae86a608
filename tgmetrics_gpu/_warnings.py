"""The library's own error and warning categories."""

import sys
import warnings
from types import FrameType

_LIBRARIES = ("tgmetrics_gpu", "torchmetrics", "torch", "contextlib")


class ScoreError(ValueError):
    """The input's values show that the score would be wrong, so there is none."""


class ScoreWarning(UserWarning):
    """The score is right, but something in the input deserves a second look."""


class BackendWarning(UserWarning):
    """A fast path cannot be used, so a slower one does its work, with the same values."""


class SweepWarning(UserWarning):
    """A saved result could not be read or written, or systems or their rows could not be compared."""


def warn(message: str, category: type[Warning] = ScoreWarning) -> None:
    """Warn at the line of the user's program that led here."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
