"""chrF and chrF++ (Popović 2015, 2017), as sacrebleu computes them."""

from typing import Annotated, Any

import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, TextScorer, evaluate_function, register
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts
from tgmetrics_gpu.kernels.constants import CODE_POINT, MAX_ORDER
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.rows import Pairs, Rows, locate, running_sums
from tgmetrics_gpu.ops.words import word_terms
from tgmetrics_gpu.text.words import WordRule, Words


class ChrfOptions(TypedDict, total=False):
    n_char_order: Annotated[int, Default(6)]
    n_word_order: Annotated[int, Default(0)]
    beta: Annotated[float, Default(2.0)]


class _Arguments(ChrfOptions, FunctionOptions): ...


def _is_punctuation(code: Tensor) -> Tensor:
    """As in `string.punctuation`."""
    letter, digit = ((code | 32) >= ord("a")) & ((code | 32) <= ord("z")), (code >= ord("0")) & (code <= ord("9"))
    return (code > ord(" ")) & (code <= ord("~")) & ~letter & ~digit


def _split_punctuation(words: Words) -> Rows:
    """Split one punctuation mark off the end, or else the start, of each word of two or more characters."""
    rows, split = words
    assert split.spans is not None
    if not len(rows.tokens):
        return rows
    (row, _, valid), code = locate(rows), (split.chars & CODE_POINT).long()
    begin, end = (split.spans * valid.unsqueeze(1)).unbind(1)
    trailing = (end - begin > 1) & _is_punctuation(code[end - 1])
    leading = (end - begin > 1) & ~trailing & _is_punctuation(code[begin])
    mark = word_terms(code[torch.where(trailing, end - 1, begin)], torch.zeros_like(begin))

    # Rehash what is left of each word. The buffer has a position for every character, so the new tokens fit.
    begin, end = begin + leading, end - trailing.long()
    position = torch.arange(len(code), device=code.device)
    origin = torch.zeros_like(position).scatter_(0, begin, begin).cummax(0).values
    running = running_sums(word_terms(code, position - origin))
    was_split = rows.marks(leading | trailing)
    index = position + was_split.earlier_in_row(row)
    tokens = code.new_zeros(len(code) + 1)
    tokens.scatter_(0, torch.where(valid, index + leading, len(code)), running[end] - running[begin])
    tokens.scatter_(0, torch.where(leading | trailing, index + trailing, len(code)), mark)
    return Rows(tokens[:-1], rows.starts, rows.lengths + was_split.per_row(), 2 * rows.width)


@register("chrf")
class ChrfScorer(TextScorer):
    """Statistics, from each row's best reference: the matches, its n-grams, and the reference's, by order."""

    name, own_options, splitting_options = "chrf", ChrfOptions, ("tokenize",)

    def __init__(self, inputs: InputOptions, own: ChrfOptions) -> None:
        if inputs.get("tokenize") not in (None, "char") or inputs.get("keep_eos"):
            raise ValueError("chrF compares characters, and takes neither `tokenize` nor `keep_eos`. Leave them out.")
        super().__init__(Reader(inputs, WordRule("char", False), needs_text="chrF"))
        self.char_order = _checks.integer("n_char_order", own["n_char_order"], least=1, most=MAX_ORDER)
        self.word_order = _checks.integer("n_word_order", own["n_word_order"], least=0, most=MAX_ORDER)
        self.beta = _checks.real("beta", own["beta"], positive=True, most=1e6)
        self.size = 3 * (self.char_order + self.word_order)

    def own_settings(self) -> dict[str, Any]:
        return {"nc": self.char_order, "nw": self.word_order, "beta": self.beta}

    def _counts(self, pairs: Pairs, orders: int) -> Tensor:
        """`[B, R, 3, orders]`."""
        shorter = torch.arange(orders, device=pairs.device)
        in_ref = (pairs.refs.lengths.unsqueeze(2) - shorter).clamp_(min=0)
        # sacrebleu forgets the prediction's n-grams of an order that the reference is too short for.
        in_pred = (pairs.preds.lengths[:, None, None] - shorter).clamp_(min=0) * (in_ref > 0)
        return torch.stack([ops.match_ngrams(self.backend, pairs, 1, orders, True), in_pred, in_ref], 2)

    def statistics(self, batch: Batch) -> Tensor:
        counts = self._counts(batch.pairs, self.char_order)
        if self.word_order:
            rule = WordRule("none", self.reader.rule.lowercase)
            preds, refs = (_split_punctuation(rule.apply(batch.text(side), self.backend, True)) for side in batch.sides)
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


@lists_options
def chrf(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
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
    return evaluate_function(chrf, ChrfScorer, preds, target, options)
