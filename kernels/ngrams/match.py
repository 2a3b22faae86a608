"""N-gram matching on sorted keys. One program serves one prediction and one order.

In a sorted row, an n-gram's *rank* says which of its occurrences a key is. Occurrence `rank` is a
clipped match if the other row holds more than `rank` of that n-gram.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams, hash_ngrams, ngrams_of
from tgmetrics_gpu.kernels.runtime.launch import Rows, is_nvidia, kernel, launch_options

_LAST_KEY = tl.constexpr(constants.LAST_KEY)


@triton.jit
def _sorted_keys(ngrams: Ngrams, BLOCK: tl.constexpr) -> tl.tensor:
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
def _fetch(source: tl.tensor, index: tl.tensor) -> tl.tensor:
    """The block's keys at `index`. An index past its end is safe, and gives some key."""
    return tl.gather(source, tl.minimum(index, source.shape[0] - 1), 0)


@triton.jit
def _count_below(source: tl.tensor, count: tl.tensor, keys: tl.tensor) -> tl.tensor:
    """How many of the source's first `count` keys are below each of `keys`: a bisection with the same steps for all."""
    below = tl.zeros(keys.shape, tl.int32)
    candidates = count + 1
    while candidates > 1:
        half = candidates // 2
        below += tl.where(_fetch(source, below + half - 1) < keys, half, 0)
        candidates -= half
    return below


@kernel
def _match_kernel(
    preds: Rows,
    refs: Rows,
    out_ptr: tl.tensor,
    references: tl.int32,
    first: tl.int32,
    orders: tl.int32,
    per_reference: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row = (tl.program_id(0) // orders).to(tl.int64)
    nth = (tl.program_id(0) % orders).to(tl.int64)
    index = tl.arange(0, BLOCK)

    pred = ngrams_of(preds, row, first + nth)
    keys = _sorted_keys(pred, BLOCK)
    rank = index - _count_below(keys, pred.size, keys)

    hit_any = tl.zeros([BLOCK], tl.int32)
    reference = 0
    while reference < references:
        ref_row = row * references + reference
        ref = ngrams_of(refs, ref_row, pred.order)
        hit = tl.zeros([BLOCK], tl.int32)
        if ref.size > 0:
            ref_keys = _sorted_keys(ref, BLOCK)
            at = _count_below(ref_keys, ref.size, keys) + rank
            hit = ((_fetch(ref_keys, at) == keys) & (at < ref.size) & (index < pred.size)).to(tl.int32)
        if per_reference != 0:
            tl.store(out_ptr + ref_row * orders + nth, tl.sum(hit, 0))
        hit_any = hit_any | hit
        reference += 1
    if per_reference == 0:
        tl.store(out_ptr + row * orders + nth, tl.sum(hit_any, 0))


def match(pairs: Any, first: int, last: int, per_reference: bool, *, block: int) -> Tensor:
    """`match_ngrams`, as `ops/ngrams/match.py` defines it. No row is longer than `block`."""
    (batch, references), orders = pairs.shape, last - first + 1
    out = pairs.preds.tokens.new_empty(batch, references if per_reference else 1, orders)
    # Four keys a thread. AMD's warps are twice as wide, and 16 of them would leave each thread too few registers.
    warps = min(max(block // 128, 1), 16 if is_nvidia() else 8)
    _match_kernel[(batch * orders,)](
        pairs.preds,
        pairs.refs,
        out,
        references,
        first,
        orders,
        per_reference,
        BLOCK=block,
        **launch_options(warps, 128),
    )
    return out
