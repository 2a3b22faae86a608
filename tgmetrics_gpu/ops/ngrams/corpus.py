"""Counting a corpus's n-grams."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.ngrams.match import list_ngrams
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Rows, zeros


class NgramCounts(NamedTuple):
    """The distinct n-grams of a corpus, of all orders, sorted by key."""

    keys: Tensor
    documents: Tensor
    """The rows that have the n-gram in any reference."""
    occurrences: Tensor

    def repeats(self, by_document: bool) -> "Repeats":
        counts = self.documents if by_document else self.occurrences
        repeated = (counts > 1).nonzero()[:, 0]
        return Repeats(self.keys[repeated], counts[repeated], True)


def total_ngrams(lengths: np.ndarray, last: int) -> int:
    """How many n-grams texts of these lengths have, over the orders from 1 to `last`."""
    orders = np.minimum(lengths, last)
    return int((orders * lengths - orders * (orders - 1) // 2).sum())


def _empty(refs: Rows, last: int) -> NgramCounts | None:
    return None if refs.width and refs.lengths.numel() else NgramCounts(*zeros(refs.device, 3, 0))


def _count(texts: Rows, documents: Tensor, last: int) -> NgramCounts:
    keys, text = map(torch.cat, zip(*list_ngrams(texts, 1, last), strict=True))
    keys, by_key = keys.sort(stable=True)
    document = documents[text[by_key]]
    distinct, run, occurrences = keys.unique_consecutive(return_inverse=True, return_counts=True)
    fresh = torch.ones_like(keys)
    fresh[1:] = (keys[1:] != keys[:-1]) | (document[1:] != document[:-1])
    return NgramCounts(distinct, torch.zeros_like(distinct).index_add_(0, run, fresh), occurrences)


@primitive(empty=_empty, probe=lambda _: [(probes.random_pairs(128).refs, 3)])
def count_ngrams(refs: Rows, last: int) -> NgramCounts:
    """Count the n-grams of `[B, R]` references, for the orders from 1 to `last`. Reads sizes back."""
    return _count(refs, torch.arange(refs.lengths.numel(), device=refs.device) // refs.lengths.shape[1], last)


class Repeats(NamedTuple):
    """The n-grams that a corpus has more than once, and their counts."""

    keys: Tensor
    counts: Tensor
    is_sorted: bool = False
    """If not, they are in any order, and among them are entries with a count of 0 or 1."""

    def sorted(self) -> "Repeats":
        """The repeated n-grams alone, by key. May read their number back."""
        if self.is_sorted:
            return self
        repeated = (self.counts > 1).nonzero()[:, 0]
        keys, order = self.keys[repeated].sort()
        return Repeats(keys, self.counts[repeated[order]], True)

    def tolist(self) -> list:
        repeats = self.sorted()
        return [repeats.keys.tolist(), repeats.counts.tolist()]


def _no_repeats(texts: Rows, *_: object) -> Repeats | None:
    return None if texts.width and texts.lengths.numel() else Repeats(*zeros(texts.device, 2, 0))


def _repeats_on_triton(texts: Rows, documents: Tensor, last: int, by_document: bool) -> Repeats:
    assert texts.bounds is not None
    last = min(last, texts.width)
    ngrams = total_ngrams(texts.bounds, last)
    return Repeats(*launcher("ngrams.corpus.count")(texts, documents, last, by_document, ngrams))


def _repeats_probe(_: None) -> probes.Cases:
    lengths = [158, 3, 0, 40, 1, 70]
    texts = probes.random_rows(np.random.default_rng(0), lengths, 2)._replace(bounds=np.array(lengths))
    # The token -SEED has the key 0. It is followed by a 5, since a 0 would give that bigram the key 0 too.
    texts.tokens[1:-1:50], texts.tokens[2::50] = -SEED, 5
    return [(texts, torch.tensor([0, 0, 1, 2, 2, 7]), 3, by_document) for by_document in (False, True)]


@primitive(empty=_no_repeats, triton=_repeats_on_triton, probe=_repeats_probe)
def count_repeats(texts: Rows, documents: Tensor, last: int, by_document: bool) -> Repeats:
    """The n-grams up to order `last` that occur more than once or, if `by_document`, in more than one document.

    The `[T]` texts must have `bounds`. `documents` numbers each text's document, in ascending order.
    """
    return _count(texts, documents, last).repeats(by_document)
