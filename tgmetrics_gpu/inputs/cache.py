"""Letting several metrics read one batch once.

Inside `batch_cache()`, what a reader makes of its arguments is cached by their identity. The block must not
outlive the call that was given those arguments, since they may change afterwards.
"""

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

_Result = TypeVar("_Result")
active_cache: contextvars.ContextVar[dict | None] = contextvars.ContextVar("tgmetrics_batch_cache", default=None)


@contextlib.contextmanager
def batch_cache(cache: dict | None = None) -> Iterator[None]:
    """Use `cache` within this block. By default, that of an enclosing block, or else a new one."""
    token = active_cache.set(next(each for each in (cache, active_cache.get(), {}) if each is not None))
    try:
        yield
    finally:
        active_cache.reset(token)


def cached(settings: Hashable, arguments: tuple[Any, ...], make: Callable[..., _Result], *args: Any) -> _Result:
    """`make(*args)`, or what it gave for equal settings and the very same arguments."""
    if (cache := active_cache.get()) is None:
        return make(*args)
    key = settings, *map(id, arguments)
    if key not in cache:
        cache[key] = make(*args), arguments  # Keeps them alive, so that their `id`s are not reused.
    return cache[key][0]
