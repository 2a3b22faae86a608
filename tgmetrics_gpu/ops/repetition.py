"""How much of a text repeats itself."""

from torch import Tensor

from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.ngrams import HASH_BLOCKS, hash_block, sorted_by_order
from tgmetrics_gpu.ops.per_pair import PairSpec, quantized_share
from tgmetrics_gpu.ops.rows import Pairs, zeros


def _triton(pairs: Pairs, order: int) -> Tensor:
    out = launcher("repetition.share")(pairs.preds[:4], order=order, block=hash_block(pairs))
    return out.expand(*pairs.shape, 1).contiguous()


def _probe(block: int) -> probes.Cases:
    pairs = Pairs(*(rows._replace(usual_width=block) for rows in probes.random_pairs(block + 30)))
    return [(pairs, 1), (pairs, 4)]


@primitive(
    empty=lambda pairs, _: None if pairs.shape[0] and pairs.preds.width else zeros(pairs.device, *pairs.shape, 1),
    triton=_triton,
    key=hash_block,
    probe=_probe,
    sample_keys=HASH_BLOCKS,
)
def repeated_share(pairs: Pairs, order: int) -> Tensor:
    """`[B, R, 1]`, quantized: the share of a prediction's n-grams that repeat an earlier one, for any reference."""
    (keys,) = sorted_by_order(pairs.preds, order, order)
    rank, valid = keys.ranks()
    return quantized_share((valid & (rank > 0)).sum(2, keepdim=True), keys.size).repeat(1, pairs.shape[1], 1)


REPETITION = PairSpec("repetition", repeated_share, 1, real=True, order=3)
