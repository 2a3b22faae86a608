"""The text metrics by name, for sweeps and commands. It imports no torch, so that `--help` answers at once."""

import importlib
from collections.abc import Collection
from typing import Any, NamedTuple


class Listed(NamedTuple):
    module: str
    """The scorer's module, relative to `functional`."""
    scorer: str
    own_splitting: tuple[str, ...] = ()
    """Input options that a sweep does not pass on, because this metric splits text in its own way."""


METRICS = {
    "answer_match": Listed("_answer_match", "AnswerScorer", ("tokenize", "lowercase")),
    "bert_score": Listed("_bert_score.scorer", "BertScorer", ("tokenize", "lowercase")),
    "bleu": Listed("_bleu", "BleuScorer"),
    "cer": Listed("_error_rates", "CharErrorScorer", ("tokenize",)),
    "chrf": Listed("_chrf", "ChrfScorer", ("tokenize",)),
    "cider": Listed("_cider", "CiderScorer"),
    "meteor": Listed("_meteor", "MeteorScorer"),
    "nist": Listed("_nist", "NistScorer"),
    "q_score": Listed("_q_score.scorer", "QScorer"),
    "repetition": Listed("_repetition", "RepetitionScorer"),
    "rouge": Listed("_rouge", "RougeScorer"),
    "squad": Listed("_squad", "SquadScorer"),
    "ter": Listed("_ter", "TerScorer", ("tokenize",)),
    "wer": Listed("_error_rates", "WordErrorScorer"),
}
_PARTS, _F_SCORES = ("_precision", "_recall"), ("_fmeasure", "_f1")


def scorer_type(name: str) -> Any:
    listed = METRICS[name]
    return getattr(importlib.import_module(f"tgmetrics_gpu.functional.{listed.module}"), listed.scorer)


def main_results(keys: Collection[str]) -> list[str]:
    """The keys, without a precision or a recall whose F-score is among them."""
    f_scores = {key.rpartition("_")[0] for key in keys if key.endswith(_F_SCORES)}
    return [key for key in keys if not (key.endswith(_PARTS) and key.rpartition("_")[0] in f_scores)]


def is_compared(key: str) -> bool:
    """Whether a result takes part in comparisons of metrics. The Q-score's base is another metric."""
    return not key.endswith((*_PARTS, "q_base"))


def higher_is_better(key: str) -> bool:
    """For the result with this key. Each metric for which lower is better has one result, named after the metric."""
    return key not in METRICS or scorer_type(key).higher_is_better
