"""N-gram matching by a hash table in memory, for long rows and for those whose lengths the host does not know.

A sort in registers must be sized for the longest row that could occur. This takes time in proportion to each row's
real length. A *job* is one prediction and one order, and a program takes one job after another.
"""

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hash_table import count_by_owner, fill, inserts_per_warp, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import count_ngrams
from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options, new_scratch

SCRATCH_PER_TOKEN = tl.constexpr(5)


@triton.jit
def open_prediction(
    scratch_ptr: tl.tensor,
    width: tl.tensor,
    pred_ptr: tl.tensor,
    count: tl.tensor,
    order: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """The table of a prediction's `count` n-grams, in `SCRATCH_PER_TOKEN * width` int32s of scratch.

    That begins with three counts for each owner: in the prediction, in the current reference, and the best clipped one.
    """
    fill(scratch_ptr, 3 * count, 0, BLOCK)
    table = new_table(scratch_ptr + 3 * count, 2 * width, pred_ptr, count, BLOCK)
    count_by_owner(table, pred_ptr, count, order, scratch_ptr, True, BLOCK)
    return table


@triton.jit
def match_reference(
    scratch_ptr: tl.tensor,
    table: tl.tuple,
    count: tl.tensor,
    ref_ptr: tl.tensor,
    ref_count: tl.tensor,
    order: tl.tensor,
    per_reference: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The clipped matches with this reference or, unless `per_reference`, with all so far. Ends with a barrier."""
    in_ref_ptr, best_ptr = scratch_ptr + count, scratch_ptr + 2 * count
    count_by_owner(table, ref_ptr, tl.where(count > 0, ref_count, 0), order, in_ref_ptr, False, BLOCK)
    hits = tl.zeros([BLOCK], tl.int32)
    base = 0
    while base < count:
        at = base + tl.arange(0, BLOCK)
        in_pred = tl.load(scratch_ptr + at, mask=at < count, other=0)
        clipped = tl.minimum(in_pred, tl.load(in_ref_ptr + at, mask=at < count, other=0))
        best = tl.maximum(clipped, tl.load(best_ptr + at, mask=at < count, other=0))
        hits += tl.where(per_reference != 0, clipped, best)
        tl.debug_barrier()
        tl.store(in_ref_ptr + at, 0, mask=at < count)
        tl.store(best_ptr + at, best, mask=at < count)
        base += BLOCK
    tl.debug_barrier()
    return tl.sum(hits, 0)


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
    jobs: tl.int64,
    references: tl.int32,
    first: tl.int32,
    orders: tl.int32,
    per_reference: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    job = tl.program_id(0).to(tl.int64)
    scratch_ptr += job * SCRATCH_PER_TOKEN * pred_width
    while job < jobs:
        row, nth = job // orders, (job % orders).to(tl.int32)
        order = first + nth
        count = count_ngrams(pred_lengths_ptr, row, order)
        table = open_prediction(scratch_ptr, pred_width, pred_ptr + tl.load(pred_starts_ptr + row), count, order, BLOCK)
        reference = 0
        while reference < references:
            pair = row * references + reference
            text_ptr, ref_count = ref_ptr + tl.load(ref_starts_ptr + pair), count_ngrams(ref_lengths_ptr, pair, order)
            hits = match_reference(scratch_ptr, table, count, text_ptr, ref_count, order, per_reference, BLOCK)
            reference += 1
            index = tl.where(per_reference != 0, pair, row) * orders + nth
            tl.store(out_ptr + index, hits, mask=(per_reference != 0) | (reference == references))
        job += tl.num_programs(0)


def match(preds: Rows, refs: Rows, *, first: int, orders: int, per_reference: bool, block: int) -> Tensor:
    """Clipped matches `[B, R, orders]`, or `[B, 1, orders]` against each n-gram's best reference."""
    (tokens, _, _, width), (rows, references) = preds, refs[2].shape
    scratch, programs = new_scratch(tokens, rows * orders, SCRATCH_PER_TOKEN.value * width)
    out = tokens.new_empty(rows, references if per_reference else 1, orders)
    _hash_match_kernel[(programs,)](
        *(*preds, *refs[:3], scratch, out, rows * orders, references, first, orders, int(per_reference)),
        BLOCK=block,
        **launch_options(block // inserts_per_warp(), 128),
    )
    return out
