"""Keeping `torch.compile` out of the library, whose kernels are compiled already."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _break_graph(context: Any) -> None:
    """Break the compiled graph. Under `fullgraph=True`, PyTorch raises an error with this message instead."""
    context.graph_break(
        "tgmetrics-gpu's metrics run outside the compiled graph, which `fullgraph=True` forbids. Return the ids or "
        "logits from the compiled function and call the metric after it, or leave `fullgraph=True` out."
    )


@torch._disable_dynamo
def _call_eagerly(function: Callable, args: tuple, kwargs: dict) -> Any:
    return function(*args, **kwargs)


def outside_compile(function: _Function) -> _Function:
    """Like `torch.compiler.disable`, but it does not import the compiler, which takes seconds."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            torch._dynamo.comptime.comptime(_break_graph)
            return _call_eagerly(function, args, kwargs)
        return function(*args, **kwargs)

    # The compiler allows each code object only a few versions, which all wrappers would share.
    wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
    return cast(_Function, functools.wraps(function)(wrapper))
