"""What all kernels share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import triton


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, specialised on dtypes and compile-time constants alone.

    Triton would otherwise compile again whenever a size becomes 1 or a multiple of 16, or a pointer
    changes alignment, and sizes change at every training step.
    """
    parameters = inspect.signature(function).parameters
    return triton.jit(function, do_not_specialize=[name for name in parameters if not name.isupper()])


def ceil_div(a: int, b: int) -> int:
    """Plain Python: `triton.cdiv` costs microseconds a call on the host."""
    return -(-a // b)


@functools.cache
def _is_nvidia(driver: Any) -> bool:
    return driver.get_current_target().backend == "cuda"


def launch_options(warps: int, registers: int | None = None) -> dict[str, Any]:
    """`registers` is a thread's allowance. Without one, NVIDIA's assembler may spill to fit in more blocks."""
    # Triton's default for fusion depends on its release, and some releases warn unless it is stated.
    options = {"num_warps": warps, "enable_fp_fusion": True}
    if registers and not triton.knobs.runtime.interpret and _is_nvidia(triton.runtime.driver.active):
        options["maxnreg"] = registers
    return options
