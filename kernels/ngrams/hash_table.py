"""A hash table of one text's n-grams, in a program's own scratch memory. Its cost follows the text's real length.

It maps each distinct n-gram to an *owner*: the position in the text that claimed the n-gram's slot first. Kernels keep
counts by owner, so which position that is changes no result.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tgmetrics_gpu.kernels.ngrams.hashing import hash_ngrams
from tgmetrics_gpu.kernels.runtime.launch import is_nvidia
from tgmetrics_gpu.kernels.runtime.structs import Pointer

NO_OWNER = tl.constexpr(-1)


class HashTable(NamedTuple):
    slots: Pointer
    """Each holds an owner, or NO_OWNER."""
    size: tl.tensor
    text: Pointer


def inserts_per_warp() -> int:
    """The most n-grams that a warp may insert at once.

    For AMD, Triton 3.4 to 3.6 cannot compile a compare-and-swap of more than one element for each thread.
    """
    return 128 if is_nvidia() else 64


@triton.jit
def fill(values_ptr: tl.tensor, size: tl.tensor, value: tl.tensor, BLOCK: tl.constexpr) -> None:
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        tl.store(values_ptr + at, value, mask=at < size)
        base += BLOCK


@triton.jit
def new_table(
    slots_ptr: tl.tensor, room: tl.tensor, text_ptr: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> HashTable:
    """An empty table for `count` n-grams of a text, in at most `room` > `count` slots. Ends with a barrier."""
    size = tl.minimum(8 * count + 1, room)  # A sparse table keeps searches short.
    fill(slots_ptr, size, NO_OWNER, BLOCK)
    tl.debug_barrier()
    return HashTable(slots_ptr, size, text_ptr)


@triton.jit
def find_owners(
    table: HashTable, tokens_ptr: tl.tensor, at: tl.tensor, live: tl.tensor, order: tl.tensor, INSERT: tl.constexpr
) -> tl.tensor:
    """The owner of the n-gram at each `live` position, or NO_OWNER. With `INSERT`, the tokens are the table's text."""
    slots_ptr, size, text_ptr = table
    pending = live
    key = hash_ngrams(tokens_ptr, at, live, order)
    slot = tl.where(live, (((key & 0xFFFFFFFF) * size) >> 32).to(tl.int32), tl.arange(0, at.shape[0]) % size)
    found = tl.full(at.shape, NO_OWNER, tl.int32)
    while tl.max(pending.to(tl.int32), 0) > 0:
        if INSERT:
            # A compare-and-swap has no mask, so lanes that are done ask for a value that no slot holds.
            owner = tl.atomic_cas(slots_ptr + slot, tl.where(pending, NO_OWNER, NO_OWNER - 1), at, sem="relaxed")
            owner = tl.where(owner == NO_OWNER, at, owner)
        else:
            owner = tl.load(slots_ptr + slot, mask=pending, other=NO_OWNER)
            pending = pending & (owner != NO_OWNER)
        same = pending
        i = 0
        while i < order:
            theirs = tl.load(text_ptr + owner + i, mask=pending, other=0)
            same = same & (theirs == tl.load(tokens_ptr + at + i, mask=pending, other=0))
            i += 1
        found, pending = tl.where(same, owner, found), pending & (same == 0)
        slot = tl.where(slot + 1 < size, slot + 1, 0)
    return found


@triton.jit
def count_by_owner(
    table: HashTable,
    tokens_ptr: tl.tensor,
    count: tl.tensor,
    order: tl.tensor,
    counts_ptr: tl.tensor,
    INSERT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Add 1 at the owner of each of a text's `count` n-grams that has one. Ends with a barrier."""
    base = 0
    while base < count:
        at = base + tl.arange(0, BLOCK)
        owner = find_owners(table, tokens_ptr, at, at < count, order, INSERT)
        tl.atomic_add(counts_ptr + owner, 1, mask=owner != NO_OWNER, sem="relaxed")
        base += BLOCK
    tl.debug_barrier()
