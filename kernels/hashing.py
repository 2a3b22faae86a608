"""The mixer behind n-gram keys and word ids. `constants.py` defines both."""

import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants

SEED = tl.constexpr(constants.SEED)
_MULTIPLIER_0, _MULTIPLIER_1 = map(tl.constexpr, constants.MULTIPLIERS)
_SHIFT_0, _SHIFT_1, _SHIFT_2 = map(tl.constexpr, constants.SHIFTS)


@triton.jit
def mix(key: tl.tensor) -> tl.tensor:
    """Scramble uint64 values one-to-one."""
    key = (key ^ (key >> _SHIFT_0)) * _MULTIPLIER_0
    key = (key ^ (key >> _SHIFT_1)) * _MULTIPLIER_1
    return key ^ (key >> _SHIFT_2)
