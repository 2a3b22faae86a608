"""N-gram keys, and an open-addressing table that numbers the distinct keys of a row.

Indices are unsigned here, which spares numba's test for negative ones at every access.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels.constants import MULTIPLIERS, SEED, SHIFTS
from tgmetrics_gpu.ops.cpu.runtime import inline

_MULTIPLIER_0, _MULTIPLIER_1 = map(uint64, MULTIPLIERS)
_SHIFT_0, _SHIFT_1, _SHIFT_2 = map(uint64, SHIFTS)
_ONE = uint64(1)


@inline
def extend(key: Any, token: Any) -> Any:
    """The key of an n-gram, from the key of all but its last token (SEED for none)."""
    x = uint64(key) + uint64(token)
    x = (x ^ (x >> _SHIFT_0)) * _MULTIPLIER_0
    x = (x ^ (x >> _SHIFT_1)) * _MULTIPLIER_1
    return np.int64(x ^ (x >> _SHIFT_2))


@inline
def ngram_key(tokens: ndarray, start: int, order: int) -> Any:
    key = np.int64(SEED)
    for offset in range(order):
        key = extend(key, tokens[uint64(start + offset)])
    return key


@inline
def table_size(entries: int) -> int:
    """A power of two. Sparse tables are faster: a collision is a mispredicted branch."""
    size = 64
    while size < 8 * entries and (size < 2**16 or size < 2 * entries):
        size *= 2
    return size


class HashTable(NamedTuple):
    slots: ndarray
    """Each holds a key's number, or 0."""
    keys: ndarray
    """The key that has each number."""


@inline
def new_table(entries: int) -> HashTable:
    return HashTable(np.empty(table_size(entries), np.uint32), np.empty(entries + 2, np.int64))


@inline
def clear(slots: ndarray, entries: int) -> Any:
    """Make room for `entries` keys, and return the mask for `find`."""
    size = table_size(entries)
    slots[:size] = 0
    return uint64(size - 1)


@inline
def find(slots: ndarray, keys: ndarray, mask: Any, key: Any) -> Any:
    """The slot that holds `key`, or else the free one where it belongs."""
    keys[0] = key  # Number 0 marks a free slot, so one comparison ends the search either way.
    slot = uint64(key) & mask
    while keys[slots[slot]] != key:
        slot = (slot + _ONE) & mask
    return slot


@inline
def insert(slots: ndarray, keys: ndarray, mask: Any, key: Any, distinct: int) -> tuple[Any, int]:
    """The key's number, counted from 1, and how many keys the table now holds."""
    slot = find(slots, keys, mask, key)
    number = slots[slot]
    fresh = number == 0
    distinct += fresh
    number = np.uint32(number + distinct * fresh)
    slots[slot] = number
    keys[number] = key
    return number, distinct


@inline
def most_tokens(lengths: ndarray, begin: int, end: int) -> int:
    """The most tokens that one row has in all its references."""
    most = 0
    for row in range(begin, end):
        total = 0
        for reference in range(lengths.shape[1]):
            total += lengths[row, reference]
        most = max(most, total)
    return most


@inline
def longest_row(lengths: ndarray, begin: int, end: int) -> int:
    """`lengths[begin:end].max()`, which takes numba half a second to compile."""
    longest = 0
    for row in range(begin, end):
        longest = max(longest, lengths[row])
    return longest
