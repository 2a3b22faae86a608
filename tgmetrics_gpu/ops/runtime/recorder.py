"""Running a call's Python on stand-ins, and writing down a function that makes the same launches."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tgmetrics_gpu._recording import NotRecordable, active_recorder
from tgmetrics_gpu.ops.runtime.stand_ins import Opaque, Size, Source

# What may be asked of a tensor or done with it. Any other use of PyTorch ends the recording.
_QUERIES = {"shape", "size", "numel", "stride", "data_ptr", "__len__", "ndim", "dim", "dtype", "element_size", "device"}
_QUERIES |= {"get_device", "layout", "is_cpu", "is_cuda", "is_meta", "is_nested", "is_contiguous", "is_floating_point"}
_VIEWS = {"view", "unsqueeze", "expand", "expand_as", "detach"}
_SCALARS = (bool, float, str, torch.dtype, torch.device, torch.layout)
_ALIGNMENT = 128


@dataclasses.dataclass(eq=False)
class _Memory:
    """An argument's memory, or a buffer that a launcher asked for."""

    shape: tuple[int, ...] | None = None
    """Set for a buffer."""
    is_tensor: bool = False
    """Whether a buffer must be a tensor of its own. If not, it is an address in the call's one workspace."""
    is_launched: bool = False
    is_held: bool = False
    """Whether it is a metric's state, or is filled by a launch that has to wait because it changes that."""


class _Traced(NamedTuple):
    tensor: Tensor
    name: str
    memory: _Memory
    is_buffer: bool = False


class _Launch(NamedTuple):
    line: str
    run: Callable[[], None]
    is_held: bool


class Recorder(TorchFunctionMode):
    """Launches are put off until a wait needs their results, and those that change a state until the very end.

    So all conditions come before the state changes, and a replay that gives up has changed nothing.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.source, self._device, self._is_paused = Source(), device, False
        self._traced: dict[int, _Traced] = {}
        self._unplaced: list[_Traced] = []
        self._launches: list[_Launch] = []

    def record(self, function: Callable[..., tuple], arguments: Sequence[Any]) -> Callable[..., tuple | None]:
        """A function that returns what `function` would, or None if its arguments need another recording."""
        parameters = ", ".join(names := [f"argument_{at}" for at in range(len(arguments))])
        if self._device.type == "cuda":  # Triton launches on the current device.
            self.source.lines.append(f"if torch.cuda.current_device() != {self._device.index}:")
            self.source.lines.append(f"    with torch.cuda.device({self._device.index}): return replay({parameters})")
        token = active_recorder.set(self)
        try:
            stand_ins = list(map(self._argument, names, arguments))
            with self:
                result = function(*stand_ins)
            returned = self._expression(result, [])
            self._flush(is_last=True)
            lines = [line for each in self.source.lines for line in ([each] if isinstance(each, str) else each())]
        finally:
            active_recorder.reset(token)
            # These are in reference cycles, and would keep the batch's memory until the next garbage collection.
            for holder in (self._traced, self._unplaced, self._launches, self.source.lines):
                holder.clear()
        text = "\n    ".join([f"def replay({parameters}):", *lines, f"return {returned}"])
        namespace: dict[str, Any] = self.source.names | {"torch": torch, "__name__": __name__, "source": text}
        exec(compile(text, "<a recorded call>", "exec"), namespace)
        return namespace["replay"]

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        token, self._is_paused = active_recorder.set(None), True
        try:
            yield
        finally:
            self._is_paused = False
            active_recorder.reset(token)

    # Between values, stand-ins and source text

    def _argument(self, name: str, value: Any) -> Any:
        """A user's tuple has any length, like a list."""
        if not isinstance(value, tuple):
            return self._stand_in(name, value)
        self.source.require(f"isinstance({name}, tuple)")
        return Opaque(name, value)

    def _stand_in(self, expression: str, value: Any, memory: _Memory | None = None) -> Any:
        """For the value of an expression. A `memory` is given for what PyTorch returns, whose type needs no check."""
        source, kind = self.source, type(value)
        if value is None or kind in _SCALARS:
            is_unique = kind not in (float, str, torch.device)
            same_type = "" if is_unique or memory else f"type({expression}) is {source.constant(kind)} and "
            source.require(f"{same_type}{expression} {'is' if is_unique else '=='} {source.constant(value)}")
            return value
        name = expression if expression.isidentifier() else source.assign(expression)
        if memory is None:
            source.require(f"type({name}) is {source.constant(kind)}")
        if kind is int:
            return Size(source, name, value)
        if kind in (Tensor, torch.nn.Parameter):
            alias = value.detach()  # The same tensor may be two arguments now, and two tensors next time.
            self._traced[id(alias)] = _Traced(alias, name, memory or _Memory())
            return alias
        if kind in (tuple, torch.Size) or hasattr(kind, "_fields"):
            source.require(f"len({name}) == {len(value)}")
            parts = [self._stand_in(f"{name}[{at}]", part, memory) for at, part in enumerate(value)]
            return getattr(kind, "_make", tuple)(parts)
        return Opaque(name, value)

    def _expression(self, value: Any, found: list[Any]) -> str:
        """Source text for a value. The stand-ins within it are added to `found`."""
        kind, before = type(value), len(found)
        if traced := self._traced.get(id(value)):
            traced.memory.is_tensor = True
            found.append(traced)
            return traced.name
        if kind is Size or kind is Opaque:
            found.append(value)
            return value.name if kind is Size else value._name
        if kind is slice:
            text = f"slice{self._expression((value.start, value.stop, value.step), found)}"
        elif kind is dict:
            text = f"dict({self._expression(tuple(value.items()), found)})"
        elif isinstance(value, tuple | list):
            text = f"({''.join(f'{self._expression(part, found)}, ' for part in value)})"
            text = text if kind is tuple else f"{self.source.constant(getattr(kind, '_make', kind))}({text})"
        return text if len(found) > before else self.source.constant(value)

    def _real(self, value: Any) -> Any:
        kind = type(value)
        if kind is Size or kind is Opaque:
            return value.value if kind is Size else value._value
        if kind is slice:
            return slice(*self._real((value.start, value.stop, value.step)))
        if kind is dict:
            return {name: self._real(part) for name, part in value.items()}
        return getattr(kind, "_make", kind)(map(self._real, value)) if isinstance(value, tuple | list) else value

    def _arguments(self, args: tuple, options: dict[str, Any], found: list[Any]) -> str:
        keywords = (f"{name}={self._expression(value, found)}" for name, value in options.items())
        return ", ".join([*(self._expression(value, found) for value in args), *keywords])

    # The marks of `_recording.py`

    def _call_now(self, function: Callable, args: tuple, options: dict[str, Any]) -> tuple[str, Any]:
        found: list[Any] = []
        call = f"{self.source.constant(function)}({self._arguments(args, options, found)})"
        memories = [each.memory for each in found if type(each) is _Traced]
        if any(memory.is_held for memory in memories):
            raise NotRecordable
        with self._paused():
            if any(memory.is_launched for memory in memories):
                self._flush(is_last=False)
            return call, function(*self._real(args), **self._real(options))

    def call(self, function: Callable, args: tuple, options: dict[str, Any]) -> Any:
        call, result = self._call_now(function, args, options)
        with self._paused():
            return self._stand_in(self.source.assign(call, again=True), result)

    def call_and_compare(self, function: Callable, args: tuple, options: dict[str, Any]) -> Any:
        call, result = self._call_now(function, args, options)
        self.source.require(f"{call} == {self.source.constant(result)}")
        return result

    def call_if_opaque(self, function: Callable, args: tuple, options: dict[str, Any]) -> Any:
        if any(type(each) is Opaque for each in args):
            return self.call(function, args, options)
        return function(*args, **options)

    def hold_back_writes_to(self, tensor: Tensor) -> None:
        self._traced[id(tensor)].memory.is_held = True

    # PyTorch

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        if self._is_paused or function is torch.device:
            return function(*args, **options)
        name, is_attribute = (function.__self__.__name__, True) if name == "__get__" else (name, False)
        traced = self._traced.get(id(args[0])) if args else None
        if not _is_harmless(name, args, traced):
            raise NotRecordable
        result = function(*self._real(args), **self._real(options))
        if traced and traced.is_buffer and name in _QUERIES:
            return _about_buffer(traced.memory.shape, name, args[1:], result)
        found: list[Any] = []
        expression = f"{self._expression(args[0], found)}.{name}"
        expression += "" if is_attribute else f"({self._arguments(args[1:], options, found)})"
        return self._stand_in(expression, result, traced.memory if traced else _Memory()) if found else result

    # Buffers and launches

    def new_buffer(self, like: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if like.device != self._device:
            raise NotRecordable
        with self._paused():
            tensor = like.new_empty(self._real(shape), dtype=dtype)
        name, memory = f"buffer_{len(self.source.lines)}", _Memory(shape)
        self._traced[id(tensor)] = traced = _Traced(tensor, name, memory, True)
        self._unplaced.append(traced)
        made = self._empty(self._expression(shape, []), dtype)
        self.source.lines.append(lambda: [f"{name} = {made}; {name}_at = {name}.data_ptr()"] * memory.is_tensor)
        return tensor

    def _empty(self, shape: str, dtype: torch.dtype) -> str:
        return f"torch.empty({shape}, dtype={self.source.constant(dtype)}, device={self.source.constant(self._device)})"

    @staticmethod
    def integer(value: Any) -> Any:
        """`int`, but a size stays one."""
        return value if type(value) is Size else int(value)

    def stream(self, stream_of: Callable[[Any], int]) -> Size:
        """The stream that is current when the call is replayed."""
        name = self.source.assign(f"{self.source.constant(stream_of)}({self._device.index})")
        return Size(self.source, name, stream_of(self._device.index))

    def launch(self, run: Callable[..., None], args: tuple, by_address: bool) -> None:
        """Record `run(*args)`, which launches a kernel. `by_address` if it takes addresses in place of tensors."""
        memories = [traced.memory for each in args if (traced := self._traced.get(id(each)))]
        is_held = any(memory.is_held for memory in memories)
        for memory in memories:
            if memory.shape is not None and not memory.is_launched:
                memory.is_launched, memory.is_held = True, is_held
        with self._paused():
            arguments = ", ".join(map(self._address, args)) if by_address else self._arguments(args, {}, [])
        line = f"{self.source.constant(run)}({arguments})"
        self._launches.append(_Launch(line, lambda: run(*self._real(args)), is_held))

    def _address(self, value: Any) -> str:
        if traced := self._traced.get(id(value)):
            return f"{traced.name}_at" if traced.is_buffer else self.source.assign(f"{traced.name}.data_ptr()")
        text = self._expression(value, [])  # This keeps a constant tensor alive.
        return str(value.data_ptr()) if isinstance(value, Tensor) else text

    def _flush(self, is_last: bool) -> None:
        """Write down a workspace and the launches that are due. Before a wait, the recording makes them too."""
        sizes = {each.name: math.prod(each.memory.shape or ()) * each.tensor.element_size() for each in self._unplaced}
        texts = {name: self._expression(size, []) for name, size in sizes.items()}
        buffers, self._unplaced = self._unplaced, []
        workspace = f"workspace_{len(self.source.lines)}"

        def place() -> list[str]:
            names = [each.name for each in buffers if not each.memory.is_tensor]
            # Each buffer begins where the one before it ends, at the next multiple of the alignment.
            rooms = [f"{name}_room = {texts[name]} + {_ALIGNMENT} & -{_ALIGNMENT}" for name in names]
            starts = [f"{workspace}.data_ptr()", *(f"{name}_at + {name}_room" for name in names)]
            made = self._empty(" + ".join(f"{name}_room" for name in names), torch.uint8)
            places = [f"{name}_at = {start}" for name, start in zip(names, starts, strict=False)]
            return [*rooms, f"{workspace} = {made}", *places] if names else []

        self.source.lines.append(place)
        due = [each for each in self._launches if is_last or not each.is_held]
        self._launches = [each for each in self._launches if each.is_held]
        for launch in due:
            self.source.lines.append(launch.line)
            if not is_last:
                launch.run()


def _is_harmless(name: str, args: tuple, traced: _Traced | None) -> bool:
    """Whether PyTorch's function of this name reads no values that a launch has yet to write."""
    if name == "__getitem__":
        return not any(isinstance(each, Tensor | list) for each in (args[1] if type(args[1]) is tuple else args[1:]))
    if traced and name in ("long", "float", "contiguous"):
        return traced.memory.shape is None and not traced.memory.is_held
    return name in _QUERIES or name in _VIEWS or (name == "flatten" and traced is not None and traced.is_buffer)


def _about_buffer(shape: Any, query: str, args: tuple, real_answer: Any) -> Any:
    """The answer to a query about a contiguous buffer, which may be no tensor when it is replayed."""
    if query in ("shape", "size", "stride"):
        sizes = tuple(math.prod(shape[at + 1 :]) for at in range(len(shape))) if query == "stride" else shape
        return sizes[args[0]] if args else sizes
    if query == "data_ptr":
        return 0  # It is asked only for its alignment.
    return math.prod(shape) if query == "numel" else shape[0] if query == "__len__" else real_answer
