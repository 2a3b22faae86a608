"""A metric's arithmetic, written once for all back ends.

A *step* is a plain function about one row. It is built anew for each back end, with that one's version of the
operations in this module. A value is then a number in Python and numba, a tensor with all rows in PyTorch, and a block
of rows in Triton. So that the same code means the same everywhere:

- Branch on a row's values with `where`, and combine conditions with `&` and `|`. `if` and `range` take only settings.
- Both sides of `where` are evaluated, so divide with `ratio`.
- Make an integer `real` before it meets a float. A float literal must be exact in float32; pass others as settings.
- Start a value that a loop or an `if` changes from `zero(row)`, or from `real(zero(row))`.
- Use only these operations, other steps, and numbers that are imported by name.

The operations below are the Python versions, so a step can also be called as it is, on lists and numbers.
"""

import dis
import functools
import hashlib
import math
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from torch import Tensor, int32, int64

from tgmetrics_gpu.kernels.constants import FRACTION_BITS, LOW_BITS

Row = Any
"""The index of the row that a step works on."""
Int = Any
Real = Any
Bool = Any
"""A row's int64, float64 or truth value."""
Output = Any
"""What `write` or `write_score` writes to."""
# The tensors that a step reads, by their number of dimensions and their dtype. A step is checked on that dtype.
Vector = Annotated[Tensor, 1, int64]
Matrix = Annotated[Tensor, 2, int64]
Cube = Annotated[Tensor, 3, int64]
Int32Matrix = Annotated[Tensor, 2, int32]

INFINITY = math.inf
_SCALE, _LOW_SIZE = 2**FRACTION_BITS, 2**LOW_BITS
_LARGEST_EXPONENT = 709.0


def read(values: Any, *index: Int) -> Any:
    """One element of a tensor, or of a tuple among the settings."""
    for at in index:
        values = values[at]
    return values


def write(out: Output, column: int, value: Int) -> None:
    """Set one of the row's statistics."""
    out[column] = value


def write_score(out: Output, nth: int, value: Real) -> None:
    """Set one of the row's results."""
    out[nth] = value


def zero(row: Row) -> Int:
    return 0


def real(value: Int) -> Real:
    return float(value)


def where(condition: Bool, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


def nan_where(condition: Bool, otherwise: Real) -> Real:
    return math.nan if condition else otherwise


def minimum(a: Any, b: Any) -> Any:
    return min(a, b)


def maximum(a: Any, b: Any) -> Any:
    return max(a, b)


def log(value: Real) -> Real:
    """Of a value above 0."""
    return math.log(value)


def exp(value: Real) -> Real:
    return math.inf if value > _LARGEST_EXPONENT else math.exp(value)


def nearest_integer(value: Real) -> Int:
    """The even one on a tie. The value is below 2^51."""
    return round(value)


_ARITHMETIC = (real, where, nan_where, minimum, maximum, log, exp, nearest_integer)
OPERATIONS = (read, write, write_score, zero, *_ARITHMETIC)


class Step:
    """Decorates a function that follows the rules above."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function: Any = function
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def __repr__(self) -> str:
        return f"{self.function.__module__}.{self.function.__name__}".removeprefix("tgmetrics_gpu.")

    @property
    def name(self) -> str:
        """Unique among steps."""
        return f"{self.function.__module__}.{self.function.__name__}".replace(".", "_")

    def _used_globals(self) -> dict[str, Any]:
        loaded = [each.argval for each in dis.get_instructions(self.function) if each.opname == "LOAD_GLOBAL"]
        return {name: self.function.__globals__[name] for name in loaded if name != "range"}

    def globals_for(self, operations: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
        """Its globals with a back end's `operations`. `convert` gives that one's version of a step or a number."""
        used = self._used_globals().items()
        return {name: operations[value.__name__] if value in OPERATIONS else convert(value) for name, value in used}

    def rebuilt(self, operations: Mapping[str, Any], rebuild: Callable[["Step"], Any]) -> Any:
        """The same code with those globals, for a back end that takes numbers as they are."""
        names = self.globals_for(operations, lambda value: rebuild(value) if isinstance(value, Step) else value)
        return with_globals(self.function, names)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of its source file and of those of all the steps that it calls, for caches of machine code."""
        called = [value.digest for value in self._used_globals().values() if isinstance(value, Step)]
        source = Path(self.function.__code__.co_filename).read_bytes()
        return hashlib.sha256(source + repr(called).encode()).hexdigest()[:12]


def with_globals(function: Any, names: Mapping[str, Any]) -> Any:
    """A function with the same code and name, whose globals are `names`."""
    return types.FunctionType(function.__code__, {"__name__": function.__module__, **names})


@Step
def ratio(numerator: Any, denominator: Any) -> Real:
    """The quotient, or 0 where the denominator is 0."""
    return where(denominator == 0, 0.0, real(numerator) / real(where(denominator == 0, 1, denominator)))


@Step
def f_score(precision: Real, recall: Real, squared_beta: Real) -> Real:
    """In the reference tools' order of operations, so that the same reference wins where scores are all but tied."""
    return ratio((squared_beta + 1) * precision * recall, squared_beta * precision + recall)


@Step
def ngrams_in(length: Int, order: Int) -> Int:
    return maximum(length - order + 1, 0)


# Real values are summed in fixed point, which is exact in any order. A value is rounded to FRACTION_BITS, and stored
# as two statistics: its lowest LOW_BITS, and all higher bits. Each has room for 10^12 values of up to 100.


@Step
def to_fixed(value: Real) -> Int:
    return nearest_integer(value * _SCALE)


@Step
def from_fixed(fixed: Int) -> Real:
    return real(fixed) / _SCALE


@Step
def fixed_mean(total: Int, count: Int) -> Int:
    """A sum of fixed-point values that is not negative, divided by their number and rounded. 0 of none."""
    return (total + (count >> 1)) // maximum(count, 1)


@Step
def fixed_share(part: Int, whole: Int) -> Int:
    """The quotient of two counts in fixed point, or 0 for 0 of 0."""
    return fixed_mean(part << FRACTION_BITS, whole)


@Step
def write_fixed(out: Output, nth: int, values: int, fixed: Int) -> None:
    """Set the `nth` of the `values` fixed-point values with which the row's statistics begin."""
    write(out, nth, fixed >> LOW_BITS)
    write(out, values + nth, fixed & (_LOW_SIZE - 1))


@Step
def read_fixed(statistics: Matrix, row: Row, nth: int, values: int) -> Real:
    """What `write_fixed` wrote, or a sum of that over rows."""
    return (real(read(statistics, row, nth)) * _LOW_SIZE + real(read(statistics, row, values + nth))) / _SCALE
