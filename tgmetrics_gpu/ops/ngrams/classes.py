"""Matching tokens within each class of words, as the Q-score does. `ops/words/classes.py` tags the tokens."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import FUNCTION, LAST_KEY, TAG, TAG_BITS, UNLISTED
from tgmetrics_gpu.ops.ngrams.match import SortedKeys, matcher
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows, zeros


def _match_probe(pairs: Pairs) -> probes.Cases:
    rng = np.random.default_rng(0)
    tags = (torch.from_numpy(rng.choice([*range(FUNCTION + 1), UNLISTED, TAG], len(rows.tokens))) for rows in pairs)
    return [(pairs.with_tokens(*(rows.tokens << TAG_BITS | tag for rows, tag in zip(pairs, tags, strict=True))),)]


@primitive(
    empty=lambda pairs: zeros(pairs.device, *pairs.shape, 3, UNLISTED + 1) if pairs.blank else None,
    **matcher("ngrams.match.match_classes", _match_probe),
)
def match_classes(pairs: Pairs) -> Tensor:
    """`[B, R, 3, 5]` from tagged tokens: the clipped matches, the prediction's tokens and the reference's, by class."""

    def in_order(rows: Rows) -> SortedKeys:
        tokens, size = rows.padded().view(pairs.shape[0], -1, rows.width), rows.lengths.view(pairs.shape[0], -1, 1)
        live = torch.arange(rows.width, device=pairs.device) < size
        return SortedKeys(torch.where(live, tokens, LAST_KEY).sort().values, size)  # LAST_KEY's tag is DROPPED.

    pred, ref = map(in_order, pairs)
    keys = pred.keys.expand(-1, pairs.shape[1], -1)
    rank, _ = pred.ranks()
    matched = keys.masked_fill(rank >= ref.occurrences(keys), LAST_KEY)
    nothing = zeros(pairs.device, *pairs.shape, TAG + 1)
    by_class = [nothing.scatter_add(2, each & TAG, torch.ones_like(each)) for each in (matched, keys, ref.keys)]
    return torch.stack(by_class, 2)[..., : UNLISTED + 1]
