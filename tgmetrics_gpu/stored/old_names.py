"""The internal names that the pickles of releases up to 0.1 hold, which `pickle` must be able to look up.

A public class stands for itself, wherever it lives now. Any other name stands for a `Bag`, from which `old_pickles.py`
reads the attributes. Where a module still has a class of the old name, `pickle` uses that as the bag. So such a class
must be a plain one without `__setstate__`, or a named tuple whose first fields are the old ones.
"""

import functools
import importlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

_PACKAGE = "tgmetrics_gpu"
_FOLDER = os.path.dirname(os.path.dirname(__file__))
_TEXT_METRICS = "BLEUScore CHRFScore CIDErScore METEORScore NISTScore QScore ROUGEScore"
_PUBLIC = {
    "core.table": "NgramTable",
    "functional.table": "NgramTable",
    "integrations.trainer": "TrainerMetrics",
    "metrics.bert": "BERTScore",
    "metrics.classes": f"{_TEXT_METRICS} BERTScore CharErrorRate RepetitionRate SQuADScore WordErrorRate",
    "metrics.collection": "MetricCollection",
    "metrics.perplexity": "BitsPerByte Perplexity",
    "metrics.text": _TEXT_METRICS,
}
_INTERNAL = {
    "functional._bert_score": "BertScorer",
    "functional._bert_score.encoder": "Encoder",
    "functional._bert_score.encoder_tokens": "PlainTokens SentencePieceTokens _lower",
    "functional._bert_score.relative_bert": "RelativeBert _NoPositions _RelativeAttention",
    "functional._bert_score.scorer": "BertScorer",
    "functional._bits_per_byte": "BitsPerByteScorer",
    "functional._bleu": "BleuScorer",
    "functional._chrf": "ChrfScorer",
    "functional._cider": "CiderScorer",
    "functional._error_rates": "CharErrorScorer WordErrorScorer",
    "functional._meteor": "MeteorScorer",
    "functional._nist": "NistScorer",
    "functional._perplexity": "PerplexityScorer",
    "functional._q_score": "QScorer",
    "functional._q_score.scorer": "QScorer",
    "functional._repetition": "RepetitionScorer",
    "functional._rouge": "RougeScorer",
    "functional._squad": "SquadScorer",
    "inputs.encoder": "Encoder",
    "inputs.lexicon": "Lexicon",
    "inputs.reader": "Reader",
    "inputs.word_classes": "_ask",
    "inputs.words": "WordRule",
    "integrations.extraction": "Extractor",
    "integrations.names": "Named",
    "integrations.reward": "_Reward",
    "metrics.loaded": "Loaded Share",
    "metrics.state": "State",
    "text.lexicon": "Lexicon",
    "text.normalizer": "Normalizer",
    "text.word_classes": "_ask",
    "text.words": "WordRule",
}


class Bag:
    """An old internal object: only its attributes, or the fields of a named tuple."""

    _fields: tuple

    def __new__(cls, *fields: Any) -> "Bag":
        bag = super().__new__(cls)
        bag._fields = fields
        return bag

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fields)


class _Reward:
    """Turns into today's reward when it gets its attributes."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        make = importlib.import_module(f"{_PACKAGE}.integrations").reward_function
        extract = old.get("extractor") and vars(old["extractor"])["extract"]
        reward = make(old["metric"], reference_column=old["column"], name=old["__name__"], extract=extract)
        self.__class__, self.__dict__ = type(reward), vars(reward)


def look_up(module: str, name: str) -> Any:
    """What stands for a name of an old module, which is given without the package."""
    if name in _PUBLIC.get(module, "").split():
        home = f"{_PACKAGE}.integrations" if module.startswith("integrations.") else _PACKAGE
        return getattr(importlib.import_module(home), name)
    if name in _INTERNAL.get(module, "").split():
        return _Reward if name == "_Reward" else type(name, (Bag,), {})
    raise AttributeError(f"module '{_PACKAGE}.{module}' has no attribute {name!r}")


def _exists(module: str) -> bool:
    """Without importing it, or its packages."""
    *packages, name = module.split(".")
    spec = PathFinder.find_spec(name, [os.path.join(_FOLDER, *packages)])
    return spec is not None and spec.origin is not None


def install() -> None:
    """Put a stub in the place of each old module that is gone, and give the old names to those that are loaded.

    A pickle names a metric or a reward before their parts, so the packages of those call this again once loaded.
    """
    for module in _PUBLIC | _INTERNAL:
        full_name = f"{_PACKAGE}.{module}"
        if full_name not in sys.modules and not _exists(module):
            sys.modules[full_name] = ModuleType(full_name)
        if full_name in sys.modules:
            vars(sys.modules[full_name]).setdefault("__getattr__", functools.partial(look_up, module))
