"""Sentences for ROUGE-Lsum under a callable word rule."""

import re

from tgmetrics_gpu.kernels.constants import CLOSERS, STOPS, WIDE_STOPS
from tgmetrics_gpu.text.words import WordRule, word_ids

_BREAKS = {
    "newline": "\n",
    "punctuation": rf"\n|(?:(?<=[{STOPS}])|(?<=[{STOPS}][{re.escape(CLOSERS)}]))\s|(?<=[{WIDE_STOPS}])",
}
SPLITS = tuple(_BREAKS)
_SEPARATOR = "\0.\0"  # Too short to be stemmed.


def per_sentence(rule: WordRule, by: str) -> tuple[WordRule, tuple[int, ...]]:
    """A callable does not say where its words stood. So it gets a sentence at a time, with a separator between."""

    def tokenize(text: str) -> list[str]:
        return [word for sentence in re.split(_BREAKS[by], text) for word in (_SEPARATOR, *rule.call(sentence))]

    return WordRule(tokenize, False), (int(word_ids([_SEPARATOR])),)
