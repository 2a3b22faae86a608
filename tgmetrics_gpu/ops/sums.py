"""Adding rows to a metric's sums, and tallying token losses: the contracts, and the PyTorch versions."""

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import COUNTERS, LARGEST_LOSS
from tgmetrics_gpu.ops import fixed


def add_up(sums: Tensor, flags: Tensor, statistics: Tensor) -> Tensor:
    """Add to `sums`, and return them: how many `[B]` flags have each bit, then the sum of `[B, size]` statistics."""
    # Through bytes, so that the 32 bits of a row take 32 bytes and not 256.
    parts = (flags.unsqueeze(1) >> torch.arange(0, COUNTERS, 8, device=flags.device)).to(torch.uint8)
    bits = (parts.unsqueeze(2) >> torch.arange(8, dtype=torch.uint8, device=flags.device)) & 1
    return sums.add_(torch.cat([bits.flatten(1).sum(0), statistics.sum(0)]))


def tally_losses(losses: Tensor, target: Tensor, counted: Tensor, vocabulary: int) -> Tensor:
    """`[B, 7]` from `[B, T]` losses, which are contiguous and 0 where a token is not `counted`.

    The columns: whether any token counts; the loss in fixed point; the tokens; and those with an infinite
    loss, a NaN, or a target outside the vocabulary.
    """
    outside = counted & ((target < 0) | (target >= vocabulary))
    quantized = fixed.quantize(fixed.real(torch.where(losses <= LARGEST_LOSS, losses, 0)))
    counts = torch.stack([counted, losses > LARGEST_LOSS, losses.isnan(), outside], 2)
    statistics = torch.cat([fixed.split(quantized.unsqueeze(2)), counts], 2).sum(1)
    return torch.cat([counted.any(1, keepdim=True), statistics], 1)
