"""The few collectives of a sweep. Every rank makes the same calls in the same order, whatever has failed."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch.distributed as dist

from tgmetrics_gpu._warnings import SweepWarning, warn

PATIENCE = 20.0
"""After this many seconds, a rank prints that it is waiting for the others."""

T = TypeVar("T")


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
        """Every rank's value."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def run_on_all(self, step: Callable[[], T]) -> T:
        """Run `step` on every rank and return the local result. If it fails on any rank, it raises on all."""
        try:
            result = step()
        except Exception as error:
            # Any rank can unpickle a built-in type.
            kinds = (kind for kind in (TypeError, ValueError, ImportError, OSError) if isinstance(error, kind))
            self.gather(next(kinds, RuntimeError)(str(error)))
            raise
        for rank, failure in enumerate(self.gather(None)):
            if failure is not None:
                raise type(failure)(f"On rank {rank}: {failure}")
        return result

    def run_on_main(self, step: Callable[[], T]) -> T:
        """Run `step` on rank 0 only, and give every rank its result."""
        return self.gather(self.run_on_all(lambda: step() if self.is_main else None))[0]  # type: ignore[return-value]

    def reduce(self, values: Mapping[int, Any], step: Callable[[int, list[Any]], T]) -> dict[int, T]:
        """Rank 0 calls `step` with each key and its values on the ranks that have it. Every rank gets the results."""
        sent = [values] * self.world_size
        if self.world_size > 1:
            dist.gather_object(values, sent if self.is_main else None)
        by_key = {key: [each[key] for each in sent if key in each] for key in sorted(set[int]().union(*sent))}
        return self.run_on_main(lambda: {key: step(key, found) for key, found in by_key.items()})
