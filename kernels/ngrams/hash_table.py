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
_OWNER = tl.constexpr(2 * constants.MAX_WIDTH - 1)
_MARK = tl.constexpr(2**31 - 1 - _OWNER.value)
_MULTIPLIER = tl.constexpr(constants.MULTIPLIERS[0])


class HashTable(NamedTuple):
    slots: Pointer
    """Each holds NO_OWNER, or an owner below a *mark*: some bits of its n-gram's hash."""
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
def _any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32), 0) > 0


@triton.jit
def _search(
    table: HashTable, key: tl.tensor, mark: tl.tensor, at: tl.tensor, pending: tl.tensor, INSERT: tl.constexpr
) -> tl.tuple:
    """Try slots until one has the mark or is free. Returns its owner, and the key that gives the next slot."""
    lanes: tl.constexpr = at.shape[0]
    idle_slot = tl.arange(0, lanes) * tl.minimum(table.size, lanes) // lanes
    found, goes_on = tl.full(at.shape, NO_OWNER, tl.int32), tl.full([], 1, tl.int1)
    while goes_on:
        slot = (((key >> 32) * table.size.to(tl.uint32)) >> 32).to(tl.int32)
        if INSERT:
            # A compare-and-swap has no mask. Lanes that are done ask neighbouring slots for a value that none holds.
            slot, expected = tl.where(pending, slot, idle_slot), tl.where(pending, NO_OWNER, NO_OWNER - 1)
            held = tl.atomic_cas(table.slots + slot, expected, mark | at, sem="relaxed")
            held = tl.where(held == NO_OWNER, mark | at, held)
        else:
            held = tl.load(table.slots + slot, mask=pending, other=NO_OWNER)
        # This generator visits every key, and so every slot. Trying the next slot would build long clusters.
        key = tl.where(pending, key * _MULTIPLIER + 1, key)
        has_mark = pending & ((held | _OWNER) == (mark | _OWNER))
        found, pending = tl.where(has_mark, held & _OWNER, found), pending & (has_mark == 0) & (held != NO_OWNER)
        goes_on = _any(pending)
    return found, key


@triton.jit
def find_owners(
    table: HashTable, tokens_ptr: tl.tensor, at: tl.tensor, live: tl.tensor, order: tl.tensor, INSERT: tl.constexpr
) -> tl.tensor:
    """The owner of the n-gram at each `live` position, or NO_OWNER. With `INSERT`, the tokens are the table's text."""
    key = tl.zeros(at.shape, tl.uint64)  # A quick hash will do, since the tokens themselves are compared.
    i = 0
    while i < order:
        key = (key + tl.load(tokens_ptr + at + i, mask=live, other=0).to(tl.uint64, bitcast=True)) * _MULTIPLIER
        i += 1
    mark, found = (key >> 14).to(tl.int32) & _MARK, tl.full(at.shape, NO_OWNER, tl.int32)
    pending, goes_on = live, tl.full([], 1, tl.int1)
    while goes_on:  # Again only if another n-gram has the same mark.
        owner, key = _search(table, key, mark, at, pending, INSERT)
        pending = pending & (owner != NO_OWNER)
        differences = tl.zeros(at.shape, tl.int64)
        i = 0
        while i < order:
            theirs = tl.load(table.text + owner + i, mask=pending, other=0)
            differences |= theirs ^ tl.load(tokens_ptr + at + i, mask=pending, other=0)
            i += 1
        found, pending = tl.where(pending & (differences == 0), owner, found), differences != 0
        goes_on = _any(pending)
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
