"""Each token's cross-entropy."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.loss.probabilities import SUM_TOLERANCE
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive

# How many logits the twin processes at once. On the CPU a block fits in the cache; elsewhere fewer launches win.
_BLOCK = {"cpu": 2**19}
_LARGE_BLOCK = 2**23


def _triton(logits: Tensor, target: Tensor) -> Tensor:
    # The kernel works in float32, which would lose the digits that a user of float64 asked for.
    run = token_losses.twin if logits.dtype == torch.float64 else launcher("loss.logits.token_losses")
    return run(logits, target)


def _probe(key: tuple[torch.dtype, bool]) -> probes.Cases:
    dtype, adjacent = key
    logits = torch.from_numpy(np.random.default_rng(0).normal(0, 5, (3, 4, 4099))).to(dtype)
    logits[0, 1, :4000] = -torch.inf
    # Probabilities, and three near misses: too small a sum, too large a one, and a negative value.
    logits[2] = logits[2].double().div(5).softmax(1) * torch.tensor([[1], [0.9], [1.1], [1]])
    logits[2, 3, -1] = -1e-3
    target = torch.tensor([[0, 4098, -1, 4099], [2000, 3, 4097, 7], [5, 6, 7, 8]])
    return [(logits if adjacent else logits.mT.contiguous().mT, target)]


@primitive(
    empty=lambda logits, target: None if target.numel() else torch.zeros_like(target, dtype=torch.float32),
    triton=_triton,
    key=lambda logits, target: (logits.dtype, logits.stride(2) == 1),
    probe=_probe,
    sample_keys=[(dtype, adjacent) for dtype in probes.FLOATS for adjacent in (True, False)],
    tolerance=2e-5,
)
def token_losses(logits: Tensor, target: Tensor) -> Tensor:
    """float32 `[B, T]` from `[B, T, V]` logits of any strides, and contiguous int64 targets.

    The loss is 0 where the target is outside the vocabulary, whatever the logits are. It is NaN where the
    logits have a NaN or +inf, or are all -inf. It is negated where they look like probabilities: all are from 0
    to 1, and their sum is 1. No loss is negative, so the sign carries that to `sum_losses` at no cost.
    """
    batch, length, vocabulary = logits.shape
    live = (target >= 0) & (target < vocabulary)
    index = (target * live).unsqueeze(2)
    tokens = max(_BLOCK.get(logits.device.type, _LARGE_BLOCK) // vocabulary, 2)
    rows = max(tokens // length, 1)
    dtype = torch.promote_types(logits.dtype, torch.float32)
    scratch = logits.new_empty(min(tokens, batch * length) * vocabulary, dtype=dtype)
    losses = logits.new_zeros(batch, length, 1, dtype=dtype)
    for row in range(0, batch, rows):
        for column in range(0, length, tokens):
            block = slice(row, row + rows), slice(column, column + tokens)
            if live.is_cpu and not live[block].any():
                continue
            values = logits[block]
            work = scratch[: values.numel()].view(values.shape)
            if values.dtype != dtype or values.stride(2) != 1:
                values = work.copy_(values)
            peak = values.amax(2, keepdim=True)
            suspect = (peak > 0) & (peak <= 1)
            if not suspect.is_cpu or suspect.any():
                suspect &= values.amin(2, keepdim=True) >= 0
                suspect &= (values.sum(2, keepdim=True) - 1).abs() < SUM_TOLERANCE
            # Not `log_softmax`: on the CPU it adds in sequence, which loses 4e-5 on GPT-2's logits.
            chosen = torch.sub(values, peak, out=work).gather(2, index[block])
            loss = work.exp_().sum(2, keepdim=True).log_() - chosen
            losses[block] = torch.where(suspect, -loss, loss)
    return torch.where(live, losses.squeeze(2), 0).float()
