"""NIST (Doddington 2002), as mteval-v13a computes it."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.functional.evaluate import evaluate_text
from tgmetrics_gpu.functional.scorer import TextScorer
from tgmetrics_gpu.functional.table import NgramTable, check_table, unit_of
from tgmetrics_gpu.inputs import Batch, InputOptions, Options, Reader
from tgmetrics_gpu.kernels.constants import MAX_ORDER
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.ngrams import NgramWeights
from tgmetrics_gpu.ops.rows import Pairs, Rows

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The length penalty is one half where the output has two thirds of the references' length.
_STEEPNESS = math.log(0.5) / math.log(1.5) ** 2


def _log_2(counts: Any) -> Tensor:
    # On the host, so that every device has the same integers.
    return fixed.quantize(torch.from_numpy(np.log2(np.array(counts, np.float64, ndmin=1))))


def _log_counts(table: NgramTable) -> NgramWeights:
    """An n-gram that the table lacks is taken to occur once."""
    common = (table.counts.occurrences > 1).nonzero()[:, 0]
    logs = _log_2(table.counts.occurrences[common].cpu().numpy()).to(common.device)
    return NgramWeights.of(table.counts.keys[common], logs, 0)


class NistScorer(TextScorer):
    """Statistics: each order's information and n-grams; the length; the references' tokens and number."""

    name = "nist"

    def __init__(self, options: InputOptions, n_gram: int, table: NgramTable | None) -> None:
        super().__init__(Reader(options, table_unit=unit_of(table)))
        self.n_gram = _checks.integer("n_gram", n_gram, least=1, most=MAX_ORDER)
        self.table, self.needs_corpus, self.size = table, table is None, 3 * self.n_gram + 3
        if table is not None:
            check_table(table, self.n_gram, self.reader)

    def own_settings(self) -> dict[str, Any]:
        return {"n_gram": self.n_gram, "table": "references" if self.table is None else self.table.digest}

    def statistics(self, batch: Batch) -> Tensor:
        assert self.table is not None
        return self._measure(batch.pairs, self.table.derived(_log_counts, batch.pairs.device), self.table.tokens)

    def corpus_statistics(self, pairs: Pairs, corpus: Rows) -> Tensor:
        table = NgramTable.of_rows(corpus, self.n_gram, self.backend)
        return self._measure(pairs, _log_counts(table), table.tokens)

    def _measure(self, pairs: Pairs, logs: NgramWeights, tokens: int) -> Tensor:
        information = ops.inform_ngrams(pairs, self.n_gram, logs, int(_log_2(max(tokens, 1))), self.backend)
        length, refs = pairs.preds.lengths.unsqueeze(1), pairs.refs.lengths
        ngrams = (length - torch.arange(self.n_gram, device=pairs.device)).clamp_(min=0)
        return torch.cat([fixed.split(information), ngrams, length, torch.stack([refs, refs > 0], 2).sum(1)], 1)

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        information, ngrams, length, ref_tokens, references = sums.split([2 * self.n_gram, self.n_gram, 1, 1, 1], -1)
        ratio = fixed.ratio(length * fixed.ratio(references, rows), ref_tokens).clamp(max=1)
        by_order = (fixed.join(information) / ngrams.clamp(min=1)).split(1, -1)
        return sum(by_order[1:], by_order[0]) * (_STEEPNESS * ratio.log() ** 2).exp()


def nist(
    preds: Any,
    target: Any,
    *,
    n_gram: int = 5,
    table: NgramTable | None = None,
    reduction: str = "corpus",
    **options: "Unpack[Options]",
) -> Tensor:
    """NIST, equal to mteval-v13a's with its `-c`; pass `lowercase=True` for that script's default.

    Args:
        preds: `[B, L]` token ids, or a list of rows or strings. An empty one scores 0.
        target: The same, with one or several references for each prediction.
        n_gram: The highest order.
        table: Frozen counts for the information weights. Without it they come from `target`.
        reduction: `corpus` for one score, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> nist(["a b c d"], [["a b x y", "u v c d"]], n_gram=1)
        tensor(3.)
    """
    return evaluate_text(nist, NistScorer, (n_gram, table), preds, target, options, reduction)
