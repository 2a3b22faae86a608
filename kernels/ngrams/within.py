"""`repeated_ngrams`, as `ops/ngrams/within.py` defines it."""

from typing import Any

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hash_match import Jobs, new_jobs, open_job
from tgmetrics_gpu.kernels.ngrams.hash_table import find_owners, inserts_per_warp, new_table
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options


@kernel
def _repeated_kernel(jobs: Jobs, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    job = tl.program_id(0).to(tl.int64)
    while job < jobs.total:
        _row, pred, slots_ptr = open_job(jobs, job)
        table = new_table(slots_ptr, 2 * jobs.preds.width, pred.tokens, pred.size, BLOCK)
        repeats = tl.zeros([BLOCK], tl.int32)
        base = 0
        while base < pred.size:
            at = base + tl.arange(0, BLOCK)
            owner = find_owners(table, pred.tokens, at, at < pred.size, pred.order, True)
            repeats += ((owner != at) & (at < pred.size)).to(tl.int32)  # Of equal n-grams, exactly one owns itself.
            base += BLOCK
        tl.store(out_ptr + job, tl.sum(repeats, 0))
        tl.debug_barrier()  # The next job clears the table.
        job += tl.num_programs(0)


def repeated_ngrams(pairs: Any, order: int, *, block: int) -> Tensor:
    jobs, grid = new_jobs(pairs, order, order, 2 * pairs.preds.width)
    out = pairs.preds.tokens.new_empty(jobs.total)
    _repeated_kernel[grid](jobs, out, BLOCK=block, **launch_options(block // inserts_per_warp(), 128))
    return out
