"""NIST (Doddington 2002), as mteval-v13a computes it."""

import math
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, NgramTable, TableScorer, evaluate_function, register
from tgmetrics_gpu.inputs import Batch, InputOptions, Texts, WordRule
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.key_table import KeyTable
from tgmetrics_gpu.ops.rows import Pairs, Rows

# The length penalty is one half where the output has two thirds of the references' length.
_STEEPNESS = math.log(0.5) / math.log(1.5) ** 2


class NistOptions(TypedDict, total=False):
    n_gram: Annotated[int, Default(5)]
    table: Annotated[NgramTable | None, Default(None)]


class _Arguments(NistOptions, FunctionOptions): ...


def _log_2(counts: Any) -> Tensor:
    # On the host, so that every device has the same integers.
    return fixed.quantize(torch.from_numpy(np.log2(np.array(counts, np.float64, ndmin=1))))


def _log_counts(table: NgramTable) -> KeyTable:
    """An n-gram that the table lacks is taken to occur once."""
    common = (table.counts.occurrences > 1).nonzero()[:, 0]
    logs = _log_2(table.counts.occurrences[common].cpu().numpy()).to(common.device)
    return KeyTable.of(table.counts.keys[common], logs, 0)


@register("nist")
class NistScorer(TableScorer):
    """Statistics: each order's information and n-grams; the length; the references' tokens and number."""

    name, own_options = "nist", NistOptions

    def __init__(self, inputs: InputOptions, own: NistOptions) -> None:
        super().__init__(inputs, WordRule("13a", False), own["n_gram"], own["table"])
        self.size = 3 * self.n_gram + 3

    def own_settings(self) -> dict[str, Any]:
        return {"n_gram": self.n_gram, "table": "references" if self.table is None else self.table.digest}

    def statistics(self, batch: Batch) -> Tensor:
        assert self.table is not None
        return self._measure(batch.pairs, self.table.derived(_log_counts, batch.pairs.device), self.table.tokens)

    def corpus_statistics(self, pairs: Pairs, corpus: Rows) -> Tensor:
        table = NgramTable.of_rows(corpus, self.n_gram, self.backend)
        return self._measure(pairs, _log_counts(table), table.tokens)

    def _measure(self, pairs: Pairs, logs: KeyTable, tokens: int) -> Tensor:
        information = ops.inform_ngrams(self.backend, pairs, self.n_gram, logs, int(_log_2(max(tokens, 1))))
        length, refs = pairs.preds.lengths.unsqueeze(1), pairs.refs.lengths
        ngrams = (length - torch.arange(self.n_gram, device=pairs.device)).clamp_(min=0)
        return torch.cat([fixed.split(information), ngrams, length, torch.stack([refs, refs > 0], 2).sum(1)], 1)

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        information, ngrams, length, ref_tokens, references = sums.split([2 * self.n_gram, self.n_gram, 1, 1, 1], -1)
        ratio = fixed.ratio(length * fixed.ratio(references, rows), ref_tokens).clamp(max=1)
        by_order = (fixed.join(information) / ngrams.clamp(min=1)).split(1, -1)
        return sum(by_order[1:], by_order[0]) * (_STEEPNESS * ratio.log() ** 2).exp()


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
