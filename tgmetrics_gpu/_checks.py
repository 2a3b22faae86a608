"""Checks of options. Each error names the argument, what it got and what would work."""

import difflib
import inspect
import math
import numbers
import reprlib
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

_HINTS = {
    "smooth": " Did you mean `smooth_method='add-k'`?",
    "model_type": " Did you mean `model_name_or_path`?",
    "reduction": " Only a function, or a call of the metric itself, gives a value for each row: `update` does not.",
}


def show(value: object) -> str:
    """A short description of any value, which never reads a tensor's contents."""
    if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic):
        return f"a {type(value).__name__} of shape {list(value.shape)} and dtype {value.dtype}"
    return reprlib.repr(value)


def is_integer(value: object) -> bool:
    return type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool))


def integer(name: str, value: object, *, least: int, most: int | None = None) -> int:
    number: Any = value
    if value.__class__ is int and number >= least and (most is None or number <= most):
        return number
    wanted = f"an integer of at least {least}" if most is None else f"an integer from {least} to {most}"
    wanted = "an integer" if least <= -(2**63) else wanted
    if not is_integer(value):
        raise TypeError(f"`{name}` must be {wanted}, got {show(value)}.")
    assert isinstance(value, numbers.Integral)
    if int(value) < least or (most is not None and int(value) > most):
        raise ValueError(f"`{name}` must be {wanted}, got {value}.")
    return int(value)


def real(name: str, value: object, *, positive: bool, most: float = math.inf) -> float:
    wanted = "a finite number above 0" if positive else "a finite number of at least 0"
    wanted += f" and at most {most:g}" if most < math.inf else ""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"`{name}` must be {wanted}, got {show(value)}.")
    number = float(value)
    if not math.isfinite(number) or not 0 <= number <= most or (positive and number == 0):
        raise ValueError(f"`{name}` must be {wanted}, got {value}.")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"`{name}` must be True or False, got {show(value)}.")
    return bool(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, got {show(value)}.")
    return value


def known_options(given: Iterable[str], known: Collection[str], owner: Callable | None = None) -> None:
    """`owner` is the function or class whose own keywords are options too."""
    for name in given:
        if name not in known:
            parameters = inspect.signature(owner).parameters.values() if owner else ()
            known = dict.fromkeys([*(own.name for own in parameters if own.kind is own.KEYWORD_ONLY), *known])
            close = difflib.get_close_matches(name, {*known, "reduction"}, n=1)
            hint = _HINTS.get(name) or (f" Did you mean `{close[0]}`?" if close else "")
            raise TypeError(f"Unknown option `{name}`.{hint} The options are: {', '.join(known)}.")
