"""The images and sound in a collated row, which go to `generate` beside its prompt."""

import inspect
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch

from tgmetrics_gpu.integrations.trainer import models, sequences

_TEXT = ("input_ids", "attention_mask", "position_ids", "labels", "shift_labels", "use_cache")
# The ends of the names of inputs that have an entry for each token.
_PER_TOKEN = ("token_type_ids", "cross_attention_mask")


def inputs(batch: Mapping[str, Any], model: Any) -> dict[str, Any]:
    """The model's inputs other than the text. Empty if the batch holds only text."""
    others = {name: value for name, value in batch.items() if name not in _TEXT and value is not None}
    is_alike = {name: sequences.are_alike(value, batch["input_ids"]) for name, value in others.items()}
    features = [name for name, value in others.items() if torch.is_tensor(value) and value.ndim > 1]
    features = [name for name in features if others[name].is_floating_point() and not is_alike[name]]
    taken = features and [*features, *inspect.signature(type(models.base_model(model)).forward).parameters]
    return {name: value for name, value in others.items() if name in taken}


def shapes(batch: Mapping[str, Any], model: Any) -> tuple:
    """Rows in which these are equal can be joined."""
    found = inputs(batch, model).items()
    return tuple((name, getattr(value, "shape", ())[1 + name.endswith(_PER_TOKEN) :]) for name, value in found)


def joined(rows: list[Mapping[str, Any]], lengths: list[int], model: Any) -> dict[str, Any]:
    """One batch from rows that were collated alone, for prompts of these lengths that are padded on the left."""
    parts: dict[str, list[Any]] = {}
    for row, length in zip(rows, lengths, strict=True):
        for name, value in inputs(row, model).items():
            if name.endswith(_PER_TOKEN):
                columns = sequences.split(row, None)[0].columns
                prompt = value[:, columns.take(range(length), mode="clip")]
                value = torch.cat([prompt.new_zeros(1, max(lengths) - length, *prompt.shape[2:]), prompt], 1)
            parts.setdefault(name, []).append(value)
    return {name: torch.cat(each) if torch.is_tensor(each[0]) else [*chain(*each)] for name, each in parts.items()}
