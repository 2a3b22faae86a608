"""chrF and chrF++ (Popović 2015, 2017), as sacrebleu computes them."""

from typing import Annotated, Any

from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, FusedScorer, evaluate_function, register
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts
from tgmetrics_gpu.kernels.constants import MAX_ORDER
from tgmetrics_gpu.ops.chrf import Matches, chrf_formula
from tgmetrics_gpu.ops.rows import Pairs, Rows
from tgmetrics_gpu.ops.sums import RowsOrNothing
from tgmetrics_gpu.text.words import WordRule


class ChrfOptions(TypedDict, total=False):
    n_char_order: Annotated[int, Default(6)]
    n_word_order: Annotated[int, Default(0)]
    beta: Annotated[float, Default(2.0)]


class _Arguments(ChrfOptions, FunctionOptions): ...


@register("chrf")
class ChrfScorer(FusedScorer):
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

    def _matches(self, pairs: Pairs, orders: int) -> Matches:
        return Matches(ops.match_ngrams(self.backend, pairs, 1, orders, True), pairs.preds.lengths, pairs.refs.lengths)

    def words(self, batch: Batch) -> list[Rows]:
        """Each side's words, as chrF++ splits them."""
        sides = zip(batch.splits("none"), batch.tokens(), (1, batch.selection.group), strict=False)
        return [ops.split_punctuation(self.backend, split, chars.rows, repeat) for split, chars, repeat in sides]

    def score(self, batch: Batch, sums: Tensor | None) -> RowsOrNothing:
        batch = batch.without_waiting()
        chars = self._matches(batch.pairs, self.char_order)
        words = self._matches(Pairs(*self.words(batch)), self.word_order) if self.word_order else None
        return ops.finish_chrf(self.backend, batch.flags(), chars, words, self.beta, sums)

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        return chrf_formula(sums, self.beta)

    def fused_formula(self, statistics: Tensor, count: Tensor | None) -> Tensor:
        return ops.chrf_scores(self.backend, statistics, self.beta)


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
