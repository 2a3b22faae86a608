"""Repeated n-grams, as `ops/ngrams/within.py` defines them. A program takes one prediction after another."""

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hash_table import find_owners, inserts_per_warp, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import count_ngrams
from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options, new_scratch


@kernel
def _repetition_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.int64,
    slots: tl.int32,
    order: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    scratch_ptr += row * slots
    while row < rows:
        tokens_ptr, count = pred_ptr + tl.load(pred_starts_ptr + row), count_ngrams(pred_lengths_ptr, row, order)
        table = new_table(scratch_ptr, slots, tokens_ptr, count, BLOCK)
        repeats = tl.zeros([BLOCK], tl.int32)
        base = 0
        while base < count:
            at = base + tl.arange(0, BLOCK)
            # Of equal n-grams, exactly one owns itself.
            repeats += ((find_owners(table, tokens_ptr, at, at < count, order, True) != at) & (at < count)).to(tl.int32)
            base += BLOCK
        tl.store(out_ptr + row, tl.sum(repeats, 0))
        tl.debug_barrier()  # The next row clears the table.
        row += tl.num_programs(0)


def repeats(preds: Rows, *, order: int, block: int) -> Tensor:
    """`[B]`."""
    (tokens, starts, lengths, width), rows = preds, preds[2].shape[0]
    scratch, programs = new_scratch(tokens, rows, 2 * width)
    out, options = tokens.new_empty(rows), launch_options(block // inserts_per_warp(), 128)
    _repetition_kernel[(programs,)](
        tokens, starts, lengths, scratch, out, rows, 2 * width, order, BLOCK=block, **options
    )
    return out
