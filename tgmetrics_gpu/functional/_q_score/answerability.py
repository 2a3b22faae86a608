"""Answerability's parts: precision and recall in each class of words, `[B, R, 2, 4]`, and how they are mixed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.rows import Pairs, locate
from tgmetrics_gpu.text import word_classes as wc
from tgmetrics_gpu.text.lexicon import Lexicon
from tgmetrics_gpu.text.word_classes import Trait, has
from tgmetrics_gpu.text.words import Words


def mixed(parts: Tensor, weights: Sequence[float]) -> Tensor:
    """`[B]`: the harmonic mean of weighted precision and recall, with the best reference."""
    terms = [part * weight for part, weight in zip(parts.unbind(3), weights, strict=True)]
    precision, recall = sum(terms[1:], terms[0]).unbind(2)
    return fixed.ratio(2 * precision * recall, precision + recall).amax(1)


def classes_of(words: Words, custom: Lexicon | None) -> Tensor:
    """The class of each word."""
    rows, split = words
    if not len(rows.tokens):
        return rows.tokens
    traits, (row, _, valid) = wc.TRAITS.translate(split), locate(rows)
    real_words = rows.marks(valid & ~has(traits, Trait.PUNCTUATION))
    classes = wc.classify(traits, real_words.earlier_in_row(row) == 0)
    given = classes if custom is None else custom.translate(split)
    return torch.where(given == wc.BY_RULE, classes, given)


def paper_parts(pairs: Pairs, pred_classes: Tensor, ref_classes: Tensor, backend: str) -> Tensor:
    """A class that is empty on both sides scores 1. A text with no word in any class scores 0."""
    by_class = []
    for kind in range(len(wc.CLASSES)):
        in_pred, in_ref = pred_classes == kind, ref_classes == kind
        # Other classes' words become a token that the other side lacks.
        only = pairs.with_tokens(
            pairs.preds.tokens.masked_fill(~in_pred, -1), pairs.refs.tokens.masked_fill(~in_ref, -2)
        )
        matches = ops.match_ngrams(backend, only, 1, 1, True)
        totals = torch.broadcast_tensors(
            pairs.preds.marks(in_pred).per_row()[:, None], pairs.refs.marks(in_ref).per_row()
        )
        by_class.append(torch.cat([matches, torch.stack(totals, 2)], 2))
    matches, totals_by_class = torch.stack(by_class, 3).split([1, 2], 2)
    parts = fixed.ratio(matches.expand_as(totals_by_class), totals_by_class)
    parts.masked_fill_(~totals_by_class.any(2, keepdim=True), 1)
    return parts * totals_by_class.any(3, keepdim=True).all(2, keepdim=True)
