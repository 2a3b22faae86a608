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
from tgmetrics_gpu._warnings import ScoreError, SweepWarning, warn
from tgmetrics_gpu.core import NgramTable, Scorer, flags
from tgmetrics_gpu.core.evaluate import check_output, host_values
from tgmetrics_gpu.core.formulas import Totals
from tgmetrics_gpu.core.scorer import apply_formula, make_scorer
from tgmetrics_gpu.core.signature import describe_option, scorer_digest, signature_of, unit_of
from tgmetrics_gpu.core.user_scorer import UserScorer
from tgmetrics_gpu.files import File
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION
from tgmetrics_gpu.files.scan import digest_of
from tgmetrics_gpu.functional._perplexity import PerplexityScorer
from tgmetrics_gpu.inputs.extraction import AnswerFinder
from tgmetrics_gpu.kernels import constants as bits
from tgmetrics_gpu.stored.sweep_results import reusable_digests
from tgmetrics_gpu.text.rules import CHARACTER_RULES

PERPLEXITY = "perplexity"
_KNOWN = [*_registry.METRICS, PERPLEXITY]
# Messages for the row flags, as in `core/flags.py`, but with the command's options in place of Python's.
_NOT_LOG_PROBS = "its log-probabilities have a NaN, or a value above 0. If they are losses, negate them."
_OTHER_ENCODER = "Name the language with --set bert_score.lang=CODE, or a model with bert_score.model_name_or_path."
_AS_TEXT = "Give the references as text, and check that the ids come from this --tokenizer."
_REFUSALS = {
    bits.PROMPT_IN_TEXT: "{rows} began with the tokenizer's chat template. Cut the prompts off before saving.",
    bits.UNKNOWN_IN_TARGET: "{rows} had the tokenizer's unknown token, so most references have lost text. " + _AS_TEXT,
    bits.POSITIVE_LOG_PROB: _NOT_LOG_PROBS,
    bits.UNREADABLE: "{rows} had a reference of which much became the encoder's unknown token. " + _OTHER_ENCODER,
    bits.NOT_LATIN: "{rows} had a reference in other letters than those of the English encoder. " + _OTHER_ENCODER,
    bits.FOREIGN_IDS: "{rows} had ids that are not the encoder's own. Name the tokenizer that made them: --tokenizer.",
}
_AFTER_EOS = "had real tokens after the EOS, which were not scored. Cut any prompt off before saving, or pass --pad-id."
_OF_REFERENCES = (bits.TARGET_CUT, bits.UNKNOWN_IN_TARGET)
_WARNINGS = {
    bits.NO_REFERENCE: "had no reference with any token, and did not count.",
    bits.PRED_CUT: _AFTER_EOS,
    bits.TARGET_CUT: _AFTER_EOS,
    bits.PROMPT_IN_TEXT: "began as the tokenizer's chat template begins a prompt. If that is one, cut it off.",
    bits.TRUNCATED: "had a text past the encoder's `max_length`, which was truncated.",
    bits.UNKNOWN_IN_TARGET: "had the tokenizer's unknown token, so part of a reference was lost. " + _AS_TEXT,
    bits.NO_ANSWER: (
        "had a text that counted as empty, because its thought never ends or it lacks the --answer-after marker. "
        "Generation may have stopped too early. If the tag is a special token, keep it when you decode."
    ),
}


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
        # The settings cannot describe a function, a loaded model or the like.
        has_code = any(callable(value) or isinstance(value, Mapping) for k, value in given.items() if k != "tokenizer")
        self._depends_on_code = has_code or isinstance(self.scorer, UserScorer)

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

    def signature(self, sums: list[int]) -> str:
        signature = signature_of(self.scorer, unit_of(self.scorer, sums), sums)
        if self.extract:  # The finder has cut the thoughts, and not the scorer.
            after = f"|after:{marker}" if (marker := self.finder.reader.settings.get("after")) else ""
            return signature.replace("|after:no", f"{after}|extract:{describe_option(self.extract)}")
        return signature

    def fitted(self, references: Any, is_reused: bool) -> Scorer:
        """The scorer with any corpus statistics (IDF, n-gram table) fitted on all references, to score by batch."""
        scorer = self.scorer
        if scorer.corpus:
            target = references.read(0, references.rows)
            target = self.finder([""] * len(target), target)[1] if self.extract else target
            scorer = make_scorer(type(scorer), self.options | scorer.corpus.frozen_options(target, self.options))
        # A model embeds each batch of references once for all systems.
        return scorer.remembering() if scorer.reader.runs_model and is_reused else scorer

    def values(self, sums: np.ndarray, resampled: Any = ()) -> dict[str, np.ndarray]:
        """For each key, the score of these sums followed by every resample's."""
        values = host_values(self.scorer, torch.from_numpy(sums))[None]
        if len(resampled):
            totals = Totals.of_table(torch.from_numpy(resampled))
            values = torch.cat([values, apply_formula(self.scorer, totals, per_sample=False).T])
        return {key: values.numpy()[:, column].copy() for key, column in self.columns.items()}

    def check(self, sums: list[int]) -> list[tuple[bool, str]]:
        """Raises ScoreError if the sums give no right score. Returns each warning, and if it is of the references."""
        if refused := [flag for flag in flags.refusals(sums) if flag in _REFUSALS]:
            raise ScoreError(_REFUSALS[refused[0]].format(rows=flags.count_rows(sums[refused[0]])))
        flags.refuse(sums)
        try:
            own = self.scorer.check(sums[bits.COUNTERS :], sums[: bits.COUNTERS])
        except ValueError as error:
            raise ScoreError(_NOT_LOG_PROBS if self.role == LOG_PROBS else error) from None
        if not sums[bits.SCORED]:
            raise ScoreError(f"no row has {'a reference with ' * self.needs_references}a token that it counts.")
        found = {flag: f"{flags.count_rows(sums[flag])} {words}" for flag, words in _WARNINGS.items() if sums[flag]}
        return [(False, own)] * bool(own) + [(flag in _OF_REFERENCES, words) for flag, words in found.items()]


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
