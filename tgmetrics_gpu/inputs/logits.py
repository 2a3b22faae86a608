"""Checking a language model's outputs against its labels, and lining the two up."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.inputs.samples import Selection
from tgmetrics_gpu.inputs.tensors import as_floats, as_tensor, find_device


class Aligned(NamedTuple):
    """`outputs[b, t]` predicts `target[b, t]`."""

    outputs: Tensor
    target: Tensor
    counted: Tensor
    selection: Selection
    lead: int | None
    """For flat inputs, in which each token is a row: how many tokens come before the first that is predicted."""


def align(
    name: str, outputs: Any, target: Any, options: dict, shift: bool, ignore: int | None, home: torch.device
) -> Aligned:
    """`outputs` are logits or hidden states, `[B, T, any]` or `[N, any]`. Nothing is copied but labels and masks."""
    if not isinstance(outputs, Tensor | np.ndarray) and hasattr(outputs, "logits"):
        raise TypeError(f"`{name}` must be a tensor, got a {type(outputs).__name__}. Pass its `logits`.")
    device = find_device(outputs, target, *options.values()) or home
    outputs, labels = as_floats(name, outputs, device), as_tensor("target", target, device).long()
    if outputs.ndim not in (2, 3) or (outputs.shape[-1] == 0 and labels.numel()):
        raise ValueError(f"`{name}` must be `[B, T, V]` or `[N, V]`, got {show(outputs)}.")
    if labels.shape != outputs.shape[:-1]:
        hint = " Pass both unshifted, with `shift=True`." if labels.shape[:-1] == outputs.shape[:-2] else ""
        if outputs.ndim == 3 and labels.shape == outputs.shape[::2]:
            hint = f" If the vocabulary is the middle dimension, pass `{name}.transpose(1, 2)`."
        raise ValueError(
            f"`target` must have a label for each position of `{name}`, {list(outputs.shape[:-1])}, "
            f"got {list(labels.shape)}.{hint}"
        )
    mask = options.get("attention_mask")
    if mask is not None:
        mask = as_tensor("attention_mask", mask, device, is_mask=True).bool()
        if mask.shape != labels.shape:
            raise ValueError(
                f"`attention_mask` must have the shape of `target`, {list(labels.shape)}, got {list(mask.shape)}."
            )
    selection = Selection.read(options.get("sample_mask"), options.get("sample_ids"), len(labels), 1, device)

    counted = torch.ones_like(labels, dtype=torch.bool) if ignore is None else labels != ignore
    if mask is not None:
        counted &= mask
    if selection.mask is not None:
        counted &= selection.mask.view(-1, *[1] * (labels.ndim - 1))
    lead = None
    if labels.ndim == 1:
        lead = min(int(shift), len(labels))
        outputs, labels, counted, mask = (
            outputs[None],
            labels[None],
            counted[None],
            None if mask is None else mask[None],
        )
    if shift:
        outputs, labels = outputs[:, :-1], labels[:, 1:]
        counted = counted[:, 1:] if mask is None else counted[:, 1:] & mask[:, :-1]
    return Aligned(outputs, labels, counted, selection, lead)
