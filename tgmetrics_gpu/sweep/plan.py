"""A sweep's validated settings."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu.core.signature import scorer_digest
from tgmetrics_gpu.sweep.in_memory import Data, plain_rows
from tgmetrics_gpu.sweep.metrics import SweepMetric
from tgmetrics_gpu.sweep.ranks import Ranks
from tgmetrics_gpu.sweep.references import CPU_LIMITS, GPU_LIMITS, Limits
from tgmetrics_gpu.sweep.scan import Given, ReadOptions
from tgmetrics_gpu.sweep.source import digest_of

# Model-based metrics are slow, so their batches are small enough to spread even one test set over the ranks.
_MODEL_BATCH_ROWS = 256


class Plan(NamedTuple):
    systems: list[str] | dict[str, Given]
    """Files, globs and folders; or each system by its name."""
    references: dict[str | None, list[Given]]
    """By test set, or under None if there are no sets."""
    baselines: list[str]
    metrics: dict[str, SweepMetric]
    read_options: ReadOptions
    resamples: int
    """The number of bootstrap resamples, or 0 if none are needed."""
    seed: int
    per_row: str | None
    device: torch.device

    def check_same_on_all_ranks(self, ranks: Ranks) -> None:
        """Raise ValueError unless every setting but the device is the same on all ranks."""
        metrics: Any = [scorer_digest(metric.scorer) for metric in self.metrics.values()]
        settings = digest_of(self._replace(metrics=metrics)[:-2], self.per_row is None)
        if others := [rank for rank, other in enumerate(ranks.gather(settings)) if other != settings]:
            raise ValueError(f"Rank {others[0]} has other files or settings than rank {ranks.rank}. Start all alike.")


def choose_limits(device: torch.device, metrics: Sequence[SweepMetric], batch_size: int | None) -> Limits:
    limits = CPU_LIMITS if device.type == "cpu" else GPU_LIMITS
    if batch_size is not None:
        return limits._replace(batch_rows=_checks.integer("batch_size", batch_size, least=1))
    if any(metric.scorer.reader.runs_model for metric in metrics):
        return limits._replace(batch_rows=_MODEL_BATCH_ROWS)
    return limits


def check_path(name: str, value: object, advice: str = "") -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise TypeError(f"`{name}` must be a path, got {_checks.show(value)}.{advice}")
    return os.fsdecode(value)


def check_paths(name: str, value: object, advice: str = "") -> list[str]:
    paths = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [check_path(name, path, advice) for path in paths]


def check_name(name: str, value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"`{name}` must be the name of a field, got {_checks.show(value)}.")
    return value


def check_systems(systems: object) -> list[str] | dict[str, Given]:
    if hasattr(systems, "columns"):  # A data frame would iterate over their names.
        raise TypeError("`systems` must name each system. Pass a data frame as `{name: frame}`.")
    if not isinstance(systems, Mapping):
        return check_paths("systems", systems, " Pass rows in memory as `{name: rows}`.")
    return {
        str(name): check_path("systems", rows)
        if isinstance(rows, str | os.PathLike)
        else Data(str(name), f"systems[{name!r}]", rows)
        for name, rows in systems.items()
    }


def check_references(files: object, rows: object, test_sets: object) -> dict[str | None, list[Given]]:
    paths = check_paths("references", files, " Pass rows in memory as `reference_rows`.")
    if paths and (rows is not None or test_sets is not None):
        other = "`reference_rows`" if test_sets is None else "--test-set, which names each set's own"
        raise ValueError(f"Shared references (--ref) cannot be combined with {other}.")
    if test_sets is None and not isinstance(rows, Mapping):
        return {None: [*paths] if rows is None else [Data("`reference_rows`", "reference_rows", rows)]}
    if test_sets is not None and (rows is not None or not isinstance(test_sets, Mapping)):
        raise TypeError("Pass either `test_sets={name: files}` or `reference_rows={name: rows}`.")
    given: Any = rows if test_sets is None else test_sets
    if not given or not all(isinstance(name, str) and name and os.sep not in name for name in given):
        raise ValueError(f"Each test set needs a name with no {os.sep} in it, got {_checks.show(list(given))}.")
    if test_sets is not None:
        return {name: [*check_paths(f"test_sets[{name!r}]", value)] for name, value in given.items()}
    arguments = {name: f"reference_rows[{name!r}]" for name in given}
    return {name: [Data(f"`{argument}`", argument, given[name])] for name, argument in arguments.items()}


def check_group_by(group_by: object) -> str | list[Any] | None:
    if group_by is None or isinstance(group_by, str):
        return group_by
    labels = plain_rows("group_by", group_by)
    for row, label in enumerate(labels):
        if not isinstance(label, str | int | float) or label != label:
            raise ValueError(f"`group_by[{row}]` must be a text or a number, got {_checks.show(label)}.")
    return labels


def check_encoding(encoding: str | None) -> str | None:
    try:
        if encoding is not None:
            "a".encode(encoding)
    except (LookupError, TypeError, UnicodeError):
        raise ValueError(f"`encoding` must name one, such as 'cp1252', got {_checks.show(encoding)}.") from None
    return encoding
