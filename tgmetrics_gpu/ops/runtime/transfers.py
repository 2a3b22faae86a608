"""Copies between the host and a GPU.

An upload from ordinary memory makes the host wait until the stream is idle. One from pinned memory does not.
Tables that are uploaded once and kept do use the waiting copy, since any stream may read them next.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.runtime.backends import capturing


def _refuse_in_capture(device: torch.device) -> None:
    if capturing(device):
        raise RuntimeError("A CUDA graph cannot repeat an upload of strings, lists or arrays. Pass tensors on the GPU.")


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Like `Tensor.to`, but the host does not wait for an upload."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if device.type != "cuda" or not tensor.is_cpu or not tensor.numel():
        return tensor.to(device)
    _refuse_in_capture(device)
    # PyTorch keeps pinned memory from other uses until the copy is done.
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def all_to_device(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """Several arrays in one such upload."""
    tensors = list(map(torch.from_numpy, arrays))
    if device.type == "cpu":
        return tensors
    _refuse_in_capture(device)
    starts = list(itertools.accumulate((array.nbytes + -array.nbytes % 16 for array in arrays), initial=0))
    joined = torch.empty(starts[-1], dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")
    for array, start in zip(arrays, starts, strict=False):
        np.ndarray(array.shape, array.dtype, joined.numpy(), start)[...] = array
    joined = joined.to(device, non_blocking=True)
    parts = (joined[start : start + array.nbytes] for array, start in zip(arrays, starts, strict=False))
    return [part.view(like.dtype).view(like.shape) for part, like in zip(parts, tensors, strict=True)]


def read_back(counts: Tensor) -> Tensor:
    """Copy the sizes of texts, or their numbers of new words, to the host: the only wait in scoring words."""
    if capturing(counts.device):
        raise RuntimeError(
            "This call waits for the device, which a CUDA graph cannot. With `tokenizer`, only a metric that needs no "
            "stems or word classes can be captured, on batches within the limit in docs/reference/limits.md."
        )
    return counts.cpu()
