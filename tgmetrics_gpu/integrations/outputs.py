"""Converting the outputs of a trainer's `prediction_step` into the arguments of a metric's `update`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import warn

Arguments = dict[str, Any]


def _tensors(outputs: Any) -> list[Tensor]:
    parts = outputs.values() if isinstance(outputs, Mapping) else outputs if isinstance(outputs, list | tuple) else []
    return [part for part in [outputs, *parts] if isinstance(part, Tensor)]


def find_logits(outputs: Any) -> Tensor | None:
    """Models put their logits before any hidden states, but after scalars such as a router's loss."""
    return next((part for part in _tensors(outputs) if part.is_floating_point() and part.ndim == 3), None)


def find_ids(outputs: Any) -> Tensor | None:
    return next((part for part in _tensors(outputs) if not part.is_floating_point() and part.ndim == 2), None)


def is_encoder_decoder(model: Any) -> bool:
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


def is_causal_lm(model: Any) -> bool | None:
    """Whether the logits at a position are for the label after it. None if the model has no `can_generate`."""
    return model.can_generate() and not is_encoder_decoder(model) if hasattr(model, "can_generate") else None


def labels_differ_from_inputs(inputs: Mapping[str, Any], model: Any) -> bool:
    """Whether a causal model's labels match neither its `input_ids` nor those ids shifted by one."""
    ids, labels = inputs.get("input_ids"), inputs.get("labels")
    if not (is_causal_lm(model) and isinstance(ids, Tensor) and isinstance(labels, Tensor) and ids.ndim == 2):
        return False
    if ids.shape != labels.shape:
        return True
    labels = labels.to(ids)
    mask = inputs.get("attention_mask")
    masked = (mask.to(ids) if isinstance(mask, Tensor) and mask.shape == ids.shape else torch.ones_like(ids)) == 0
    skip = masked | (labels < 0)
    return not (((labels == ids) | skip).all() or ((labels[:, :-1] == ids[:, 1:]) | skip[:, :-1] | masked[:, 1:]).all())


def from_logits(logits: Tensor, labels: Tensor, inputs: Mapping[str, Any], model: Any) -> Arguments:
    mask = inputs.get("decoder_attention_mask" if is_encoder_decoder(model) else "attention_mask")
    mask = mask.to(labels.device) if isinstance(mask, Tensor) and mask.shape == labels.shape else None
    return {"preds": logits, "target": labels, "attention_mask": mask}


def from_generated(ids: Tensor, labels: Tensor, inputs: Mapping[str, Any], model: Any) -> Arguments:
    """Sets `prompt_length`, since the output of `generate` begins with the prompt or the decoder's start token."""
    group = max(len(ids) // max(len(labels), 1), 1)
    arguments = {"preds": ids, "target": labels, "num_return_sequences": group}
    if is_encoder_decoder(model):
        start = getattr(getattr(model, "generation_config", None), "decoder_start_token_id", None)
        prompts = ids.new_full((len(labels), 1), start) if isinstance(start, int) else None
    else:
        prompts = inputs.get("input_ids")
    # A subclass of the trainer may have cut the prompts off, or blanked them.
    if prompts is None or not torch.equal(ids[::group, : prompts.shape[1]], prompts := prompts.to(ids)):
        return arguments

    given = inputs.get("labels")
    if not is_encoder_decoder(model) and isinstance(given, Tensor) and given.shape == prompts.shape:
        given = given.to(prompts)
        if (given >= 0).any() and ((given == prompts) | (given < 0)).all():
            warn(
                "`input_ids` hold the labels, so the model was prompted with its references, and what it wrote after "
                "them was scored. To evaluate by generation, put only the prompt in `input_ids`."
            )
    return {**arguments, "prompt_length": prompts.shape[1]}


def from_teacher_forced(ids: Any, labels: Tensor, model: Any) -> Arguments:
    """For one predicted id per position, as from `argmax`. Positions with a negative label are masked out."""
    found = find_ids(ids)
    if found is None or found.shape != labels.shape:
        raise ValueError(
            f"`preprocess_logits_for_metrics` must return ids of the labels' shape, {list(labels.shape)}, as "
            f"`logits.argmax(-1)` does, got {_checks.show(ids)}."
        )
    if is_causal_lm(model):
        found, labels = found[:, :-1], labels[:, 1:]
    return {"preds": found, "target": labels, "pred_mask": labels >= 0}
