"""The sequences in a collated batch: one in each row, or several if the rows are packed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

IGNORED = -100
"""The label of a position that is not to be predicted."""

_BOUNDARIES = ("position_ids", "seq_idx", "cu_seq_lens_q")


class Sequence(NamedTuple):
    row: int
    columns: ndarray
    """Where its labels stand in that row. Padding is left out."""
    ids: ndarray
    labels: ndarray


def may_be_packed(batch: Mapping[str, Any]) -> bool:
    return any(batch.get(name) is not None for name in _BOUNDARIES)


def split(batch: Mapping[str, Any], labels: Tensor, is_aligned: bool = True) -> list[Sequence]:
    """The batch's sequences in order, on the host.

    Args:
        is_aligned: Whether inputs and labels share their positions. An encoder-decoder's do not, and are never packed.
    """
    ids, all_labels = batch.get("input_ids"), labels.numpy(force=True).reshape(len(labels), -1)
    if not (isinstance(ids, Tensor) and ids.ndim == 2 and len(ids) == len(labels)):
        ids = labels.new_empty(len(labels), 0)
    is_aligned = is_aligned and ids.shape == labels.shape

    def like_ids(name: str, default: ndarray) -> ndarray:
        value = batch.get(name)
        return value.long().numpy(force=True) if isinstance(value, Tensor) and value.shape == ids.shape else default

    all_ids = ids.numpy(force=True)
    mask = like_ids("attention_mask", np.ones_like(all_ids))
    if not is_aligned:
        columns = np.arange(all_labels.shape[1])
        return [Sequence(row, columns, all_ids[row, mask[row] != 0], all_labels[row]) for row in range(len(labels))]

    offsets = np.arange(all_ids.size).reshape(all_ids.shape)
    ends = torch.as_tensor(batch["cu_seq_lens_q"] if batch.get("cu_seq_lens_q") is not None else [0]).numpy(force=True)
    numbers = like_ids("seq_idx", np.searchsorted(ends.ravel(), offsets, "right"))
    positions = like_ids("position_ids", offsets)
    sequences = []
    for row in range(len(labels)):
        real = np.flatnonzero(mask[row])
        # Some collators number a row's sequences in its attention mask: 1, 1, 2, 2, 0.
        starts = (np.diff(positions[row, real]) <= 0) | (np.diff(numbers[row, real]) | np.diff(mask[row, real]) != 0)
        found = [
            Sequence(row, columns, all_ids[row, columns], all_labels[row, columns])
            for columns in np.split(real, np.flatnonzero(starts) + 1)
        ]
        while len(found) > 1 and _is_padding(found[-1]):
            found.pop()
        sequences += found
    return sequences


def _is_padding(sequence: Sequence) -> bool:
    """Packed rows have no attention mask, and their padding is numbered like one more sequence."""
    return bool((sequence.labels < 0).all() and (sequence.ids == sequence.ids[0]).all())


def padded(rows: list[list[int]], device: torch.device) -> Tensor:
    """`[B, L]` ids, filled on the right with `IGNORED`."""
    array = np.full((len(rows), max([1, *map(len, rows)])), IGNORED, np.int64)
    for into, row in zip(array, rows, strict=True):
        into[: len(row)] = row
    return torch.from_numpy(array).to(device)
