"""From tokens to NIST's statistics, and from those to its score.

The statistics are each order's information in fixed point, each order's n-grams, the prediction's length, and the
references' tokens and number.
"""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY, NIST_STEEPNESS
from tgmetrics_gpu.ops import fixed, probes
from tgmetrics_gpu.ops.count import probe_weights
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams import HASH_BLOCKS, SortedKeys, hash_block, keys_by_order, sorted_by_order
from tgmetrics_gpu.ops.rows import Pairs, zeros
from tgmetrics_gpu.ops.sums import RowsOrNothing, no_rows, only_scored, probe_finish, store_or_add


def _triton(pairs: Pairs, *settings: object) -> Tensor:
    return launcher("nist.information")(pairs.preds[:4], pairs.refs[:4], *settings, block=hash_block(pairs))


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


def _no_statistics(flags: Tensor, information: Tensor, *rest: Tensor) -> RowsOrNothing | None:
    return None if len(flags) else no_rows(flags, 3 * information.shape[1] + 3, rest[-1])


def _finish_probe(_: None) -> probes.Cases:
    rng = np.random.default_rng(0)
    counts = rng.integers(-(2**30), 2**40, (40, 4)), rng.integers(0, 9, 40), rng.integers(0, 3, (40, 3))
    return probe_finish(15, 40, *map(torch.from_numpy, counts))


@primitive(empty=_no_statistics, triton=launcher("nist.finish"), probe=_finish_probe)
def finish_nist(
    flags: Tensor, information: Tensor, lengths: Tensor, ref_lengths: Tensor, sums: Tensor | None
) -> RowsOrNothing:
    """Each row's statistics, from its `information` and the lengths of its texts."""
    ngrams = (lengths.unsqueeze(1) - torch.arange(information.shape[1], device=flags.device)).clamp_(min=0)
    sizes = torch.stack([lengths, ref_lengths.sum(1), ref_lengths.count_nonzero(1)], 1)
    return store_or_add(flags, only_scored(torch.cat([fixed.split(information), ngrams, sizes], 1), flags), sums)


def nist_formula(sums: Tensor, rows: Tensor) -> Tensor:
    """`[..., 1]` in the widest float type, from `[..., size]` statistics that are each summed over `[..., 1]` rows."""
    orders = sums.shape[-1] // 3 - 1
    information, ngrams, length, ref_tokens, references = sums.split([2 * orders, orders, 1, 1, 1], -1)
    ratio = fixed.ratio(length * fixed.ratio(references, rows), ref_tokens).clamp(max=1)
    by_order = (fixed.join(information) / ngrams.clamp(min=1)).split(1, -1)
    return sum(by_order[1:], by_order[0]) * (NIST_STEEPNESS * ratio.log() ** 2).exp()


def _scores_probe(_: None) -> probes.Cases:
    statistics = torch.from_numpy(np.random.default_rng(0).integers(0, [2**15] * 4 + [4, 4, 9, 30, 4], (70, 9)))
    return [(statistics, count) for count in (None, torch.tensor([0]), torch.tensor([2]))]


@primitive(
    empty=lambda statistics, _: None if len(statistics) else statistics.new_empty(1, 0, dtype=torch.float32),
    triton=launcher("nist.scores"),
    probe=_scores_probe,
    tolerance=1e-7,
)
def nist_scores(statistics: Tensor, count: Tensor | None) -> Tensor:
    """float32 `[1, N]` from `[N, size]` statistics: each a row's own, or summed over the `[1]` row `count`."""
    return nist_formula(statistics, statistics.new_ones(1) if count is None else count).float().view(1, -1)
