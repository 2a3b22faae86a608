"""N-gram matching on sorted keys. One program serves one prediction and one order.

In a sorted row, an n-gram's *rank* says which of its occurrences a key is. Occurrence `rank` is a
clipped match if the other row holds more than `rank` of that n-gram.
"""

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hashing import count_ngrams
from tgmetrics_gpu.kernels.ngrams.sorted_keys import count_below, fetch, sorted_keys
from tgmetrics_gpu.kernels.runtime.launch import Rows, is_nvidia, kernel, launch_options


@kernel
def _match_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    out_ptr: tl.tensor,
    references: tl.int32,
    first: tl.int32,
    orders: tl.int32,
    per_reference: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row = (tl.program_id(0) // orders).to(tl.int64)
    nth = (tl.program_id(0) % orders).to(tl.int64)
    order = first + nth
    index = tl.arange(0, BLOCK)

    count = count_ngrams(pred_lengths_ptr, row, order)
    keys = sorted_keys(pred_ptr + tl.load(pred_starts_ptr + row), count, order, BLOCK)
    rank = index - count_below(keys, count, keys, False)

    hit_any = tl.zeros([BLOCK], tl.int32)
    reference = 0
    while reference < references:
        ref_row = row * references + reference
        ref_count = count_ngrams(ref_lengths_ptr, ref_row, order)
        hit = tl.zeros([BLOCK], tl.int32)
        if ref_count > 0:
            ref_keys = sorted_keys(ref_ptr + tl.load(ref_starts_ptr + ref_row), ref_count, order, BLOCK)
            at = count_below(ref_keys, ref_count, keys, False) + rank
            hit = ((fetch(ref_keys, at) == keys) & (at < ref_count) & (index < count)).to(tl.int32)
        if per_reference != 0:
            tl.store(out_ptr + ref_row * orders + nth, tl.sum(hit, 0))
        hit_any = hit_any | hit
        reference += 1
    if per_reference == 0:
        tl.store(out_ptr + row * orders + nth, tl.sum(hit_any, 0))


def match(preds: Rows, refs: Rows, *, first: int, orders: int, per_reference: bool, block: int) -> Tensor:
    """Clipped matches `[B, R, orders]`, or `[B, 1, orders]` against each n-gram's best reference.

    No row is longer than `block`.
    """
    batch, references = refs[2].shape
    out = preds[0].new_empty(batch, references if per_reference else 1, orders)
    # Four keys a thread. AMD's warps are twice as wide, and 16 of them would leave each thread too few registers.
    warps = min(max(block // 128, 1), 16 if is_nvidia() else 8)
    _match_kernel[(batch * orders,)](
        *(*preds[:3], *refs[:3], out, references, first, orders, int(per_reference)),
        BLOCK=block,
        **launch_options(warps, 128),
    )
    return out
