"""Keeping `torch.compile` out of the library, whose kernels are compiled already."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


def outside_compile(function: _Function) -> _Function:
    """Like `torch.compiler.disable`, but it does not import the compiler, which takes seconds."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return cast(_Function, wrapper)
