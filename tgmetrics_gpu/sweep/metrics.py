"""The metrics of a sweep: made from names and options, fitted to references, and turned from sums into scores."""

import functools
import pathlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.evaluate import check_output, host_values
from tgmetrics_gpu.core.formulas import Totals
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, Role
from tgmetrics_gpu.functional import registry
from tgmetrics_gpu.functional._perplexity import PerplexityScorer
from tgmetrics_gpu.inputs import InputOptions
from tgmetrics_gpu.inputs.layout import PREDS, TARGET
from tgmetrics_gpu.kernels.constants import COUNTERS, SCORED
from tgmetrics_gpu.stored.sweep_results import reusable_digests
from tgmetrics_gpu.sweep import row_warnings
from tgmetrics_gpu.sweep.misreadings import AsScored
from tgmetrics_gpu.sweep.source import checksum, digest_of
from tgmetrics_gpu.sweep.store import MetricStats
from tgmetrics_gpu.text import texts

PERPLEXITY = "perplexity"


class SweepMetric:
    """One metric with its options."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name, self.options = name, {key: value for key, value in options.items() if key != "output"}
        self.role = LOG_PROBS if name == PERPLEXITY else PREDICTION
        if self.role == LOG_PROBS:
            self.scorer: Scorer = PerplexityScorer.create({**self.options, "shift": False})
        else:
            self.scorer = registry.make_scorer(name, **self.options)
        self.output = check_output(self.scorer, options.get("output"))
        self.needs_references = self.role == PREDICTION and self.scorer.needs_references
        keys = self.scorer.keys or (name,)
        self.columns = {key: column for column, key in enumerate(keys) if self.output in (None, key)}
        """Each score that is reported, and its place among the scorer's results."""

    @functools.cached_property
    def identities(self) -> list[str]:
        """Hashes of the settings and any model files, which key saved results: today's, then earlier releases'.

        Empty if an option cannot be hashed.
        """
        today, earlier = self.scorer.digest(), reusable_digests(self.scorer)
        # Earlier results are checked before they are reused, so today's need a key of their own.
        digests = [digest_of(today) if today in earlier else today, *earlier]
        if self.scorer.opaque is None:
            return digests
        if (folder := self.scorer.opaque_folder(self.options)) is None:
            return []
        files = [(path.name, checksum(str(path))) for path in sorted(pathlib.Path(folder).iterdir()) if path.is_file()]
        return [digest_of(digest, files) for digest in digests]

    @property
    def knows_padding(self) -> bool:
        return self.scorer.reader is None or self.scorer.reader.padding_stated

    def shapes(self, resamples: int, groups: int, rows: int) -> list[tuple[int, ...]]:
        """The shapes of the arrays of `MetricStats`."""
        size = COUNTERS + self.scorer.size
        return [(size,), (resamples, 1 + self.scorer.size), (groups, size), (rows, len(self.scorer.keys) or 1)]

    def fitted(self, references: Callable[[], Any]) -> Scorer:
        """The scorer, with any corpus statistics (IDF, n-gram table) fitted on all references, to score by batch."""
        if not self.scorer.needs_corpus:
            return self.scorer
        return registry.make_scorer(
            self.name, **{**self.options, **self.scorer.frozen_options(references(), self.options)}
        )

    def values(self, stats: MetricStats) -> dict[str, np.ndarray]:
        """For each output key, the corpus score followed by every resample's score.

        Raises ScoreError and warns as `compute()` does, except of what `row_warnings` has words of its own for.
        """
        row_warnings.check(self.scorer, stats.sums.tolist())
        if not stats.sums[SCORED]:
            what = "a reference with a token" if self.needs_references else "a token"
            raise ScoreError(f"no row has {what} that it counts.")
        resampled = torch.from_numpy(stats.resampled)
        values = host_values(self.scorer, torch.from_numpy(stats.sums))[None]
        if len(resampled):
            values = torch.cat([values, self.scorer.scores(Totals.of_table(resampled), per_sample=False).T])
        return {key: values.numpy()[:, column].copy() for key, column in self.columns.items()}

    def group_scores(self, sums: np.ndarray) -> dict[str, float]:
        """The scores of one group's sums, or none if none of its rows counted."""
        values = host_values(self.scorer, torch.from_numpy(sums)).tolist() if sums[SCORED] else []
        return {key: values[column] for key, column in self.columns.items() if values}


def as_scored(metrics: Iterable[SweepMetric]) -> AsScored:
    """How the first metric that has references, or else the first one, cuts and normalises strings."""
    readers = [reader for metric in metrics if (reader := metric.scorer.reader)]

    def scored(strings: list[str], role: Role) -> list[str]:
        reader = max(readers, key=lambda reader: reader.needs_references)
        answers, _ = texts.cut(strings, reader.search(PREDS.name if role == PREDICTION else TARGET.name))
        return list(map(reader.normalizer or str, answers))

    return scored


def make_metrics(
    metrics: str | Sequence[str] | Mapping[str, Mapping[str, Any]], shared: InputOptions
) -> list[SweepMetric]:
    """Build the metrics. `shared` options apply to all of them, and a metric's own options override those."""
    known = [*registry.SCORERS, PERPLEXITY]
    if isinstance(metrics, str):
        metrics = [metrics]
    if not isinstance(metrics, Sequence | Mapping) or not metrics:
        raise ValueError(f"`metrics` must name some of {', '.join(known)}, got {_checks.show(metrics)}.")
    built = []
    for name in dict.fromkeys(metrics):
        _checks.choice("metrics", name, known)
        own = metrics[name] if isinstance(metrics, Mapping) else {}
        if not isinstance(own, Mapping):
            raise TypeError(f"`metrics[{name!r}]` must be a dict of options, got {_checks.show(own)}.")
        unused = shared.keys() - {"backend"} if name == PERPLEXITY else registry.SCORERS[name].splitting_options
        options = {key: value for key, value in shared.items() if key not in unused}
        try:
            built.append(SweepMetric(name, {**options, **own}))
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}") from error
    return built
