"""Dividing a sweep into rounds, after each of which results are saved, and a round among the ranks."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")

_MAX_ROUND_SIZE = 16
# Each system in a round is an open file.
_MAX_OPEN_FILES = 128


def rounds(systems: Sequence[T], world_size: int, references_cached: bool) -> Iterator[Sequence[T]]:
    """Group the systems into rounds: one system per rank, if the prepared references are cached.

    Otherwise the systems of a round share one pass over the references. Rounds then double in size, so that
    a killed run loses at most about as much work as it has already saved.
    """
    start, size = 0, min(world_size, _MAX_OPEN_FILES)
    while start < len(systems):
        yield systems[start : start + size]
        start += size
        if not references_cached:
            size = max(size, min(2 * size, _MAX_ROUND_SIZE))


def shard(costs: Sequence[int], systems: int, rank: int, world_size: int) -> dict[int, list[int]]:
    """This rank's work, as a dict from a batch index to the systems to score on that batch.

    The (batch, system) pairs, ordered by batch, are cut into `world_size` contiguous shards of about equal cost.
    So one huge file is split as evenly as many small ones, and few ranks prepare any one batch of references.
    """
    tasks = np.repeat(np.array(costs, np.int64), systems)
    owners = (tasks.cumsum() - (tasks + 1) // 2) * world_size // tasks.sum()
    assigned: dict[int, list[int]] = {}
    for task in np.flatnonzero(owners == rank).tolist():
        assigned.setdefault(task // systems, []).append(task % systems)
    return assigned
