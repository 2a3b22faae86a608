"""Combining the states of all ranks, in a fixed number of collectives.

Each exchange begins with a header of one size, so ranks whose calls do not belong together all get an error.
"""

import gc
import hashlib
import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from tgmetrics_gpu._devices import collective_device
from tgmetrics_gpu.metrics.callers import stack
from tgmetrics_gpu.metrics.loaded import Loaded, Share, miscounted
from tgmetrics_gpu.metrics.state import State

Gather = Callable[..., list[Tensor]]

COMPUTE, SYNC, STEP, WEIGHT, SAMPLES = range(5)
_CALLS = (
    "`compute()`",
    "`sync()`",
    "a step under `dist_sync_on_step`",
    "`update_from_hidden` with a sharded weight",
    "`per_sample()`, `by_group()` or `interval()`",
)
_ADVICE = {
    STEP: " A rank that has no batch for a step, or whose batch was refused, must call the metric with an empty one.",
    WEIGHT: " If ranks have uneven numbers of batches, call `weight.full_tensor()` once on all of them, and pass that.",
}
_live_metrics: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class Call(NamedTuple):
    """What a rank is doing when it joins a collective."""

    kind: int
    site: int
    """From `register`."""
    earliest_step: int = 0
    latest_step: int = 0
    """Which step since the last collective this is. It is past the first if this rank's batches were refused."""


class _Header(NamedTuple):
    digest: int
    call: Call
    loaded: Loaded
    size: int

    def numbers(self) -> list[int]:
        return [self.digest, *self.call, *self.loaded.share, *self.loaded[1:], self.size]

    @classmethod
    def of(cls, numbers: list[int]) -> "_Header":
        digest, *call, rank, ranks, fingerprint, merged, size = numbers
        return cls(digest, Call(*call), Loaded(Share(rank, ranks), fingerprint, bool(merged)), size)


def register(metric: Any) -> int:
    """Remember a new metric, and return a hash of the code that made it: all that tells it from an equal one."""
    _live_metrics[id(metric)] = metric
    frames = itertools.islice(stack("torchmetrics", "copy"), 4)
    places = [(frame.f_code.co_name, frame.f_lineno, frame.f_lasti) for frame in frames]
    return int(hashlib.sha256(ascii(places).encode()).hexdigest()[:15], 16)


def _holds_another(state: State, sites: set[int]) -> bool:
    """Whether this process holds a metric with data and equal settings that was made at one of these sites."""

    def found() -> bool:
        others = [metric for metric in list(_live_metrics.values()) if metric._site in sites]
        return any(each.update_count and each.scorer.digest() == state.scorer.digest() for each in others)

    if not (sites and found()):
        return False
    gc.collect()  # A metric refers to itself, so one that was dropped lingers until now.
    return found()


def _all_gather(tensor: Tensor, group: Any = None) -> list[Tensor]:
    gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, tensor, group=group)
    return gathered


def agree(state: State, call: Call, gather: Gather | None, group: Any, size: int = 0) -> list[_Header]:
    """Exchange headers, and raise on every rank unless all make the same call of the same metric."""
    own = _Header(int(state.scorer.digest(), 16), call, state.loaded, size)
    numbers = torch.tensor(own.numbers(), device=collective_device(group, state.sums.device))
    headers = list(map(_Header.of, torch.stack(list((gather or _all_gather)(numbers, group=group))).tolist()))
    for rank, other in enumerate(headers):
        if other.digest != own.digest:
            raise ValueError(
                f"This rank computes {state.scorer.signature()}, but rank {rank} computes another metric or has "
                "other settings. Make each metric alike on all ranks, and call `compute()` in the same order."
            )
        if (kind := other.call.kind) != call.kind:
            raise ValueError(
                f"This rank is in {_CALLS[call.kind]} of {state.scorer.name}, but rank {rank} is in {_CALLS[kind]}. "
                f"All ranks must make these calls in the same order.{_ADVICE.get(max(kind, call.kind), '')}"
            )
    steps = [header.call.earliest_step for header in headers]
    if max(steps) > min(header.call.latest_step for header in headers):
        raise ValueError(
            f"The ranks are in different steps of {state.scorer.name} under `dist_sync_on_step`, because rank "
            f"{steps.index(max(steps))} went on after a refused batch.{_ADVICE[STEP]}"
        )
    return headers


def combine(state: State, call: Call, gather: Gather | None, group: Any) -> tuple[State, bool]:
    """The state of all ranks on the CPU, and whether the states that they loaded miscount some rows."""
    sums, record = state.sums.cpu(), state.one_record()
    if group is not None and gather is None and dist.get_rank(group) < 0:
        return State(state.scorer, sums, [record], state.unit), False
    headers = agree(state, call, gather, group, len(record))
    sites, sizes = [header.call.site for header in headers], [header.size for header in headers]
    confused = sums.new_full((1,), _holds_another(state, set(sites) - {call.site}))
    payload = torch.cat([confused, sums, record, record.new_zeros(max(sizes) - len(record))])
    payload = payload.to(collective_device(group, state.sums.device))
    payloads = [each.cpu() for each in (gather or _all_gather)(payload, group=group)]
    if len({site for site, each in zip(sites, payloads, strict=True) if each[0]}) > 1:
        raise ValueError(
            f"The ranks hold several metrics with the settings {state.scorer.signature()}, and are not in the same "
            f"one's {_CALLS[call.kind]}. Make each metric by the same code on all ranks, and use them in one order."
        )

    total = torch.stack([each[1 : 1 + len(sums)] for each in payloads]).sum(0)
    records = [each[1 + len(sums) :][:size] for each, size in zip(payloads, sizes, strict=True) if size]
    combined = State(state.scorer, total, records)
    combined.unit = state.unit or combined.unit_in_counts()
    return combined, miscounted([header.loaded for header in headers])


def sum_over_ranks(work: Callable[[int, int], Tensor], size: int, group: Any, default_device: torch.device) -> Tensor:
    """The sum over all ranks of the `[size]` results of `work(rank, ranks)`, on the CPU.

    A rank whose work fails still joins the collective. Otherwise the others would wait, or meet its next one.
    """
    if (rank := dist.get_rank(group)) < 0:
        return work(0, 1).cpu()
    ranks, error = dist.get_world_size(group), None
    sums = torch.zeros(size + ranks, dtype=torch.int64, device=collective_device(group, default_device))
    try:
        sums[:size] = work(rank, ranks)
    except Exception as caught:
        sums[size + rank], error = 1, caught
    dist.all_reduce(sums, group=group)
    if error is not None:
        raise error
    if failed := sums[size:].nonzero()[:, 0].tolist():
        raise RuntimeError(f"Rank {failed[0]} could not score its share of the kept rows. Its own error says why.")
    return sums[:size].cpu()
