"""Options that are declared once, in a TypedDict, and still show in `inspect.signature` and `help()`.

An option is written `name: Annotated[type, Default(value)]`, and a function takes `**options: Unpack[ThatDict]`.
"""

import enum
import functools
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from typing_extensions import Required

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Default(NamedTuple):
    value: Any


class _Unset(enum.Enum):
    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<unset>"


UNSET = _Unset.UNSET
"""Shown as the default of an option for which no value, not even None, is the same as leaving it out."""


@functools.cache
def declared(options: type) -> dict[str, Parameter]:
    """Each option of a TypedDict as a keyword-only parameter."""
    parameters = {}
    for name, hint in get_type_hints(options, include_extras=True).items():
        default: Any = UNSET
        if get_origin(hint) is Annotated:
            hint, (default,) = get_args(hint)
        elif get_origin(hint) is Required:
            (hint,), default = get_args(hint), Parameter.empty
        parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)
    return parameters


def with_defaults(options: type, given: Mapping[str, Any]) -> Any:
    """A value for each option of the TypedDict."""
    values = {name: given.get(name, parameter.default) for name, parameter in declared(options).items()}
    for name, value in values.items():
        if value is Parameter.empty or value is UNSET:
            raise TypeError(f"The option `{name}` is required.")
    return values


def lists_options(function: _Function) -> _Function:
    """Put each of the function's `**options` into its signature, before any `output` and `reduction`."""
    signature = inspect.signature(function)
    *explicit, rest = signature.parameters.values()
    options = declared(get_args(rest.annotation)[0])
    parameters = sorted([*explicit, *options.values()], key=lambda each: each.name in ("output", "reduction"))
    function.__annotations__.update({name: parameter.annotation for name, parameter in options.items()})
    function.__signature__ = signature.replace(parameters=[*parameters, rest.replace(annotation=Any)])  # type: ignore[attr-defined]
    return function


def lists_only_options(function: _Function) -> _Function:
    """`lists_options`, but it hides `**options`: torchmetrics passes every keyword to an `update` that shows it."""
    signature = inspect.signature(lists_options(function))
    function.__signature__ = signature.replace(parameters=list(signature.parameters.values())[:-1])  # type: ignore[attr-defined]
    return function


def hides_options(*names: str) -> Callable[[_Function], _Function]:
    """Take the shared options that a metric refuses out of the signature that `lists_options` made."""

    def hide(function: _Function) -> _Function:
        signature = inspect.signature(function)
        shown = [parameter for name, parameter in signature.parameters.items() if name not in names]
        function.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
        for name in names:
            del function.__annotations__[name]
        return function

    return hide
