"""N-gram matching among all the texts of a pool.

A text has the *feature* (g, k) if the n-gram g occurs in it more than k times. The clipped matches of two texts are
then the features that they have in common. Each text's features are found once, and those that no other text has are
dropped.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.ops.ngrams.match import key_in, list_ngrams
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.backends import without_autocast
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.pools import Pools, check_memory, random_pools
from tgmetrics_gpu.ops.runtime.rows import Rows, zeros

# The most entries of the matrix of texts and features that PyTorch holds at once.
_BLOCK = 2**23


class _Features(NamedTuple):
    """Of one order: an entry for each feature of each text, if another text of its pool has that too."""

    texts: Tensor
    """The index of the text, among the T of each pool in turn."""
    columns: Tensor
    """The feature's number in its pool, from 0."""


def _shared_features(rows: Rows, first: int, last: int) -> Iterator[_Features]:
    """For each order, from `[S, T]` texts."""
    for keys, texts in list_ngrams(rows, first, last):
        in_text, by_text = key_in(texts, keys).sort()
        ranks = torch.arange(len(keys), device=keys.device) - torch.searchsorted(in_text, in_text)
        texts, features = texts[by_text], key_in(ranks, keys[by_text])
        pools = texts // rows.lengths.shape[1]
        _, numbers, holders = key_in(pools, features).unique(return_inverse=True, return_counts=True)
        shared = holders[numbers] > 1
        pools = pools[shared]
        by_pool, columns = (pools * len(holders) + numbers[shared]).unique(return_inverse=True)
        yield _Features(texts[shared], columns - torch.searchsorted(by_pool, pools * len(holders)))


def _on_triton(pools: Pools, first: int, last: int) -> Tensor:
    check_memory(pools.shape, launcher("ngrams.pools.scratch_bytes")(pools, last - first + 1, with_masks=True))
    return launcher("ngrams.pools.match_all_pairs")(pools, first, last)


def _probe(_: None) -> probes.Cases:
    # Over 64 candidates take several tiles, and over 64 tokens several blocks.
    return [(random_pools(66, 70, 3), 1, 1), (random_pools(4, 150), 2, 3)]


@primitive(
    empty=lambda pools, first, last: pools.zeros(last - first + 1) if pools.blank else None,
    triton=_on_triton,
    probe=_probe,
)
def match_all_pairs(pools: Pools, first: int, last: int) -> Tensor:
    """The clipped matches of each candidate with each reference: int32 `[orders, S, K, R]`, from `first` to `last`.

    They are the product of two 0/1 matrices of texts and features, which float32 holds exactly.
    """
    (sources, candidates, references), out = pools.shape, pools.zeros(last - first + 1)
    size = sum(rows.lengths.shape[1] for rows in pools.sides)
    step = max(_BLOCK // (sources * size), 1)
    for matches, (texts, columns) in zip(out, _shared_features(pools.joined(), first, last), strict=True):
        count = int(columns.max()) + 1 if len(columns) else 0
        for base in range(0, count, step):
            chosen = (columns >= base) & (columns < base + step)
            matrix = texts.new_zeros(sources, size, min(step, count - base), dtype=torch.float32)
            matrix.flatten(0, 1)[texts[chosen], columns[chosen] - base] = 1
            with without_autocast(pools.device):
                matches += (matrix[:, :candidates] @ matrix[:, -references:].mT).int()
    if pools.separate is None:  # A text matches itself in the features that were dropped, too.
        for order, matches in enumerate(out, first):
            matches.diagonal(0, 1, 2).copy_((pools.candidates.lengths - order + 1).clamp_(min=0))
    return out


def _others_on_triton(texts: Rows, last: int) -> Tensor:
    check_memory(texts.lengths.shape, launcher("ngrams.pools.scratch_bytes")(Pools(texts), last, with_masks=False))
    return launcher("ngrams.pools.match_others")(Pools(texts), last)


@primitive(
    empty=lambda texts, last: zeros(texts.device, *texts.lengths.shape, last) if Pools(texts).blank else None,
    triton=_others_on_triton,
    probe=lambda _: [(random_pools(4, 150).candidates, 2)],
)
def match_others(texts: Rows, last: int) -> Tensor:
    """`[S, K, orders]`: each text's matches, with each n-gram clipped by its largest count in any other of its pool.

    `texts` are like a side of `Pools`, and the orders run from 1 to `last`.
    """
    counts = [torch.bincount(each.texts, minlength=texts.lengths.numel()) for each in _shared_features(texts, 1, last)]
    return torch.stack(counts, 1).view(*texts.lengths.shape, last)
