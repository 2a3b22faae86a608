"""Matching n-grams that have weights, by hash tables in memory. `ops/ngrams/weighted.py` defines the results."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hash_match import Jobs, match_reference, new_jobs, open_job, open_prediction
from tgmetrics_gpu.kernels.ngrams.hash_table import NO_OWNER, HashTable, fill, find_owners, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams, hash_ngrams, ngrams_of
from tgmetrics_gpu.kernels.ngrams.key_table import KeyTable, look_up
from tgmetrics_gpu.kernels.rowwise.sums import quantize, ratio
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_LIMB_BITS, _LIMB = tl.constexpr(constants.LIMB_BITS), tl.constexpr(2**constants.LIMB_BITS)
_WEIGHT_UNIT = tl.constexpr(2.0**-constants.WEIGHT_BITS)
_SCRATCH_PER_TOKEN = tl.constexpr(3)  # A count for each owner, then the slots.


class _Scaling(NamedTuple):
    """`ops.ngrams.weighted.Scaling`, with its size."""

    by_gap: Pointer
    widest_gap: tl.int32
    overall: tl.int32


@triton.jit
def _empty_table(scratch_ptr: tl.tensor, width: tl.tensor, text: Ngrams, BLOCK: tl.constexpr) -> HashTable:
    tl.debug_barrier()  # The scratch's last table may still be in use.
    fill(scratch_ptr, text.size, 0, BLOCK)
    return new_table(scratch_ptr + text.size, 2 * width, text.tokens, text.size, BLOCK)


@triton.jit
def _insert(table: HashTable, counts_ptr: tl.tensor, text: Ngrams, at: tl.tensor, weights: KeyTable) -> tl.tuple:
    """Count the n-grams at these positions. Returns each one's *rank* (its count before that), and its weight."""
    live = at < text.size
    owner = find_owners(table, text.tokens, at, live, text.order, True)
    rank = tl.where(live, tl.atomic_add(counts_ptr + owner, 1, mask=live, sem="relaxed"), 0)
    return rank, look_up(weights, hash_ngrams(text.tokens, at, live, text.order), live)


@triton.jit
def _add_limbs(high: tl.tensor, low: tl.tensor, factor: tl.tensor, weight: tl.tensor) -> tl.tuple:
    return high + tl.sum(factor * (weight >> _LIMB_BITS), 0), low + tl.sum(factor * (weight & (_LIMB - 1)), 0)


@triton.jit
def _join_limbs(high: tl.tensor, low: tl.tensor) -> tl.tensor:
    return (high.to(tl.float64) * _LIMB + low.to(tl.float64)) * _WEIGHT_UNIT


@kernel
def _weighted_cosines_kernel(
    jobs: Jobs, weights: KeyTable, scaling: _Scaling, clip: tl.int32, out_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    job, zero = tl.program_id(0).to(tl.int64), tl.zeros([], tl.int64)
    while job < jobs.total:
        row, pred, in_pred_ptr = open_job(jobs, job)
        in_ref_ptr = in_pred_ptr + _SCRATCH_PER_TOKEN * jobs.preds.width
        pred_table = _empty_table(in_pred_ptr, jobs.preds.width, pred, BLOCK)
        pred_high, pred_low = zero, zero
        base = 0
        while base < pred.size:
            rank, weight = _insert(pred_table, in_pred_ptr, pred, base + tl.arange(0, BLOCK), weights)
            # The first n odd numbers sum to n^2.
            pred_high, pred_low = _add_limbs(pred_high, pred_low, 2 * rank + 1, weight)
            base += BLOCK
        pred_norm = _join_limbs(pred_high, pred_low)

        total = zero
        pair = row * jobs.references
        while pair < (row + 1) * jobs.references:
            ref = ngrams_of(jobs.refs, pair, pred.order)
            if (pred.size > 0) & (ref.size > 0):
                ref_table = _empty_table(in_ref_ptr, jobs.refs.width, ref, BLOCK)
                ref_high, ref_low, high, low = zero, zero, zero, zero
                base = 0
                while base < ref.size:
                    at = base + tl.arange(0, BLOCK)
                    owner = find_owners(pred_table, ref.tokens, at, at < ref.size, ref.order, False)
                    in_pred = tl.load(in_pred_ptr + owner, mask=owner != NO_OWNER, other=0)
                    rank, weight = _insert(ref_table, in_ref_ptr, ref, at, weights)
                    ref_high, ref_low = _add_limbs(ref_high, ref_low, 2 * rank + 1, weight)
                    # Over an n-gram's v occurrences this sums to min(in_pred, v) * v, or unclipped to in_pred * v.
                    high, low = _add_limbs(high, low, tl.where(rank < in_pred * clip, 2 * rank + 1, in_pred), weight)
                    base += BLOCK
                cosine = ratio(_join_limbs(high, low), tl.sqrt(pred_norm * _join_limbs(ref_high, ref_low)))
                factor = tl.load(scaling.by_gap + tl.minimum(tl.abs(ref.size - pred.size), scaling.widest_gap))
                total += quantize(scaling.overall * (cosine * factor)).to(tl.int64)
            pair += 1
        tl.store(out_ptr + job, total)
        job += tl.num_programs(0)


def weighted_cosines(pairs: Any, last: int, weights: KeyTable, scaling: Any, clip: bool, *, block: int) -> Tensor:
    jobs, grid = new_jobs(pairs, 1, last, _SCRATCH_PER_TOKEN.value * (pairs.preds.width + pairs.refs.width))
    out, options = pairs.preds.tokens.new_empty(pairs.shape[0], last), launch_options(block // 64, 128, fuse=False)
    sized = _Scaling(scaling.by_gap, scaling.by_gap.shape[0] - 1, scaling.overall)
    _weighted_cosines_kernel[grid](jobs, weights, sized, clip, out, BLOCK=block, **options)
    return out


@kernel
def _information_kernel(jobs: Jobs, weights: KeyTable, root: tl.int64, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    """The hash matcher, and then a weight for each match."""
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
