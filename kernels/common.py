"""What all kernels share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import triton


def kernel(function: Callable[..., None] | None = None, aligned: tuple[str, ...] = ()) -> Any:
    """`triton.jit`, specialised on dtypes, compile-time constants and the alignment of the `aligned` pointers alone.

    Triton would otherwise compile again whenever a size becomes 1 or a multiple of 16, or a pointer
    changes alignment, and sizes change at every training step.
    """
    if function is None:
        return functools.partial(kernel, aligned=aligned)
    names = [name for name in inspect.signature(function).parameters if not name.isupper() and name not in aligned]
    return triton.jit(function, do_not_specialize=names)


def ceil_div(a: int, b: int) -> int:
    """Plain Python: `triton.cdiv` costs microseconds a call on the host."""
    return -(-a // b)


@functools.cache
def interpreted() -> bool:
    """Triton decides this when it defines a kernel, so the first answer stands."""
    return bool(triton.knobs.runtime.interpret)


@functools.cache
def _backend_of(driver: Any) -> str:
    return driver.get_current_target().backend


def is_nvidia() -> bool:
    return not interpreted() and _backend_of(triton.runtime.driver.active) == "cuda"


def launch_options(warps: int, registers: int | None = None) -> dict[str, Any]:
    """`registers` is a thread's allowance. Without one, NVIDIA's assembler may spill to fit in more blocks."""
    # Triton's default for fusion depends on its release, and some releases warn unless it is stated.
    options = {"num_warps": warps, "enable_fp_fusion": True}
    if registers and is_nvidia():
        options["maxnreg"] = registers
    return options
