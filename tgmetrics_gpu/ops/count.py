"""Counting a corpus's n-grams."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.dispatch import primitive
from tgmetrics_gpu.ops.ngrams import keys_by_order
from tgmetrics_gpu.ops.rows import Rows, zeros


class NgramCounts(NamedTuple):
    """The distinct n-grams of a corpus, of all orders, sorted by key."""

    keys: Tensor
    documents: Tensor
    """The rows that have the n-gram in any reference."""
    occurrences: Tensor


def _empty(refs: Rows, last: int) -> NgramCounts | None:
    return None if refs.width and refs.lengths.numel() else NgramCounts(*zeros(refs.device, 3, 0))


@primitive(empty=_empty, probe=lambda _: [(probes.random_pairs(128).refs, 3)])
def count_ngrams(refs: Rows, last: int) -> NgramCounts:
    """Count the n-grams of `[B, R]` references, for the orders from 1 to `last`. Reads sizes back."""
    refs = refs.compact()
    row = torch.repeat_interleave(refs.lengths.flatten(), output_size=refs.tokens.numel())
    left = (refs.starts + refs.lengths).flatten()[row] - torch.arange(len(row), device=row.device)
    document = row // refs.lengths.shape[1]
    found = [(keys[left >= order], document[left >= order]) for order, keys in keys_by_order(refs.tokens, last)]

    keys, by_key = torch.cat([keys for keys, _ in found]).sort(stable=True)
    document = torch.cat([document for _, document in found])[by_key]
    distinct, run, occurrences = keys.unique_consecutive(return_inverse=True, return_counts=True)
    fresh = torch.ones_like(keys)
    fresh[1:] = (keys[1:] != keys[:-1]) | (document[1:] != document[:-1])
    return NgramCounts(distinct, torch.zeros_like(distinct).index_add_(0, run, fresh), occurrences)
