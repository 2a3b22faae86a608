"""CIDEr and CIDEr-D (Vedantam et al. 2015), as pycocoevalcap computes them."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core import COCO_RULE, FunctionOptions, NgramTable, TableScorer, evaluate_function, register
from tgmetrics_gpu.inputs import Batch, InputOptions, Texts
from tgmetrics_gpu.kernels.constants import LIMB_BITS
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.key_table import KeyTable
from tgmetrics_gpu.ops.rows import Pairs, Rows

# A weight is idf^2 in fixed point. Two limbs hold it for any corpus of under e^32 rows.
_WEIGHT_BITS = 2 * LIMB_BITS - 10


class CiderOptions(TypedDict, total=False):
    variant: Annotated[Literal["cider-d", "cider"], Default("cider-d")]
    n_gram: Annotated[int, Default(4)]
    sigma: Annotated[float, Default(6.0)]
    table: Annotated[NgramTable | None, Default(None)]


class _Arguments(CiderOptions, FunctionOptions): ...


def _idf_weights(table: NgramTable) -> KeyTable:
    """An n-gram in one row weighs as much as one in none, so most need no entry."""
    shared = (table.counts.documents > 1).nonzero()[:, 0]
    documents = table.counts.documents[shared]
    # Logarithms come from the host, so that every device has the same integers.
    frequency = np.arange(1, (int(documents.max()) if len(documents) else 1) + 1)
    by_frequency = np.ceil(np.log(max(table.rows, 1) / frequency) ** 2 * 2.0**_WEIGHT_BITS).astype(np.int64)
    weights = torch.from_numpy(by_frequency).to(documents.device)[documents - 1]
    return KeyTable.of(table.counts.keys[shared], weights, int(by_frequency[0]))


def _warn_if_one_row(table: NgramTable) -> None:
    if table.rows == 1:
        warn(
            "CIDEr is 0 when its document frequencies come from a single row. "
            "Pass `table=NgramTable.fit(references, ...)`, fitted on the whole data set."
        )


@register("cider")
class CiderScorer(TableScorer):
    """Statistics: the score, in fixed point."""

    name, own_options, size = "cider", CiderOptions, 2

    def __init__(self, inputs: InputOptions, own: CiderOptions) -> None:
        self.variant = _checks.choice("variant", own["variant"], ("cider-d", "cider"))
        self.sigma = _checks.real("sigma", own["sigma"], positive=True)
        super().__init__(inputs, COCO_RULE, own["n_gram"], own["table"])
        if self.table is not None:
            _warn_if_one_row(self.table)

    def own_settings(self) -> dict[str, Any]:
        sigma = {"sigma": self.sigma} if self.variant == "cider-d" else {}
        table = "references" if self.table is None else self.table.digest
        return {"variant": self.variant, "n_gram": self.n_gram, **sigma, "table": table}

    def statistics(self, batch: Batch) -> Tensor:
        assert self.table is not None
        return self._score(batch.pairs, self.table.derived(_idf_weights, batch.pairs.device))

    def corpus_statistics(self, pairs: Pairs, corpus: Rows) -> Tensor:
        table = NgramTable.of_rows(corpus, self.n_gram, self.backend)
        _warn_if_one_row(table)
        return self._score(pairs, _idf_weights(table))

    def _score(self, pairs: Pairs, weights: KeyTable) -> Tensor:
        num_refs, is_cider_d = pairs.shape[1], self.variant == "cider-d"
        limbs = fixed.real(ops.weigh_ngrams(self.backend, pairs, self.n_gram, weights, is_cider_d))
        sums = (limbs[..., 0] * 2.0**LIMB_BITS + limbs[..., 1]) * 2.0**-_WEIGHT_BITS
        pred_norm, ref_norms, products = sums.split([1, num_refs, num_refs], 1)
        similarity = fixed.ratio(products, (pred_norm * ref_norms).sqrt())
        if is_cider_d:
            gap = fixed.real(pairs.refs.lengths - pairs.preds.lengths.unsqueeze(1)) / self.sigma
            similarity *= (-0.5 * gap * gap).exp().unsqueeze(2)
        count = (pairs.refs.lengths > 0).sum(1) * self.n_gram
        return fixed.split(fixed.mean_of(fixed.quantize(10 * similarity).sum((1, 2)), count).unsqueeze(1))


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
