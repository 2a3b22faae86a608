"""Each token's cross-entropy, in one read of its logits. One program serves one token."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.loss.probabilities import SUM_TOLERANCE
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options, new_buffer

# Finite, so that a lane which has seen only -inf subtracts no infinity from itself.
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
_SUM_TOLERANCE = tl.constexpr(SUM_TOLERANCE)
_LANES, _WARPS = 512, 4


@triton.jit
def online_logsumexp(values: tl.tensor, largest: tl.tensor, total: tl.tensor) -> tl.tuple:
    """Add `[lanes, any]` values to each lane's running maximum and its sum of exponentials relative to that."""
    values = values.to(tl.float32)
    new = tl.maximum(largest, tl.max(values, 1))
    return new, total * tl.exp(largest - new) + tl.sum(tl.exp(values - new[:, None]), 1)


@triton.jit
def _are_probabilities(
    logits_ptr: tl.tensor, vocabulary: tl.tensor, stride: tl.tensor, LANES: tl.constexpr
) -> tl.tensor:
    """A negative value counts as 2, so that real logits end the loop with their first block."""
    total, base = 0.0, 0
    while (base < vocabulary) & (total < 1 + _SUM_TOLERANCE):
        at = base + tl.arange(0, LANES)
        values = tl.load(logits_ptr + at * stride, mask=at < vocabulary, other=0.0).to(tl.float32)
        total += tl.sum(tl.where(values >= 0, values, 2.0), 0)
        base += LANES
    return tl.abs(total - 1) < _SUM_TOLERANCE


@kernel
def _loss_kernel(
    logits_ptr: tl.tensor,
    target_ptr: tl.tensor,
    out_ptr: tl.tensor,
    length: tl.int32,
    vocabulary: tl.int32,
    stride_0: tl.int64,
    stride_1: tl.int64,
    stride_2: tl.int64,
    LANES: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """`VECTOR` logits fill 16 bytes, and lie side by side; or it is 1, and they have any stride."""
    token = tl.program_id(0).to(tl.int64)
    target = tl.load(target_ptr + token)
    loss = 0.0
    if (target >= 0) & (target < vocabulary):
        logits_ptr += token // length * stride_0 + token % length * stride_1
        lane, within = tl.arange(0, LANES)[:, None], tl.arange(0, VECTOR)[None, :]
        largest, total = tl.full([LANES], LOWEST, tl.float32), tl.zeros([LANES], tl.float32)
        if VECTOR == 1:
            body_ptr, body, stride = logits_ptr, vocabulary, stride_2
        else:
            # With an odd vocabulary most rows begin off a 16-byte boundary. Their unaligned ends are read separately.
            head = ((16 - logits_ptr.to(tl.int64) % 16) % 16 * VECTOR // 16).to(tl.int32)
            head = tl.minimum(head, vocabulary)
            body_ptr, body, stride = tl.multiple_of(logits_ptr + head, 16), (vocabulary - head) // VECTOR * VECTOR, 1
            edge = tl.where(lane < head, lane, lane + body)
            at_edges = tl.load(logits_ptr + edge, mask=edge < vocabulary, other=float("-inf"))
            largest, total = online_logsumexp(at_edges, largest, total)

        step = 0
        while step * (LANES * VECTOR) < body:
            at = (step * LANES + lane) * VECTOR + within
            values = tl.load(body_ptr + at * stride, mask=at < body, other=float("-inf"), eviction_policy="evict_first")
            largest, total = online_logsumexp(values, largest, total)
            step += 1
        peak = tl.max(largest, 0)
        chosen = tl.load(logits_ptr + target * stride_2).to(tl.float32)
        loss = (peak - chosen) + tl.log(tl.sum(total * tl.exp(largest - peak), 0))
        if (peak > 0) & (peak <= 1):
            loss = tl.where(_are_probabilities(logits_ptr, vocabulary, stride_2, LANES), -loss, loss)
    tl.store(out_ptr + token, loss)


def token_losses(logits: Tensor, target: Tensor) -> Tensor:
    """As `ops/loss/logits.py` defines it: float32 `[B, T]` from `[B, T, V]` logits of any strides."""
    out = new_buffer(target, *target.shape, dtype=torch.float32)
    _loss_kernel[(target.numel(),)](
        *(logits, target, out, *logits.shape[1:], *logits.stride()),
        LANES=_LANES,
        VECTOR=16 // logits.element_size() if logits.stride(2) == 1 else 1,
        **launch_options(_WARPS, 128),
    )
    return out
