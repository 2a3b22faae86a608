"""Copying host data to a GPU without waiting for it.

A copy from ordinary memory makes the host wait until the stream is idle. One from pinned memory does not.
Tables that are uploaded once and kept do use the waiting copy, since any stream may read them next.
"""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.runtime.backends import capturing


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Like `Tensor.to`, but the host does not wait for an upload."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    if capturing(device):
        raise RuntimeError(
            "A CUDA graph cannot repeat an upload of strings, lists or arrays. Pass only tensors on the GPU."
        )
    # PyTorch keeps pinned memory from other uses until the copy is done.
    return tensor.pin_memory().to(device, non_blocking=True)
