"""Finding the rows in `preds` or `target`, whether they come as one tensor or as nested lists."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.inputs.tensors import as_tensor
from tgmetrics_gpu.kernels.constants import MAX_WIDTH
from tgmetrics_gpu.ops.pack import RawRows


class Side(NamedTuple):
    name: str
    mask_name: str
    nested: bool
    """Whether a row may hold several texts."""
    forms: str


PREDS = Side("preds", "pred_mask", False, "`[B, L]` token ids, or a list of B rows")
TARGET = Side("target", "target_mask", True, "`[B, L]` or `[B, R, L]` token ids, or a list of B rows")

_ARRAYS = (Tensor, np.ndarray)
_SEQUENCES = (list, tuple)


class Leaves(NamedTuple):
    """The texts of a nested list, in order."""

    texts: list[Any]
    counts: list[int] | None
    """How many belong to each row, unless each row is one text."""
    padded: bool
    """Whether some came stacked in an array, and so may be padded."""

    def spread(self, sizes: np.ndarray, nested: bool) -> np.ndarray:
        """A size for each text as `[B]` or `[B, R]`, with 0 where a row has fewer than R."""
        if self.counts is None:
            return sizes[:, None] if nested else sizes
        filled = np.arange(max(self.counts, default=0) or 1) < np.array(self.counts)[:, None]
        spread = np.zeros(filled.shape, np.int64)
        spread[filled] = sizes
        return spread


def as_list(value: Any) -> Any:
    """Unwrap the containers that hold rows of unequal length. Anything else is returned as it is."""
    if isinstance(value, Tensor):
        return list(value.unbind()) if value.is_nested else value
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUT" and value.ndim:
        return value.tolist()
    return value


def _is_text(value: Any) -> bool:
    """Whether the value is one text, and not a list of them."""
    if isinstance(value, _ARRAYS):
        return value.ndim == 1
    if isinstance(value, _SEQUENCES):
        return not value or not (isinstance(value[0], (*_SEQUENCES, str)) or getattr(value[0], "ndim", 0) > 0)
    return isinstance(value, range)


def leaves_of(side: Side, name: str, rows: list | tuple) -> Leaves:
    texts, counts, padded = [], [], False
    for index, row in enumerate(map(as_list, rows)):
        if _is_text(row):
            texts.append(row)
            counts.append(1)
            continue
        stacked = isinstance(row, _ARRAYS) and row.ndim == 2
        if not (side.nested and (stacked or (isinstance(row, _SEQUENCES) and all(map(_is_text, row))))):
            wanted = "a row of token ids" + (", or a list of such rows" if side.nested else "")
            hint = f" For a single row, pass `[{name}]`." if index == 0 and np.isscalar(row) else ""
            raise TypeError(f"`{name}[{index}]` must be {wanted}, got {show(row)}.{hint}")
        texts.extend(row)
        counts.append(len(row))
        padded |= stacked
    return Leaves(texts, None if all(count == 1 for count in counts) else counts, padded)


def _join(name: str, texts: list[Any], device: torch.device, is_mask: bool) -> Tensor:
    if not any(isinstance(text, _ARRAYS) for text in texts):
        return as_tensor(name, list(itertools.chain.from_iterable(texts)), device, is_mask=is_mask)
    if all(isinstance(text, np.ndarray) for text in texts) and len({text.dtype for text in texts}) == 1:
        return as_tensor(name, np.concatenate(texts), device, is_mask=is_mask)
    parts = [as_tensor(name, text, device, is_mask=is_mask) for text in texts]
    if len({part.dtype for part in parts}) > 1:
        parts = [part.long() for part in parts]
    return torch.cat(parts)


def _sizes(side: Side, leaves: Leaves) -> np.ndarray:
    return leaves.spread(np.fromiter(map(len, leaves.texts), np.int64, len(leaves.texts)), side.nested)


def ragged_rows(side: Side, leaves: Leaves, mask: Any, device: torch.device) -> RawRows:
    sizes = _sizes(side, leaves)
    ids = _join(side.name, leaves.texts, device, False)
    if mask is not None:
        if not (isinstance(mask, _SEQUENCES) or (isinstance(mask, _ARRAYS) and mask.ndim)):
            raise TypeError(f"`{side.mask_name}` must be laid out like `{side.name}`, got {show(mask)}.")
        mask_leaves = leaves_of(side, side.mask_name, list(mask))
        if not np.array_equal(mask_sizes := _sizes(side, mask_leaves), sizes):
            raise ValueError(
                f"`{side.mask_name}` must have the row lengths of `{side.name}`, {show(sizes.tolist())}, "
                f"got {show(mask_sizes.tolist())}."
            )
        mask = _join(side.mask_name, mask_leaves.texts, device, True)
    offsets = torch.from_numpy(np.concatenate([[0], sizes.cumsum()])).to(device)
    return RawRows(ids, sizes.shape, int(sizes.max(initial=0)), mask, offsets=offsets, bounds=sizes)


def dense_rows(side: Side, value: Any, mask: Any, device: torch.device) -> RawRows:
    if not isinstance(value, _ARRAYS):
        hint = " Pass its `sequences`." if hasattr(value, "sequences") else ""
        raise TypeError(f"`{side.name}` must be {side.forms}, got {show(value)}.{hint}")
    ids = as_tensor(side.name, value, device)
    if mask is not None:
        mask = as_tensor(side.mask_name, mask, device, is_mask=True)
        if mask.shape != ids.shape:
            raise ValueError(
                f"`{side.mask_name}` must have the shape of `{side.name}`, {list(ids.shape)}, got {list(mask.shape)}."
            )
    if ids.shape == (0,):
        ids, mask = ids.view(0, 0), None
    if ids.ndim == 2:
        ids, mask = ids.unsqueeze(1), None if mask is None else mask.unsqueeze(1)
    elif not (ids.ndim == 3 and side.nested):
        hints = {
            1: f" For a single row, pass `{side.name}[None]`.",
            3: " For k predictions a row, pass `preds.flatten(0, 1)` and `num_return_sequences=k`.",
        }
        raise ValueError(f"`{side.name}` must be {side.forms}, got {show(value)}.{hints.get(ids.ndim, '')}")
    shape = (ids.shape[0], max(ids.shape[1], 1)) if side.nested else (ids.shape[0],)
    return RawRows(ids, shape, ids.shape[2], mask)


def check_width(side: Side, width: int) -> None:
    if width > MAX_WIDTH:
        raise ValueError(f"`{side.name}` has a row of {width:,} tokens, and the limit is {MAX_WIDTH:,}.")
