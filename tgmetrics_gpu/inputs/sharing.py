"""Letting several metrics read one batch once.

Inside `sharing(memo)`, what a reader makes of its arguments is kept in `memo`, by their identity. A memo
must not outlive the call that was given those arguments, since they may change afterwards.
"""

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_memo: contextvars.ContextVar[dict | None] = contextvars.ContextVar("tgmetrics_memo", default=None)


@contextlib.contextmanager
def sharing(memo: dict | None) -> Iterator[None]:
    """None changes nothing."""
    token = _memo.set(_memo.get() if memo is None else memo)
    try:
        yield
    finally:
        _memo.reset(token)


def is_sharing() -> bool:
    return _memo.get() is not None


def shared(settings: Hashable, arguments: tuple[Any, ...], make: Callable[[], _Result]) -> _Result:
    """`make()`, or what it gave for equal settings and the very same arguments."""
    if (memo := _memo.get()) is None:
        return make()
    key = settings, *map(id, arguments)
    if key not in memo:
        memo[key] = make(), arguments  # While they are held, no other object can get their ids.
    return memo[key][0]
