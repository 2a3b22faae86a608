"""What a recorded call works on in place of its sizes and its lists."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from tgmetrics_gpu._recording import NotRecordable


class Source:
    """The lines of a function that is being written, and the objects that they name."""

    def __init__(self) -> None:
        self.lines: list[Any] = []
        """Strings, or functions that give a list of them once the recording has ended."""
        self.names: dict[str, Any] = {}
        self._variables: dict[str, str] = {}
        self._conditions: set[str] = set()
        self._devices: dict[torch.device, torch.device] = {}

    def constant(self, value: Any) -> str:
        if value is None or type(value) in (bool, int):
            return f"({value})"
        if type(value) is torch.device:  # A tensor makes a new one each time, and each would be compared anew.
            value = self._devices.setdefault(value, value)
        self.names[name := f"constant_{id(value):x}"] = value
        return name

    def assign(self, expression: str, again: bool = False) -> str:
        """A variable with the expression's value. It is evaluated once, unless it must be evaluated `again`."""
        if again or expression not in self._variables:
            self._variables[expression] = name = f"v{len(self.lines)}"
            self.lines.append(f"{name} = {expression}")
        return self._variables[expression]

    def require(self, condition: str) -> None:
        """The function gives up here, and returns None, unless the condition holds."""
        if condition not in self._conditions:
            self._conditions.add(condition)
            self.lines.append(f"if not ({condition}): return None")


def _arithmetic(symbol: str, apply: Callable[[int, int], int], neutral: int | None = None) -> tuple[Any, Any]:
    def compute(size: "Size", other: Any, order: int) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        if type(other) is int and other == neutral and (order == 1 or symbol in "+*"):
            return size
        other = other if type(other) is Size else Size(size.source, size.source.constant(int(other)), int(other))
        left, right = (size, other)[::order]
        return Size(
            size.source, size.source.assign(f"{left.name} {symbol} {right.name}"), apply(left.value, right.value)
        )

    return lambda size, other: compute(size, other, 1), lambda size, other: compute(size, other, -1)


def _comparison(symbol: str, apply: Callable[[Any, Any], bool]) -> Any:
    def compare(size: "Size", other: Any) -> bool:
        name, value = (other.name, other.value) if type(other) is Size else (size.source.constant(other), other)
        holds = bool(apply(size.value, value))
        if name != size.name:
            size.source.require(f"{'' if holds else 'not '}{size.name} {symbol} {name}")
        return holds

    return compare


class Size:
    """An integer that may differ at the next call.

    Arithmetic on it is written down. A comparison becomes a condition of the replay, so every check of a size is made
    again. Any other use, as by `range` or as a key, makes it a condition that the size has this very value.
    """

    __slots__ = ("name", "source", "value")
    __class__ = int  # type: ignore[assignment]  # So `isinstance` takes it for an int.

    def __init__(self, source: Source, name: str, value: int) -> None:
        self.source, self.name, self.value = source, name, value

    __add__, __radd__ = _arithmetic("+", operator.add, 0)
    __sub__, __rsub__ = _arithmetic("-", operator.sub, 0)
    __mul__, __rmul__ = _arithmetic("*", operator.mul, 1)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv, 1)
    __mod__, __rmod__ = _arithmetic("%", operator.mod)
    __lshift__, __rlshift__ = _arithmetic("<<", operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(">>", operator.rshift)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)

    def __neg__(self) -> "Size":
        return 0 - self

    def __abs__(self) -> "Size":
        return Size(self.source, self.source.assign(f"abs({self.name})"), abs(self.value))

    def bit_length(self) -> "Size":
        return Size(self.source, self.source.assign(f"{self.name}.bit_length()"), self.value.bit_length())

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.source.require(f"{self.name} == {self.value}")
        return self.value

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __repr__(self) -> str:
        return repr(self.__index__())


def _refuse(*_: Any) -> NoReturn:
    raise NotRecordable


class Opaque:
    """A list, or any other object whose contents no condition can cover. Any look at it ends the recording.

    It can only be passed on, to a function that is marked in `_recording.py`.
    """

    __slots__ = ("_name", "_value")
    __class__ = property(_refuse)  # `isinstance` asks for this.
    __getattr__ = __bool__ = __eq__ = __len__ = __iter__ = __getitem__ = __repr__ = _refuse

    def __init__(self, name: str, value: Any) -> None:
        self._name, self._value = name, value
