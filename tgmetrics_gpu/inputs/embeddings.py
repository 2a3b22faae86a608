"""Checking token embeddings that the user has computed."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu.inputs import layout
from tgmetrics_gpu.inputs.samples import read_selection
from tgmetrics_gpu.inputs.tensors import as_floats, as_tensor, find_device
from tgmetrics_gpu.ops.cosine.best import EmbeddingPairs, Embeddings
from tgmetrics_gpu.ops.runtime.transfers import to_device


def read_embeddings(preds: Any, target: Any, options: Mapping[str, Any], device: torch.device) -> EmbeddingPairs:
    """`device` is used if no argument is a tensor."""
    device = find_device(preds, target, *options.values()) or device
    preds, target = as_floats("preds", preds, device), as_floats("target", target, device)
    if preds.ndim != 3 or target.ndim not in (3, 4) or not 0 < preds.shape[-1] == target.shape[-1]:
        raise ValueError(
            "`preds` must be `[B, L, D]` and `target` `[B, L', D]` or `[B, R, L', D]`, with one D, "
            f"got {list(preds.shape)} and {list(target.shape)}."
        )
    group = _checks.integer("num_return_sequences", options.get("num_return_sequences", 1), least=1)
    shape = len(target), target.shape[1] if target.ndim == 4 else 1
    layout.check_counts(len(preds), shape, group)
    selection = read_selection(options, len(preds), group, device)

    dtype = preds.dtype if preds.dtype == target.dtype and preds.element_size() == 2 else torch.float32
    pred_side = _side("pred", preds, dtype, options, (len(preds),))
    return EmbeddingPairs(pred_side, _side("target", target, dtype, options, shape), selection)


def _side(name: str, vectors: Tensor, dtype: torch.dtype, options: Any, shape: tuple[int, ...]) -> Embeddings:
    """A tensor is copied only if it is not contiguous, or if the vectors need another dtype."""
    device, width = vectors.device, vectors.shape[-2]
    mask, weights = options.get(f"{name}_mask"), options.get(f"{name}_weights")
    mask = None if mask is None else as_tensor(f"{name}_mask", mask, device, is_mask=True)
    if weights is not None:
        weights = to_device(torch.tensor(weights, device="cpu"), device) if isinstance(weights, list) else weights
        is_integer = isinstance(weights, Tensor) and not (weights.is_floating_point() or weights.is_complex())
        label = f"{name}_weights"
        weights = as_tensor(label, weights, device, is_mask=True) if is_integer else as_floats(label, weights, device)
    for kind, given in (("mask", mask), ("weights", weights)):
        if given is not None and given.shape != vectors.shape[:-1]:
            raise ValueError(
                f"`{name}_{kind}` must have the shape {list(vectors.shape[:-1])}, got {list(given.shape)}."
            )

    mask, weights = (None if part is None else part.contiguous().view(-1) for part in (mask, weights))
    vectors = vectors.to(dtype, memory_format=torch.contiguous_format).contiguous()
    return Embeddings(vectors.flatten(0, -2), shape, width, mask, weights)
