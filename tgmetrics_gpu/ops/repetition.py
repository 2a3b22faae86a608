"""How much of a text repeats itself."""

from torch import Tensor

from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.ngrams import HASH_BLOCKS, hash_block, sorted_by_order
from tgmetrics_gpu.ops.per_pair import PairSpec, as_references, quantized_share
from tgmetrics_gpu.ops.rows import Pairs, zeros


def _triton(pairs: Pairs, order: int) -> Tensor:
    return launcher("repetition.share")(pairs.preds[:4], order=order, block=hash_block(pairs))


def _probe(block: int) -> probes.Cases:
    preds = probes.random_pairs(block + 30).preds._replace(usual_width=block)
    return [(Pairs(preds, as_references(preds)), order) for order in (1, 4)]


@primitive(
    empty=lambda pairs, _: zeros(pairs.device, *pairs.shape, 1) if pairs.blank else None,
    triton=_triton,
    key=hash_block,
    probe=_probe,
    sample_keys=HASH_BLOCKS,
)
def repeated_share(pairs: Pairs, order: int) -> Tensor:
    """`[B, 1, 1]`, quantized: the share of a prediction's n-grams that repeat an earlier one. R must be 1."""
    (keys,) = sorted_by_order(pairs.preds, order, order)
    rank, valid = keys.ranks()
    return quantized_share((valid & (rank > 0)).sum(2, keepdim=True), keys.size)


REPETITION = PairSpec("repetition", repeated_share, 1, real=True, order=3)
