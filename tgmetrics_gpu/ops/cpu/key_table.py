"""Looking up hashes in a `KeyTable` on the CPU."""

from typing import Any

from numpy import uint64

from tgmetrics_gpu.ops.cpu.runtime import inline
from tgmetrics_gpu.ops.key_table import KeyTable


def table_arrays(table: KeyTable) -> tuple:
    return table.keys.numpy(), table.values.numpy(), table.buckets.numpy(), table.bucket_bits, table.default


@inline
def look_up(table: tuple, key: Any) -> int:
    keys, values, buckets, bits, default = table
    bucket = (key >> (64 - bits)) + (1 << (bits - 1))
    for at in range(buckets[uint64(bucket)], buckets[uint64(bucket + 1)]):
        if keys[uint64(at)] == key:
            return values[uint64(at)]
    return default
