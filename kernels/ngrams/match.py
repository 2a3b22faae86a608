"""Counting clipped matches through a hash table of the prediction's n-grams. `ops/ngrams/` defines the results.

A job is one prediction and one order. A program takes one n-gram for each of its threads at a time.
For many short rows a job is a row, which needs no table: its tokens are compared in registers, for all orders at once.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.alignment.bit_masks import WORD, count_bits
from tgmetrics_gpu.kernels.ngrams.hash_table import HashTable, count_by_owner, find_owners, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams, ngrams_of
from tgmetrics_gpu.kernels.runtime.jobs import Jobs, Share, fill, longest, new_jobs, take_share, warp_size
from tgmetrics_gpu.kernels.runtime.launch import Kernel, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_TAG, _CLASSES = tl.constexpr(constants.TAG), tl.constexpr(constants.UNLISTED + 1)


class Orders(NamedTuple):
    first: tl.int32
    count: tl.int32
    per_reference: tl.int32
    jobs: tl.int32
    """How many jobs share the orders of a row."""


@triton.jit
def _need(length: tl.tensor, _ref_length: tl.tensor) -> tl.tensor:
    """The three counts of `Prediction` and two slots for each token. Further slots shorten short rows' searches."""
    return 5 * length + 192


def launch_matcher(
    matcher: Kernel, pairs: Any, orders: int, warps: int, *args: Any, need: Any = _need.fn, registers: int = 64
) -> None:
    """Run a kernel that takes `Jobs`, `args` and `BLOCK`. At 64 registers, two wide programs fit in an SM."""
    rows = pairs.shape[0]
    jobs, grid = new_jobs(pairs, rows * orders, need, warps, at_once=rows // 2)
    matcher[grid](jobs, *args, BLOCK=warps * warp_size(), **launch_options(warps, registers, fuse=False))


@triton.jit
def matcher_share(jobs: Jobs, BLOCK: tl.constexpr) -> Share:
    """Room for a `Prediction`."""
    return take_share(jobs, _need(longest(jobs.preds, jobs.pred_count, BLOCK), 0))


class Prediction(NamedTuple):
    """A prediction's n-grams in a hash table, with three counts for each owner."""

    ngrams: Ngrams
    table: HashTable
    in_pred: Pointer
    in_ref: Pointer
    hits: Pointer
    """The clipped count, as `match_reference` leaves it."""


@triton.jit
def open_prediction(ngrams: Ngrams, share: Share, BLOCK: tl.constexpr) -> Prediction:
    counts_ptr, size = share.memory, ngrams.size
    tl.debug_barrier()  # The last job may still be reading the scratch.
    fill(counts_ptr, 3 * size, 0, BLOCK)
    table = new_table(counts_ptr + 3 * size, share.size - 3 * size, ngrams.tokens, size, BLOCK)
    count_by_owner(table, ngrams.tokens, size, ngrams.order, counts_ptr, True, BLOCK)
    return Prediction(ngrams, table, counts_ptr, counts_ptr + size, counts_ptr + 2 * size)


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
        tl.store(pred.in_ref + at, 0, mask=at < size)
        tl.store(pred.hits + at, hits, mask=at < size)
        base += BLOCK
    tl.debug_barrier()
    return tl.sum(total, 0)


@triton.jit
def _places(pred: Ngrams, text: Ngrams) -> tl.tensor:
    """For each token of a short prediction, a bit for each place in a short text that has the same token."""
    lane = tl.arange(0, WORD)
    own, places = tl.load(pred.tokens + lane, mask=lane < pred.size, other=0), tl.zeros([WORD], tl.uint32)
    at = text.size
    while at > 0:
        at -= 1
        places = places + places + (own == tl.load(text.tokens + at)).to(tl.uint32)
    return tl.where(lane < pred.size, places, 0)


@triton.jit
def _one_longer(of_tokens: tl.tensor, of_ngrams: tl.tensor) -> tl.tensor:
    """The places of the next order's n-grams: where the first token stands, and the rest follows."""
    following = tl.arange(0, WORD) + 1
    return of_tokens & (tl.where(following < WORD, tl.gather(of_ngrams, following % WORD, 0), 0) >> 1)


@triton.jit
def _match_short_row(jobs: Jobs, row: tl.tensor, wanted: Orders, out_ptr: tl.tensor) -> None:
    """An n-gram is a clipped match if the reference has it more often than the prediction has it earlier."""
    pred, first, last = ngrams_of(jobs.preds, row, 1), wanted.first, wanted.first + wanted.count - 1
    own_tokens, earlier = _places(pred, pred), (tl.full([], 1, tl.uint32) << tl.arange(0, WORD)) - 1
    hits = tl.zeros([WORD], tl.uint32)  # A bit for each order.
    pair, stop = row * jobs.references, (row + 1) * jobs.references
    while pair < stop:
        ref_tokens = _places(pred, ngrams_of(jobs.refs, pair, 1))
        in_pred, in_ref, hits = own_tokens, ref_tokens, tl.where(wanted.per_reference != 0, 0, hits)
        line_ptr = out_ptr + tl.where(wanted.per_reference != 0, pair, row) * wanted.count
        pair += 1
        order = 1
        while order <= last:
            hits |= (count_bits(in_pred & earlier) < count_bits(in_ref)).to(tl.uint32) << (order - 1)
            total = tl.sum((hits >> (order - 1)) & 1, 0)
            is_due = (order >= first) & ((wanted.per_reference != 0) | (pair == stop))
            tl.store(line_ptr + order - first, total, mask=is_due)
            in_pred, in_ref = _one_longer(own_tokens, in_pred), _one_longer(ref_tokens, in_ref)
            order += 1


@triton.jit
def _is_short(jobs: Jobs, row: tl.tensor, wanted: Orders) -> tl.tensor:
    most = tl.maximum(tl.load(jobs.preds.lengths + row), wanted.first + wanted.count - 1)
    pair = row * jobs.references
    while (pair < (row + 1) * jobs.references) & (most <= WORD):
        most = tl.maximum(most, tl.load(jobs.refs.lengths + pair))
        pair += 1
    return most <= WORD


@triton.jit
def _match_order(
    jobs: Jobs, row: tl.tensor, nth: tl.tensor, wanted: Orders, share: Share, out_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    order, per_reference = wanted.first + nth, wanted.per_reference
    pred = open_prediction(ngrams_of(jobs.preds, row, order), share, BLOCK)
    pair, stop = row * jobs.references, (row + 1) * jobs.references
    while pair < stop:
        hits = match_reference(pred, ngrams_of(jobs.refs, pair, order), per_reference, BLOCK)
        index = tl.where(per_reference != 0, pair, row) * wanted.count + nth
        pair += 1
        tl.store(out_ptr + index, hits, mask=(per_reference != 0) | (pair == stop))


@kernel
def _match_kernel(jobs: Jobs, wanted: Orders, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    share = matcher_share(jobs, BLOCK)
    job = share.first
    while job < jobs.total:
        row, nth = job // wanted.jobs, (job % wanted.jobs).to(tl.int32)
        if BLOCK > 2 * WORD:  # Only programs of one warp take several orders in a job.
            _match_order(jobs, row, nth, wanted, share, out_ptr, BLOCK)
        elif (wanted.jobs == 1) & _is_short(jobs, row, wanted):
            _match_short_row(jobs, row, wanted, out_ptr)
        else:
            while nth < wanted.count:
                _match_order(jobs, row, nth, wanted, share, out_ptr, BLOCK)
                nth += wanted.jobs
        job += share.step


def match_ngrams(pairs: Any, first: int, last: int, per_reference: bool, *, warps: int) -> Tensor:
    (rows, references), orders = pairs.shape, last - first + 1
    out = new_buffer(pairs.preds.tokens, rows, references if per_reference else 1, orders)
    jobs = 1 if warps == 1 and pairs.preds.typical_width <= WORD.value else orders
    launch_matcher(_match_kernel, pairs, jobs, warps, Orders(first, orders, per_reference, jobs), out)
    return out


@kernel
def _equality_kernel(jobs: Jobs, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    share = matcher_share(jobs, BLOCK)
    row = share.first
    while row < jobs.total:
        pred = open_prediction(ngrams_of(jobs.preds, row, 1), share, BLOCK)
        pair = row * jobs.references
        while pair < (row + 1) * jobs.references:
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
        row += share.step


def match_with_equality(pairs: Any, *, warps: int) -> Tensor:
    out = new_buffer(pairs.preds.tokens, *pairs.shape, 2)
    launch_matcher(_equality_kernel, pairs, 1, warps, out)
    return out


@triton.jit
def _write_by_class(out_ptr: tl.tensor, text: Ngrams, counts_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Add the count at each of a text's tokens to its class. Without counts, each token counts once."""
    base = 0
    while base < text.size:
        at = base + tl.arange(0, BLOCK)
        tag, count = tl.load(text.tokens + at, mask=at < text.size, other=0) & _TAG, (at < text.size).to(tl.int32)
        if counts_ptr is not None:
            count = tl.load(counts_ptr + at, mask=at < text.size, other=0)
        tl.atomic_add(out_ptr + tag, count.to(tl.int64), mask=(tag < _CLASSES) & (count > 0), sem="relaxed")
        base += BLOCK


@kernel
def _classes_kernel(jobs: Jobs, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    share = matcher_share(jobs, BLOCK)
    row = share.first
    while row < jobs.total:
        pred = open_prediction(ngrams_of(jobs.preds, row, 1), share, BLOCK)
        pair = row * jobs.references
        while pair < (row + 1) * jobs.references:
            ref, counts_ptr = ngrams_of(jobs.refs, pair, 1), out_ptr + pair * 3 * _CLASSES
            fill(counts_ptr, 3 * _CLASSES, 0, BLOCK)
            match_reference(pred, ref, 1, BLOCK)
            _write_by_class(counts_ptr, pred.ngrams, pred.hits, BLOCK)
            _write_by_class(counts_ptr + _CLASSES, pred.ngrams, None, BLOCK)
            _write_by_class(counts_ptr + 2 * _CLASSES, ref, None, BLOCK)
            pair += 1
        row += share.step


def match_classes(pairs: Any, *, warps: int) -> Tensor:
    out = new_buffer(pairs.preds.tokens, *pairs.shape, 3, _CLASSES.value)
    launch_matcher(_classes_kernel, pairs, 1, warps, out)
    return out


@kernel
def _repeated_kernel(jobs: Jobs, order: tl.int32, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    share = matcher_share(jobs, BLOCK)
    row = share.first
    while row < jobs.total:
        pred = ngrams_of(jobs.preds, row, order)
        table = new_table(share.memory, share.size, pred.tokens, pred.size, BLOCK)
        repeats = tl.zeros([BLOCK], tl.int32)
        base = 0
        while base < pred.size:
            at = base + tl.arange(0, BLOCK)
            owner = find_owners(table, pred.tokens, at, at < pred.size, order, True)
            repeats += ((owner != at) & (at < pred.size)).to(tl.int32)  # Of equal n-grams, exactly one owns itself.
            base += BLOCK
        tl.store(out_ptr + row, tl.sum(repeats, 0))
        tl.debug_barrier()  # The next job clears the table.
        row += share.step


def repeated_ngrams(pairs: Any, order: int, *, warps: int) -> Tensor:
    out = new_buffer(pairs.preds.tokens, pairs.shape[0])
    launch_matcher(_repeated_kernel, pairs, 1, warps, order, out)
    return out
