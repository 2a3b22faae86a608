"""The sequences in a collated batch: one in each row, or several if the rows are packed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.ops.runtime.transfers import to_device

IGNORED = -100
"""The label of a position that is not to be predicted."""

_BOUNDARIES = ("position_ids", "seq_idx", "cu_seq_lens_q")


class Sequence(NamedTuple):
    row: int
    columns: ndarray
    """Where its labels stand in that row. Padding is left out."""
    ids: ndarray
    labels: ndarray

    @property
    def contents(self) -> tuple[bytes, bytes]:
        return self.ids.tobytes(), self.labels[self.labels >= 0].tobytes()


class Step(NamedTuple):
    """One call of a trainer's `prediction_step`."""

    model: Any
    batch: Mapping[str, Any]
    predictions: Any
    labels: Tensor
    """As the step returned them, which may have padded or cut the batch's."""
    places: list[tuple[int | None, Sequence]]
    """The batch's sequences, each with its place in the data set, or None if it is a repeat."""
    is_aligned: bool

    def logits(self) -> Tensor | None:
        """Models put their logits before any hidden states, but after scalars such as a router's loss."""
        return next((part for part in self._tensors() if part.is_floating_point() and part.ndim == 3), None)

    def ids(self) -> Tensor | None:
        return next((part for part in self._tensors() if not part.is_floating_point() and part.ndim == 2), None)

    def _tensors(self) -> list[Tensor]:
        found = self.predictions
        parts = found.values() if isinstance(found, Mapping) else found if isinstance(found, list | tuple) else [found]
        return list(filter(torch.is_tensor, parts))

    def extra_positions(self, positions: int) -> int:
        """How many of the outputs' positions come before the text's: those of virtual tokens, or of an image."""
        is_text = self.is_aligned and are_alike(self.labels, self.batch.get("input_ids"))
        return max(positions - self.labels.shape[1], 0) if is_text else 0

    def sequences(self, labels: Tensor) -> list[tuple[int, Sequence]]:
        """The sequences of these labels that are no repeats, with their places."""
        found, places = split(self.batch, labels, self.is_aligned), [place for place, _ in self.places]
        if len(found) != len(places):
            by_row = {sequence.row: place for place, sequence in self.places if place is not None}
            places = [by_row.get(sequence.row) for sequence in found]
        return [(place, sequence) for place, sequence in zip(places, found, strict=True) if place is not None]


def are_alike(first: Any, second: Any) -> bool:
    return isinstance(first, Tensor) and isinstance(second, Tensor) and first.shape == second.shape


def labels_of(batch: Mapping[str, Any], labels: Any) -> Tensor:
    """These labels, or else the batch's, or else none for each of its rows."""
    if torch.is_tensor(found := labels if torch.is_tensor(labels) else batch.get("labels")):
        return found
    ids = batch.get("input_ids")
    return torch.full((len(next(filter(torch.is_tensor, batch.values()))), 0) if ids is None else ids.shape, IGNORED)


def may_be_packed(batch: Mapping[str, Any]) -> bool:
    return any(batch.get(name) is not None for name in _BOUNDARIES)


def split(batch: Mapping[str, Any], labels: Tensor | None, is_aligned: bool = True) -> list[Sequence]:
    """The batch's sequences in order, on the host.

    Args:
        is_aligned: Whether inputs and labels share their positions. An encoder-decoder's do not, and are never packed.
    """
    labels = labels_of(batch, labels)
    ids, all_labels = batch.get("input_ids"), labels.numpy(force=True).reshape(len(labels), -1)
    if not (isinstance(ids, Tensor) and ids.ndim == 2 and len(ids) == len(labels)):
        ids = labels.new_empty(len(labels), 0)

    def like_ids(name: str, default: ndarray) -> ndarray:
        value: Any = batch.get(name)
        return value.long().numpy(force=True) if are_alike(value, ids) else default

    all_ids = ids.numpy(force=True)
    mask = like_ids("attention_mask", np.ones_like(all_ids))
    if not is_aligned or ids.shape != labels.shape:
        own: Any = batch.get("attention_mask" if is_aligned else "decoder_attention_mask")
        kept = own.numpy(force=True) != 0 if are_alike(own, labels) else np.ones_like(all_labels, bool)
        rows = enumerate(map(np.flatnonzero, kept))
        return [Sequence(row, columns, all_ids[row, mask[row] != 0], all_labels[row, columns]) for row, columns in rows]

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
    return to_device(array, device)
