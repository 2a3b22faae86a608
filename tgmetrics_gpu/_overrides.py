"""Telling a metric's own methods from those that a user has put in their place."""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_BUILT_IN: list[Callable] = []


def built_in(method: _Function) -> _Function:
    """Mark the library's own `update`, `forward` or `compute`. It must be the outermost decorator."""
    _BUILT_IN.append(method)
    return method


def overrides(metric: Any, *names: str) -> bool:
    """Whether a metric, or its class, has a user's method under any of these names."""
    for name in names:
        method = getattr(metric, name)
        if getattr(method, "__func__", method) not in _BUILT_IN:
            return True
    return False
