"""Answerability's parts, and the BLEU beside them, as the authors' released script computes them."""

import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.ops.ngrams.match import key_in
from tgmetrics_gpu.ops.rowwise import fixed
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows
from tgmetrics_gpu.ops.words.sides import Words
from tgmetrics_gpu.text import lexicon, texts
from tgmetrics_gpu.text import word_classes as wc
from tgmetrics_gpu.text.word_classes import Trait, has
from tgmetrics_gpu.text.words import WordRule


def coco_bleu(matches: Tensor, ngrams: Tensor, length: Tensor, ref_length: Tensor) -> Tensor:
    """pycocoevalcap's BLEU over the orders in the last dimension, with its small constants."""
    logs = ((fixed.real(matches) + 1e-15) / (fixed.real(ngrams) + 1e-9)).log().split(1, -1)
    brevity = (1 - (fixed.real(ref_length) + 1e-9) / (fixed.real(length) + 1e-15)).clamp(max=0)
    return (sum(logs[1:], logs[0]) / len(logs) + brevity).exp()


def _released_classes(words: Words, backend: str) -> list[tuple[Rows, Tensor]]:
    """For each class: its PTB tokens in each text, and whether it had a word before that tokenization."""
    rows, _, split = words
    positions = rows.slots()
    flat, row = rows.tokens[positions], torch.repeat_interleave(rows.lengths.flatten())
    traits = lexicon.look_up(backend, [(wc.TRAITS, split)])[0].values[positions]
    is_first = torch.diff(row, prepend=row.new_full((1,), -1)) != 0
    asks = has(traits, Trait.QUESTION | Trait.PLAIN_CASE)
    in_question = asks.long() + ((asks & has(traits, Trait.ASKS_FOR_KIND)).roll(1) & ~is_first)
    in_text = key_in(row, flat)
    content = ~has(traits, Trait.CAPITALISED) & ~has(traits, Trait.STOP | Trait.LOWER_CASE)
    copies = (
        has(traits, Trait.CAPITALISED) & ~(is_first & has(traits, Trait.QUESTION)),
        content & ~torch.isin(in_text, in_text[in_question > 0]),
        in_question,
        has(traits, Trait.STOP),
    )

    distinct, inverse = flat.unique(return_inverse=True)
    strings = split.decode(torch.empty_like(distinct).scatter_(0, inverse, positions))
    ptb = WordRule("ptb", True).apply([texts.from_strings("", strings, (len(strings),), flat.device)], backend)[0].rows
    classes = []
    for count in copies:
        chosen = torch.repeat_interleave(count.long())
        members = Rows(ptb.tokens, ptb.starts[inverse[chosen]], ptb.lengths[inverse[chosen]], 0).compact()
        lengths = row.new_zeros(rows.lengths.numel()).index_add_(0, row[chosen], members.lengths)
        starts, width = (lengths.cumsum(0) - lengths).view_as(rows.lengths), int(lengths.max())
        had_word = torch.bincount(row[chosen], minlength=len(lengths)).view_as(starts) > 0
        classes.append((Rows(members.tokens, starts, lengths.view_as(starts), width), had_word))
    return classes


def released_parts(preds: Words, refs: Words, backend: str) -> Tensor:
    """The authors' script gives a class one score, which stands here for both its precision and its recall."""
    scores = []
    for (pred, pred_had), (ref, ref_had) in zip(
        *(_released_classes(side, backend) for side in (preds, refs)), strict=True
    ):
        pairs = Pairs(pred, ref)
        matches = ops.match_ngrams(backend, pairs, 1, 1, True)
        length, ref_length = pred.lengths[:, None, None], pairs.refs.lengths[..., None]
        forward = coco_bleu(matches, length, length, ref_length)
        backward = coco_bleu(matches, ref_length, ref_length, length)
        both_empty = ~pred_had[:, None] & ~ref_had
        scores.append(fixed.ratio(2 * forward * backward, forward + backward).masked_fill_(both_empty[..., None], 1))
    present = (preds.rows.lengths[:, None] > 0) & (refs.rows.lengths > 0)
    return (torch.stack(scores, 3) * present[..., None, None]).expand(-1, -1, 2, -1)
