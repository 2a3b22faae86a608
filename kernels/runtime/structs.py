"""Named structs as kernel arguments.

A kernel's parameter may be annotated with a NamedTuple whose fields are pointers, integers, float64s or further
structs. The caller passes any object that has those attributes. Triton takes NamedTuples too, but would compile again
whenever one of their integers becomes 1 or a multiple of 16. So an entry point is generated that takes each field as
an argument of its own, builds the structs again, and calls the kernel. No field may be called `values` or `type`, which
Triton uses itself.
"""

import inspect
import linecache
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import triton
import triton.language as tl

Pointer = tl.tensor
"""The annotation of a tensor's address, or None."""


class Flattened(NamedTuple):
    entry: Callable[..., None]
    """The kernel, with a parameter for each field."""
    pointers: list[str]
    arguments: Callable[..., tuple]
    """From the kernel's own arguments to those of `entry`, without the constants. `int=` converts integers."""


def _float_bits(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]


def define(source: str, like: Callable[..., Any], names: dict[str, Any]) -> Callable[..., Any]:
    """The function that `source` defines, with the name of `like` and with `names` as its globals."""
    # Triton reads a function's source, and `inspect` finds it in this cache.
    file = f"<{like.__module__}.{like.__name__}, generated as {id(names):x}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    names |= {"tl": tl, "__name__": like.__module__}
    exec(compile(source, file, "exec"), names)
    return names[like.__name__]


def flatten(function: Callable[..., None], annotations: Mapping[str, Any]) -> Flattened:
    """The field `width` of the parameter `preds` becomes the parameter `preds_width`."""
    parameters: list[str] = []
    pointers: list[str] = []
    on_host: list[str] = []
    names: dict[str, Any] = {"body": triton.jit(function)}

    def rebuild(path: str, kind: Any) -> str:
        """Add the parameters for one argument or field, and return the expression that makes it of those."""
        name = path.replace(".", "_")
        if hasattr(kind, "_fields"):
            names[f"type_of_{name}"] = kind
            fields = (rebuild(f"{path}.{field}", kind.__annotations__[field]) for field in kind._fields)
            return f"type_of_{name}({', '.join(fields)})"
        if kind is Pointer:
            pointers.append(name)
        # Triton would round a float argument to float32, so its bits are passed.
        is_float = kind is tl.float64
        parameters.append(name if kind is Pointer else f"{name}: tl.{'int64' if is_float else kind.name}")
        on_host.append(path if kind is Pointer else f"float_bits({path})" if is_float else f"int({path})")
        return f"{name}.to(tl.int64).to(tl.float64, bitcast=True)" if is_float else name

    own = list(inspect.signature(function).parameters)
    constants, given = [name for name in own if name.isupper()], [name for name in own if not name.isupper()]
    call = ", ".join([*(rebuild(name, annotations[name]) for name in given), *constants])
    parameters += [f"{name}: tl.constexpr" for name in constants]
    source = f"def {function.__name__}({', '.join(parameters)}):\n    body({call})\n"
    arguments = eval(f"lambda {', '.join(given)}, int=int: ({', '.join(on_host)},)", {"float_bits": _float_bits})
    return Flattened(define(source, function, names), pointers, arguments)
