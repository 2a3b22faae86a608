"""`match_information`, as `ops/ngrams/information.py` defines it: the hash matcher, and a weight for each match."""

from typing import Any

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hash_match import Jobs, match_reference, new_jobs, open_prediction
from tgmetrics_gpu.kernels.ngrams.hashing import hash_ngrams, ngrams_of
from tgmetrics_gpu.kernels.ngrams.key_table import KeyTable, look_up
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options


@kernel
def _information_kernel(jobs: Jobs, weights: KeyTable, root: tl.int64, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    job = tl.program_id(0).to(tl.int64)
    while job < jobs.total:
        pred = open_prediction(jobs, job, BLOCK)
        tokens_ptr, size, order = pred.ngrams
        pair = pred.row * jobs.references
        while pair < (pred.row + 1) * jobs.references:
            ref = ngrams_of(jobs.refs, pair, order)
            if ref.size > 0:
                match_reference(pred, ref, 0, BLOCK)
            pair += 1

        information = tl.zeros([BLOCK], tl.int64)
        base = 0
        while base < size:
            at = base + tl.arange(0, BLOCK)
            hits = tl.load(pred.hits + at, mask=at < size, other=0)
            prefix = look_up(weights, hash_ngrams(tokens_ptr, at, hits > 0, order - 1), tl.minimum(hits, order - 1) > 0)
            own = look_up(weights, hash_ngrams(tokens_ptr, at, hits > 0, order), hits > 0)
            information += hits * (tl.where(order > 1, prefix, root) - own)
            base += BLOCK
        tl.store(out_ptr + job, tl.sum(information, 0))
        tl.debug_barrier()  # The next job overwrites the counts.
        job += tl.num_programs(0)


def match_information(pairs: Any, last: int, weights: KeyTable, root: int, *, block: int) -> Tensor:
    (jobs, grid), out = new_jobs(pairs, 1, last), pairs.preds.tokens.new_empty(pairs.shape[0], last)
    _information_kernel[grid](jobs, weights, root, out, BLOCK=block, **launch_options(block // 64, 128))
    return out
