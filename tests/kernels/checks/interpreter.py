"""Watch the interpreter's memory accesses for faults that it would otherwise forgive."""

import contextlib
from types import SimpleNamespace

import numpy as np
import torch
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

from tests.kernels.checks.shortcuts import wrap


class MemoryFault(AssertionError):
    pass


class _Watcher:
    """The accesses of one launch."""

    def __init__(self, tensors):
        self.spans = []
        for tensor in tensors:
            if tensor.numel():
                last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
                self.spans.append((tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()))
        self.by_others, self.by_this, self.unfenced = set(), set(), set()

    def next_program(self):
        self.by_others |= self.by_this
        self.by_this, self.unfenced = set(), set()

    def access(self, kind, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        inside = np.zeros(addresses.shape, bool)
        for low, high in self.spans:
            inside |= (addresses >= low) & (addresses + size <= high)
        if not inside.all():
            raise MemoryFault(f"{kind} out of bounds")
        touched = set(addresses.tolist())
        if kind != "atomic" and not touched.isdisjoint(self.by_others):
            raise MemoryFault(f"{kind} races with another program's store")
        if kind != "store" and not touched.isdisjoint(self.unfenced):
            raise MemoryFault(f"{kind} after a store with no barrier")
        if kind == "store":
            self.by_this |= touched
            self.unfenced |= touched


@contextlib.contextmanager
def checked_memory():
    """Inside, an interpreted kernel raises on an access out of bounds, a race, or a masked load without `other`.

    New tensors are filled with junk, so that reading what nothing wrote shows in the result.
    """
    watcher = None

    def start(original, self, args, kwargs):
        nonlocal watcher
        args, kwargs = original(self, args, kwargs)
        watcher = _Watcher(arg for arg in [*args, *kwargs.values()] if isinstance(arg, torch.Tensor))
        return args, kwargs

    def program(original, self, *index):
        watcher.next_program()
        return original(self, *index)

    def load(original, self, pointers, mask, other, *rest):
        watcher.access("load", pointers, mask)
        if other is None and not mask.data.all():
            raise MemoryFault("masked load without `other`")
        return original(self, pointers, mask, other, *rest)

    def store(original, self, pointers, value, mask, *rest):
        watcher.access("store", pointers, mask)
        return original(self, pointers, value, mask, *rest)

    def atomic(original, self, operation, pointers, value, mask, *rest):
        watcher.access("atomic", pointers, mask)
        return original(self, operation, pointers, value, mask, *rest)

    def swap(original, self, pointers, *rest):
        watcher.access("atomic", pointers, SimpleNamespace(data=True))
        return original(self, pointers, *rest)

    def barrier(original, self, *rest):
        watcher.unfenced = set()

    def gather(original, self, source, index, axis):
        if index.data.min() < 0:  # NumPy would count from the end.
            raise MemoryFault("gather out of bounds")
        return original(self, source, index, axis)

    with contextlib.ExitStack() as stack:
        for owner, name, hook in [
            (GridExecutor, "_init_args_hst", start),
            (InterpreterBuilder, "set_grid_idx", program),
            (InterpreterBuilder, "create_masked_load", load),
            (InterpreterBuilder, "create_masked_store", store),
            (InterpreterBuilder, "create_atomic_rmw", atomic),
            (InterpreterBuilder, "create_atomic_cas", swap),
            (InterpreterBuilder, "create_barrier", barrier),
            (InterpreterBuilder, "create_gather", gather),
        ]:
            stack.enter_context(wrap(owner, name, hook))
        stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        torch.use_deterministic_algorithms(True)
        yield
