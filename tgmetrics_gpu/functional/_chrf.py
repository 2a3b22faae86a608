"""chrF and chrF++ (Popović 2015, 2017), as sacrebleu computes them."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.functional.evaluate import evaluate_text
from tgmetrics_gpu.functional.scorer import TextScorer
from tgmetrics_gpu.inputs import Batch, InputOptions, Options, Reader, WordRule
from tgmetrics_gpu.inputs.words import Words
from tgmetrics_gpu.kernels.constants import CODE_POINT, MAX_ORDER
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.rows import Pairs, Rows, running_sums
from tgmetrics_gpu.ops.spelling import locate
from tgmetrics_gpu.ops.words import word_terms

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _is_punctuation(code: Tensor) -> Tensor:
    """As in `string.punctuation`."""
    letter, digit = ((code | 32) >= ord("a")) & ((code | 32) <= ord("z")), (code >= ord("0")) & (code <= ord("9"))
    return (code > ord(" ")) & (code <= ord("~")) & ~letter & ~digit


def _shed_punctuation(words: Words) -> Rows:
    """A word of two or more characters sheds one mark from its end, or else one from its start."""
    rows, split = words
    assert split.spans is not None
    if not len(rows.tokens):
        return rows
    (row, _, live), code = locate(rows), (split.chars & CODE_POINT).long()
    begin, end = (split.spans * live.unsqueeze(1)).unbind(1)
    trailing = (end - begin > 1) & _is_punctuation(code[end - 1])
    leading = (end - begin > 1) & ~trailing & _is_punctuation(code[begin])
    mark = word_terms(code[torch.where(trailing, end - 1, begin)], torch.zeros_like(begin))

    # What is left of each word is hashed anew. There is a slot for every character, so there is room.
    begin, end = begin + leading, end - trailing.long()
    position = torch.arange(len(code), device=code.device)
    origin = torch.zeros_like(position).scatter_(0, begin, begin).cummax(0).values
    running = running_sums(word_terms(code, position - origin))
    shed = rows.marks(leading | trailing)
    slot = position + shed.earlier_in_row(row)
    tokens = code.new_zeros(len(code) + 1)
    tokens.scatter_(0, torch.where(live, slot + leading, len(code)), running[end] - running[begin])
    tokens.scatter_(0, torch.where(leading | trailing, slot + trailing, len(code)), mark)
    return Rows(tokens[:-1], rows.starts, rows.lengths + shed.per_row(), 2 * rows.width)


class ChrfScorer(TextScorer):
    """Statistics, from each row's best reference: the matches, its n-grams, and the reference's, by order."""

    name = "chrf"

    def __init__(self, options: InputOptions, n_char_order: int, n_word_order: int, beta: float) -> None:
        if options.get("tokenize") not in (None, "char") or options.get("keep_eos"):
            raise ValueError("chrF compares characters, and takes neither `tokenize` nor `keep_eos`. Leave them out.")
        super().__init__(Reader(options, WordRule("char", False), needs_text="chrF"))
        self.char_order = _checks.integer("n_char_order", n_char_order, least=1, most=MAX_ORDER)
        self.word_order = _checks.integer("n_word_order", n_word_order, least=0, most=MAX_ORDER)
        self.beta = _checks.real("beta", beta, positive=True, most=1e6)
        self.size = 3 * (self.char_order + self.word_order)

    def own_settings(self) -> dict[str, Any]:
        return {"nc": self.char_order, "nw": self.word_order, "beta": self.beta}

    def _counts(self, pairs: Pairs, orders: int) -> Tensor:
        """`[B, R, 3, orders]`."""
        shorter = torch.arange(orders, device=pairs.device)
        in_ref = (pairs.refs.lengths.unsqueeze(2) - shorter).clamp_(min=0)
        # sacrebleu forgets the prediction's n-grams of an order that the reference is too short for.
        in_pred = (pairs.preds.lengths[:, None, None] - shorter).clamp_(min=0) * (in_ref > 0)
        return torch.stack([ops.match_ngrams(pairs, 1, orders, True, self.backend), in_pred, in_ref], 2)

    def statistics(self, batch: Batch) -> Tensor:
        counts = self._counts(batch.pairs, self.char_order)
        if self.word_order and batch.passages:
            rule = WordRule("none", self.reader.rule.lowercase)
            preds, refs = (_shed_punctuation(rule.apply(side, self.backend, spelled=True)) for side in batch.passages)
            sides = (
                rows._replace(width=min(rows.width, chars.width))
                for rows, chars in zip((preds, refs.repeat(batch.selection.group)), batch.pairs, strict=True)
            )
            counts = torch.cat([counts, self._counts(Pairs(*sides), self.word_order)], 3)
        counts = counts.flatten(2)
        if counts.shape[1] == 1:
            return counts[:, 0]
        # Scaled as in sacrebleu, so that the same reference wins where scores are all but tied.
        scores = (100 * self._score(counts)).masked_fill_(batch.pairs.refs.lengths.unsqueeze(2) == 0, -1)
        return counts.gather(1, scores.argmax(1, keepdim=True).expand(-1, -1, self.size))[:, 0]

    def _score(self, counts: Tensor) -> Tensor:
        matches, in_pred, in_ref = counts.chunk(3, -1)
        orders = ((in_pred > 0) & (in_ref > 0)).sum(-1, keepdim=True)
        by_order = (fixed.ratio(matches, total).split(1, -1) for total in (in_pred, in_ref))
        precision, recall = (fixed.ratio(sum(parts[1:], parts[0]), orders) for parts in by_order)
        return fixed.ratio((1 + self.beta**2) * precision * recall, self.beta**2 * precision + recall)

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        return self._score(sums)


def chrf(
    preds: Any,
    target: Any,
    *,
    n_char_order: int = 6,
    n_word_order: int = 0,
    beta: float = 2.0,
    reduction: str = "corpus",
    **options: "Unpack[Options]",
) -> Tensor:
    """chrF from 0 to 1, equal to sacrebleu's divided by 100. White space is left out.

    Args:
        preds: Strings, or token ids with `tokenizer`. An empty one scores 0.
        target: The same, with one or several references for each prediction. The best one counts.
        n_char_order: The highest order of character n-grams.
        n_word_order: The highest order of word n-grams; 2 gives chrF++.
        beta: How many times more recall weighs than precision.
        reduction: `corpus` for one score, or `none` for `[B]` scores.
        **options: The input options but `tokenize` and `keep_eos`, and those of `update`.

    Example:
        >>> chrf(["the cat sat on the mat"], ["the cat is on the mat"])
        tensor(0.6458)
    """
    return evaluate_text(chrf, ChrfScorer, (n_char_order, n_word_order, beta), preds, target, options, reduction)
