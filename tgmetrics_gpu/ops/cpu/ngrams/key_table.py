"""Looking up hashes in a `KeyTable` on the CPU."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray, uint64

from tgmetrics_gpu.ops.cpu.runtime import inline
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable


class KeyArrays(NamedTuple):
    """A `KeyTable` as the loops take it."""

    keys: ndarray
    numbers: ndarray
    buckets: ndarray
    bucket_bits: int
    default: int


def table_arrays(table: KeyTable) -> KeyArrays:
    return KeyArrays(table.keys.numpy(), table.numbers.numpy(), table.buckets.numpy(), table.bucket_bits, table.default)


@inline
def look_up(table: KeyArrays, key: Any) -> int:
    keys, numbers, buckets, bits, default = table
    bucket = (key >> (64 - bits)) + (1 << (bits - 1))
    for at in range(buckets[uint64(bucket)], buckets[uint64(bucket + 1)]):
        if keys[uint64(at)] == key:
            return numbers[uint64(at)]
    return default


@inline
def look_up_chosen(table: KeyArrays, keys: ndarray, chosen: ndarray, size: int, out: ndarray) -> None:
    """Set `out[i]` to the number of `keys[i]`, for the first `size` of the `chosen` indices. The table is not empty.

    No branch depends on a load, so in a large table many cache misses overlap.
    """
    known, numbers, buckets, bits, default = table
    last = len(known) - 1
    for n in range(size):
        i = chosen[n]
        out[i] = buckets[uint64((keys[i] >> (64 - bits)) + (1 << (bits - 1)))]
    for n in range(size):
        i = chosen[n]
        key, at = keys[i], min(out[i], last)
        at = min(at + (known[uint64(at)] < key), last)
        while (known[uint64(at)] < key) & (at < last):  # Rare: it takes a bucket of three keys.
            at += 1
        found = -np.int64(known[uint64(at)] == key)
        out[i] = numbers[uint64(at)] & found | default & ~found
