"""A row's n-gram keys, sorted in registers, and searches in a sorted block."""

import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams, hash_ngrams

_LAST_KEY = tl.constexpr(constants.LAST_KEY)


@triton.jit
def sorted_keys(ngrams: Ngrams, BLOCK: tl.constexpr) -> tl.tensor:
    """The n-grams' keys in ascending order, padded with LAST_KEY."""
    position = tl.arange(0, BLOCK)
    keys = hash_ngrams(ngrams.tokens, position, position < ngrams.size, tl.where(ngrams.size > 0, ngrams.order, 0))
    keys = tl.where(position < ngrams.size, keys, _LAST_KEY)
    if BLOCK > 32:
        # Renumber the keys so that a thread's four are neighbours: the sorting network compares
        # neighbours most often, and then does so without leaving the thread.
        keys = tl.reshape(tl.trans(tl.reshape(keys, [4, BLOCK // 4])), [BLOCK])
    return tl.sort(keys)


@triton.jit
def fetch(source: tl.tensor, index: tl.tensor) -> tl.tensor:
    """The block's keys at `index`. An index past its end is safe, and gives some key."""
    return tl.gather(source, tl.minimum(index, source.shape[0] - 1), 0)


@triton.jit
def count_below(source: tl.tensor, count: tl.tensor, keys: tl.tensor) -> tl.tensor:
    """How many of the source's first `count` keys are below each of `keys`: a bisection with the same steps for all."""
    below = tl.zeros(keys.shape, tl.int32)
    candidates = count + 1
    while candidates > 1:
        half = candidates // 2
        below += tl.where(fetch(source, below + half - 1) < keys, half, 0)
        candidates -= half
    return below
