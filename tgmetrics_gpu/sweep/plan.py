"""A sweep's validated settings."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu.sweep.metrics import SweepMetric
from tgmetrics_gpu.sweep.ranks import Ranks
from tgmetrics_gpu.sweep.references import CPU_LIMITS, GPU_LIMITS, Limits
from tgmetrics_gpu.sweep.scan import ReadOptions

# Model-based metrics are slow, so their batches are small enough to spread even one test set over the ranks.
_MODEL_BATCH_ROWS = 256


class Plan(NamedTuple):
    systems: list[str]
    references: list[str]
    baseline: str | None
    metrics: dict[str, SweepMetric]
    read_options: ReadOptions
    resamples: int
    """The number of bootstrap resamples, or 0 if none are needed."""
    seed: int
    device: torch.device

    def check_same_on_all_ranks(self, ranks: Ranks) -> None:
        """Raise ValueError unless every setting but the device is the same on all ranks."""
        digests = [metric.scorer.digest() for metric in self.metrics.values()]
        settings = self.systems, self.references, self.baseline, digests, self.read_options, self.resamples, self.seed
        if others := [rank for rank, other in enumerate(ranks.gather(settings)) if other != settings]:
            raise ValueError(f"Rank {others[0]} has other files or settings than rank {ranks.rank}. Start all alike.")


def choose_limits(device: torch.device, metrics: Sequence[SweepMetric], batch_size: int | None) -> Limits:
    limits = CPU_LIMITS if device.type == "cpu" else GPU_LIMITS
    if batch_size is not None:
        return limits._replace(batch_rows=_checks.integer("batch_size", batch_size, least=1))
    if any(metric.scorer.costly for metric in metrics):
        return limits._replace(batch_rows=_MODEL_BATCH_ROWS)
    return limits


def check_path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise TypeError(f"`{name}` must be a path, got {_checks.show(value)}.")
    return os.fsdecode(value)


def check_paths(name: str, value: object) -> list[str]:
    paths = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [check_path(name, path) for path in paths]


def check_encoding(encoding: str | None) -> str | None:
    try:
        if encoding is not None:
            "a".encode(encoding)
    except (LookupError, TypeError, UnicodeError):
        raise ValueError(f"`encoding` must name one, such as 'cp1252', got {_checks.show(encoding)}.") from None
    return encoding
