"""Comparing a replayed call with the usual one, launch by launch. The kernels do not run."""

import contextlib
import ctypes
import itertools
import sys
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from tests.kernels.checks.compiler import launches
from tgmetrics_gpu.kernels.runtime import launch
from tgmetrics_gpu.ops.runtime import backends, plans, transfers
from tgmetrics_gpu.ops.words import from_ids


@contextlib.contextmanager
def without_plans():
    with mock.patch.multiple(plans.Plans, replay=lambda *_: None, record=lambda *_: None):
        yield


@contextlib.contextmanager
def replays():
    """Lists whether each call found a plan."""
    found, replay = [], plans.Plans.replay

    def watched(*args):
        found.append((result := replay(*args)) is not None)
        return result

    with mock.patch.object(plans.Plans, "replay", watched):
        yield found


@contextlib.contextmanager
def launches_that_do_nothing():
    """All that a call does for an NVIDIA GPU, up to Triton's launcher. For meta tensors."""
    nothing = lambda *args: None, (), []
    with (
        launches(),
        mock.patch.multiple(launch.Kernel, _compiled=lambda *args: nothing),  # A Mock would take longer than the call.
        mock.patch.multiple(launch, takes_addresses=lambda tensor: True),
    ):
        yield


class _Allocations(TorchFunctionMode):
    """Frees no tensor, so that an address stands for one tensor."""

    def __init__(self):
        super().__init__()
        self.allocated, self.kept = [], []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.kept.append((result, args))
        if function in (torch.empty, torch.Tensor.new_empty):
            self.allocated.append(result.zero_())  # A wait then reads the same in both calls.
        return result


_seen = []  # Plans keep their launchers, so all use one list.


@contextlib.contextmanager
def launches_by_address():
    """Yields the list of each launch's binary, grid and arguments; and the mode, which lists what is `allocated`."""
    _seen.clear()

    def compiled(kernel, device, grid, args, options):
        dtypes = [getattr(args[at], "dtype", None) for at in kernel.pointers]
        return lambda x, y, z, stream, *args: _seen.append(((kernel, dtypes, options), (x, y, z), args)), (), []

    def read_back(counts):
        is_lexicon = sys._getframe(1).f_globals["__name__"].endswith("lexicon")
        return torch.zeros_like(counts) if is_lexicon else 50 * torch.arange(1, len(counts) + 1)

    with (
        launches(),
        mock.patch.object(launch.Kernel, "_compiled", compiled),
        # CPU tensors have real addresses, unlike meta tensors.
        mock.patch.multiple(launch, refusal=lambda device: None, takes_addresses=lambda tensor: True),
        mock.patch.object(transfers, "read_back", read_back),
        mock.patch.object(from_ids, "MAX_WORST_CASE_BYTES", 2**18),  # So that small batches take the wait too.
        _Allocations() as mode,
    ):
        yield _seen, mode
    backends.load_backend.cache_clear()


def assert_same_launches(replayed, usual, allocated):
    """A buffer may have another address, but must keep it, be as large, lie in new memory and overlap no other."""
    # A collection's replay changes no member's state before its last wait.
    adds = "_batch_kernel", "_statistics_kernel"
    if len({each[0][0] for each in usual if each[0][0].jit.__name__ in adds}) > 1:
        replayed, usual = (sorted(side, key=lambda each: each[0][0].jit.__name__ in adds) for side in (replayed, usual))
    assert [each[:2] for each in replayed] == [each[:2] for each in usual]
    fresh = {tensor.data_ptr(): tensor.nbytes for tensor in allocated}
    moved = {}
    for found, wanted in zip(
        *(itertools.chain.from_iterable(each[2] for each in side) for side in (replayed, usual)), strict=True
    ):
        if not isinstance(wanted, torch.Tensor):
            assert found == wanted
            continue
        address = found.data_ptr() if isinstance(found, torch.Tensor) else found
        storage = wanted.untyped_storage()
        start = address - (wanted.data_ptr() - storage.data_ptr())
        if storage.data_ptr() in fresh and storage.nbytes():
            assert moved.setdefault(storage.data_ptr(), (start, storage.nbytes()))[0] == start
        elif start != storage.data_ptr():  # Each call has its own copy of what it makes of strings or lists.
            assert ctypes.string_at(start, storage.nbytes()) == ctypes.string_at(storage.data_ptr(), storage.nbytes())
    spans = sorted(moved.values())
    assert all(start + size <= following for (start, size), (following, _) in itertools.pairwise(spans))
    for start, size in spans:
        assert start % 16 == 0
        assert any(first <= start and start + size <= first + room for first, room in fresh.items())
