"""Where sentences begin, for ROUGE-Lsum. The slots of a side's tokens are numbered by sentence."""

import re

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.inputs.words import WordRule, word_ids
from tgmetrics_gpu.kernels.constants import CODE_POINT, WHITE_SPACE
from tgmetrics_gpu.ops.pack import is_among
from tgmetrics_gpu.ops.rows import Rows
from tgmetrics_gpu.ops.spelling import locate
from tgmetrics_gpu.ops.words import Split

_STOPS, _CLOSERS, _WIDE_STOPS = ".!?", "\"')]\u2019\u201d", "\u3002\uff01\uff1f"
_BREAKS = {
    "newline": "\n",
    "punctuation": rf"\n|(?:(?<=[{_STOPS}])|(?<=[{_STOPS}][{re.escape(_CLOSERS)}]))\s|(?<=[{_WIDE_STOPS}])",
}
SPLITS = tuple(_BREAKS)
_SEPARATOR = "\0.\0"  # Too short to be stemmed.


def without_separators(rows: Rows, separators: tuple[int, ...]) -> tuple[Rows, Tensor]:
    """The rows without the ids that end their sentences, and the sentences."""
    if not (len(rows.tokens) and rows.lengths.numel()):
        return rows, rows.tokens
    row, _, live = locate(rows)
    is_separator = live & is_among(rows.tokens, separators)
    marks, slots = rows.marks(is_separator), len(rows.tokens)
    target = torch.arange(slots, device=row.device) - marks.earlier_in_row(row)
    target = torch.where(live & ~is_separator, target, slots)
    tokens, sentences = (
        part.new_zeros(slots + 1).scatter_(0, target, part)[:-1] for part in (rows.tokens, marks.before[1:])
    )
    return rows._replace(tokens=tokens, lengths=rows.lengths - marks.per_row()), sentences


def of_words(split: Split, by: str) -> Tensor:
    """From the characters between a spelled split's words."""
    if not len(split.words):
        return split.words
    code = split.chars & CODE_POINT
    breaks = code == ord("\n")
    if by == "punctuation":
        stops, closers, wide = (is_among(code, tuple(map(ord, chars))) for chars in (_STOPS, _CLOSERS, _WIDE_STOPS))
        after_stop = stops.roll(1) | (stops.roll(2) & closers.roll(1))
        breaks |= wide.roll(1) | (after_stop & (split.chars & WHITE_SPACE != 0))
    if breaks.is_cpu:
        return _number_on_host(split, breaks.numpy())
    return number_sentences(split, breaks)


def number_sentences(split: Split, breaks: Tensor) -> Tensor:
    """A word begins a new sentence if a character since the word before it, in its row, is one of the `breaks`."""
    assert split.spans is not None
    _, column, live = locate(Rows(split.words, split.starts, split.lengths, 0))
    at_words = breaks.cumsum(0)[split.spans[:, 0] * live]
    return (live & (column > 0) & (at_words != at_words.roll(1))).cumsum(0)


def _number_on_host(split: Split, breaks: np.ndarray) -> Tensor:
    """The same, from the words and the breaks alone. Most slots hold neither."""
    assert split.spans is not None
    starts, lengths = split.starts.numpy(), split.lengths.numpy()
    column = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    slots = np.repeat(starts, lengths) + column
    after = np.searchsorted(split.spans.numpy()[slots, 0], np.flatnonzero(breaks))
    after = after[after < len(slots)]
    firsts = np.unique(slots[after[column[after] > 0]])
    return torch.from_numpy(np.repeat(np.arange(len(firsts) + 1), np.diff(np.r_[0, firsts, len(split.words)])))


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
