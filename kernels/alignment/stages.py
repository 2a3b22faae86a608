"""Matching tokens in stages, as `ops/alignment/stages.py` defines it. One program serves one pair at a time.

At each stage the reference's unmatched columns are sorted into *stacks*, one for each distinct token, with the
rightmost on top. The prediction's unmatched tokens pop them from the right, a block at a time. Synonyms compete for the
stacks, so they pop one at a time.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hash_table import NO_OWNER, find_owners, new_table
from tgmetrics_gpu.kernels.runtime.jobs import Jobs, fill, longest, new_jobs, take_share, warp_size
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_SYNONYMS = tl.constexpr(32)  # How many of a token's synonyms are looked up at once.
_BITS = tl.constexpr(constants.MAX_WIDTH.bit_length())  # Of a position.
_POSITION = tl.constexpr(2**_BITS.value - 1)
_NO_PARTNER = tl.constexpr(-2)  # Not -1, which would seem to stand next to column 0.
_LENGTH_BITS, _LENGTH = tl.constexpr(constants.LIST_LENGTH_BITS), tl.constexpr(2**constants.LIST_LENGTH_BITS - 1)


class _Tokens(NamedTuple):
    preds: Pointer
    refs: Pointer


class _Synonyms(NamedTuple):
    places: Pointer
    lists: Pointer


class _Stages(NamedTuple):
    """`ops.alignment.stages.Stages`. A stage that is absent has stand-in pointers, so that one binary serves all."""

    first: _Tokens
    second: _Tokens
    equal_stages: tl.int32
    synonyms: _Synonyms
    has_synonyms: tl.int32


class _Stacks(NamedTuple):
    table: tl.tuple
    """The hash table of the reference's tokens. A token's owner there is the number of its stack."""
    tops: Pointer
    """For each stack, the place in `columns` just above its top."""
    bottoms: Pointer
    columns: Pointer


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def _sort(keys: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Sort at least the first `count` keys by a bitonic network. `tl.sort` would take seconds to compile."""
    index, run = tl.arange(0, keys.shape[0]), 1
    while run < tl.minimum(count, keys.shape[0]):
        gap = run
        run *= 2
        while gap > 0:
            other = tl.gather(keys, index ^ gap, 0)
            takes_less = ((index & gap) == 0) == ((index & run) == 0)
            keys = tl.where(takes_less, tl.minimum(keys, other), tl.maximum(keys, other))
            gap //= 2
    return keys


@triton.jit
def _move_tops(
    tops_ptr: tl.tensor, owner: tl.tensor, count: tl.tensor, step: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    """Add `step` to the top of each lane's stack, as if the lanes took turns. Only the first `count` have stacks.

    Returns the lanes sorted by stack: their numbers, their stacks, and the top that each found.
    """
    index = tl.arange(0, BLOCK)
    in_order = _sort((owner + 1) * BLOCK + index, count)
    lane, owner = in_order % BLOCK, in_order // BLOCK - 1
    is_first = owner != tl.gather(owner, tl.maximum(index - 1, 0), 0)
    earlier = index - tl.associative_scan(tl.where(is_first, index, 0), 0, _larger)
    top = tl.load(tops_ptr + owner, mask=owner != NO_OWNER, other=0) + step * earlier
    tl.debug_barrier()
    tl.atomic_add(tops_ptr + owner, step, mask=owner != NO_OWNER, sem="relaxed")
    tl.debug_barrier()
    return lane, owner, top


@triton.jit
def _make_stacks(ref_ptr: tl.tensor, length: tl.tensor, owners_ptr: tl.tensor, BLOCK: tl.constexpr) -> _Stacks:
    """`owners_ptr` has NO_OWNER for each matched column, and is followed by 6 * `length` free places."""
    tops_ptr, bottoms_ptr, columns_ptr = owners_ptr + length, owners_ptr + 2 * length, owners_ptr + 3 * length
    fill(tops_ptr, length, 0, BLOCK)
    table = new_table(owners_ptr + 4 * length, 3 * length, ref_ptr, length, BLOCK)
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        free = tl.load(owners_ptr + at, mask=at < length, other=NO_OWNER) != NO_OWNER
        owner = find_owners(table, ref_ptr, at, free, 1, True)
        tl.store(owners_ptr + at, owner, mask=free)
        tl.atomic_add(tops_ptr + owner, 1, mask=free, sem="relaxed")
        base += BLOCK
    tl.debug_barrier()

    total = 0
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        size = tl.load(tops_ptr + at, mask=at < length, other=0)
        end = total + tl.cumsum(size, 0)
        total = tl.max(end, 0)
        tl.store(tops_ptr + at, end - size, mask=at < length)
        tl.store(bottoms_ptr + at, end - size, mask=at < length)
        base += BLOCK
    tl.debug_barrier()

    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        owner = tl.load(owners_ptr + at, mask=at < length, other=NO_OWNER)
        lane, owner, top = _move_tops(tops_ptr, owner, length - base, 1, BLOCK)
        tl.store(columns_ptr + top, base + lane, mask=owner != NO_OWNER)
        base += BLOCK
    tl.debug_barrier()
    return _Stacks(table, tops_ptr, bottoms_ptr, columns_ptr)


@triton.jit
def _column_under(stacks: _Stacks, owner: tl.tensor, top: tl.tensor) -> tl.tensor:
    """The column just under `top` in each lane's stack, or _NO_PARTNER if the stack is used up."""
    found = (owner != NO_OWNER) & (top > tl.load(stacks.bottoms + owner, mask=owner != NO_OWNER, other=0))
    return tl.load(stacks.columns + top - 1, mask=found, other=_NO_PARTNER)


@triton.jit
def _match_equal(
    stacks: _Stacks,
    pred_ptr: tl.tensor,
    length: tl.tensor,
    partners_ptr: tl.tensor,
    owners_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    end = length
    while end > 0:
        at = end - 1 - tl.arange(0, BLOCK)
        free = tl.load(partners_ptr + at, mask=at >= 0, other=0) == _NO_PARTNER
        owner = find_owners(stacks.table, pred_ptr, at, free, 1, False)
        lane, owner, top = _move_tops(stacks.tops, owner, end, -1, BLOCK)
        column = _column_under(stacks, owner, top)
        tl.store(partners_ptr + end - 1 - lane, column, mask=column >= 0)
        tl.store(owners_ptr + column, NO_OWNER, mask=column >= 0)
        end -= BLOCK
    tl.debug_barrier()


@triton.jit
def _match_synonyms(
    stacks: _Stacks, synonyms: _Synonyms, length: tl.tensor, partners_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Several tokens look up their synonyms together. The rightmost that finds a free column takes it."""
    lane, end = tl.arange(0, BLOCK), length
    while end > 0:
        at, nth = end - 1 - lane // _SYNONYMS, lane % _SYNONYMS
        free = tl.load(partners_ptr + at, mask=at >= 0, other=0) == _NO_PARTNER
        place = tl.load(synonyms.places + at, mask=free, other=0)
        start, size = (place >> _LENGTH_BITS).to(tl.int32), (place & _LENGTH).to(tl.int32)
        offers = tl.full([BLOCK], -1, tl.int64)  # From the high bits down: the token, the column, and its stack.
        left = tl.max(size, 0)
        while left > 0:
            owner = find_owners(stacks.table, synonyms.lists, start + nth, nth < size, 1, False)
            column = _column_under(stacks, owner, tl.load(stacks.tops + owner, mask=owner != NO_OWNER, other=0))
            offers = tl.maximum(offers, (at.to(tl.int64) << _BITS | column) << _BITS | owner)
            nth += _SYNONYMS
            left -= _SYNONYMS
        best = tl.max(offers, 0)
        end -= BLOCK // _SYNONYMS
        if best >= 0:
            end = (best >> _BITS >> _BITS).to(tl.int32)
            tl.debug_barrier()
            tl.store(partners_ptr + end, ((best >> _BITS) & _POSITION).to(tl.int32))
            tl.atomic_add(stacks.tops + (best & _POSITION), -1, sem="relaxed")
            tl.debug_barrier()


@triton.jit
def _count_chunks(partners_ptr: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    matches, chunks = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int32)
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        partner = tl.load(partners_ptr + at, mask=at < length, other=_NO_PARTNER)
        previous = tl.load(partners_ptr + at - 1, mask=(at > 0) & (at < length), other=_NO_PARTNER)
        matches += (partner >= 0).to(tl.int32)
        chunks += ((partner >= 0) & (partner != previous + 1)).to(tl.int32)
        base += BLOCK
    return tl.sum(matches, 0), tl.sum(chunks, 0)


@triton.jit
def _need(length: tl.tensor, ref_length: tl.tensor) -> tl.tensor:
    return length + 7 * ref_length


@kernel
def _align_kernel(jobs: Jobs, stages: _Stages, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    preds, refs, references = jobs.preds, jobs.refs, jobs.references
    share = take_share(jobs, _need(longest(preds, jobs.pred_count, BLOCK), longest(refs, jobs.ref_count, BLOCK)))
    pair, partners_ptr = share.first, share.memory
    while pair < jobs.total:
        start, ref_start = tl.load(preds.starts + pair // references), tl.load(refs.starts + pair)
        ref_length = tl.load(refs.lengths + pair).to(tl.int32)
        length = tl.where(ref_length > 0, tl.load(preds.lengths + pair // references), 0).to(tl.int32)
        owners_ptr = partners_ptr + length
        fill(partners_ptr, length, _NO_PARTNER, BLOCK)
        fill(owners_ptr, ref_length, 0, BLOCK)
        last = tl.maximum(stages.equal_stages - 1, 0)
        stage = 0
        while (stage <= last) & (length > 0):
            pred_ptr, ref_ptr = stages.first.preds, stages.first.refs
            if stage > 0:
                pred_ptr, ref_ptr = stages.second.preds, stages.second.refs
            stacks = _make_stacks(ref_ptr + ref_start, ref_length, owners_ptr, BLOCK)
            if stage < stages.equal_stages:
                _match_equal(stacks, pred_ptr + start, length, partners_ptr, owners_ptr, BLOCK)
            if (stage == last) & (stages.has_synonyms != 0):
                synonyms = _Synonyms(stages.synonyms.places + start, stages.synonyms.lists)
                _match_synonyms(stacks, synonyms, length, partners_ptr, BLOCK)
            stage += 1
        matches, chunks = _count_chunks(partners_ptr, length, BLOCK)
        tl.store(out_ptr + 2 * pair, matches)
        tl.store(out_ptr + 2 * pair + 1, chunks)
        tl.debug_barrier()
        pair += share.step


def align(pairs: Any, stages: Any, *, warps: int) -> Tensor:
    own, (rows, references) = _Tokens(pairs.preds.tokens, pairs.refs.tokens), pairs.shape
    (jobs, grid), out = new_jobs(pairs, rows * references, _need.fn, warps), new_buffer(own.preds, rows, references, 2)
    first, second = [*stages.equal, own, own][:2]
    given = _Stages(first, second, len(stages.equal), stages.synonyms or _Synonyms(*own), stages.synonyms is not None)
    _align_kernel[grid](jobs, given, out, BLOCK=warps * warp_size(), **launch_options(warps, 128))
    return out
