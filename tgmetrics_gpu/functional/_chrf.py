"""chrF and chrF++ (Popović 2015, 2017), as sacrebleu computes them."""

from typing import Annotated, Any, NamedTuple

from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, hides_options, lists_options
from tgmetrics_gpu.core import FunctionOptions, OptionTypes, evaluate_function
from tgmetrics_gpu.core.counting import Counting, CountingScorer
from tgmetrics_gpu.core.formulas import Formula, Totals
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts
from tgmetrics_gpu.kernels.constants import MAX_ORDER
from tgmetrics_gpu.ops.rowwise.pairs import PairMatches, read_pair
from tgmetrics_gpu.ops.rowwise.rows import scores_step, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Cube,
    Int,
    Matrix,
    Output,
    Real,
    Row,
    Step,
    Vector,
    f_score,
    maximum,
    minimum,
    ngrams_in,
    ratio,
    read,
    real,
    where,
    write,
    write_score,
    zero,
)
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows
from tgmetrics_gpu.text.words import WordRule


class ChrfOptions(TypedDict, total=False):
    n_char_order: Annotated[int, Default(6)]
    n_word_order: Annotated[int, Default(0)]
    beta: Annotated[float, Default(2.0)]


class _Arguments(ChrfOptions, FunctionOptions): ...


class _Matches(NamedTuple):
    """The n-gram matches and the lengths, in characters or in words."""

    matches: Cube
    lengths: Vector
    ref_lengths: Matrix


class ChrfCounts(NamedTuple):
    chars: _Matches
    words: _Matches
    references: int


class ChrfSettings(NamedTuple):
    char_orders: int = 3
    orders: int = 5
    """The number of all orders: first those of characters, then those of words."""
    squared_beta: float = 4.0


@Step
def _count(backend: str, pairs: Pairs, options: tuple[int]) -> ChrfCounts:
    """The same counts stand in for those of words."""
    chars = _Matches(ops.match_ngrams(backend, pairs, 1, options[0], True), pairs.preds.lengths, pairs.refs.lengths)
    return ChrfCounts(chars, chars, pairs.refs.lengths.shape[1])


@Step
def _ngrams(length: Int, ref_length: Int, order: int) -> tuple[Int, Int]:
    """The prediction's and the reference's n-grams. As in sacrebleu, both are 0 if the reference is too short."""
    in_ref = ngrams_in(ref_length, order)
    return where(in_ref > 0, ngrams_in(length, order), 0), in_ref


@Step
def _add_order(sums: tuple[Real, Real, Int], matches: Int, in_pred: Int, in_ref: Int) -> tuple[Real, Real, Int]:
    """`sums` are of the precisions, of the recalls, and of the orders in which both texts have n-grams."""
    precisions, recalls, orders = sums
    return (
        precisions + ratio(matches, in_pred),
        recalls + ratio(matches, in_ref),
        orders + minimum(minimum(in_pred, in_ref), 1),
    )


@Step
def _no_orders(row: Row) -> tuple[Real, Real, Int]:
    return real(zero(row)), real(zero(row)), zero(row)


@Step
def _chrf(sums: tuple[Real, Real, Int], settings: ChrfSettings) -> Real:
    """The F-score of the mean precision and the mean recall."""
    precisions, recalls, orders = sums
    return f_score(ratio(precisions, orders), ratio(recalls, orders), settings.squared_beta)


@Step
def _order_counts(row: Row, counts: ChrfCounts, reference: Int, nth: int, settings: ChrfSettings) -> tuple[Int, ...]:
    """The matches of the `nth` order, the prediction's n-grams and the reference's."""
    if nth < settings.char_orders:
        found = _unit_counts(row, counts.chars, reference, nth)
    else:
        found = _unit_counts(row, counts.words, reference, nth - settings.char_orders)
    return found


@Step
def _unit_counts(row: Row, unit: _Matches, reference: Int, nth: int) -> tuple[Int, ...]:
    in_pred, in_ref = _ngrams(read(unit.lengths, row), read(unit.ref_lengths, row, reference), nth + 1)
    return read(unit.matches, row, reference, nth), in_pred, in_ref


@statistics_step
def _statistics(out: Output, row: Row, counts: ChrfCounts, settings: ChrfSettings) -> None:
    """By order, with the best reference: the matches; then the prediction's n-grams; then the reference's."""
    best, best_score = zero(row), real(zero(row) - 1)
    if counts.references > 1:
        for reference in range(counts.references):
            sums = _no_orders(row)
            for nth in range(settings.orders):
                matches, in_pred, in_ref = _order_counts(row, counts, reference, nth, settings)
                sums = _add_order(sums, matches, in_pred, in_ref)
            # Scaled as in sacrebleu, so that the same reference wins where scores are all but tied.
            score = where(read(counts.chars.ref_lengths, row, reference) > 0, _chrf(sums, settings) * 100, -1.0)
            best, best_score = where(score > best_score, zero(row) + reference, best), maximum(score, best_score)
    for order in range(settings.orders):
        shared, pred_ngrams, ref_ngrams = _order_counts(row, counts, best, order, settings)
        write(out, order, shared)
        write(out, settings.orders + order, pred_ngrams)
        write(out, 2 * settings.orders + order, ref_ngrams)


@scores_step
def _formula(out: Output, row: Row, counts: Totals, settings: ChrfSettings) -> None:
    sums, statistics = _no_orders(row), counts.statistics
    for nth in range(settings.orders):
        in_pred, in_ref = read(statistics, row, settings.orders + nth), read(statistics, row, 2 * settings.orders + nth)
        sums = _add_order(sums, read(statistics, row, nth), in_pred, in_ref)
    write_score(out, 0, _chrf(sums, settings))


class ChrfPairs(NamedTuple):
    chars: PairMatches
    words: PairMatches


@Step
def _add_pair_orders(sums: tuple[Real, Real, Int], row: Row, unit: PairMatches, orders: int) -> tuple[Real, Real, Int]:
    pair, length, ref_length = read_pair(unit, row)
    for nth in range(orders):
        in_pred, in_ref = _ngrams(length, ref_length, nth + 1)
        sums = _add_order(sums, read(unit.matches, nth, pair), in_pred, in_ref)
    return sums


@scores_step
def pair_score(out: Output, row: Row, counts: ChrfPairs, settings: ChrfSettings) -> None:
    """For `pairwise`: the score of one pair straight from its matches, without storing its statistics."""
    sums = _add_pair_orders(_no_orders(row), row, counts.chars, settings.char_orders)
    if settings.orders > settings.char_orders:
        sums = _add_pair_orders(sums, row, counts.words, settings.orders - settings.char_orders)
    write_score(out, 0, _chrf(sums, settings))


class ChrfScorer(CountingScorer):
    name, options = "chrf", OptionTypes(ChrfOptions)

    def __init__(self, inputs: InputOptions, own: ChrfOptions) -> None:
        if inputs.get("tokenize") not in (None, "char") or inputs.get("keep_eos"):
            raise ValueError("chrF compares characters, and takes neither `tokenize` nor `keep_eos`. Leave them out.")
        super().__init__(Reader(inputs, WordRule("char", False), needs_text="chrF"))
        self.char_order = _checks.integer("n_char_order", own["n_char_order"], least=1, most=MAX_ORDER)
        self.word_order = _checks.integer("n_word_order", own["n_word_order"], least=0, most=MAX_ORDER)
        self.beta = _checks.real("beta", own["beta"], positive=True, most=1e6)
        self.size = 3 * (self.char_order + self.word_order)
        self.step_settings = ChrfSettings(self.char_order, self.char_order + self.word_order, self.beta**2)
        self.counting = Counting(_count, (self.char_order,), _statistics, self.step_settings)
        self.only_counts = not self.word_order

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        return {"nc": self.char_order, "nw": self.word_order, "beta": self.beta}

    def words(self, batch: Batch) -> list[Rows]:
        """Each side's words, as chrF++ splits them."""
        sides = zip(batch.splits("none"), batch.tokens(), (1, batch.selection.group), strict=False)
        return [ops.split_punctuation(self.backend, split, chars.rows, repeat) for split, chars, repeat in sides]

    def counts(self, batch: Batch) -> ChrfCounts:
        counts = super().counts(batch)
        if self.word_order:
            counts = counts._replace(words=_count(self.backend, Pairs(*self.words(batch)), (self.word_order,)).chars)
        return counts

    def formula(self, per_sample: bool) -> Formula:
        return Formula(_formula, self.step_settings)


@hides_options("tokenize", "keep_eos")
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
