"""NIST (Doddington 2002), as mteval-v13a computes it."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, NgramTable, NgramWeightScorer, OptionTypes, evaluate_function
from tgmetrics_gpu.core.formulas import Formula, Totals, samples_in
from tgmetrics_gpu.inputs import InputOptions, Texts, WordRule
from tgmetrics_gpu.kernels.constants import FRACTION_BITS
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.rowwise.batch import Counted
from tgmetrics_gpu.ops.rowwise.flags import TextFlags
from tgmetrics_gpu.ops.rowwise.rows import scores_step, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Matrix,
    Output,
    Row,
    Vector,
    exp,
    log,
    minimum,
    ngrams_in,
    ratio,
    read,
    read_fixed,
    real,
    where,
    write,
    write_fixed,
    write_score,
    zero,
)
from tgmetrics_gpu.ops.runtime.rows import Pairs


class NistOptions(TypedDict, total=False):
    n_gram: Annotated[int, Default(5)]
    table: Annotated[NgramTable | None, Default(None)]


class _Arguments(NistOptions, FunctionOptions): ...


class NistCounts(NamedTuple):
    information: Matrix
    """For each order, in fixed point: the summed information of the prediction's matched n-grams."""
    lengths: Vector
    ref_lengths: Matrix
    references: int


class NistSettings(NamedTuple):
    orders: int = 2
    steepness: float = math.log(0.5) / math.log(1.5) ** 2
    """The length penalty is one half where the output has two thirds of the references' length."""


# The statistics are each order's information in fixed point and its n-grams, and then these.
LENGTH, REF_TOKENS, REFERENCES = range(3)


@statistics_step
def _statistics(out: Output, row: Row, counts: NistCounts, settings: NistSettings) -> None:
    length, ref_tokens, present = read(counts.lengths, row), zero(row), zero(row)
    for nth in range(settings.orders):
        write_fixed(out, nth, settings.orders, read(counts.information, row, nth))
        write(out, 2 * settings.orders + nth, ngrams_in(length, nth + 1))
    for reference in range(counts.references):
        ref_length = read(counts.ref_lengths, row, reference)
        ref_tokens, present = ref_tokens + ref_length, present + minimum(ref_length, 1)
    write(out, 3 * settings.orders + LENGTH, length)
    write(out, 3 * settings.orders + REF_TOKENS, ref_tokens)
    write(out, 3 * settings.orders + REFERENCES, present)


@scores_step
def _formula(out: Output, row: Row, counts: Totals, settings: NistSettings) -> None:
    statistics, sizes, information = counts.statistics, 3 * settings.orders, real(zero(row))
    for nth in range(settings.orders):
        ngrams = read(statistics, row, 2 * settings.orders + nth)
        information += ratio(read_fixed(statistics, row, nth, settings.orders), ngrams)
    references_per_row = ratio(read(statistics, row, sizes + REFERENCES), samples_in(counts, row))
    share = ratio(
        real(read(statistics, row, sizes + LENGTH)) * references_per_row, read(statistics, row, sizes + REF_TOKENS)
    )
    shortfall = log(where(share > 0, minimum(share, 1.0), 1.0))
    write_score(out, 0, where(share > 0, information * exp(shortfall * shortfall * settings.steepness), 0.0))


class NistScorer(NgramWeightScorer):
    name, options, by_document = "nist", OptionTypes(NistOptions), False

    def __init__(self, inputs: InputOptions, own: NistOptions) -> None:
        super().__init__(inputs, WordRule("13a", False, by_script=True), own["n_gram"], own["table"])
        self.size = 3 * self.n_gram + 3

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        return {"n_gram": self.n_gram, "table": "references" if self.table is None else self.table.digest}

    @staticmethod
    def weights_of_counts(counts: np.ndarray, rows: int) -> np.ndarray:
        """log2 of the count, in fixed point. An n-gram's information is its prefix's weight less its own."""
        return np.rint(np.log2(counts.astype(np.float64)) * 2.0**FRACTION_BITS).astype(np.int64)

    def count_pairs(self, pairs: Pairs, flags: TextFlags, weights: KeyTable, tokens: int) -> Counted:
        root = self.weights_of_counts(np.array([max(tokens, 1)]), 0).item()
        information = ops.match_information(self.backend, pairs, self.n_gram, weights, root)
        counts = NistCounts(information, pairs.preds.lengths, pairs.refs.lengths, pairs.shape[1])
        return Counted(counts, NistSettings(self.n_gram), _statistics, flags)

    def formula(self, per_sample: bool) -> Formula:
        return Formula(_formula, NistSettings(self.n_gram))


@lists_options
def nist(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """NIST, equal to mteval-v13a's with its `-c`; pass `lowercase=True` for that script's default.

    Args:
        preds, target: Token ids or strings, as in `bleu`. An empty prediction scores 0.
        n_gram: The highest order.
        table: Frozen counts for the information weights. Without it they come from `target`. For NIST's defaults on
            English, fit it with `n_gram=5, tokenize="13a", lowercase=False`. An n-gram that it lacks is taken to occur
            once, and a word that fills all the references carries no information.
        reduction: `corpus` for one score, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> nist(["a b c d"], [["a b x y", "u v c d"]], n_gram=1)
        tensor(3.)
    """
    return evaluate_function(nist, NistScorer, preds, target, options)
