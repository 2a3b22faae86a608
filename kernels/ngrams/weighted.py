"""Matching n-grams that have weights, by hash tables in memory. `ops/ngrams/weighted.py` defines the results."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hash_table import NO_OWNER, HashTable, find_owners, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams, hash_ngrams, ngrams_of
from tgmetrics_gpu.kernels.ngrams.key_table import KeyTable, look_up
from tgmetrics_gpu.kernels.ngrams.match import launch_matcher, match_reference, matcher_share, open_prediction
from tgmetrics_gpu.kernels.rowwise.sums import quantize, ratio
from tgmetrics_gpu.kernels.runtime.jobs import Jobs, fill, longest, take_share
from tgmetrics_gpu.kernels.runtime.launch import kernel, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_LIMB_BITS, _LIMB = tl.constexpr(constants.LIMB_BITS), tl.constexpr(2**constants.LIMB_BITS)
_WEIGHT_UNIT = tl.constexpr(2.0**-constants.WEIGHT_BITS)


class _Scaling(NamedTuple):
    """`ops.ngrams.weighted.Scaling`, with its size."""

    by_gap: Pointer
    widest_gap: tl.int32
    overall: tl.int32


@triton.jit
def _need(length: tl.tensor, ref_length: tl.tensor) -> tl.tensor:
    """Half for each text: a count and two slots for each token."""
    return 6 * max(length, ref_length)


@triton.jit
def _empty_table(scratch_ptr: tl.tensor, room: tl.tensor, text: Ngrams, BLOCK: tl.constexpr) -> HashTable:
    """The scratch begins with a count for each owner."""
    tl.debug_barrier()  # The scratch's last table may still be in use.
    fill(scratch_ptr, text.size, 0, BLOCK)
    return new_table(scratch_ptr + text.size, room - text.size, text.tokens, text.size, BLOCK)


@triton.jit
def _insert(table: HashTable, counts_ptr: tl.tensor, text: Ngrams, at: tl.tensor, weights: KeyTable) -> tl.tuple:
    """Count the n-grams at these positions. Returns each one's *rank* (its count before that), and its weight."""
    live = at < text.size
    owner = find_owners(table, text.tokens, at, live, text.order, True)
    rank = tl.where(live, tl.atomic_add(counts_ptr + owner, 1, mask=live, sem="relaxed"), 0)
    return rank, look_up(weights, hash_ngrams(text.tokens, at, live, text.order), live)


@triton.jit
def _add_limbs(high: tl.tensor, low: tl.tensor, factor: tl.tensor, weight: tl.tensor) -> tl.tuple:
    return high + factor * (weight >> _LIMB_BITS), low + factor * (weight & (_LIMB - 1))


@triton.jit
def _join_limbs(high: tl.tensor, low: tl.tensor) -> tl.tensor:
    return (tl.sum(high, 0).to(tl.float64) * _LIMB + tl.sum(low, 0).to(tl.float64)) * _WEIGHT_UNIT


@kernel
def _weighted_cosines_kernel(
    jobs: Jobs,
    orders: tl.int32,
    weights: KeyTable,
    scaling: _Scaling,
    clip: tl.int32,
    out_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    need = _need(longest(jobs.preds, jobs.pred_count, BLOCK), longest(jobs.refs, jobs.ref_count, BLOCK))
    share, zero = take_share(jobs, need), tl.zeros([BLOCK], tl.int64)
    job, room = share.first, share.size // 2
    in_pred_ptr, in_ref_ptr = share.memory, share.memory + room
    while job < jobs.total:
        row = job // orders
        pred = ngrams_of(jobs.preds, row, job % orders + 1)
        pred_table = _empty_table(in_pred_ptr, room, pred, BLOCK)
        pred_high, pred_low = zero, zero
        base = 0
        while base < pred.size:
            rank, weight = _insert(pred_table, in_pred_ptr, pred, base + tl.arange(0, BLOCK), weights)
            # The first n odd numbers sum to n^2.
            pred_high, pred_low = _add_limbs(pred_high, pred_low, 2 * rank + 1, weight)
            base += BLOCK
        pred_norm = _join_limbs(pred_high, pred_low)

        total = tl.zeros([], tl.int64)
        pair = row * jobs.references
        while pair < (row + 1) * jobs.references:
            ref = ngrams_of(jobs.refs, pair, pred.order)
            if (pred.size > 0) & (ref.size > 0):
                ref_table = _empty_table(in_ref_ptr, room, ref, BLOCK)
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
        job += share.step


def weighted_cosines(pairs: Any, last: int, weights: KeyTable, scaling: Any, clip: bool, *, warps: int) -> Tensor:
    out = new_buffer(pairs.preds.tokens, pairs.shape[0], last)
    sized = _Scaling(scaling.by_gap, scaling.by_gap.shape[0] - 1, scaling.overall)
    launch_matcher(
        _weighted_cosines_kernel, pairs, last, warps, last, weights, sized, clip, out, need=_need.fn, registers=128
    )
    return out


@kernel
def _information_kernel(
    jobs: Jobs, orders: tl.int32, weights: KeyTable, root: tl.int64, out_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """The clipped matches, and then a weight for each."""
    share = matcher_share(jobs, BLOCK)
    job = share.first
    while job < jobs.total:
        row = job // orders
        pred = open_prediction(ngrams_of(jobs.preds, row, job % orders + 1), share, BLOCK)
        tokens_ptr, size, order = pred.ngrams
        pair = row * jobs.references
        while pair < (row + 1) * jobs.references:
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
        job += share.step


def match_information(pairs: Any, last: int, weights: KeyTable, root: int, *, warps: int) -> Tensor:
    out = new_buffer(pairs.preds.tokens, pairs.shape[0], last)
    launch_matcher(_information_kernel, pairs, last, warps, last, weights, root, out)
    return out
