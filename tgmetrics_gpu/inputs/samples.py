"""The arguments that have one value for each row: `sample_mask`, `sample_ids` and `prompt_length`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._recording import reads_lists
from tgmetrics_gpu.inputs.distributed import local_tensor
from tgmetrics_gpu.inputs.tensors import as_tensor, from_column
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.rowwise.flags import Selection
from tgmetrics_gpu.ops.runtime.transfers import to_device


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


@reads_lists
def _skip_from_host(prompt_length: Any, rows: int, group: int, width: int, bounds: Any, device: torch.device) -> Any:
    """Lengths that are on the host are checked at once. Returns a tensor, or one number for all rows."""
    if isinstance(prompt_length, Tensor):
        return local_tensor("prompt_length", prompt_length) if type(prompt_length) is not Tensor else prompt_length
    prompt_length = from_column(prompt_length)
    if isinstance(prompt_length, np.ndarray) and prompt_length.ndim == 0:
        prompt_length = prompt_length.item()
    if not isinstance(prompt_length, np.ndarray | list | tuple | range):
        columns = _checks.integer("prompt_length", prompt_length, least=0, most=width if rows else None)
        if bounds is None:
            return columns
        prompt_length = np.full(rows, columns)

    skip = _per_row("prompt_length", prompt_length, rows, group, torch.device("cpu")).long()
    skip = skip if len(skip) == rows else skip.repeat_interleave(group)
    limits = np.full(rows, width) if bounds is None else bounds
    for row in np.flatnonzero((skip.numpy() < 0) | (skip.numpy() > limits))[:1]:
        raise ValueError(
            f"`prompt_length` must be from 0 to the row's length, got {int(skip[row])} for row {row}, "
            f"which has {limits[row]} tokens."
        )
    return to_device(skip, device)


def without_prompt(raw: RawRows, prompt_length: Any, group: int) -> RawRows:
    """Leave out each row's leading columns. Lengths in a tensor cannot be checked at once, so packing flags them."""
    rows = raw.shape[0]
    skip = _skip_from_host(prompt_length, rows, group, raw.width, raw.bounds, raw.device)
    if not isinstance(skip, Tensor):
        mask = None if raw.mask is None else raw.mask[..., skip:]
        return raw._replace(ids=raw.ids[..., skip:], mask=mask, width=raw.width - skip if rows else 0)
    skip = _per_row("prompt_length", skip.expand(rows) if skip.ndim == 0 else skip, rows, group, raw.device)
    return raw._replace(skip=(skip[:1] if skip.stride(0) == 0 else skip).long().contiguous() if rows else None)
