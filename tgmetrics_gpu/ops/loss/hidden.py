"""Each token's cross-entropy from hidden states and the output matrix, a slice of the vocabulary at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.cosine.best import lacks_tensor_cores
from tgmetrics_gpu.ops.rowwise import fixed
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive

# The most values in a slice of the weight, in a block of hidden states, and in their logits. On the CPU they fit in the
# cache; elsewhere fewer launches win.
_BLOCK = {"cpu": 2**21}
_LARGE_BLOCK = 2**25
# Thin products are slow. So blocks grow to hold this many long vectors, and hold at most this many short ones.
_LEAST_VECTORS, _MOST_TOKENS = 2**10, 2**13
# `torch.mm` takes `out_dtype` from PyTorch 2.8.
_MM_HAS_OUT_DTYPE = "dtype" in torch.ops.aten.mm.overloads()


class OutputLayer(NamedTuple):
    """Logits are `(hidden @ weight.T + bias) * scale`, and then `softcap * tanh(logits / softcap)`."""

    weight: Tensor
    bias: Tensor | None
    scale: float | None
    softcap: float | None


def _logits(hidden: Tensor, layer: OutputLayer) -> Tensor:
    """In float32. Rounding them to half precision would cost a loss its third digit."""
    weight, bias, scale, softcap = layer
    logits = hidden @ weight.T if weight.dtype == torch.float32 else torch.mm(hidden, weight.T, out_dtype=torch.float32)
    if bias is not None:
        logits += bias
    if scale is not None:
        logits *= scale
    return logits if softcap is None else logits.div_(softcap).tanh_().mul_(softcap)


def _logsumexp(logits: Tensor) -> Tensor:
    """Of each row, which it overwrites. Unlike PyTorch's, it is NaN if a logit is +inf."""
    peak = logits.amax(1, keepdim=True).clamp_(min=torch.finfo(torch.float32).min)
    return fixed.real(logits.sub_(peak).exp_().sum(1).log_()) + peak[:, 0]


def _slices(layer: OutputLayer, entries: int, dtype: torch.dtype) -> Iterator[tuple[int, OutputLayer]]:
    """Each slice of the vocabulary in `dtype`, with its first entry. Converted slices share one buffer."""
    buffer = None
    for first in range(0, len(layer.weight), entries):
        own = slice(first, first + entries)
        weight, bias = layer.weight[own], None if layer.bias is None else layer.bias[own]
        if weight.dtype != dtype:
            weight = buffer = weight.to(dtype) if buffer is None else buffer[: len(weight)].copy_(weight)
        yield first, layer._replace(weight=weight, bias=bias)


def losses_by_slices(
    hidden: Tensor, target: Tensor, layer: OutputLayer, logsumexp: Callable[[Tensor], Tensor]
) -> Tensor:
    """Each slice of the weight meets all tokens before the next is read. `logsumexp` reduces float32 rows."""
    (vocabulary, size), length, flat = layer.weight.shape, target.shape[1], target.view(-1)
    live = (flat >= 0) & (flat < vocabulary)
    # On the CPU it costs nothing to find the tokens that count.
    wanted = live.nonzero()[:, 0] if flat.is_cpu else torch.arange(len(flat), device=flat.device)
    out = torch.zeros_like(flat, dtype=torch.float32)
    if not len(wanted):
        return out.view_as(target)

    is_native = _MM_HAS_OUT_DTYPE and hidden.is_cuda and hidden.dtype == layer.weight.dtype and hidden.itemsize == 2
    dtype = hidden.dtype if is_native else torch.float32
    most = max(_BLOCK.get(flat.device.type, _LARGE_BLOCK), _LEAST_VECTORS * size)
    step = max(min(most // size, len(wanted), _MOST_TOKENS), 1)
    entries = max(most // (step if layer.weight.dtype == dtype else max(step, size)), 1)
    blocks, labels = wanted.split(step), flat[wanted].unsqueeze(1).split(step)

    @functools.lru_cache(1)  # Most batches are one block.
    def states(block: int) -> Tensor:
        return hidden[blocks[block] // length, blocks[block] % length].to(dtype)

    totals: dict[int, Tensor] = {}
    chosen: dict[int, Tensor] = {}
    for first, part in _slices(layer, entries, dtype):
        for block, label in enumerate(labels):
            logits = _logits(states(block), part)
            # A label past this slice picks a wrong logit, which its own slice replaces later.
            picked = logits.gather(1, (label - first).clamp_(0, logits.shape[1] - 1))
            total = logsumexp(logits)
            chosen[block] = torch.where(label >= first, picked, chosen[block]) if first else picked
            totals[block] = total.logaddexp(totals[block]) if first else total
            del logits
    for block, tokens in enumerate(blocks):
        out[tokens] = (totals[block] - chosen[block][:, 0]).clamp_(min=0).float()
    return out.masked_fill_(~live, 0).view_as(target)


def _is_dense(tensor: Tensor) -> bool:
    """Off a 16-byte boundary, it would run another binary than the probe's, and a slower one."""
    return tensor.is_contiguous() and tensor.data_ptr() % 16 == 0


def _triton(hidden: Tensor, target: Tensor, layer: OutputLayer) -> Tensor:
    # A copy of the whole weight in another dtype or layout could take gigabytes, where the twin copies a slice.
    if (
        lacks_tensor_cores(hidden.device)
        or torch.float64 in (hidden.dtype, layer.weight.dtype)
        or not _is_dense(layer.weight)
        or launcher("loss.hidden.exceeds_tensor_memory")(hidden.dtype, layer.weight.dtype)
    ):
        return hidden_losses.twin(hidden, target, layer)
    size = hidden.shape[2]
    if hidden.stride(2) != 1 or hidden.stride(0) % size or hidden.stride(1) % size or hidden.data_ptr() % 16:
        hidden = hidden.clone(memory_format=torch.contiguous_format)
    layer = layer if layer.bias is None else layer._replace(bias=layer.bias.contiguous())
    return launcher("loss.hidden.hidden_losses")(hidden, target, layer)


def _probe(key: tuple) -> probes.Cases:
    hidden_dtype, weight_dtype, bias_dtype, size = key
    rng = np.random.default_rng(size)
    hidden = torch.from_numpy(rng.normal(0, 1, (2, 67, size))).to(hidden_dtype)
    weight = torch.from_numpy(rng.normal(0, size**-0.5, (200, size))).to(weight_dtype)
    bias = None if bias_dtype is None else torch.from_numpy(rng.normal(0, 1, 200)).to(bias_dtype)
    target = torch.from_numpy(rng.integers(0, 200, (2, 67)))
    target[0, :4], hidden[0, 2:5, 0] = torch.tensor([0, 199, -1, 200]), torch.nan
    return [(hidden, target, OutputLayer(weight, bias, *numbers)) for numbers in ((None, None), (0.7, 4.0))]


@primitive(
    empty=lambda hidden, target, layer: None if target.numel() else torch.zeros_like(target, dtype=torch.float32),
    triton=_triton,
    key=lambda hidden, target, layer: (hidden.dtype, layer.weight.dtype, probes.dtype_of(layer.bias), hidden.shape[2]),
    probe=_probe,
    sample_keys=[
        (torch.bfloat16, torch.bfloat16, None, 768),
        (torch.bfloat16, torch.float32, torch.float32, 768),
        (torch.float32, torch.float16, torch.float16, 72),
    ],
    tolerance=2e-5,
)
def hidden_losses(hidden: Tensor, target: Tensor, layer: OutputLayer) -> Tensor:
    """float32 `[B, T]` from `[B, T, D]` hidden states of any strides, and contiguous int64 targets.

    The loss is never negative. It is 0 where the target is outside the vocabulary, whatever the hidden state is, and
    NaN where the logits have a NaN or +inf, or are all -inf.
    """
    return losses_by_slices(hidden, target, layer, _logsumexp)
