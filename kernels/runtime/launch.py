"""What all kernels share."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu._recording import active_recorder
from tgmetrics_gpu.kernels.runtime import notice, structs
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_NEWEST_KNOWN = (3, 9)


class Rows(NamedTuple):
    """Packed rows, as `ops/runtime/rows.py` defines them: row `i` is `tokens[starts[i] : starts[i] + lengths[i]]`."""

    tokens: Pointer
    starts: Pointer
    lengths: Pointer
    width: tl.int32
    """No row is longer."""


class Kernel:
    """`triton.jit`, specialised on dtypes, compile-time constants and the alignment of the `aligned` pointers alone.

    Triton would otherwise compile again whenever a size becomes 1 or a multiple of 16, or a pointer
    changes alignment, and sizes change at every training step. The binary is looked up here by that short
    key, in a fraction of the time that Triton takes to go through every argument.

    Arguments may be structs, as `structs.py` describes. The first pointer is a tensor on the current device. Constants
    come last, have names in capitals, and are passed by name.
    """

    def __init__(self, function: Callable[..., None], aligned: tuple[str, ...] = (), **annotations: Any) -> None:
        """`aligned` names pointers as the entry point does. `annotations` replace those of the function."""
        annotations = function.__annotations__ | annotations
        if any(hasattr(kind, "_fields") or kind is tl.float64 for kind in annotations.values()):
            function, pointers, self.flatten = structs.flatten(function, annotations)
        else:
            pointers, self.flatten = (
                [name for name in annotations if name.endswith("_ptr")],
                lambda *args, int=int: args,
            )
        names = list(inspect.signature(function).parameters)
        self.constants = [name for name in names if name.isupper()]
        self.pointers, self.aligned = list(map(names.index, pointers)), list(map(names.index, aligned))
        self.jit = triton.jit(function, do_not_specialize=list({*names} - {*self.constants, *aligned}))
        self.ready: dict[tuple, tuple] = {}
        self.has_run: set[tuple] = set()

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return functools.partial(self._launch, grid)

    def _launch(self, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
        recorder = active_recorder.get()
        args = self.flatten(*args) if recorder is None else self.flatten(*args, int=recorder.integer)
        first = args[self.pointers[0]]
        if by_address := takes_addresses(first):
            run, before, constants = self._compiled(device := first.get_device(), grid, args, options)
            stream_of = triton.runtime.driver.active.get_current_stream
            stream = stream_of(device) if recorder is None else recorder.stream(stream_of)
            args = *(*grid, 1, 1)[:3], stream, *before, *args, *constants
        else:
            # A recorded launch is repeated at every replay, so it skips the look for a compilation to announce.
            # Under `backend="auto"` there is none: the kernel was compiled when it was compared with PyTorch.
            run, args = self._run_watched if recorder is None else self._run_jit, (grid, options, *args)
        if recorder is None:
            run(*args)
        else:
            recorder.launch(run, args, by_address)

    def _run_jit(self, grid: tuple[int, ...], options: dict[str, Any], *args: Any) -> None:
        self.jit[grid](*args, **options)

    def _run_watched(self, grid: tuple[int, ...], options: dict[str, Any], *args: Any) -> None:
        """Tell the user if the first launch of a variant has to compile it."""
        key = self._variant(args, options)
        with contextlib.nullcontext() if key in self.has_run else _watching_compiler():
            self._run_jit(grid, options, *args)
        self.has_run.add(key)

    def _variant(self, args: tuple, options: dict[str, Any]) -> tuple:
        kinds = [None if args[at] is None else args[at].dtype for at in self.pointers]
        return *kinds, *options.values(), *[args[at].data_ptr() % 16 for at in self.aligned]

    def _compiled(self, device: int, grid: tuple[int, ...], args: tuple, options: dict[str, Any]) -> tuple:
        """A function of the grid and the stream; its next arguments; and those that follow the kernel's own."""
        key = device, self._variant(args, options)
        if (ready := self.ready.get(key)) is None:
            with _watching_compiler():
                compiled = self.jit.warmup(*args, grid=grid, **options)
            ready = self.ready[key] = *_launcher_of(compiled), [options[name] for name in self.constants]
        return ready


def takes_addresses(tensor: Tensor) -> bool:
    """Whether Triton's own choice of binary can be skipped. AMD's back end also looks at the size of each storage."""
    return tensor.is_cuda and is_nvidia()


def _launcher_of(compiled: Any) -> tuple[Callable[..., None], tuple]:
    """`compiled[grid](...)` takes twice as long as the launcher within it, whose arguments may change in time."""
    if tuple(map(int, triton.__version__.split(".")[:2])) > _NEWEST_KNOWN:
        return lambda x, y, z, stream, *args: compiled[x, y, z](*args, stream=stream), ()
    compiled[1, 1, 1]  # This loads the binary.
    return compiled.run, (compiled.function, compiled.packed_metadata, None, None, None)


def _watching_compiler() -> contextlib.AbstractContextManager:
    stamp = _cache_stamp()
    return notice.compiling("Triton", lambda: _cache_stamp() != stamp)


def _cache_stamp() -> int | None:
    """Changes when Triton begins to compile, since it first makes a folder for the result."""
    try:
        return os.stat(triton.knobs.cache.dir).st_mtime_ns
    except OSError:
        return None


def kernel(function: Callable[..., None] | None = None, aligned: tuple[str, ...] = ()) -> Any:
    """The decorator that makes a `Kernel`."""
    return functools.partial(Kernel, aligned=aligned) if function is None else Kernel(function, aligned)


def ceil_div(a: int, b: int) -> int:
    """Plain Python: `triton.cdiv` costs microseconds a call on the host."""
    return -(-a // b)


@functools.cache
def constants_on(device: torch.device, numbers: tuple, dtype: torch.dtype = torch.float64) -> Tensor:
    """Settings for a kernel to load, since Triton would pass a Python float as float32.

    Never freed, so that updates upload nothing and CUDA graphs stay valid.
    """
    return torch.tensor(numbers, dtype=dtype, device=device)


def new_buffer(like: Tensor, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
    """Uninitialised memory on the device of `like`. A launcher that allocates only so can be replayed."""
    if (recorder := active_recorder.get()) is not None:
        return recorder.new_buffer(like, shape, dtype)
    return like.new_empty(shape, dtype=dtype)


@functools.cache
def interpreted() -> bool:
    """Triton decides this when it defines a kernel, so the first answer stands."""
    return bool(triton.knobs.runtime.interpret)


def refusal(device: torch.device) -> str | None:
    """Why the kernels cannot work on the device, if they cannot."""
    if device.type in ("cuda", "meta") or (device.type == "cpu" and interpreted()):
        return None
    return "it needs CUDA or ROCm tensors (or CPU tensors with TRITON_INTERPRET=1, for debugging)"


@functools.cache
def _backend_of(driver: Any) -> str:
    return driver.get_current_target().backend


def is_nvidia() -> bool:
    return not interpreted() and _backend_of(triton.runtime.driver.active) == "cuda"


def launch_options(warps: int, registers: int | None = None, fuse: bool = True) -> dict[str, Any]:
    """`registers` is the limit for each thread. Without one, NVIDIA's assembler may spill to fit in more blocks.

    Without `fuse`, each product is rounded before it is added, as on the CPU.
    """
    # Triton's default for fusion depends on its release, and some releases warn unless it is stated.
    options = {"num_warps": warps, "enable_fp_fusion": fuse}
    if registers and is_nvidia():
        options["maxnreg"] = registers
    return options


def block_options(size: str, narrow: tuple[int, int], wide_block: int) -> dict[str, Any]:
    """For a kernel whose programs each go through one row, in the `size` that `ops.runtime.rows.program_size` chose.

    `narrow` is a block and its warps.
    """
    block, warps = (wide_block, 16) if size == "wide" else narrow
    return {"BLOCK": block, **launch_options(warps, 128)}
