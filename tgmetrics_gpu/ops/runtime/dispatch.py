"""Running a primitive on a back end, and checking each compiled variant of a kernel against PyTorch before using it."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import torch

from tgmetrics_gpu._recording import must_stay_equal
from tgmetrics_gpu._warnings import BackendWarning, warn
from tgmetrics_gpu.ops.runtime.backends import backend_name, capturing, load_backend, resolve, without_autocast
from tgmetrics_gpu.ops.runtime.probes import Cases, agree, copy_to
from tgmetrics_gpu.ops.runtime.rows import Pairs, in_chunks

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

PRIMITIVES: dict[str, "Primitive"] = {}
_passed: set[tuple[str, torch.device, Hashable]] = set()
_other_sizes: dict[tuple[str, torch.device, Hashable], None] = {}
"""Variants that differ only in size from one that has passed, in the order in which they were noted."""
_failed: set[tuple[str, torch.device]] = set()
_warned: set[tuple[str, torch.device]] = set()

# Drivers and PyTorch raise a plain RuntimeError for a lack of memory, and for a wait that the user has forbidden.
_NOT_THE_KERNELS_FAULT = ("out of memory", "can't allocate memory", "synchronizing cuda operation")


class KernelError(RuntimeError):
    """A kernel cannot be built, or its result differs from its twin's."""


@dataclasses.dataclass
class Primitive(Generic[_Arguments, _Result]):
    """One operation on every back end. Its numba version, if any, is the function of its name in `ops.cpu`."""

    twin: Callable[_Arguments, _Result]
    """The PyTorch version, which the others must equal. Its docstring is the contract."""
    probe: Callable[[Any], Cases]
    """Makes small seeded test arguments for a `key`, on which a kernel is compared with the twin."""
    empty: Callable[..., Any] = lambda *args: None
    """The result if the shapes alone determine it, else None. So no back end has to handle an empty input."""
    triton: Callable[..., Any] | None = None
    """Takes the twin's arguments: a `launcher`, or a function that calls one."""
    key: Callable[..., Hashable] = lambda *args: None
    """The specialisation key: all in the arguments that selects a compiled variant (dtypes, None, block sizes)."""
    sizes: Sequence[Hashable] = ()
    """If the input's size selects a variant too: all the choices. A `key` is then one of them, and the rest."""
    sample_keys: Sequence[Hashable] = (None,)
    """The keys that `tgmetrics selfcheck` and the tests try."""
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        self.name = self.twin.__name__
        PRIMITIVES[self.name] = self

    def __call__(self, backend: str, /, *args: _Arguments.args, **_: _Arguments.kwargs) -> _Result:
        """A named back end runs or raises. Where it has no version of the primitive, the twin runs."""
        if (result := self.empty(*args)) is not None:
            return result
        return self._run(backend, device_of(args[0]), args)

    def _run(self, backend: str, device: torch.device, args: tuple) -> Any:
        kernel = self._checked_kernel(device, args) if backend == "auto" else self.kernel(backend, device)
        if kernel is None:
            return self.run_twin(*args)
        if device.index is not None and device.type == "cuda" and device.index != torch.cuda.current_device():
            with torch.cuda.device(device):  # Triton launches on the current device, whichever holds the tensors.
                return kernel(*args)
        return kernel(*args)

    def run_twin(self, *args: Any) -> _Result:
        twin: Any = self.twin
        if (result := self.empty(*args)) is not None:
            return result
        if type(args[0]) is Pairs:
            return in_chunks(lambda chunk: twin(chunk, *args[1:]), args[0].tightened())  # type: ignore[return-value]
        return twin(*args)

    def kernel(self, backend: str, device: torch.device) -> Callable[..., Any] | None:
        """A named back end's version, if it has one."""
        module = load_backend(backend, device)
        return self.triton if backend == "triton" else getattr(module, self.name, None)

    def _checked_kernel(self, device: torch.device, args: tuple) -> Callable[..., Any] | None:
        """The fastest kernel, once the binary that these arguments need has agreed with the twin on this device."""
        if (self.name, device) in _failed:
            return None
        key = self.key(*args)
        if (self.name, device, key) in _passed:
            return self.kernel(resolve("auto", device), device)
        if (self.name, device, key) in _other_sizes and not capturing(device):
            # All that new sizes can ever need is compiled now, so that training stalls only this once.
            for name, where, other in list(_other_sizes):
                if where == device and (name, other) != (self.name, key):
                    PRIMITIVES[name]._admit(device, other)
        return self._admit(device, key)

    def _admit(self, device: torch.device, key: Any) -> Callable[..., Any] | None:
        """Check a variant of the fastest kernel, and return the kernel if it may be used."""
        backend = resolve("auto", device)
        try:
            if (kernel := _as_kernel_error(self.kernel, backend, device)) is None or (self.name, device) in _failed:
                return None
            if capturing(device):
                warn(
                    f"The kernel `{self.name}` cannot be checked during a CUDA graph's capture, so the graph "
                    "records PyTorch's much slower version. Before you capture, make the same call once with "
                    "the same shapes, dtypes and masks.",
                    BackendWarning,
                )
                return None
            _other_sizes.pop((self.name, device, key), None)
            self.check(kernel, device, key)
        except KernelError as error:
            _turn_off(self.name, backend, device, error)
            return None
        _passed.add((self.name, device, key))
        for size in self.sizes if backend == "triton" else ():
            if (other := (self.name, device, (size, *key[1:]))) not in _passed:
                _other_sizes[other] = None
        return kernel

    def check(self, kernel: Callable[..., Any], device: torch.device, key: Hashable) -> None:
        """Run a probe through `kernel` on the device and the twin on the CPU. Raises KernelError unless they agree."""
        with torch.device("cpu"):
            cases = self.probe(key)
        for args in cases:
            copies = copy_to(device, args)  # Some primitives write to their arguments.
            with torch.cuda.device(device.index if device.type == "cuda" else -1), without_autocast(device):
                result = _as_kernel_error(kernel, *copies)
            with torch.autocast("cpu", enabled=False), torch.device("cpu"):
                wanted = self.run_twin(*args)
            # A primitive that adds to a metric's `sums` in place takes them as its last argument.
            wrong_sums = isinstance(args[-1], torch.Tensor) and not agree(copies[-1], args[-1], 0)
            if wrong_sums or not agree(result, wanted, self.tolerance):
                raise KernelError(f"It differs from its PyTorch twin at the specialisation {key}.")


def device_of(value: Any) -> torch.device:
    """That of a tensor, or of the first tensor in nested tuples."""
    return getattr(value, "device", None) or device_of(value[0])


def primitive(**parts: Any) -> Callable[[Callable[_Arguments, _Result]], Primitive[_Arguments, _Result]]:
    """Make a `Primitive` of the decorated twin."""
    return lambda twin: Primitive(twin, **parts)


@functools.cache
def launcher(path: str) -> Callable[..., Any]:
    """The function `module.name` in `kernels/`. Its module imports Triton, so it is loaded at the first call."""
    module, name = f"tgmetrics_gpu.kernels.{path}".rsplit(".", 1)
    load = functools.cache(lambda: getattr(importlib.import_module(module), name))
    return lambda *args, **options: load()(*args, **options)


def _as_kernel_error(step: Callable[..., Any], *args: Any) -> Any:
    """Load a kernel, or run it on a probe. Neither depends on the user's input, so an error is a failed build."""
    try:
        return step(*args)
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:
        if any(words in str(error).lower() for words in _NOT_THE_KERNELS_FAULT):
            raise
        raise KernelError(f"{type(error).__name__}: {error}") from error


def _turn_off(name: str, backend: str, device: torch.device, error: KernelError) -> None:
    # A missing compiler fails every kernel alike, so only the first failure on a device is reported.
    _failed.add((name, device))
    if (backend, device) not in _warned:
        _warned.add((backend, device))
        warn(
            f"The {backend} kernel `{name}` failed on {device}, so PyTorch does its work: the same values, "
            f"more slowly. `tgmetrics selfcheck` checks every kernel. {error}",
            BackendWarning,
        )


@must_stay_equal
def failed_kernels() -> int:
    return len(_failed)


def backend_in_use(backend: str | None, device: torch.device) -> str:
    """The back end that has been doing the work on the device, for people to read."""
    name = backend_name(backend)
    failed = sorted(failure for failure, where in _failed if where == device and name == "auto")
    return resolve(name, device) + (f" (torch for {', '.join(failed)})" if failed else "")
