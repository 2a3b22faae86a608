"""The few collectives of a sweep. Every rank makes the same calls in the same order, whatever has failed."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tgmetrics_gpu._devices import collective_device
from tgmetrics_gpu._warnings import SweepWarning, warn

PATIENCE = 20.0
"""After this many seconds, a rank prints that it is waiting for the others."""

T = TypeVar("T")
Item = TypeVar("Item")


@contextlib.contextmanager
def if_slow(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` from another thread if the block takes longer than `PATIENCE`."""
    timer = threading.Timer(PATIENCE, notify)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Ranks:
    """The default process group, or this process alone."""

    def __init__(self, distributed: bool) -> None:
        in_group = distributed and dist.is_available() and dist.is_initialized()
        self.rank, self.world_size = (dist.get_rank(), dist.get_world_size()) if in_group else (0, 1)
        self.is_main = self.rank == 0

    def meet(self) -> None:
        """Wait for all ranks. Warn if that is slow, since the user may have started the sweep on only one."""
        message = (
            f"Rank {self.rank} is waiting for the other ranks to start the same sweep. To score on one rank alone, "
            "pass `distributed=False` or --no-distributed."
        )
        if self.world_size > 1:
            with if_slow(lambda: warn(message, SweepWarning)):
                self.gather(None)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value)
        return values

    def run_on_all(self, step: Callable[[], T]) -> T:
        """Run `step` on every rank and return the local result. If it fails on any rank, it raises on all."""
        try:
            result = step()
        except Exception as error:
            self.gather(_picklable(error))
            raise
        for rank, failure in enumerate(self.gather(None)):
            if failure is not None:
                raise type(failure)(f"On rank {rank}: {failure}")
        return result

    def run_on_main(self, step: Callable[[], T]) -> T:
        """Run `step` on rank 0 only, and broadcast its result."""
        shared: list[Any] = [self.run_on_all(lambda: step() if self.is_main else None)]
        if self.world_size > 1:
            dist.broadcast_object_list(shared, 0)
        return shared[0]

    def map(self, step: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        """Apply `step` to the items, sharded round-robin over the ranks. Every rank gets all results, in order."""
        shards = self.gather(self.run_on_all(lambda: [step(item) for item in items[self.rank :: self.world_size]]))
        return [shards[i % self.world_size][i // self.world_size] for i in range(len(items))]

    def reduce_sum(self, sums: Tensor) -> Tensor:
        """The sum over ranks, on the CPU. Only rank 0's result is defined."""
        if self.world_size > 1:
            sums = sums.to(collective_device(None, torch.device("cpu")))
            dist.reduce(sums, 0)
        return sums.cpu()


def _picklable(error: Exception) -> Exception:
    """An error of the nearest built-in type, which any rank can unpickle."""
    kinds = (TypeError, ValueError, ImportError, OSError)
    return next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)(str(error))
