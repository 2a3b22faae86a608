"""Combining the states of all ranks, in a fixed number of collectives."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tgmetrics_gpu._devices import collective_device
from tgmetrics_gpu.core import Scorer

Gather = Callable[..., list[Tensor]]


def _all_gather(tensor: Tensor, group: Any = None) -> list[Tensor]:
    gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, tensor, group=group)
    return gathered


def combine(
    scorer: Scorer, sums: Tensor, records: Tensor, gather: Gather | None, group: Any
) -> tuple[Tensor, list[Tensor]]:
    """All ranks' sums added up, and their records of deferred rows, on the CPU.

    The first collective has the same size for every metric, so ranks that disagree all get an error.
    """
    if group is not None and gather is None and dist.get_rank(group) < 0:
        return sums.cpu(), [records]
    gather = gather or _all_gather
    device = collective_device(group, sums.device)
    header = torch.tensor([int(scorer.digest(), 16), len(records)], device=device)
    digests, sizes = torch.stack(list(gather(header, group=group))).T.tolist()
    if others := [rank for rank, digest in enumerate(digests) if digest != int(header[0])]:
        raise ValueError(
            f"This rank computes {scorer.signature()}, but rank {others[0]} computes another metric or has "
            "other settings. Make each metric alike on all ranks, and call `compute()` in the same order."
        )

    padding = records.new_zeros(max(sizes) - len(records))
    states = [state.cpu() for state in gather(torch.cat([sums.cpu(), records, padding]).to(device), group=group)]
    total = torch.stack([state[: len(sums)] for state in states]).sum(0)
    return total, [state[len(sums) :][:size] for state, size in zip(states, sizes, strict=True) if size]


def sum_over_ranks(work: Callable[[int, int], Tensor], group: Any, default_device: torch.device) -> Tensor:
    """The sum over all ranks of `work(rank, ranks)`, on the CPU."""
    if dist.get_rank(group) < 0:
        return work(0, 1).cpu()
    sums = work(dist.get_rank(group), dist.get_world_size(group)).to(collective_device(group, default_device))
    dist.all_reduce(sums, group=group)
    return sums.cpu()
