"""`match_classes`, as `ops/ngrams/classes.py` defines it: the hash matcher, with its counts summed by class."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hash_match import Jobs, match_reference, new_jobs, open_prediction
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams, ngrams_of
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options

_TAG, _CLASSES, _BLOCK = tl.constexpr(constants.TAG), tl.constexpr(constants.UNLISTED + 1), tl.constexpr(128)


@triton.jit
def _write_by_class(out_ptr: tl.tensor, text: Ngrams, counts_ptr: tl.tensor) -> None:
    """Sum the count at each of a text's tokens by the token's class. Without counts, each token counts once."""
    tag = tl.arange(0, _TAG + 1)
    sums = tl.zeros([_TAG + 1, _BLOCK], tl.int32)
    base = 0
    while base < text.size:
        at = base + tl.arange(0, _BLOCK)
        own, count = tl.load(text.tokens + at, mask=at < text.size, other=0) & _TAG, (at < text.size).to(tl.int32)
        if counts_ptr is not None:
            count = tl.load(counts_ptr + at, mask=at < text.size, other=0)
        sums += tl.where(tag[:, None] == own.to(tl.int32)[None, :], count[None, :], 0)
        base += _BLOCK
    tl.store(out_ptr + tag, tl.sum(sums, 1), mask=tag < _CLASSES)


@kernel
def _match_classes_kernel(jobs: Jobs, out_ptr: tl.tensor) -> None:
    job = tl.program_id(0).to(tl.int64)
    while job < jobs.total:
        pred = open_prediction(jobs, job, _BLOCK)
        pair = job * jobs.references
        while pair < (job + 1) * jobs.references:
            ref, counts_ptr = ngrams_of(jobs.refs, pair, 1), out_ptr + pair * 3 * _CLASSES
            match_reference(pred, ref, 1, _BLOCK)
            _write_by_class(counts_ptr, pred.ngrams, pred.hits)
            _write_by_class(counts_ptr + _CLASSES, pred.ngrams, None)
            _write_by_class(counts_ptr + 2 * _CLASSES, ref, None)
            pair += 1
        tl.debug_barrier()  # The next job overwrites the counts.
        job += tl.num_programs(0)


def match_classes(pairs: Any) -> Tensor:
    (jobs, grid), out = new_jobs(pairs, 1, 1), pairs.preds.tokens.new_empty(*pairs.shape, 3, _CLASSES.value)
    _match_classes_kernel[grid](jobs, out, **launch_options(4, 128))
    return out
