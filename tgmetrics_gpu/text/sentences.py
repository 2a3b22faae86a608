"""Where sentences begin, for ROUGE-Lsum. Each token gets the number of its sentence."""

import re

import torch
from torch import Tensor

from tgmetrics_gpu.ops.pack import is_among
from tgmetrics_gpu.ops.rows import Rows, locate
from tgmetrics_gpu.ops.sentences import CLOSERS, STOPS, WIDE_STOPS
from tgmetrics_gpu.text.words import WordRule, word_ids

_BREAKS = {
    "newline": "\n",
    "punctuation": rf"\n|(?:(?<=[{STOPS}])|(?<=[{STOPS}][{re.escape(CLOSERS)}]))\s|(?<=[{WIDE_STOPS}])",
}
SPLITS = tuple(_BREAKS)
_SEPARATOR = "\0.\0"  # Too short to be stemmed.


def without_separators(rows: Rows, separators: tuple[int, ...]) -> tuple[Rows, Tensor]:
    """The rows without the ids that end their sentences, and each token's sentence number."""
    if not (len(rows.tokens) and rows.lengths.numel()):
        return rows, rows.tokens
    row, _, valid = locate(rows)
    is_separator = valid & is_among(rows.tokens, separators)
    marks, size = rows.marks(is_separator), len(rows.tokens)
    target = torch.arange(size, device=row.device) - marks.earlier_in_row(row)
    target = torch.where(valid & ~is_separator, target, size)
    tokens, sentences = (
        part.new_zeros(size + 1).scatter_(0, target, part)[:-1] for part in (rows.tokens, marks.before[1:])
    )
    return rows._replace(tokens=tokens, lengths=rows.lengths - marks.per_row()), sentences


def per_sentence(rule: WordRule, by: str) -> tuple[WordRule, tuple[int, ...]]:
    """A callable does not say where its words stood. So it gets a sentence at a time, with a separator between."""

    def tokenize(text: str) -> list[str]:
        return [word for sentence in re.split(_BREAKS[by], text) for word in (_SEPARATOR, *rule.call(sentence))]

    return WordRule(tokenize, False), (int(word_ids([_SEPARATOR])),)


def has_several(rows: Rows, sentences: Tensor) -> Tensor:
    if not len(sentences):
        return rows.lengths > 1
    first, last = (sentences[at.clamp(0, len(sentences) - 1)] for at in (rows.starts, rows.starts + rows.lengths - 1))
    return (rows.lengths > 1) & (first != last)
