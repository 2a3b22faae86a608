"""The metrics of a sweep: made from names and options, fitted to references, and turned from sums into scores."""

import functools
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu.functional.evaluate import check_output, conclude
from tgmetrics_gpu.functional.registry import TEXT_METRICS, make_scorer, own_options
from tgmetrics_gpu.functional.scorer import Scorer, TextScorer
from tgmetrics_gpu.functional.table import NgramTable
from tgmetrics_gpu.inputs import InputOptions, Note
from tgmetrics_gpu.inputs.notes import COUNTERS
from tgmetrics_gpu.sweep.sources import checksum, digest_of
from tgmetrics_gpu.sweep.store import MetricStats

# The sweep-wide options that are not passed to these metrics, because they tokenize text themselves.
_OWN_SPLITTING = {"chrf": ("tokenize",), "bert_score": ("tokenize", "lowercase")}


class SweepMetric:
    """One metric with its options."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name, self.options = name, {key: value for key, value in options.items() if key != "output"}
        self.scorer = make_scorer(name, **self.options)
        self.output = check_output(self.scorer, options.get("output"))

    @functools.cached_property
    def identity(self) -> str | None:
        """A hash of the settings and any model files, for cache keys. None if an option cannot be hashed."""
        if self.scorer.opaque is None:
            return self.scorer.digest()
        folder = self.options.get("model_name_or_path")
        if folder is None or any(self.options.get(name) is not None for name in ("model", "model_tokenizer")):
            return None
        files = sorted(path for path in pathlib.Path(folder).iterdir() if path.is_file())
        return digest_of(self.scorer.digest(), [(path.name, checksum(str(path))) for path in files])

    @property
    def knows_padding(self) -> bool:
        reader = getattr(self.scorer, "reader", None)
        return reader is None or reader.padding_stated

    @property
    def needs_spaces(self) -> bool:
        """Whether it uses its default tokenization, and that does not split Chinese or Japanese into words."""
        if not isinstance(self.scorer, TextScorer) or self.options.get("tokenize") is not None:
            return False
        return self.scorer.reader.rule.tokenize in ("13a", "ptb")

    def shapes(self, resamples: int) -> tuple[tuple[int], tuple[int, int]]:
        """The shapes of `MetricStats.sums` and `MetricStats.resampled`."""
        return (COUNTERS + self.scorer.size,), (resamples, 1 + self.scorer.size)

    def fitted(self, references: Callable[[], Any]) -> Scorer:
        """The scorer, with any corpus statistics (IDF, n-gram table) fitted on all references, to score by batch."""
        if not self.scorer.needs_corpus:
            return self.scorer
        scorer, target = self.scorer, references()
        if not isinstance(scorer, TextScorer):
            return make_scorer(self.name, **{**self.options, "idf": target})
        inputs = {key: value for key, value in self.options.items() if key in InputOptions.__annotations__}
        if scorer.reader.needs_text or _has_text(target):
            inputs |= {"tokenize": scorer.reader.rule.tokenize, "lowercase": scorer.reader.rule.lowercase}
        table = NgramTable.fit(target, n_gram=(own_options(self.name) | self.options)["n_gram"], **inputs)
        return make_scorer(self.name, **{**self.options, "table": table})

    def values(self, stats: MetricStats) -> dict[str, np.ndarray]:
        """For each output key, the corpus score followed by every resample's score. Warns as `compute()` does."""
        if not stats.sums[Note.SCORED]:
            raise ValueError(f"no row has a reference with a token that {self.name} counts.")
        resampled = torch.from_numpy(stats.resampled)
        values = conclude(self.scorer, torch.from_numpy(stats.sums))[None]
        if len(resampled):
            values = torch.cat([values, self.scorer.formula(resampled[:, 1:], resampled[:, :1], False).float()])
        named = zip(self.scorer.keys or (self.name,), values.numpy().T, strict=True)
        return {key: column.copy() for key, column in named if self.output in (None, key)}


def _has_text(target: Any) -> bool:
    return isinstance(target, list) and any(isinstance(text, str) for row in target for text in row)


def make_metrics(
    metrics: str | Sequence[str] | Mapping[str, Mapping[str, Any]], shared: InputOptions
) -> list[SweepMetric]:
    """Build the metrics. `shared` options apply to all of them, and a metric's own options override those."""
    if isinstance(metrics, str):
        metrics = [metrics]
    if not isinstance(metrics, Sequence | Mapping) or not metrics:
        raise ValueError(f"`metrics` must name some of {', '.join(TEXT_METRICS)}, got {_checks.show(metrics)}.")
    built = []
    for name in dict.fromkeys(metrics):
        _checks.choice("metrics", name, TEXT_METRICS)
        own = metrics[name] if isinstance(metrics, Mapping) else {}
        if not isinstance(own, Mapping):
            raise TypeError(f"`metrics[{name!r}]` must be a dict of options, got {_checks.show(own)}.")
        options = {key: value for key, value in shared.items() if key not in _OWN_SPLITTING.get(name, ())}
        try:
            built.append(SweepMetric(name, {**options, **own}))
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}") from error
    return built
