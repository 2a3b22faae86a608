"""Matching tokens in stages, as `ops/alignment/stages.py` defines it. One program serves one pair at a time.

At each stage the reference's unmatched columns are sorted into *stacks*, one for each distinct token, with the
rightmost on top. The prediction's unmatched tokens pop them from the right, a block at a time. Synonyms compete for the
stacks, so they pop one token at a time.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hash_table import NO_OWNER, fill, find_owners, new_table
from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options, new_scratch
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_BLOCK = tl.constexpr(64)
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
def _move_tops(tops_ptr: tl.tensor, owner: tl.tensor, step: tl.tensor) -> tl.tensor:
    """Add `step` to the top of each lane's stack, and return the top that each would find if they took turns."""
    lane, live = tl.arange(0, _BLOCK), owner != NO_OWNER
    earlier = tl.sum(((owner[:, None] == owner[None, :]) & (lane[:, None] < lane[None, :])).to(tl.int32), 0)
    top = tl.load(tops_ptr + owner, mask=live, other=0) + step * earlier
    tl.debug_barrier()
    tl.atomic_add(tops_ptr + owner, step, mask=live, sem="relaxed")
    tl.debug_barrier()
    return top


@triton.jit
def _make_stacks(ref_ptr: tl.tensor, length: tl.tensor, owners_ptr: tl.tensor) -> _Stacks:
    """`owners_ptr` has NO_OWNER for each matched column, and is followed by 6 * `length` free places."""
    tops_ptr, bottoms_ptr, columns_ptr = owners_ptr + length, owners_ptr + 2 * length, owners_ptr + 3 * length
    fill(tops_ptr, length, 0, _BLOCK)
    table = new_table(owners_ptr + 4 * length, 3 * length, ref_ptr, length, _BLOCK)
    base = 0
    while base < length:
        at = base + tl.arange(0, _BLOCK)
        free = tl.load(owners_ptr + at, mask=at < length, other=NO_OWNER) != NO_OWNER
        owner = find_owners(table, ref_ptr, at, free, 1, True)
        tl.store(owners_ptr + at, owner, mask=free)
        tl.atomic_add(tops_ptr + owner, 1, mask=free, sem="relaxed")
        base += _BLOCK
    tl.debug_barrier()

    total = 0
    base = 0
    while base < length:
        at = base + tl.arange(0, _BLOCK)
        size = tl.load(tops_ptr + at, mask=at < length, other=0)
        end = total + tl.cumsum(size, 0)
        total = tl.max(end, 0)
        tl.store(tops_ptr + at, end - size, mask=at < length)
        tl.store(bottoms_ptr + at, end - size, mask=at < length)
        base += _BLOCK
    tl.debug_barrier()

    base = 0
    while base < length:
        at = base + tl.arange(0, _BLOCK)
        owner = tl.load(owners_ptr + at, mask=at < length, other=NO_OWNER)
        tl.store(columns_ptr + _move_tops(tops_ptr, owner, 1), at, mask=owner != NO_OWNER)
        base += _BLOCK
    tl.debug_barrier()
    return _Stacks(table, tops_ptr, bottoms_ptr, columns_ptr)


@triton.jit
def _column_under(stacks: _Stacks, owner: tl.tensor, top: tl.tensor) -> tl.tensor:
    """The column just under `top` in each lane's stack, or _NO_PARTNER if the stack is used up."""
    found = (owner != NO_OWNER) & (top > tl.load(stacks.bottoms + owner, mask=owner != NO_OWNER, other=0))
    return tl.load(stacks.columns + top - 1, mask=found, other=_NO_PARTNER)


@triton.jit
def _match_equal(
    stacks: _Stacks, pred_ptr: tl.tensor, length: tl.tensor, partners_ptr: tl.tensor, owners_ptr: tl.tensor
) -> None:
    end = length
    while end > 0:
        at = end - 1 - tl.arange(0, _BLOCK)
        free = tl.load(partners_ptr + at, mask=at >= 0, other=0) == _NO_PARTNER
        owner = find_owners(stacks.table, pred_ptr, at, free, 1, False)
        column = _column_under(stacks, owner, _move_tops(stacks.tops, owner, -1))
        tl.store(partners_ptr + at, column, mask=column >= 0)
        tl.store(owners_ptr + column, NO_OWNER, mask=column >= 0)
        end -= _BLOCK
    tl.debug_barrier()


@triton.jit
def _match_synonyms(stacks: _Stacks, synonyms: _Synonyms, length: tl.tensor, partners_ptr: tl.tensor) -> None:
    at = length - 1
    while at >= 0:
        place = tl.load(synonyms.places + at)
        size = tl.where(tl.load(partners_ptr + at) == _NO_PARTNER, place & _LENGTH, 0).to(tl.int32)
        best = tl.full([], -1, tl.int64)  # The rightmost free column in the high half, and its stack in the low half.
        base = 0
        while base < size:
            nth = base + tl.arange(0, _BLOCK)
            owner = find_owners(stacks.table, synonyms.lists + (place >> _LENGTH_BITS), nth, nth < size, 1, False)
            column = _column_under(stacks, owner, tl.load(stacks.tops + owner, mask=owner != NO_OWNER, other=0))
            best = tl.maximum(best, tl.max((column.to(tl.int64) << 32) + owner, 0))
            base += _BLOCK
        if best >= 0:
            tl.debug_barrier()
            tl.store(partners_ptr + at, (best >> 32).to(tl.int32))
            tl.atomic_add(stacks.tops + best.to(tl.int32), -1, sem="relaxed")
            tl.debug_barrier()
        at -= 1


@triton.jit
def _count_chunks(partners_ptr: tl.tensor, length: tl.tensor) -> tl.tuple:
    matches, chunks = tl.zeros([_BLOCK], tl.int32), tl.zeros([_BLOCK], tl.int32)
    base = 0
    while base < length:
        at = base + tl.arange(0, _BLOCK)
        partner = tl.load(partners_ptr + at, mask=at < length, other=_NO_PARTNER)
        previous = tl.load(partners_ptr + at - 1, mask=(at > 0) & (at < length), other=_NO_PARTNER)
        matches += (partner >= 0).to(tl.int32)
        chunks += ((partner >= 0) & (partner != previous + 1)).to(tl.int32)
        base += _BLOCK
    return tl.sum(matches, 0), tl.sum(chunks, 0)


@kernel
def _align_kernel(
    preds: Rows,
    refs: Rows,
    stages: _Stages,
    scratch_ptr: tl.tensor,
    scratch_size: tl.int32,
    out_ptr: tl.tensor,
    pairs: tl.int64,
    references: tl.int32,
) -> None:
    pair = tl.program_id(0).to(tl.int64)
    partners_ptr = scratch_ptr + pair * scratch_size
    while pair < pairs:
        start, ref_start = tl.load(preds.starts + pair // references), tl.load(refs.starts + pair)
        ref_length = tl.load(refs.lengths + pair).to(tl.int32)
        length = tl.where(ref_length > 0, tl.load(preds.lengths + pair // references), 0).to(tl.int32)
        owners_ptr = partners_ptr + length
        fill(partners_ptr, length, _NO_PARTNER, _BLOCK)
        fill(owners_ptr, ref_length, 0, _BLOCK)
        last = tl.maximum(stages.equal_stages - 1, 0)
        stage = 0
        while (stage <= last) & (length > 0):
            pred_ptr, ref_ptr = stages.first.preds, stages.first.refs
            if stage > 0:
                pred_ptr, ref_ptr = stages.second.preds, stages.second.refs
            stacks = _make_stacks(ref_ptr + ref_start, ref_length, owners_ptr)
            if stage < stages.equal_stages:
                _match_equal(stacks, pred_ptr + start, length, partners_ptr, owners_ptr)
            if (stage == last) & (stages.has_synonyms != 0):
                synonyms = _Synonyms(stages.synonyms.places + start, stages.synonyms.lists)
                _match_synonyms(stacks, synonyms, length, partners_ptr)
            stage += 1
        matches, chunks = _count_chunks(partners_ptr, length)
        tl.store(out_ptr + 2 * pair, matches)
        tl.store(out_ptr + 2 * pair + 1, chunks)
        tl.debug_barrier()
        pair += tl.num_programs(0)


def align(pairs: Any, stages: Any) -> Tensor:
    (preds, refs), (rows, references) = pairs, pairs.shape
    out, size = refs.lengths.new_empty(rows, references, 2), preds.width + 7 * refs.width
    scratch, programs = new_scratch(out, rows * references, size)
    own = _Tokens(preds.tokens, refs.tokens)
    first, second = [*stages.equal, own, own][:2]
    given = _Stages(first, second, len(stages.equal), stages.synonyms or _Synonyms(*own), stages.synonyms is not None)
    launch = _align_kernel[(programs,)]
    launch(preds, refs, given, scratch, size, out, rows * references, references, **launch_options(2, 128))
    return out
