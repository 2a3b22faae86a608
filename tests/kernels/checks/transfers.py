"""Meta tensors refuse every read-back. This catches the copies in the other direction, which they allow."""

import contextlib
import sys
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tgmetrics_gpu.ops.runtime import transfers


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class _Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.functions = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if any(tensor.is_meta for tensor in _tensors(result)):
            # A 0-d host tensor is passed to a kernel by value, unless it is what is copied.
            host = [tensor for tensor in _tensors(args, kwargs) if tensor.is_cpu]
            assert not any(tensor.ndim or "copy" in str(function) for tensor in host), f"{function} uploads"
            self.functions.append(function)
        return result


class _Constructors(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            assert not result.is_meta, f"{function.__name__} uploads"
        return result


def operations_without_transfers(step):
    """Run `step`, which works on meta tensors, and return its operations."""
    with _Constructors(), _Operations() as operations:
        step()
    return operations.functions


@contextlib.contextmanager
def read_backs():
    """Stands in for the one read-back that words are allowed, and lists its uses. No word is ever new."""
    real, uses = transfers.read_back, []

    def read_back(counts):
        if not counts.is_meta:
            return real(counts)
        uses.append(counts.shape)
        caller = sys._getframe(1).f_globals["__name__"]
        sizes = torch.full(counts.shape, 0 if caller.endswith("lexicon") else 20, device="cpu")
        return sizes.cumsum(0) if caller.endswith("from_ids") else sizes  # Decoding reads the sizes' running sums.

    with mock.patch.object(transfers, "read_back", read_back):
        yield uses
