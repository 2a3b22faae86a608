"""The library's own error and warning categories."""

import sys
import warnings
from types import FrameType

from tgmetrics_gpu._recording import every_call

_LIBRARIES = ("tgmetrics_gpu", "torchmetrics", "torch", "contextlib")
_given: set[tuple[str, str, int]] = set()


class ScoreError(ValueError):
    """The input's values show that the score would be wrong, so there is none."""


class ScoreWarning(UserWarning):
    """The score is right, but something in the input deserves a second look."""


class BackendWarning(UserWarning):
    """A fast path cannot be used, so a slower one does its work, with the same values."""


class SweepWarning(UserWarning):
    """A saved result could not be read or written, or systems or their rows could not be compared."""


def _wants_repeats(message: str, category: type[Warning]) -> bool:
    """Whether the user's warning filters ask for anything but Python's default of one warning per line of code."""
    fitting = (
        action
        for action, text, kind, *_ in warnings.filters
        if issubclass(category, kind) and (text is None or text.match(message))
    )
    return next(fitting, "default") not in ("default", "module", "once")


@every_call
def warn(message: str, category: type[Warning] = ScoreWarning, subject: str | None = None) -> None:
    """Warn at the line of the user's program that led here.

    Args:
        subject: Names a warning that a loop can give again with other numbers. Python would take each text for a new
            warning, and it forgets those that it has shown whenever any library changes the filters.
    """
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    if subject and frame and not _wants_repeats(message, category):
        if (key := (subject, frame.f_code.co_filename, frame.f_lineno)) in _given:
            return
        _given.add(key)
    warnings.warn(message, category, stacklevel=level)
