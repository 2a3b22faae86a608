"""N-gram matching on sorted keys. One program serves one prediction and one order.

In a sorted row, an n-gram's *rank* says which of its occurrences a key is. Occurrence `rank` is a
clipped match if the other row holds more than `rank` of that n-gram.
"""

from typing import Any

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hashing import ngrams_of
from tgmetrics_gpu.kernels.ngrams.sorted_keys import count_below, fetch, sorted_keys
from tgmetrics_gpu.kernels.runtime.launch import Rows, is_nvidia, kernel, launch_options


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
    keys = sorted_keys(pred, BLOCK)
    rank = index - count_below(keys, pred.size, keys)

    hit_any = tl.zeros([BLOCK], tl.int32)
    reference = 0
    while reference < references:
        ref_row = row * references + reference
        ref = ngrams_of(refs, ref_row, pred.order)
        hit = tl.zeros([BLOCK], tl.int32)
        if ref.size > 0:
            ref_keys = sorted_keys(ref, BLOCK)
            at = count_below(ref_keys, ref.size, keys) + rank
            hit = ((fetch(ref_keys, at) == keys) & (at < ref.size) & (index < pred.size)).to(tl.int32)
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
