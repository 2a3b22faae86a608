"""Masks of floats, which must hold only 0 and 1: an additive mask or weights would be misread.

Masks of integers need no check here. The kernels that read them flag a negative value.
"""

from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.inputs.distributed import local_tensor
from tgmetrics_gpu.ops.runtime.backends import capturing

ADVICE = (
    "A mask is 1 where a position or row counts, and 0 elsewhere; it cannot weigh them. "
    "For an additive mask, which is 0 where a position counts, pass `mask == 0`."
)


def _is_bad(name: str, mask: Tensor, is_batch: bool) -> Tensor:
    # `(1 - mask) * -1e9`, the usual additive mask, is -0.0 throughout if nothing is masked.
    # Beside a 1, a -0.0 is a zero like any other, as `round()` gives.
    ones = mask == 1
    # An additive mask may also be 0.0 throughout. That is refused only for `pred_mask`, where it would give a score
    # of 0. Any other mask of zeros leaves no row to score.
    suspect_zeros = mask.signbit() | (name == "pred_mask" and is_batch)
    return (~ones & ((mask != 0) | (suspect_zeros & ~ones.any()))).any()


def from_floats(name: str, mask: Tensor) -> Tensor:
    """The mask as booleans, checked at once if its values can be read."""
    if not (mask.is_meta or capturing(mask.device)) and _is_bad(name, mask, mask.ndim > 1):
        found = "other floats" if mask.any() else "only 0.0, as in an additive mask. To mask everything, pass booleans"
        raise ScoreError(f"`{name}` must hold booleans, or the numbers 0 and 1, got {found}. {ADVICE}")
    return mask == 1


def _is_on_host(mask: Tensor) -> bool:
    return mask.is_cpu


def _convert(name: str, mask: Any, faults: list[Tensor]) -> Any:
    if isinstance(mask, Tensor):
        if mask.is_floating_point() and not _is_on_host(mask):
            mask = local_tensor(name, mask)
            faults.append(_is_bad(name, mask.values() if mask.is_nested else mask, mask.ndim > 1))
            return mask == 1
    elif isinstance(mask, list | tuple) and not all(isinstance(row, int | float) for row in mask[:1]):
        before = len(faults)
        rows = [_convert(name, row, faults) for row in mask]
        return rows if len(faults) > before else mask
    return mask


def convert_without_wait(options: dict[str, Any]) -> Tensor | None:
    """Replace the float masks on an accelerator among these options with booleans.

    If there was one, returns a 0-d tensor on that device: whether any would be misread.
    """
    faults: list[Tensor] = []
    for name, value in options.items():
        if value is not None and name.endswith("mask"):
            options[name] = _convert(name, value, faults)
    return torch.stack(faults).any() if faults else None
