"""N-gram matching by a hash table in memory, for rows whose lengths the host does not know.

A sort in registers must be sized for the longest row that could occur. This takes time in proportion to each row's
real length. One program serves one prediction, for one order at a time.
"""

import torch
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.common import Rows, kernel, launch_options
from tgmetrics_gpu.kernels.hash_table import count_by_owner, fill, new_table
from tgmetrics_gpu.kernels.hashing import count_ngrams

# Orders run side by side, each with its own scratch, while all of it covers at most this many positions.
_PARALLEL_POSITIONS = 2**21


@kernel
def _hash_match_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    out_ptr: tl.tensor,
    references: tl.int32,
    first: tl.int32,
    orders: tl.int32,
    per_reference: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row, nth = tl.program_id(0).to(tl.int64), tl.program_id(1)
    pred_ptr += tl.load(pred_starts_ptr + row)
    # For each owner: its count in the prediction, in this reference, and its best clipped count. Then the slots.
    in_pred_ptr = scratch_ptr + (row * tl.num_programs(1) + nth) * 5 * pred_width
    while nth < orders:
        order = first + nth
        count = count_ngrams(pred_lengths_ptr, row, order)
        in_ref_ptr, best_ptr, slots_ptr = in_pred_ptr + count, in_pred_ptr + 2 * count, in_pred_ptr + 3 * count
        fill(in_pred_ptr, 3 * count, 0, BLOCK)
        table = new_table(slots_ptr, 2 * pred_width, pred_ptr, count, BLOCK)
        count_by_owner(table, pred_ptr, count, order, in_pred_ptr, True, BLOCK)

        reference = 0
        while reference < references:
            pair = row * references + reference
            ref_count = tl.where(count > 0, count_ngrams(ref_lengths_ptr, pair, order), 0)
            count_by_owner(table, ref_ptr + tl.load(ref_starts_ptr + pair), ref_count, order, in_ref_ptr, False, BLOCK)
            hits = tl.zeros([BLOCK], tl.int32)
            base = 0
            while base < count:
                at = base + tl.arange(0, BLOCK)
                in_pred = tl.load(in_pred_ptr + at, mask=at < count, other=0)
                clipped = tl.minimum(in_pred, tl.load(in_ref_ptr + at, mask=at < count, other=0))
                best = tl.maximum(clipped, tl.load(best_ptr + at, mask=at < count, other=0))
                hits += tl.where(per_reference != 0, clipped, best)
                tl.debug_barrier()
                tl.store(in_ref_ptr + at, 0, mask=at < count)
                tl.store(best_ptr + at, best, mask=at < count)
                base += BLOCK
            tl.debug_barrier()
            reference += 1
            index = tl.where(per_reference != 0, pair, row) * orders + nth
            tl.store(out_ptr + index, tl.sum(hits, 0), mask=(per_reference != 0) | (reference == references))
        nth += tl.num_programs(1)


def match(preds: Rows, refs: Rows, *, first: int, orders: int, per_reference: bool, block: int) -> Tensor:
    """Clipped matches `[B, R, orders]`, or `[B, 1, orders]` against each n-gram's best reference."""
    (tokens, _, _, width), (rows, references) = preds, refs[2].shape
    parallel = min(max(_PARALLEL_POSITIONS // (rows * width), 1), orders)
    scratch = tokens.new_empty(rows * parallel * 5 * width, dtype=torch.int32)
    out = tokens.new_empty(rows, references if per_reference else 1, orders)
    _hash_match_kernel[(rows, parallel)](
        *(*preds, *refs[:3], scratch, out, references, first, orders, int(per_reference)),
        BLOCK=block,
        **launch_options(block // 128, 128),
    )
    return out
