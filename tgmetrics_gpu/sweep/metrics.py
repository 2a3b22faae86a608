"""The metrics of a sweep: made from names and options, fitted to references, and turned from sums into scores."""

import functools
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.evaluate import check_output, final_values
from tgmetrics_gpu.functional import registry
from tgmetrics_gpu.inputs import InputOptions
from tgmetrics_gpu.kernels.constants import COUNTERS, SCORED
from tgmetrics_gpu.sweep import row_warnings
from tgmetrics_gpu.sweep.sources import checksum, digest_of
from tgmetrics_gpu.sweep.store import MetricStats


class SweepMetric:
    """One metric with its options."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name, self.options = name, {key: value for key, value in options.items() if key != "output"}
        self.scorer = registry.make_scorer(name, **self.options)
        self.output = check_output(self.scorer, options.get("output"))

    @functools.cached_property
    def identity(self) -> str | None:
        """A hash of the settings and any model files, for cache keys. None if an option cannot be hashed."""
        if self.scorer.opaque is None:
            return self.scorer.digest()
        if (folder := self.scorer.opaque_folder(self.options)) is None:
            return None
        files = sorted(path for path in pathlib.Path(folder).iterdir() if path.is_file())
        return digest_of(self.scorer.digest(), [(path.name, checksum(str(path))) for path in files])

    @property
    def knows_padding(self) -> bool:
        return self.scorer.reader is None or self.scorer.reader.padding_stated

    def shapes(self, resamples: int) -> tuple[tuple[int], tuple[int, int]]:
        """The shapes of `MetricStats.sums` and `MetricStats.resampled`."""
        return (COUNTERS + self.scorer.size,), (resamples, 1 + self.scorer.size)

    def fitted(self, references: Callable[[], Any]) -> Scorer:
        """The scorer, with any corpus statistics (IDF, n-gram table) fitted on all references, to score by batch."""
        if not self.scorer.needs_corpus:
            return self.scorer
        return registry.make_scorer(
            self.name, **{**self.options, **self.scorer.frozen_options(references(), self.options)}
        )

    def values(self, stats: MetricStats) -> dict[str, np.ndarray]:
        """For each output key, the corpus score followed by every resample's score.

        Warns as `compute()` does, except of what `row_warnings` has words of its own for.
        """
        if not stats.sums[SCORED]:
            raise ValueError(f"no row has a reference with a token that {self.name} counts.")
        resampled = torch.from_numpy(stats.resampled)
        values = final_values(self.scorer, torch.from_numpy(row_warnings.without_counts(stats.sums)))[None]
        if len(resampled):
            values = torch.cat([values, self.scorer.formula(resampled[:, 1:], resampled[:, :1], False).float()])
        named = zip(self.scorer.keys or (self.name,), values.numpy().T, strict=True)
        return {key: column.copy() for key, column in named if self.output in (None, key)}


def make_metrics(
    metrics: str | Sequence[str] | Mapping[str, Mapping[str, Any]], shared: InputOptions
) -> list[SweepMetric]:
    """Build the metrics. `shared` options apply to all of them, and a metric's own options override those."""
    if isinstance(metrics, str):
        metrics = [metrics]
    if not isinstance(metrics, Sequence | Mapping) or not metrics:
        raise ValueError(f"`metrics` must name some of {', '.join(registry.SCORERS)}, got {_checks.show(metrics)}.")
    built = []
    for name in dict.fromkeys(metrics):
        _checks.choice("metrics", name, registry.SCORERS)
        own = metrics[name] if isinstance(metrics, Mapping) else {}
        if not isinstance(own, Mapping):
            raise TypeError(f"`metrics[{name!r}]` must be a dict of options, got {_checks.show(own)}.")
        options = {key: value for key, value in shared.items() if key not in registry.SCORERS[name].splitting_options}
        try:
            built.append(SweepMetric(name, {**options, **own}))
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}") from error
    return built
