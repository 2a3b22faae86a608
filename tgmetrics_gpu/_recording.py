"""The marks that the library's code carries so that a call can be recorded and replayed: see `ops/runtime/plans.py`.

Outside a recording they change nothing.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
active_recorder: contextvars.ContextVar[Any] = contextvars.ContextVar("tgmetrics_recorder", default=None)


def _mark(how: str, function: _Function) -> _Function:
    @functools.wraps(function)
    def wrapper(*args: Any, **options: Any) -> Any:
        if (recorder := active_recorder.get()) is None:
            return function(*args, **options)
        return getattr(recorder, how)(function, args, options)

    return cast(_Function, wrapper)


def every_call(function: _Function) -> _Function:
    """A replay calls this function too, and goes on with the tensors and sizes that it returns.

    It is for all that waits, warns, or reads anything that can change. It may be called twice for one batch.
    """
    return _mark("call", function)


def must_stay_equal(function: _Function) -> _Function:
    """A replay calls this function too, and is valid only if the result equals the recorded one."""
    return _mark("call_and_compare", function)


def reads_lists(function: _Function) -> _Function:
    """`every_call` if an argument is a list, an array or the like. Its work on tensors is recorded as usual."""
    return _mark("call_if_opaque", function)


def written_in_place(tensor: Any) -> None:
    """Says that launches will add to this tensor. A replay makes those last, when nothing can be refused any more."""
    if (recorder := active_recorder.get()) is not None:
        recorder.hold_back_writes_to(tensor)


class NotRecordable(BaseException):
    """Ends a recording. It is no Exception, so that the recorded code cannot catch it and take another path."""


def never_recorded() -> None:
    """Goes before a user's own code, which must not run twice or be skipped."""
    if active_recorder.get() is not None:
        raise NotRecordable


def greater(a: int, b: int) -> int:
    """`max` of two sizes. It compares nothing, so one plan serves whichever is the greater."""
    return (a + b + abs(a - b)) // 2


def lesser(a: int, b: int) -> int:
    return a + b - greater(a, b)
