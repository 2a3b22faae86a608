"""Replacing tokens, or any int64 values, by small numbers that can index arrays.

A value's number is the place, counted from 1, where it first occurs in the prediction; or 0 if it does not.
The table compares the values themselves, so one multiplication is enough to choose a slot.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy import ndarray, uint64

from tgmetrics_gpu.ops.cpu.ngrams.hashing import HashTable, clear
from tgmetrics_gpu.ops.cpu.runtime import inline, subroutine

_GOLDEN = uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio.


@inline
def _find(slots: ndarray, keys: ndarray, shift: Any, value: Any) -> Any:
    """The slot that holds `value`, or else the free one where it belongs."""
    keys[0] = value  # Number 0 marks a free slot, so one comparison ends the search either way.
    spread = uint64(value) * _GOLDEN
    while keys[slots[spread >> shift]] != value:
        spread += uint64(1) << shift
    return spread >> shift


@subroutine
def number_values(values: ndarray, start: int, size: int, table: HashTable, numbers: ndarray) -> Any:
    """Refill `table` with `size` values, and list their numbers. Returns the `shift` for `look_up_values`."""
    slots, keys = table
    shift = leading_zeros(clear(slots, size))
    for i in range(size):
        keys[uint64(i + 1)] = value = values[uint64(start + i)]
        slot = _find(slots, keys, shift, value)
        # An occupied slot holds an earlier place. A free one's 0 wraps around to the largest number.
        slots[slot] = numbers[uint64(i)] = min(np.uint32(slots[slot] - 1), np.uint32(i)) + 1
    return shift


@subroutine
def look_up_values(
    values: ndarray, start: int, size: int, table: HashTable, shift: Any, numbers: ndarray, at: int
) -> None:
    """List the numbers of `size` values, from `numbers[at]` on."""
    slots, keys = table
    for i in range(size):
        numbers[uint64(at + i)] = slots[_find(slots, keys, shift, values[uint64(start + i)])]


@subroutine
def count_numbers(numbers: ndarray, at: int, size: int, highest: int, counts: ndarray) -> None:
    """Fill `counts` up to `highest` with how often each number occurs among the `size` from `numbers[at]` on."""
    for number in range(highest + 1):
        counts[number] = 0
    for i in range(at, at + size):
        counts[numbers[uint64(i)]] += 1
