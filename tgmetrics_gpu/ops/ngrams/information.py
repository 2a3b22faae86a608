"""From tokens to NIST's statistics, and from those to its score.

The statistics are each order's information in fixed point, each order's n-grams, the prediction's length, and the
references' tokens and number.
"""

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY
from tgmetrics_gpu.ops.ngrams.corpus import probe_weights
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.match import HASH_BLOCKS, SortedKeys, hash_block, keys_by_order, sorted_by_order
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, zeros


def _triton(pairs: Pairs, *settings: object) -> Tensor:
    return launcher("ngrams.information.information")(
        pairs.preds[:4], pairs.refs[:4], *settings, block=hash_block(pairs)
    )


def _probe(block: int) -> probes.Cases:
    pairs, weights = probe_weights(block, 2**37)
    return [(pairs, 4, weights, 2**38)]


@primitive(
    empty=lambda pairs, last, *_: zeros(pairs.device, pairs.shape[0], last) if pairs.blank else None,
    triton=_triton,
    key=hash_block,
    probe=_probe,
    sample_keys=HASH_BLOCKS,
    chunked=False,
)
def nist_information(pairs: Pairs, last: int, weights: KeyTable, root: int) -> Tensor:
    """`[B, orders]` up to `last`: over the matches of `match_ngrams` against all references, the weight of each
    n-gram's prefix less its own. `root` is the weight of no tokens. An n-gram has the default weight if its prefix has.
    """
    tokens = pairs.preds.padded().unsqueeze(1)
    position = torch.arange(pairs.preds.width, device=pairs.device)
    prefix_weights, sums = torch.full_like(tokens, root), []
    for (order, keys), ref in zip(keys_by_order(tokens, last), sorted_by_order(pairs.refs, 1, last), strict=True):
        size = (pairs.preds.lengths.view(-1, 1, 1) - order + 1).clamp_(min=0)
        in_order, origin = torch.where(position < size, keys, LAST_KEY).sort()
        rank, valid = SortedKeys(in_order, size).ranks()
        hit = valid & (rank < ref.occurrences(in_order.expand(-1, pairs.shape[1], -1))).any(1, keepdim=True)
        own_weights = weights.look_up(keys)
        sums.append(((prefix_weights - own_weights).gather(2, origin) * hit).sum(2))
        prefix_weights = own_weights
    return torch.cat(sums, 1)
