"""Marks the functions that a replayed call must run again."""

from typing import Any


def every_call(function: Any) -> Any:
    return function
