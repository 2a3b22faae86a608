"""The arguments that have one value for each row: `sample_mask`, `sample_ids` and `prompt_length`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu.inputs.tensors import as_tensor
from tgmetrics_gpu.ops.pack import RawRows


class Selection(NamedTuple):
    """Which rows count, and which are the same sample."""

    mask: Tensor | None = None
    ids: Tensor | None = None
    """`[B]`; or `[B / group]`, which names each group of rows."""
    group: int = 1
    """How many consecutive rows share their references."""

    @classmethod
    def read(cls, sample_mask: Any, sample_ids: Any, rows: int, group: int, device: torch.device) -> "Selection":
        mask = ids = None
        if sample_mask is not None:
            mask = _per_row("sample_mask", sample_mask, rows, group, device, is_mask=True).bool()
            mask = mask if len(mask) == rows else mask.repeat_interleave(group)
        if sample_ids is not None:
            ids = _per_row("sample_ids", sample_ids, rows, group, device).long()
        return cls(mask, ids, group)


def _per_row(name: str, value: Any, rows: int, group: int, device: torch.device, is_mask: bool = False) -> Tensor:
    tensor = as_tensor(name, value, device, is_mask=is_mask)
    if tensor.shape not in ((rows,), (rows // group,)):
        other = f", or for each row of `target`, [{rows // group}]" if group > 1 else ""
        raise ValueError(
            f"`{name}` must have one value for each row of `preds`, [{rows}]{other}, got {list(tensor.shape)}."
        )
    return tensor


def without_prompt(raw: RawRows, prompt_length: Any, group: int) -> tuple[RawRows, Tensor | None]:
    """Leave out each row's leading columns. Lengths in a tensor cannot be checked at once, so they are flagged."""
    rows, device = raw.shape[0], raw.ids.device
    if isinstance(prompt_length, Tensor | np.ndarray) and prompt_length.ndim == 0:
        prompt_length = prompt_length.expand(rows) if isinstance(prompt_length, Tensor) else prompt_length.item()
    if not isinstance(prompt_length, Tensor | np.ndarray | list | tuple):
        columns = _checks.integer("prompt_length", prompt_length, least=0, most=raw.width if rows else None)
        if raw.offsets is None:
            mask = None if raw.mask is None else raw.mask[..., columns:]
            return raw._replace(ids=raw.ids[..., columns:], mask=mask, width=max(raw.width - columns, 0)), None
        prompt_length = np.full(rows, columns)

    on_host = not isinstance(prompt_length, Tensor)
    skip = _per_row("prompt_length", prompt_length, rows, group, torch.device("cpu") if on_host else device).long()
    skip = (skip if len(skip) == rows else skip.repeat_interleave(group)).contiguous()
    if not on_host:
        sizes = raw.width if raw.offsets is None else raw.offsets.diff()
        return raw._replace(skip=skip), (skip < 0) | (skip > sizes)

    limits = np.full(rows, raw.width) if raw.bounds is None else raw.bounds
    for row in np.flatnonzero((skip.numpy() < 0) | (skip.numpy() > limits))[:1]:
        raise ValueError(
            f"`prompt_length` must be from 0 to the row's length, got {int(skip[row])} for row {row}, "
            f"which has {limits[row]} tokens."
        )
    return raw._replace(skip=skip.to(device)), None
