"""What the primitives' probes share: small seeded inputs, and comparing a kernel's result with its twin's.

A probe returns argument tuples on the CPU, and touches no global random state.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows

Cases = list[tuple[Any, ...]]

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# Ids that differ only in their high or low half would be confused by 32-bit arithmetic.
VOCABULARY = np.array([0, 1, 2, 3, 4, 2**32, 2**32 + 1, 2**63 - 1])


def random_rows(rng: np.random.Generator, lengths: list[Any], spread: int = 1) -> Rows:
    """`spread` multiplies the number of distinct tokens."""
    sizes = np.array(lengths)
    total = int(sizes.sum())
    tokens = rng.choice(VOCABULARY, total) ^ (rng.integers(0, spread, total) << 8)
    starts = sizes.cumsum().reshape(sizes.shape) - sizes
    return Rows(torch.from_numpy(tokens), torch.from_numpy(starts), torch.from_numpy(sizes), int(sizes.max()))


def random_pairs(width: int) -> Pairs:
    """Three predictions with two references each, including empty and full-width ones."""
    rng = np.random.default_rng(width)
    return Pairs(random_rows(rng, [width, 0, 3]), random_rows(rng, [[width - 1, width // 2], [2, 0], [0, width]]))


def random_mask(rng: np.random.Generator, shape: tuple[int, ...], dtype: torch.dtype | None) -> Tensor | None:
    """A mask that is mostly nonzero, with values other than 1 too. It begins with 1, 0 and -1."""
    values = rng.choice([0, 1, 64], shape, p=[0.15, 0.7, 0.15])
    values.flat[:3] = 1, 0, -1
    return None if dtype is None else torch.from_numpy(values).to(dtype)


def dtype_of(tensor: Tensor | None) -> torch.dtype | None:
    return None if tensor is None else tensor.dtype


def copy_to(device: torch.device, value: Any) -> Any:
    """A copy of a tensor, or of a tuple with tensors in it at any depth."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(copy_to(device, part) for part in value)
    return value.to(device, copy=True) if isinstance(value, Tensor) else value


def plain(result: Any) -> Any:
    """What a primitive's result defines, as Python lists. It leaves out the undefined space between rows."""
    if hasattr(result, "tolist"):
        return result.tolist()
    return [plain(part) for part in result]


def agree(result: Any, wanted: Any, tolerance: float) -> bool:
    if not tolerance:
        return plain(result) == plain(wanted)
    if isinstance(wanted, Tensor) and not wanted.is_floating_point():
        return agree(result, wanted, 0)
    if isinstance(wanted, Tensor):
        return result.shape == wanted.shape and torch.allclose(result.cpu(), wanted, 0, tolerance, equal_nan=True)
    return all(agree(*parts, tolerance) for parts in zip(result, wanted, strict=True))
