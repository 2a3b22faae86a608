"""Masks of floats, which must hold only 0 and 1: an additive mask or weights would be misread."""

from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.inputs.distributed import local_tensor
from tgmetrics_gpu.ops.backends import capturing

ADVICE = (
    "A mask is 1 where a position or row counts, and 0 elsewhere; it cannot weigh them. "
    "For an additive mask of 0 and -inf, pass `mask == 0`."
)


def _has_other_values(mask: Tensor) -> Tensor:
    # `(1 - mask) * -1e9`, the usual additive mask, is -0.0 throughout if nothing is masked.
    # Beside a 1, a -0.0 is a zero like any other, as `round()` gives.
    ones = mask == 1
    return (~ones & ((mask != 0) | (mask.signbit() & ~ones.any()))).any()


def from_floats(name: str, mask: Tensor) -> Tensor:
    """The mask as booleans, checked at once if its values can be read."""
    if not (mask.is_meta or capturing(mask.device)):
        if _has_other_values(mask):
            raise TypeError(f"`{name}` must hold booleans, or the numbers 0 and 1, got other floats. {ADVICE}")
        # An additive mask that masks nothing may be all zeros. As any other mask it would leave no row to score,
        # which has a warning of its own.
        if name == "pred_mask" and mask.ndim > 1 and mask.numel() and not mask.any():
            warn(f"`pred_mask` is all 0.0, so every prediction is empty. If that is meant, pass booleans. {ADVICE}")
    return mask == 1


def _is_on_host(mask: Tensor) -> bool:
    return mask.is_cpu


def _convert(name: str, mask: Any, faults: list[Tensor]) -> Any:
    if isinstance(mask, Tensor):
        if mask.is_floating_point() and not _is_on_host(mask):
            mask = local_tensor(name, mask)
            faults.append(_has_other_values(mask.values() if mask.is_nested else mask))
            return mask == 1
    elif isinstance(mask, list | tuple) and not all(isinstance(row, int | float) for row in mask[:1]):
        before = len(faults)
        rows = [_convert(name, row, faults) for row in mask]
        return rows if len(faults) > before else mask
    return mask


def convert_without_wait(options: dict[str, Any]) -> Tensor | None:
    """Replace the float masks on an accelerator among these options with booleans.

    If there was one, returns a 0-d tensor on that device: whether any held values other than 0 and 1.
    """
    faults: list[Tensor] = []
    for name, value in options.items():
        if value is not None and name.endswith("mask"):
            options[name] = _convert(name, value, faults)
    return torch.stack(faults).any() if faults else None
