"""Real values and fixed point for whole tensors in PyTorch. `steps.py` describes the format, and has it for steps."""

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import FRACTION_BITS, LOW_BITS


def real(values: Tensor) -> Tensor:
    """The values in the widest float type that their device has."""
    return values.to(torch.float32 if values.device.type == "mps" else torch.float64)


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, or 0 where the denominator is 0."""
    return (real(numerator) / denominator).masked_fill_(denominator == 0, 0)


def quantize(values: Tensor) -> Tensor:
    return (values * 2.0**FRACTION_BITS).round_().long()


def split(quantized: Tensor) -> Tensor:
    """`[..., K]` quantized values as `[..., 2K]` statistics."""
    return torch.cat([quantized >> LOW_BITS, quantized & (2**LOW_BITS - 1)], -1)
