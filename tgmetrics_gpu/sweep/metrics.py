"""The metrics of a sweep: made from names and options, fitted to references, and turned from sums into scores."""

import functools
import os
import pathlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu import _checks, _registry
from tgmetrics_gpu._overrides import overrides
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.evaluate import check_output, host_values
from tgmetrics_gpu.core.formulas import Totals
from tgmetrics_gpu.core.scorer import apply_formula, make_scorer
from tgmetrics_gpu.core.signature import scorer_digest
from tgmetrics_gpu.core.user_scorer import UserScorer
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, Role
from tgmetrics_gpu.functional._perplexity import PerplexityScorer
from tgmetrics_gpu.inputs import InputOptions
from tgmetrics_gpu.inputs.layout import PREDS, TARGET
from tgmetrics_gpu.kernels.constants import SCORED
from tgmetrics_gpu.stored.sweep_results import reusable_digests
from tgmetrics_gpu.sweep.misreadings import AsScored
from tgmetrics_gpu.sweep.source import checksum, digest_of
from tgmetrics_gpu.sweep.store import MetricStats
from tgmetrics_gpu.text import texts

PERPLEXITY = "perplexity"
_KNOWN = [*_registry.METRICS, PERPLEXITY]


class SweepMetric:
    """One metric with its options."""

    def __init__(self, name: str, scorer_type: type[Scorer], options: Mapping[str, Any]) -> None:
        self.name, self.options = name, {key: value for key, value in options.items() if key != "output"}
        self.role = LOG_PROBS if scorer_type is PerplexityScorer else PREDICTION
        self.scorer = make_scorer(scorer_type, self.options | ({"shift": False} if self.role == LOG_PROBS else {}))
        self.output = check_output(self.scorer, options.get("output"))
        self.needs_references = self.role == PREDICTION and self.scorer.reader.needs_references
        keys = self.scorer.keys or (name,)
        self.columns = {key: column for column, key in enumerate(keys) if self.output in (None, key)}
        """The key of each reported score, and its index among the scorer's results."""

    @functools.cached_property
    def identities(self) -> list[str]:
        """Hashes of the settings and any model files, which key saved results: today's, then earlier releases'.

        Empty if the scores depend on code of the user's, which cannot be hashed.
        """
        today, earlier = scorer_digest(self.scorer), reusable_digests(self.scorer)
        # Earlier results are checked before they are reused, so today's need a key of their own.
        digests = [digest_of(today) if today in earlier else today, *earlier]
        if isinstance(self.scorer, UserScorer) or any(_is_code(name, value) for name, value in self.options.items()):
            return []
        if not os.path.isdir(folder := self.options.get("model_name_or_path") or ""):
            return digests
        files = [(path.name, checksum(str(path))) for path in sorted(pathlib.Path(folder).iterdir()) if path.is_file()]
        return [digest_of(digest, files) for digest in digests]

    @property
    def knows_padding(self) -> bool:
        return self.role == LOG_PROBS or self.scorer.reader.padding_stated

    def fitted(self, references: Callable[[], Any]) -> Scorer:
        """The scorer, with any corpus statistics (IDF, n-gram table) fitted on all references, to score by batch."""
        if (corpus := self.scorer.corpus) is None:
            return self.scorer
        return make_scorer(type(self.scorer), self.options | corpus.frozen_options(references(), self.options))

    def values(self, stats: MetricStats) -> dict[str, np.ndarray]:
        """For each output key, the corpus score followed by every resample's score. Raises ScoreError for no rows."""
        if not stats.sums[SCORED]:
            what = "a reference with a token" if self.needs_references else "a token"
            raise ScoreError(f"no row has {what} that it counts.")
        resampled = torch.from_numpy(stats.resampled)
        values = host_values(self.scorer, torch.from_numpy(stats.sums))[None]
        if len(resampled):
            values = torch.cat([values, apply_formula(self.scorer, Totals.of_table(resampled), per_sample=False).T])
        return {key: values.numpy()[:, column].copy() for key, column in self.columns.items()}

    def group_scores(self, sums: np.ndarray) -> dict[str, float]:
        """The scores of one group's sums. The dict is empty if none of its rows was scored."""
        values = host_values(self.scorer, torch.from_numpy(sums)).tolist() if sums[SCORED] else []
        return {key: values[column] for key, column in self.columns.items() if values}


def _is_code(name: str, value: Any) -> bool:
    """Whether an option is a function, a loaded model or the like, which the settings cannot describe in full."""
    return name != "tokenizer" and (callable(value) or isinstance(value, Mapping))


def as_scored(metrics: Iterable[SweepMetric]) -> AsScored:
    """A function that cuts thoughts and normalises strings as the first metric with references does, or the first."""
    readers = [reader for metric in metrics if (reader := metric.scorer.reader).takes == "text"]

    def scored(strings: list[str], role: Role) -> list[str]:
        reader = max(readers, key=lambda reader: reader.needs_references)
        answers, _ = texts.cut(strings, reader.search(PREDS.name if role == PREDICTION else TARGET.name))
        return list(map(reader.normalizer or str, answers))

    return scored


def make_metrics(metrics: Any, shared: InputOptions) -> list[SweepMetric]:
    """Build the metrics. `shared` options apply to all of them, and a metric's own options override those."""
    if isinstance(metrics, str) or hasattr(metrics, "scorer_type"):
        metrics = [metrics]
    if not isinstance(metrics, Sequence | Mapping) or not metrics:
        raise ValueError(f"`metrics` must name some of {', '.join(_KNOWN)}, got {_checks.show(metrics)}.")
    built = []
    for key in dict.fromkeys(metrics):
        name, scorer_type, own = _described(key, metrics[key] if isinstance(metrics, Mapping) else {})
        listed = next((each for each in _registry.METRICS.values() if each.scorer == scorer_type.__name__), None)
        unused = shared.keys() - {"backend"} if scorer_type is PerplexityScorer else listed and listed.own_splitting
        options = {key: value for key, value in shared.items() if key not in (unused or ())}
        try:
            built.append(SweepMetric(name, scorer_type, {**options, **own}))
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}") from error
    for names in ([metric.name for metric in built], [key for metric in built for key in metric.columns]):
        for name in (name for name in names if names.count(name) > 1):
            raise ValueError(f"Several of `metrics` would be reported as {name!r}. Pass a dict that names each object.")
    return built


def _described(key: Any, value: Any) -> tuple[str, type[Scorer], Mapping[str, Any]]:
    """The name, scorer type and options of one item of `metrics`, which is `metric: options` or `name: metric`."""
    name = None
    if hasattr(value, "scorer_type"):
        if not (isinstance(key, str) and re.fullmatch(r"\w[\w.+-]*", key)):  # It becomes part of a file's name.
            raise ValueError(
                f"A name in `metrics` must be made of letters, digits and `_.+-`, got {_checks.show(key)}."
            )
        name, key, value = key, value, {}
    if not isinstance(value, Mapping):
        raise TypeError(f"`metrics[{key!r}]` must be a dict of options or a metric, got {_checks.show(value)}.")
    if not hasattr(key, "scorer_type"):
        _checks.choice("metrics", key, _KNOWN)
        return key, PerplexityScorer if key == PERPLEXITY else _registry.scorer_type(key), value
    if issubclass(key.scorer_type, PerplexityScorer) or overrides(key, "update", "compute"):
        raise ValueError(
            "A sweep takes text metrics without an `update` or `compute` of their own, and the name 'perplexity'. "
            f"Got {_checks.show(key)}."
        )
    given = {} if isinstance(key, type) else {**key._options, "output": key.output}
    return name or key.scorer_type.name, key.scorer_type, {**given, **value}
