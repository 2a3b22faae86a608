"""Where a loaded state came from, so that the ranks can tell whether they hold every saved row exactly once."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor

from tgmetrics_gpu._warnings import ScoreError


class Share(NamedTuple):
    """Whose rows a state holds: those of `rank`, out of `ranks`."""

    rank: int
    ranks: int


UNKNOWN = Share(0, 0)
"""Saved by a single process, or by a release that did not record the rank. Other states may belong with it."""
TOTAL = Share(0, 1)
"""Saved while synced, so it holds the rows of all ranks."""


def own_share(group: Any) -> Share:
    if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size(group) < 2:
        return UNKNOWN
    return Share(dist.get_rank(group), dist.get_world_size(group))


class Origin(NamedTuple):
    """The saved state that a state was loaded from. The defaults stand for one that was never loaded."""

    share: Share = UNKNOWN
    fingerprint: int = 0
    """A hash of the saved state, or 0 if no rank had rows. It is negated if this rank left the rows to rank 0."""
    merged: bool = False
    """Whether the user added states together. They then decide which states belong to the total."""

    def merge(self, other: "Origin") -> "Origin":
        return Origin(UNKNOWN, self.fingerprint or other.fingerprint, self != Origin() or other != Origin())

    def numbers(self) -> list[int]:
        return [*self.share, self.fingerprint, self.merged]

    @classmethod
    def of(cls, numbers: Sequence[int]) -> "Origin":
        rank, ranks, fingerprint, merged = numbers
        return cls(Share(rank, ranks), fingerprint, bool(merged))


def hash_of(share: Share, tensors: Sequence[Tensor]) -> int:
    """A positive int64 that is equal for copies of one saved state."""
    digest = hashlib.sha256(repr(tuple(share)).encode())
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().numpy().data)
    return int(digest.hexdigest()[:15], 16)


def check_each_row_once(name: str, origins: Sequence[Origin]) -> None:
    """Raise ScoreError if states with these origins together hold some saved rows twice, or lack some."""
    held = [each.fingerprint for each in origins if each.fingerprint > 0]
    left_to_rank_0 = {-each.fingerprint for each in origins if each.fingerprint < 0}
    shares = sorted(each.share for each in origins if each.share.ranks > 1)
    lacks_a_rank = held and shares and shares != [(rank, shares[0].ranks) for rank in range(shares[0].ranks)]
    lacks_rows = (lacks_a_rank or left_to_rank_0 - set(held)) and not any(each.merged for each in origins)
    if lacks_rows or len(set(held)) < len(held):
        raise ScoreError(
            f"The state that was loaded into {name} does not hold each rank's rows once: one rank's copy was loaded on "
            "several, or another's on none. To resume exactly, have every rank call `state_dict()` inside "
            "`with tg.synced(model):` or `metric.sync_context()`, or save and load its own state. Load the state of a "
            "single process on rank 0 alone. To go on without the saved rows, or if the metric had none, call "
            "`reset()` on every rank after loading."
        )
