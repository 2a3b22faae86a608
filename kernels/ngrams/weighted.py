"""CIDEr's weighted cosines of n-gram counts, by hash tables in memory.

A *job* is one prediction and one order, and a program takes one job after another.
"""

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hash_table import NO_OWNER, fill, find_owners, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import count_ngrams, hash_ngrams
from tgmetrics_gpu.kernels.ngrams.key_table import look_up
from tgmetrics_gpu.kernels.rowwise.sums import quantize, ratio
from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options, new_scratch

_LIMB_BITS, _LIMB = tl.constexpr(constants.LIMB_BITS), tl.constexpr(2**constants.LIMB_BITS)
_WEIGHT_UNIT = tl.constexpr(2.0**-constants.WEIGHT_BITS)
_SCRATCH_PER_TOKEN = tl.constexpr(3)  # A count for each owner, then the slots.


@triton.jit
def _empty_table(
    scratch_ptr: tl.tensor, width: tl.tensor, text_ptr: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    tl.debug_barrier()  # The scratch's last table may still be in use.
    fill(scratch_ptr, count, 0, BLOCK)
    return new_table(scratch_ptr + count, 2 * width, text_ptr, count, BLOCK)


@triton.jit
def _insert(counts_ptr: tl.tensor, table: tl.tuple, at: tl.tensor, live: tl.tensor, order: tl.tensor) -> tl.tensor:
    """Count the table's own n-grams, and return each one's *rank*: how often it had been counted before."""
    owner = find_owners(table, table[2], at, live, order, True)
    return tl.where(live, tl.atomic_add(counts_ptr + owner, 1, mask=live, sem="relaxed"), 0)


@triton.jit
def _add_limbs(sums: tl.tuple, factor: tl.tensor, weight: tl.tensor) -> tl.tuple:
    return sums[0] + tl.sum(factor * (weight >> _LIMB_BITS), 0), sums[1] + tl.sum(factor * (weight & (_LIMB - 1)), 0)


@triton.jit
def _join_limbs(sums: tl.tuple) -> tl.tensor:
    return (sums[0].to(tl.float64) * _LIMB + sums[1].to(tl.float64)) * _WEIGHT_UNIT


@kernel
def _similarity_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    ref_width: tl.int32,
    keys_ptr: tl.tensor,
    values_ptr: tl.tensor,
    buckets_ptr: tl.tensor,
    bucket_bits: tl.int32,
    default_weight: tl.int64,
    penalties_ptr: tl.tensor,
    widest_gap: tl.int32,
    scratch_ptr: tl.tensor,
    out_ptr: tl.tensor,
    jobs: tl.int64,
    references: tl.int32,
    orders: tl.int32,
    clip: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    weights = (keys_ptr, values_ptr, buckets_ptr, bucket_bits, default_weight)
    job, zero = tl.program_id(0).to(tl.int64), tl.zeros([], tl.int64)
    in_pred_ptr = scratch_ptr + job * _SCRATCH_PER_TOKEN * (pred_width + ref_width)
    in_ref_ptr = in_pred_ptr + _SCRATCH_PER_TOKEN * pred_width
    while job < jobs:
        row, order = job // orders, (job % orders + 1).to(tl.int32)
        count = count_ngrams(pred_lengths_ptr, row, order)
        pred = _empty_table(in_pred_ptr, pred_width, pred_ptr + tl.load(pred_starts_ptr + row), count, BLOCK)
        pred_high, pred_low = zero, zero
        base = 0
        while base < count:
            at = base + tl.arange(0, BLOCK)
            weight = look_up(weights, hash_ngrams(pred[2], at, at < count, order), at < count)
            rank = _insert(in_pred_ptr, pred, at, at < count, order)
            # The first n odd numbers sum to n^2.
            pred_high, pred_low = _add_limbs((pred_high, pred_low), 2 * rank + 1, weight)
            base += BLOCK
        pred_norm = _join_limbs((pred_high, pred_low))

        total = zero
        pair = row * references
        while pair < (row + 1) * references:
            ref_count = count_ngrams(ref_lengths_ptr, pair, order)
            if (count > 0) & (ref_count > 0):
                ref = _empty_table(in_ref_ptr, ref_width, ref_ptr + tl.load(ref_starts_ptr + pair), ref_count, BLOCK)
                ref_high, ref_low, high, low = zero, zero, zero, zero
                base = 0
                while base < ref_count:
                    at = base + tl.arange(0, BLOCK)
                    owner = find_owners(pred, ref[2], at, at < ref_count, order, False)
                    in_pred = tl.load(in_pred_ptr + owner, mask=owner != NO_OWNER, other=0)
                    rank = _insert(in_ref_ptr, ref, at, at < ref_count, order)
                    weight = look_up(weights, hash_ngrams(ref[2], at, at < ref_count, order), at < ref_count)
                    ref_high, ref_low = _add_limbs((ref_high, ref_low), 2 * rank + 1, weight)
                    # Over an n-gram's v occurrences this sums to min(in_pred, v) * v, or unclipped to in_pred * v.
                    high, low = _add_limbs((high, low), tl.where(rank < in_pred * clip, 2 * rank + 1, in_pred), weight)
                    base += BLOCK
                cosine = ratio(_join_limbs((high, low)), tl.sqrt(pred_norm * _join_limbs((ref_high, ref_low))))
                penalty = tl.load(penalties_ptr + tl.minimum(tl.abs(ref_count - count), widest_gap))
                total += quantize(10 * (cosine * penalty)).to(tl.int64)
            pair += 1
        tl.store(out_ptr + job, total)
        job += tl.num_programs(0)


def similarities(
    preds: Rows, refs: Rows, orders: int, weights: tuple, penalties: Tensor, clip: bool, *, block: int
) -> Tensor:
    """`[B, orders]` in fixed point, summed over the references. `weights` are the fields of a `KeyTable`."""
    rows, references = refs[2].shape
    scratch, programs = new_scratch(preds[0], rows * orders, _SCRATCH_PER_TOKEN.value * (preds[3] + refs[3]))
    out = preds[0].new_empty(rows, orders)
    _similarity_kernel[(programs,)](
        *(*preds, *refs, *weights, penalties, penalties.shape[0] - 1),
        *(scratch, out, rows * orders, references, orders, int(clip)),
        BLOCK=block,
        **launch_options(block // 64, 128, fuse=False),
    )
    return out
