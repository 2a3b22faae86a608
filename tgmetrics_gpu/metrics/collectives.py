"""Combining the states of all ranks, in a fixed number of collectives.

Each exchange begins with a header of one size, so ranks whose calls do not belong together all get an error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from tgmetrics_gpu._devices import collective_device
from tgmetrics_gpu.core.signature import scorer_digest, signature_of
from tgmetrics_gpu.metrics.origin import Origin, check_each_row_once
from tgmetrics_gpu.metrics.state import State
from tgmetrics_gpu.ops.runtime.transfers import to_device

COMPUTE, SYNC, STEP, WEIGHT, SAMPLES = range(5)
_CALLS = (
    "`compute()`",
    "`sync()`",
    "a step under `dist_sync_on_step`",
    "`update_from_hidden` with a sharded weight",
    "`per_sample()`, `by_group()`, `interval()` or `compare()`",
)
_ADVICE = {
    STEP: " A rank that has no batch for a step, or whose batch was refused, must call the metric with an empty one.",
    WEIGHT: " If ranks have uneven numbers of batches, call `weight.full_tensor()` once on all of them, and pass that.",
}


class Call(NamedTuple):
    """What a rank is doing when it joins a collective."""

    kind: int
    earliest_step: int = 0
    latest_step: int = 0
    """For a STEP: the step's number since the last collective lies between `earliest_step` and `latest_step`.

    It is above 1 if this rank's earlier batches were refused, which kept it out of their collectives.
    """


class _Header(NamedTuple):
    digest: int
    record_size: int
    call: Call
    origin: Origin

    def numbers(self) -> list[int]:
        return [self.digest, self.record_size, *self.call, *self.origin.numbers()]

    @classmethod
    def of(cls, numbers: list[int]) -> "_Header":
        digest, record_size, kind, earliest_step, latest_step, *origin = numbers
        return cls(digest, record_size, Call(kind, earliest_step, latest_step), Origin.of(origin))


def all_gather(tensor: Tensor, group: Any = None) -> list[Tensor]:
    gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, tensor, group=group)
    return gathered


class Ranks(NamedTuple):
    """The processes over which a metric adds up its state."""

    group: Any
    gather: Callable[..., list[Tensor]] | None = None
    """The user's `dist_sync_fn`."""

    def _gather(self, tensor: Tensor, state: State) -> list[Tensor]:
        tensor = to_device(tensor, collective_device(self.group, state.sums.device))
        return list((self.gather or all_gather)(tensor, group=self.group))

    def agree(self, state: State, call: Call, record_size: int = 0) -> list[_Header]:
        """Exchange headers, and raise on every rank unless all make the same call with the same settings."""
        scorer = state.scorer
        own = _Header(int(scorer_digest(scorer), 16), record_size, call, state.origin)
        gathered = self._gather(torch.tensor(own.numbers(), device="cpu"), state)
        headers = list(map(_Header.of, torch.stack(gathered).tolist()))
        for rank, other in enumerate(headers):
            if other.digest != own.digest:
                raise ValueError(
                    f"This rank computes {signature_of(scorer)}, but rank {rank} computes another metric or has "
                    "other settings. Make each metric alike on all ranks, and call `compute()` in the same order."
                )
            if (kind := other.call.kind) != call.kind:
                raise ValueError(
                    f"This rank is in {_CALLS[call.kind]} of {scorer.name}, but rank {rank} is in {_CALLS[kind]}. "
                    f"All ranks must make these calls in the same order.{_ADVICE.get(max(kind, call.kind), '')}"
                )
        steps = [header.call.earliest_step for header in headers]
        if max(steps) > min(header.call.latest_step for header in headers):
            raise ValueError(
                f"The ranks are in different steps of {scorer.name} under `dist_sync_on_step`, because rank "
                f"{steps.index(max(steps))} went on after a refused batch.{_ADVICE[STEP]}"
            )
        return headers

    def combine(self, state: State, call: Call) -> State:
        """The state of all ranks, on the CPU."""
        sums, record = state.sums.cpu(), state.one_record()
        if self.group is not None and self.gather is None and dist.get_rank(self.group) < 0:
            return State(state.scorer, sums, [record], state.unit)  # This process is not in the group.
        headers = self.agree(state, call, len(record))
        check_each_row_once(state.scorer.name, [header.origin for header in headers])
        sizes = [header.record_size for header in headers]
        payload = torch.cat([sums, record, record.new_zeros(max(sizes) - len(record))])
        payloads = [each.cpu() for each in self._gather(payload, state)]
        total = torch.stack([each[: len(sums)] for each in payloads]).sum(0)
        records = [each[len(sums) :][:size] for each, size in zip(payloads, sizes, strict=True) if size]
        combined = State(state.scorer, total, records)
        combined.unit = state.unit or combined.unit_in_counts()
        return combined

    def sum_shards(self, work: Callable[[int, int], Tensor], size: int, default_device: torch.device) -> Tensor:
        """The sum over all ranks of the `[size]` results of `work(rank, ranks)`, on the CPU.

        A rank whose work fails still joins the collective. Otherwise the others would wait, or meet its next one.
        """
        if (rank := dist.get_rank(self.group)) < 0:
            return work(0, 1).cpu()
        ranks, error = dist.get_world_size(self.group), None
        sums = torch.zeros(size + ranks, dtype=torch.int64, device=collective_device(self.group, default_device))
        try:
            sums[:size] = work(rank, ranks)
        except Exception as caught:
            sums[size + rank], error = 1, caught
        dist.all_reduce(sums, group=self.group)
        if error is not None:
            raise error
        if failed := sums[size:].nonzero()[:, 0].tolist():
            raise RuntimeError(f"Rank {failed[0]} could not score its share of the kept rows. Its own error says why.")
        return sums[:size].cpu()
