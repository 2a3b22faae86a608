"""Checking a language model's outputs against its labels."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict

from tgmetrics_gpu._checks import known_options, real, show
from tgmetrics_gpu._options import Default, declared
from tgmetrics_gpu.inputs.options import Array, SampleOptions
from tgmetrics_gpu.inputs.samples import read_selection
from tgmetrics_gpu.inputs.tensors import as_floats, as_mask_of, as_tensor, find_device
from tgmetrics_gpu.ops.loss.hidden import OutputLayer
from tgmetrics_gpu.ops.rowwise.flags import Selection


class _MaskOptions(TypedDict, total=False):
    attention_mask: Annotated[Array | None, Default(None)]


class LogitsOptions(_MaskOptions, SampleOptions):
    """Options that come with each batch of logits."""


class LogitsBatch(NamedTuple):
    """Labels and masks are `[B, T]`. Flat inputs are one sequence here, though each of their tokens is a row."""

    outputs: Tensor
    """Logits; hidden states if there is an `output_layer`; or the labels' own log-probabilities."""
    labels: Tensor
    attention_mask: Tensor | None
    sample_mask: Tensor | None
    is_flat: bool
    selection: Selection
    device: torch.device
    output_layer: OutputLayer | None = None
    are_log_probs: bool = False
    """If so, `attention_mask` says which tokens count, and nothing is shifted."""
    has_target: bool = True
    """If not, the labels are all 0."""
    unit: None = None


def read_output_layer(hidden: Tensor, weight: Any, bias: Any, logit_scale: Any, softcap: Any) -> OutputLayer:
    weight = as_floats("weight", weight, hidden.device)
    if weight.ndim != 2 or weight.shape[1] != hidden.shape[2] or not len(weight):
        raise ValueError(f"`weight` must be the output matrix, `[V, {hidden.shape[2]}]`, got {list(weight.shape)}.")
    bias = None if bias is None else as_floats("bias", bias, hidden.device)
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"`bias` must be `[{len(weight)}]`, got {list(bias.shape)}.")
    scale = None if logit_scale is None else real("logit_scale", logit_scale, positive=True)
    return OutputLayer(weight, bias, scale, None if softcap is None else real("softcap", softcap, positive=True))


def read_logits(
    name: str, outputs: Any, target: Any, options: Mapping[str, Any], default_device: torch.device
) -> LogitsBatch:
    """`outputs` are logits or hidden states, `[B, T, any]` or `[N, any]`. No tensor is copied."""
    known_options(options, declared(LogitsOptions))
    if not isinstance(outputs, Tensor | np.ndarray) and hasattr(outputs, "logits"):
        raise TypeError(f"`{name}` must be a tensor, got a {type(outputs).__name__}. Pass its `logits`.")
    device = find_device(outputs, target, *options.values()) or default_device
    outputs, labels = as_floats(name, outputs, device), as_tensor("target", target, device)
    if outputs.shape == labels.shape:
        raise ValueError(
            f"`{name}` must be `[B, T, V]` or `[N, V]`, but it has the shape of `target`, {list(labels.shape)}. "
            "Pass the labels' log-probabilities, or minus their losses, to the class's `update_from_log_probs`."
        )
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
    mask = as_mask_of("attention_mask", options.get("attention_mask"), "target", labels)
    return as_batch(outputs, labels, mask, options)


def as_batch(outputs: Tensor, labels: Tensor, mask: Tensor | None, options: Mapping[str, Any]) -> LogitsBatch:
    """From checked tensors on one device. `options` may select rows."""
    selection = read_selection(options, labels.shape[0], 1, outputs.device)
    sample_mask, is_flat = selection.mask, labels.ndim == 1
    if is_flat:
        outputs, labels = outputs[None], labels[None]
        mask, sample_mask = (None if part is None else part[None] for part in (mask, sample_mask))
    elif sample_mask is not None:
        sample_mask = sample_mask[:, None].expand_as(labels)
    return LogitsBatch(outputs, labels, mask, sample_mask, is_flat, selection, outputs.device)
