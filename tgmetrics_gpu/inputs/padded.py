"""Recognising the batch of a training step: padded tensors of ids, which kernels can score as they are.

Nothing here raises. Whatever is unusual or wrong goes to `Reader.read`, which knows what to say.
"""

from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu.inputs.options import SampleOptions
from tgmetrics_gpu.inputs.reader import Reader
from tgmetrics_gpu.kernels.constants import MAX_WIDTH
from tgmetrics_gpu.ops.padded import PaddedIds

_IDS = {torch.int64, torch.int32}
_MASKS = {torch.bool, *_IDS}


def _is_plain(value: Any, dtypes: set[torch.dtype], device: torch.device) -> bool:
    return (
        type(value) is Tensor
        and value.dtype in dtypes
        and value.device == device
        and value.layout == torch.strided
        and not value.is_nested
    )


def padded_ids(
    reader: Reader, preds: Any, target: Any, options: SampleOptions, device: torch.device
) -> PaddedIds | None:
    if reader.needs_text or not (_is_plain(preds, _IDS, device) and _is_plain(target, _IDS, device)):
        return None
    shape, ref_shape = preds.shape, target.shape
    prompt, group = options.get("prompt_length"), options.get("num_return_sequences", 1)
    if not (
        len(shape) == 2
        and len(ref_shape) in (2, 3)
        and options.get("sample_ids") is None
        and type(group) is int
        and (prompt is None or (type(prompt) is int and prompt >= 0))
        and 0 < shape[0] == ref_shape[0] * group
        and 0 < shape[1] - (prompt or 0) <= MAX_WIDTH
        and 0 < ref_shape[-1] <= MAX_WIDTH
        and ref_shape[1] > 0
    ):
        return None
    pred_mask, ref_mask, sample_mask = options.get("pred_mask"), options.get("target_mask"), options.get("sample_mask")
    if not reader.padding_stated and (pred_mask is None or ref_mask is None):
        return None
    for mask, wanted in ((pred_mask, shape), (ref_mask, ref_shape), (sample_mask, (shape[0],))):
        if mask is not None and not (_is_plain(mask, _MASKS, device) and mask.shape == wanted):
            return None
    return PaddedIds(preds, pred_mask, target, ref_mask, sample_mask, prompt, group)
