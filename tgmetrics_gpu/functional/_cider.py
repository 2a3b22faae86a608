"""CIDEr and CIDEr-D (Vedantam et al. 2015), as pycocoevalcap computes them."""

import functools
import math
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core import COCO_RULE, FunctionOptions, NgramTable, NgramWeightScorer, OptionTypes, evaluate_function
from tgmetrics_gpu.inputs import InputOptions, Texts
from tgmetrics_gpu.kernels.constants import MAX_WIDTH, WEIGHT_BITS
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.weighted import Scaling
from tgmetrics_gpu.ops.rowwise.batch import Counted
from tgmetrics_gpu.ops.rowwise.flags import TextFlags
from tgmetrics_gpu.ops.rowwise.rows import NoSettings, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import Matrix, Output, Row, fixed_mean, minimum, read, write_fixed, zero
from tgmetrics_gpu.ops.runtime.rows import Pairs


class CiderOptions(TypedDict, total=False):
    variant: Annotated[Literal["cider-d", "cider"], Default("cider-d")]
    n_gram: Annotated[int, Default(4)]
    sigma: Annotated[float, Default(6.0)]
    table: Annotated[NgramTable | None, Default(None)]


class _Arguments(CiderOptions, FunctionOptions): ...


@functools.cache
def _length_penalties(sigma: float, device: torch.device) -> Tensor:
    """CIDEr-D's penalty for each difference in length, up to one that rounds to 0. Just 1 for an infinite `sigma`.

    Computed on the CPU, so that every device has the same numbers. Never freed, so that CUDA graphs stay valid.
    """
    widest = 0 if math.isinf(sigma) else math.ceil(min(8 * sigma, MAX_WIDTH))
    gap = torch.arange(widest + 1, dtype=torch.float64, device="cpu") / sigma
    return (-0.5 * gap * gap).exp().to(device, torch.float32 if device.type == "mps" else torch.float64)


class CiderCounts(NamedTuple):
    similarities: Matrix
    """For each order, in fixed point: the sum over the references of 10 times the cosine times the length penalty."""
    orders: int
    ref_lengths: Matrix
    references: int


@statistics_step
def _statistics(out: Output, row: Row, counts: CiderCounts, settings: NoSettings) -> None:
    """The score in fixed point: the mean over the orders and the references."""
    total, present = zero(row), zero(row)
    for nth in range(counts.orders):
        total += read(counts.similarities, row, nth)
    for reference in range(counts.references):
        present += minimum(read(counts.ref_lengths, row, reference), 1)
    write_fixed(out, 0, 1, fixed_mean(total, present * counts.orders))


class CiderScorer(NgramWeightScorer):
    name, options, size, by_document = "cider", OptionTypes(CiderOptions), 2, True

    def __init__(self, inputs: InputOptions, own: CiderOptions) -> None:
        self.variant = _checks.choice("variant", own["variant"], ("cider-d", "cider"))
        self.sigma = _checks.real("sigma", own["sigma"], positive=True)
        super().__init__(inputs, COCO_RULE, own["n_gram"], own["table"])
        if self.table is not None:
            self.check_corpus(self.table.rows)

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        sigma = {"sigma": self.sigma} if self.variant == "cider-d" else {}
        table = "references" if self.table is None else self.table.digest
        return {"variant": self.variant, "n_gram": self.n_gram, **sigma, "table": table}

    def check_corpus(self, rows: int) -> None:
        if rows == 1:
            warn(
                "CIDEr is 0 when its document frequencies come from a single row. "
                "Pass `table=NgramTable.fit(references, ...)`, fitted on the whole data set."
            )

    @staticmethod
    def weights_of_counts(counts: np.ndarray, rows: int) -> np.ndarray:
        """The square of the inverse document frequency."""
        return np.ceil(np.log(max(rows, 1) / counts) ** 2 * 2.0**WEIGHT_BITS).astype(np.int64)

    def count_pairs(self, pairs: Pairs, flags: TextFlags, weights: KeyTable, tokens: int) -> Counted:
        is_cider_d = self.variant == "cider-d"
        scaling = Scaling(_length_penalties(self.sigma if is_cider_d else math.inf, pairs.device), overall=10)
        similarities = ops.weighted_cosines(self.backend, pairs, self.n_gram, weights, scaling, is_cider_d)
        counts = CiderCounts(similarities, self.n_gram, pairs.refs.lengths, pairs.shape[1])
        return Counted(counts, NoSettings(), _statistics, flags)


@lists_options
def cider(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """CIDEr from 0 to 10. The default, CIDEr-D, equals pycocoevalcap's `Cider`.

    Args:
        preds, target: Token ids or strings, as in `bleu`. An empty prediction scores 0.
        variant: `cider-d`, or `cider` for the plain cosine, with no clipping and no length penalty.
        n_gram: The highest order.
        sigma: The width of CIDEr-D's length penalty, in tokens.
        table: Frozen document frequencies. Without it they come from `target`.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> table = NgramTable.fit([[1, 2, 3, 4], [1, 5, 6, 7], [8, 9]])
        >>> cider([[1, 2, 3, 4], [1, 5]], [[1, 2, 3, 4], [1, 5, 6, 7]], table=table, reduction="none")
        tensor([10.0000,  2.7888])
    """
    return evaluate_function(cider, CiderScorer, preds, target, options)
