"""The metrics of a sweep: made from names and options, fitted to references, and turned from sums into scores."""

import functools
import os
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu import _checks, _registry
from tgmetrics_gpu._options import declared
from tgmetrics_gpu._overrides import overrides
from tgmetrics_gpu._warnings import SweepWarning, warn
from tgmetrics_gpu.core import NgramTable, Scorer
from tgmetrics_gpu.core.evaluate import check_output, host_values
from tgmetrics_gpu.core.formulas import Totals
from tgmetrics_gpu.core.scorer import apply_formula, make_scorer
from tgmetrics_gpu.core.signature import describe_option, scorer_digest, signature_of
from tgmetrics_gpu.core.user_scorer import UserScorer
from tgmetrics_gpu.files import File
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION
from tgmetrics_gpu.files.scan import digest_of
from tgmetrics_gpu.functional._perplexity import PerplexityScorer
from tgmetrics_gpu.inputs.extraction import AnswerFinder
from tgmetrics_gpu.stored.sweep_results import reusable_digests
from tgmetrics_gpu.text.rules import CHARACTER_RULES

PERPLEXITY = "perplexity"
_KNOWN = [*_registry.METRICS, PERPLEXITY]


class SweepMetric:
    """One metric with its options."""

    def __init__(self, name: str, scorer_type: type[Scorer], given: Mapping[str, Any]) -> None:
        self.name, self.role = name, LOG_PROBS if scorer_type is PerplexityScorer else PREDICTION
        self.options = {key: value for key, value in given.items() if key != "output"}
        self.finder: Any = AnswerFinder(self.options) if self.role == PREDICTION else None
        self.extract = None if "extract" in declared(scorer_type.options.own) else self.options.pop("extract", None)
        """What the sweep extracts before scoring, for a metric that has no such option itself."""
        self.options |= {"shift": False} if self.role == LOG_PROBS else {"answer_after": False} if self.extract else {}
        if isinstance(table := self.options.get("table"), str | os.PathLike):
            self.options["table"] = NgramTable.load(table)
        self.scorer: Any = make_scorer(scorer_type, self.options)
        output = check_output(self.scorer, given.get("output"))
        self.columns = {key: at for at, key in enumerate(self.scorer.keys or (name,)) if output in (None, key)}
        """The key of each reported score, and its index among the scorer's results."""
        self.needs_references = self.role == PREDICTION and self.scorer.reader.needs_references
        self._depends_on_code = isinstance(self.scorer, UserScorer) or any(map(_is_code, given, given.values()))

    @functools.cached_property
    def identities(self) -> list[str]:
        """Hashes of the settings and any model files, which key saved results: today's, then earlier releases'."""
        if self._depends_on_code:
            return []
        today, earlier = scorer_digest(self.scorer), reusable_digests(self.scorer)
        if self.extract:
            today, earlier = digest_of(today, describe_option(self.extract), self.finder.reader.settings), []
        # Earlier results are checked before they are reused, so today's need a key of their own.
        digests = [digest_of(today) if today in earlier else today, *earlier]
        if not os.path.isdir(folder := self.options.get("model_name_or_path") or ""):
            return digests
        paths = filter(pathlib.Path.is_file, sorted(pathlib.Path(folder).iterdir()))
        files = [(path.name, File(path).checksum()) for path in paths]
        return [digest_of(digest, files) for digest in digests]

    def signature(self, unit: str, sums: np.ndarray) -> str:
        signature = signature_of(self.scorer, unit, sums.tolist())
        if self.extract:  # The finder has cut the thoughts, and not the scorer.
            after = f"|after:{marker}" if (marker := self.finder.reader.settings.get("after")) else ""
            return signature.replace("|after:no", f"{after}|extract:{describe_option(self.extract)}")
        return signature

    def fitted(self, references: Any) -> Scorer:
        """The scorer with any corpus statistics (IDF, n-gram table) fitted on all references, to score by batch."""
        if self.scorer.corpus is None:
            return self.scorer
        target = references.read(0, references.rows)
        target = self.finder([""] * len(target), target)[1] if self.extract else target
        return make_scorer(type(self.scorer), self.options | self.scorer.corpus.frozen_options(target, self.options))

    def values(self, sums: np.ndarray, resampled: Any = ()) -> dict[str, np.ndarray]:
        """For each key, the score of these sums followed by every resample's."""
        values = host_values(self.scorer, torch.from_numpy(sums))[None]
        if len(resampled):
            totals = Totals.of_table(torch.from_numpy(resampled))
            values = torch.cat([values, apply_formula(self.scorer, totals, per_sample=False).T])
        return {key: values.numpy()[:, column].copy() for key, column in self.columns.items()}


def _is_code(name: str, value: Any) -> bool:
    """Whether an option is a function, a loaded model or the like, which the settings cannot describe in full."""
    return name != "tokenizer" and (callable(value) or isinstance(value, Mapping))


def make_metrics(metrics: Any, shared: Mapping[str, Any]) -> dict[str, SweepMetric]:
    """Each metric by its name. `shared` options apply to all that take them, and a metric's own override those."""
    if isinstance(metrics, str) or hasattr(metrics, "scorer_type"):
        metrics = [metrics]
    if not isinstance(metrics, Sequence | Mapping) or not metrics:
        raise ValueError(f"`metrics` must name some of {', '.join(_KNOWN)}, got {_checks.show(metrics)}.")
    built, used = [], set[str]()
    for key in dict.fromkeys(metrics):
        name, scorer_type, own = _described(key, metrics[key] if isinstance(metrics, Mapping) else {})
        listed = next((each for each in _registry.METRICS.values() if each.scorer == scorer_type.__name__), None)
        unused = shared.keys() - {"backend"} if scorer_type is PerplexityScorer else listed and listed.own_splitting
        if scorer_type.name == "cer" and shared.get("tokenize") in CHARACTER_RULES:
            unused = None
        options = {key: value for key, value in shared.items() if key not in (unused or ())}
        used.update(options)
        try:
            built.append(SweepMetric(name, scorer_type, {**options, **own}))
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}") from error
    for names in ([metric.name for metric in built], [key for metric in built for key in metric.columns]):
        for name in (name for name in names if names.count(name) > 1):
            raise ValueError(f"Several of `metrics` would be reported as {name!r}. Pass a dict that names each object.")
    for option in (key for key, value in shared.items() if key not in used and value):
        warn(f"--{option.replace('_', '-')} has no effect on {', '.join(each.name for each in built)}.", SweepWarning)
    return {metric.name: metric for metric in built}


def _described(key: Any, value: Any) -> tuple[str, type[Scorer], Mapping[str, Any]]:
    """The name, scorer type and options of one item of `metrics`, which is `metric: options` or `name: metric`."""
    name = None
    if hasattr(value, "scorer_type"):
        if not (isinstance(key, str) and re.fullmatch(r"\w[\w.+-]*", key)):  # It becomes part of a file's name.
            raise ValueError(f"A name in `metrics` must be of letters, digits and `_.+-`, got {_checks.show(key)}.")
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
