"""A hash table of one text's n-grams, in a program's own scratch memory. Its cost follows the text's real length.

It maps each distinct n-gram to an *owner*: the position in the text that claimed the n-gram's slot first. Kernels keep
counts by owner, so which position that is changes no result.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.runtime.jobs import fill
from tgmetrics_gpu.kernels.runtime.launch import is_nvidia
from tgmetrics_gpu.kernels.runtime.structs import Pointer

NO_OWNER = tl.constexpr(-1)
_MULTIPLIER = tl.constexpr(constants.MULTIPLIERS[0])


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
    key = tl.zeros(at.shape, tl.uint64)  # A quick hash will do, since the tokens themselves are compared.
    i = 0
    while i < order:
        key = (key + tl.load(tokens_ptr + at + i, mask=live, other=0).to(tl.uint64, bitcast=True)) * _MULTIPLIER
        i += 1
    idle_slot = tl.arange(0, at.shape[0]) * tl.minimum(size, at.shape[0]) // at.shape[0]
    found, pending = tl.full(at.shape, NO_OWNER, tl.int32), live
    while tl.max(pending.to(tl.int32), 0) > 0:
        slot = (((key >> 32) * size.to(tl.uint32)) >> 32).to(tl.int32)
        if INSERT:
            # A compare-and-swap has no mask. Lanes that are done ask neighbouring slots for a value that none holds.
            slot = tl.where(pending, slot, idle_slot)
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
        # This generator visits every key, and so every slot. Trying the next slot would build long clusters.
        key = key * _MULTIPLIER + 1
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
