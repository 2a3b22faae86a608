"""The gate for ready token embeddings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu.inputs import layout
from tgmetrics_gpu.inputs.samples import read_selection
from tgmetrics_gpu.inputs.tensors import as_floats, as_tensor, find_device
from tgmetrics_gpu.ops.cosine import Embeddings
from tgmetrics_gpu.ops.flags import Selection


class EmbeddingPairs(NamedTuple):
    preds: Embeddings
    refs: Embeddings
    pred_weights: Tensor
    ref_weights: Tensor
    """`[B, R, L']`, and `pred_weights` is `[B, L]`. Both are 0 where there is no token."""
    present: Tensor
    """`[B, R]`: the references that have a token."""
    selection: Selection = Selection()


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
    pred_side, pred_weights, _ = _side("pred", preds.to(dtype), options, (len(preds),), 1)
    ref_side, ref_weights, present = _side("target", target.to(dtype), options, shape, group)
    return EmbeddingPairs(pred_side, ref_side, pred_weights, ref_weights, present, selection)


def _side(
    name: str, vectors: Tensor, options: Any, shape: tuple[int, ...], group: int
) -> tuple[Embeddings, Tensor, Tensor]:
    """Dense embeddings as texts, with their weights and whether each has a token."""
    device, width = vectors.device, vectors.shape[-2]
    mask, weights = options.get(f"{name}_mask"), options.get(f"{name}_weights")
    mask = None if mask is None else as_tensor(f"{name}_mask", mask, device, is_mask=True).bool()
    if weights is not None:
        weights = torch.tensor(weights, device=device) if isinstance(weights, list) else weights
        is_integer = isinstance(weights, Tensor) and not weights.is_floating_point()
        weights = as_floats(f"{name}_weights", weights.float() if is_integer else weights, device)
    for kind, given in (("mask", mask), ("weights", weights)):
        if given is not None and given.shape != vectors.shape[:-1]:
            raise ValueError(
                f"`{name}_{kind}` must have the shape {list(vectors.shape[:-1])}, got {list(given.shape)}."
            )

    valid = vectors.new_ones(*shape, width, dtype=torch.bool) if mask is None else mask.reshape(*shape, width)
    weights = valid.float() if weights is None else weights.reshape(valid.shape).masked_fill(~valid, 0)
    starts = (torch.arange(torch.Size(shape).numel(), device=device) * width).view(shape)
    parts = starts, weights, valid.any(-1)
    starts, weights, present = parts if group == 1 else (part.repeat_interleave(group, 0) for part in parts)
    flat_mask = None if mask is None else mask.flatten().contiguous()
    flat = vectors.flatten(0, -2).contiguous()
    return Embeddings(flat, flat_mask, starts, torch.full_like(starts, width), width), weights, present
