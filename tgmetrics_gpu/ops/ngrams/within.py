"""How much of a text repeats itself."""

from torch import Tensor

from tgmetrics_gpu.ops.ngrams.match import hash_kernel, sorted_by_order
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, zeros


def _probe(block: int) -> probes.Cases:
    preds = probes.random_pairs(block + 30).preds._replace(usual_width=block)
    return [(Pairs.of_one_side(preds), order) for order in (1, 4)]


@primitive(
    empty=lambda pairs, _: zeros(pairs.device, pairs.shape[0]) if pairs.blank else None,
    probe=_probe,
    **hash_kernel("ngrams.within.repeated_ngrams"),
)
def repeated_ngrams(pairs: Pairs, order: int) -> Tensor:
    """`[B]`: how many of a prediction's n-grams repeat an earlier one. The references are not read."""
    (keys,) = sorted_by_order(pairs.preds, order, order)
    rank, valid = keys.ranks()
    return (valid & (rank > 0)).sum((1, 2))
