"""The information in a prediction's matching n-grams, as NIST weighs them."""

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY
from tgmetrics_gpu.ops.ngrams.corpus import probe_weights
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.match import SortedKeys, hash_kernel, keys_by_order, sorted_by_order
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, zeros


def _probe(block: int) -> probes.Cases:
    pairs, weights = probe_weights(block, 2**37)
    return [(pairs, 4, weights, 2**38)]


@primitive(
    empty=lambda pairs, last, *_: zeros(pairs.device, pairs.shape[0], last) if pairs.blank else None,
    probe=_probe,
    chunked=False,
    **hash_kernel("ngrams.information.match_information"),
)
def match_information(pairs: Pairs, last: int, weights: KeyTable, root: int) -> Tensor:
    """`[B, orders]` up to `last`: the summed information of the matches of `match_ngrams` against all references.

    An n-gram's information is the weight of its prefix (all but its last token) less its own weight. The empty prefix
    weighs `root`. If a prefix has the default weight, then the n-gram must have it too.
    """
    tokens = pairs.preds.padded().unsqueeze(1)
    position = torch.arange(pairs.preds.width, device=pairs.device)
    prefix_weights, sums = torch.full_like(tokens, root), []
    for (order, keys), ref in zip(keys_by_order(tokens, last), sorted_by_order(pairs.refs, 1, last), strict=True):
        size = (pairs.preds.lengths.view(-1, 1, 1) - order + 1).clamp_(min=0)
        in_order, origin = torch.where(position < size, keys, LAST_KEY).sort()
        hit = SortedKeys(in_order, size).hits(ref).any(1, keepdim=True)
        own_weights = weights.look_up(keys)
        sums.append(((prefix_weights - own_weights).gather(2, origin) * hit).sum(2))
        prefix_weights = own_weights
    return torch.cat(sums, 1)
