"""Each token's cross-entropy: the contract, and the PyTorch version."""

import torch
from torch import Tensor

# Logits at a time. On the CPU a block stays in the cache; elsewhere launches are what costs.
_BLOCK = {"cpu": 2**19}
_LARGE_BLOCK = 2**23


def token_losses(logits: Tensor, target: Tensor) -> Tensor:
    """float32 `[B, T]` from `[B, T, V]` logits of any strides, and contiguous int64 targets.

    The loss is 0 where the target is outside the vocabulary, whatever the logits are. It is NaN where the
    logits have a NaN or +inf, or are all -inf.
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
            # Not `log_softmax`: on the CPU it adds in sequence, which loses 4e-5 on GPT-2's logits.
            chosen = torch.sub(values, values.amax(2, keepdim=True), out=work).gather(2, index[block])
            losses[block] = work.exp_().sum(2, keepdim=True).log_() - chosen
    return torch.where(live, losses.squeeze(2), 0).float()
