"""How much of a text repeats itself."""

from torch import Tensor

from tgmetrics_gpu.ops.ngrams.match import matcher, sorted_by_order
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, zeros


@primitive(
    empty=lambda pairs, _: zeros(pairs.device, pairs.shape[0]) if pairs.blank else None,
    **matcher("ngrams.match.repeated_ngrams", lambda pairs: [(Pairs.of_one_side(pairs.preds), n) for n in (1, 4)]),
)
def repeated_ngrams(pairs: Pairs, order: int) -> Tensor:
    """`[B]`: how many of a prediction's n-grams repeat an earlier one. The references are not read."""
    (keys,) = sorted_by_order(pairs.preds, order, order)
    rank, valid = keys.ranks()
    return (valid & (rank > 0)).sum((1, 2))
