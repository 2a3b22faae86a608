"""N-gram matching by a hash table in memory, for long rows and for those whose lengths the host does not know.

A sort in registers must be sized for the longest row that could occur. This takes time in proportion to each row's
real length. The kernels in `classes.py` and `weighted.py` share these steps, and sum the counts differently.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hash_table import HashTable, count_by_owner, fill, inserts_per_warp, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams, ngrams_of
from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options, new_scratch
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_SCRATCH_PER_TOKEN = 5  # The three counts of `Prediction`, and two slots.


class Jobs(NamedTuple):
    """A launch's work. A *job* is one prediction and one order, and a program takes one job after another."""

    preds: Rows
    refs: Rows
    references: tl.int32
    first_order: tl.int32
    orders: tl.int32
    total: tl.int64
    scratch: Pointer
    scratch_size: tl.int64
    """The int32s of each program."""


def new_jobs(pairs: Any, first: int, last: int, scratch_size: int | None = None) -> tuple[Jobs, tuple[int]]:
    """The jobs for the orders from `first` to `last`, and the grid. By default, the scratch fits a `Prediction`."""
    (rows, references), orders = pairs.shape, last - first + 1
    size = scratch_size or _SCRATCH_PER_TOKEN * pairs.preds.width
    scratch, programs = new_scratch(pairs.preds.tokens, rows * orders, size)
    return Jobs(pairs.preds, pairs.refs, references, first, orders, rows * orders, scratch, size), (programs,)


@triton.jit
def open_job(jobs: Jobs, job: tl.tensor) -> tl.tuple:
    """The job's row, its prediction's n-grams, and the program's scratch."""
    row, order = job // jobs.orders, jobs.first_order + (job % jobs.orders).to(tl.int32)
    return row, ngrams_of(jobs.preds, row, order), jobs.scratch + tl.program_id(0).to(tl.int64) * jobs.scratch_size


class Prediction(NamedTuple):
    """A prediction's n-grams in a hash table, with three counts for each owner."""

    row: tl.tensor
    ngrams: Ngrams
    table: HashTable
    in_pred: Pointer
    in_ref: Pointer
    hits: Pointer
    """The clipped count, as `match_reference` leaves it."""


@triton.jit
def open_prediction(jobs: Jobs, job: tl.tensor, BLOCK: tl.constexpr) -> Prediction:
    row, ngrams, scratch_ptr = open_job(jobs, job)
    fill(scratch_ptr, 3 * ngrams.size, 0, BLOCK)
    table = new_table(scratch_ptr + 3 * ngrams.size, 2 * jobs.preds.width, ngrams.tokens, ngrams.size, BLOCK)
    count_by_owner(table, ngrams.tokens, ngrams.size, ngrams.order, scratch_ptr, True, BLOCK)
    return Prediction(row, ngrams, table, scratch_ptr, scratch_ptr + ngrams.size, scratch_ptr + 2 * ngrams.size)


@triton.jit
def match_reference(pred: Prediction, ref: Ngrams, per_reference: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """The clipped matches with this reference or, unless `per_reference`, with all so far. Ends with a barrier."""
    size = pred.ngrams.size
    count_by_owner(pred.table, ref.tokens, tl.where(size > 0, ref.size, 0), ref.order, pred.in_ref, False, BLOCK)
    total = tl.zeros([BLOCK], tl.int32)
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        in_pred = tl.load(pred.in_pred + at, mask=at < size, other=0)
        hits = tl.minimum(in_pred, tl.load(pred.in_ref + at, mask=at < size, other=0))
        hits = tl.where(per_reference != 0, hits, tl.maximum(hits, tl.load(pred.hits + at, mask=at < size, other=0)))
        total += hits
        tl.debug_barrier()
        tl.store(pred.in_ref + at, 0, mask=at < size)
        tl.store(pred.hits + at, hits, mask=at < size)
        base += BLOCK
    tl.debug_barrier()
    return tl.sum(total, 0)


@kernel
def _hash_match_kernel(jobs: Jobs, per_reference: tl.int32, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    job = tl.program_id(0).to(tl.int64)
    while job < jobs.total:
        pred = open_prediction(jobs, job, BLOCK)
        pair, stop = pred.row * jobs.references, (pred.row + 1) * jobs.references
        while pair < stop:
            hits = match_reference(pred, ngrams_of(jobs.refs, pair, pred.ngrams.order), per_reference, BLOCK)
            index = tl.where(per_reference != 0, pair, pred.row) * jobs.orders + pred.ngrams.order - jobs.first_order
            pair += 1
            tl.store(out_ptr + index, hits, mask=(per_reference != 0) | (pair == stop))
        job += tl.num_programs(0)


def match(pairs: Any, first: int, last: int, per_reference: bool, *, block: int) -> Tensor:
    """`match_ngrams`, as `ops/ngrams/match.py` defines it."""
    jobs, grid = new_jobs(pairs, first, last)
    out = pairs.preds.tokens.new_empty(pairs.shape[0], jobs.references if per_reference else 1, jobs.orders)
    _hash_match_kernel[grid](jobs, per_reference, out, BLOCK=block, **launch_options(block // inserts_per_warp(), 128))
    return out


@kernel
def _equality_kernel(jobs: Jobs, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    job = tl.program_id(0).to(tl.int64)
    while job < jobs.total:
        pred = open_prediction(jobs, job, BLOCK)
        pair = job * jobs.references
        while pair < (job + 1) * jobs.references:
            ref = ngrams_of(jobs.refs, pair, 1)
            hits = match_reference(pred, ref, 1, BLOCK)
            # The order of the tokens is compared only if all of them match.
            equal = (hits == pred.ngrams.size) & (hits == ref.size) & (hits > 0)
            base = 0
            while equal & (base < hits):
                at = base + tl.arange(0, BLOCK)
                ours = tl.load(pred.ngrams.tokens + at, mask=at < hits, other=0)
                equal = tl.max((ours != tl.load(ref.tokens + at, mask=at < hits, other=0)).to(tl.int32), 0) == 0
                base += BLOCK
            tl.store(out_ptr + 2 * pair, hits)
            tl.store(out_ptr + 2 * pair + 1, equal.to(tl.int64))
            pair += 1
        job += tl.num_programs(0)


def match_with_equality(pairs: Any, *, block: int) -> Tensor:
    (jobs, grid), out = new_jobs(pairs, 1, 1), pairs.preds.tokens.new_empty(*pairs.shape, 2)
    _equality_kernel[grid](jobs, out, BLOCK=block, **launch_options(block // inserts_per_warp(), 128))
    return out
