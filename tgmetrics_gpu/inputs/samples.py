"""The arguments that have one value for each row: `sample_mask`, `sample_ids` and `prompt_length`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu.inputs.distributed import local_tensor
from tgmetrics_gpu.inputs.tensors import as_tensor, from_column
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.rowwise.flags import Selection


def read_selection(options: Mapping[str, Any], rows: int, group: int, device: torch.device) -> Selection:
    mask, ids = options.get("sample_mask"), options.get("sample_ids")
    return Selection(
        None if mask is None else _per_row("sample_mask", mask, rows, group, device, is_mask=True),
        None if ids is None else _per_row("sample_ids", ids, rows, group, device).long(),
        group,
    )


def _per_row(name: str, value: Any, rows: int, group: int, device: torch.device, is_mask: bool = False) -> Tensor:
    tensor = as_tensor(name, value, device, is_mask=is_mask)
    if tensor.shape not in ((rows,), (rows // group,)):
        other = f", or for each row of `target`, [{rows // group}]" if group > 1 else ""
        raise ValueError(
            f"`{name}` must have one value for each row of `preds`, [{rows}]{other}, got {list(tensor.shape)}."
        )
    return tensor


def without_prompt(raw: RawRows, prompt_length: Any, group: int) -> RawRows:
    """Leave out each row's leading columns. Lengths in a tensor cannot be checked at once, so packing flags them."""
    rows, device = raw.shape[0], raw.ids.device
    if type(prompt_length) not in (int, Tensor):
        is_tensor = isinstance(prompt_length, Tensor)
        prompt_length = local_tensor("prompt_length", prompt_length) if is_tensor else from_column(prompt_length)
    if isinstance(prompt_length, Tensor | np.ndarray) and prompt_length.ndim == 0:
        prompt_length = prompt_length.expand(rows) if isinstance(prompt_length, Tensor) else prompt_length.item()
    if not isinstance(prompt_length, Tensor | np.ndarray | list | tuple | range):
        columns = _checks.integer("prompt_length", prompt_length, least=0, most=raw.width if rows else None)
        if raw.offsets is None:
            mask = None if raw.mask is None else raw.mask[..., columns:]
            return raw._replace(ids=raw.ids[..., columns:], mask=mask, width=max(raw.width - columns, 0))
        prompt_length = np.full(rows, columns)

    if isinstance(prompt_length, Tensor):
        skip = _per_row("prompt_length", prompt_length, rows, group, device)
        return raw._replace(skip=(skip[:1] if skip.stride(0) == 0 else skip).long().contiguous() if rows else None)

    skip = _per_row("prompt_length", prompt_length, rows, group, torch.device("cpu")).long()
    skip = (skip if len(skip) == rows else skip.repeat_interleave(group)).contiguous()
    limits = np.full(rows, raw.width) if raw.bounds is None else raw.bounds
    for row in np.flatnonzero((skip.numpy() < 0) | (skip.numpy() > limits))[:1]:
        raise ValueError(
            f"`prompt_length` must be from 0 to the row's length, got {int(skip[row])} for row {row}, "
            f"which has {limits[row]} tokens."
        )
    return raw._replace(skip=skip.to(device) if rows else None)
