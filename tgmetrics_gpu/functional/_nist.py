"""NIST (Doddington 2002), as mteval-v13a computes it."""

from typing import Annotated, Any

import numpy as np
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, NgramTable, WeighingScorer, evaluate_function, register
from tgmetrics_gpu.inputs import InputOptions, Texts, WordRule
from tgmetrics_gpu.kernels.constants import FRACTION_BITS
from tgmetrics_gpu.ops.key_table import KeyTable
from tgmetrics_gpu.ops.nist import nist_formula
from tgmetrics_gpu.ops.rows import Pairs
from tgmetrics_gpu.ops.sums import RowsOrNothing


class NistOptions(TypedDict, total=False):
    n_gram: Annotated[int, Default(5)]
    table: Annotated[NgramTable | None, Default(None)]


class _Arguments(NistOptions, FunctionOptions): ...


@register("nist")
class NistScorer(WeighingScorer):
    """Statistics: each order's information and n-grams; the length; the references' tokens and number."""

    name, own_options, by_document = "nist", NistOptions, False

    def __init__(self, inputs: InputOptions, own: NistOptions) -> None:
        super().__init__(inputs, WordRule("13a", False, by_script=True), own["n_gram"], own["table"])
        self.size = 3 * self.n_gram + 3

    def own_settings(self) -> dict[str, Any]:
        return {"n_gram": self.n_gram, "table": "references" if self.table is None else self.table.digest}

    @staticmethod
    def weights_of_counts(counts: np.ndarray, rows: int) -> np.ndarray:
        """log2 of the count, in fixed point. An n-gram's information is its prefix's weight less its own."""
        return np.rint(np.log2(counts.astype(np.float64)) * 2.0**FRACTION_BITS).astype(np.int64)

    def score_pairs(
        self, pairs: Pairs, flags: Tensor, weights: KeyTable, tokens: int, sums: Tensor | None
    ) -> RowsOrNothing:
        root = self.weights_of_counts(np.array([max(tokens, 1)]), 0).item()
        information = ops.nist_information(self.backend, pairs, self.n_gram, weights, root)
        return ops.finish_nist(self.backend, flags, information, pairs.preds.lengths, pairs.refs.lengths, sums)

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        return nist_formula(sums, rows)

    def fused_formula(self, statistics: Tensor, count: Tensor | None) -> Tensor:
        return ops.nist_scores(self.backend, statistics, count)


@lists_options
def nist(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """NIST, equal to mteval-v13a's with its `-c`; pass `lowercase=True` for that script's default.

    Args:
        preds, target: Token ids or strings, as in `bleu`. An empty prediction scores 0.
        n_gram: The highest order.
        table: Frozen counts for the information weights. Without it they come from `target`.
        reduction: `corpus` for one score, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> nist(["a b c d"], [["a b x y", "u v c d"]], n_gram=1)
        tensor(3.)
    """
    return evaluate_function(nist, NistScorer, preds, target, options)
