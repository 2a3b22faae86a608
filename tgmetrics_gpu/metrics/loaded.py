"""Where a loaded state came from, so that the ranks can tell whether they hold every saved row once."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor

MISCOUNTED = (
    "The state that was loaded into {name} does not hold each rank's rows once: one rank's copy was loaded on "
    "several, or another's on none. So there is no score of all rows. To resume exactly, have every rank call "
    "`state_dict()` inside `with metric.sync_context():`, or save and load its own state. Load the state of a single "
    "process on rank 0 alone. To go on without the saved rows, or if the metric had none, call `reset()` on every "
    "rank after loading."
)


class Share(NamedTuple):
    """Whose rows a state holds: those of `rank`, out of `ranks`."""

    rank: int
    ranks: int


UNKNOWN = Share(0, 0)
"""Saved by a single process, or by a release that did not say. There may be other states beside it."""
TOTAL = Share(0, 1)
"""Saved while synced, so there is no other."""


def own_share(group: Any) -> Share:
    if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size(group) < 2:
        return UNKNOWN
    return Share(dist.get_rank(group), dist.get_world_size(group))


class Loaded(NamedTuple):
    """What a state was loaded from. The defaults stand for a state that was not."""

    share: Share = UNKNOWN
    fingerprint: int = 0
    """Equal for copies of one saved state, and 0 for an empty one. Negated if this rank left the rows to rank 0."""
    merged: bool = False
    """Whether the user added states together, and so decides which belong."""

    def merge(self, other: "Loaded") -> "Loaded":
        return Loaded(UNKNOWN, self.fingerprint or other.fingerprint, self != Loaded() or other != Loaded())


def fingerprint(share: Share, sums: Tensor, records: Sequence[Tensor], is_reset: bool = True) -> int:
    """0 if no rank has rows. One rank's empty state shows that only if `reset()` emptied it."""
    if sums.is_meta or not (any(map(len, records)) or sums.any() or (share.ranks > 1 and not is_reset)):
        return 0
    digest = hashlib.sha256(repr(tuple(share)).encode())
    for part in (sums, *records):
        digest.update(part.cpu().contiguous().numpy().data)
    return int(digest.hexdigest()[:15], 16)


def miscounted(ranks: Sequence[Loaded]) -> bool:
    """Whether these ranks together hold some saved rows twice, or lack some."""
    held = [each.fingerprint for each in ranks if each.fingerprint > 0]
    if len(set(held)) < len(held):
        return True
    if any(each.merged for each in ranks):
        return False
    if {-each.fingerprint for each in ranks if each.fingerprint < 0} - set(held):
        return True
    shares = sorted(each.share for each in ranks if each.share.ranks > 1)
    return bool(held and shares) and shares != [(rank, shares[0].ranks) for rank in range(shares[0].ranks)]
