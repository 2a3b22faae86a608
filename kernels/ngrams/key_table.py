"""Looking up hashes in a frozen table."""

from typing import NamedTuple

import triton
import triton.language as tl

from tgmetrics_gpu.kernels.runtime.structs import Pointer


class KeyTable(NamedTuple):
    """As `ops/ngrams/key_table.py` defines it."""

    keys: Pointer
    numbers: Pointer
    buckets: Pointer
    bucket_bits: tl.int32
    default: tl.int64


@triton.jit
def look_up(table: KeyTable, keys: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Each key's number, or 0 where not `live`. A key's top bits name a bucket of about one entry."""
    keys_ptr, numbers_ptr, buckets_ptr, bucket_bits, default = table
    bucket = (keys >> (64 - bucket_bits)) + (1 << (bucket_bits - 1))
    at = tl.load(buckets_ptr + bucket, mask=live, other=0)
    stop = tl.load(buckets_ptr + bucket + 1, mask=live, other=0)
    found = tl.full(keys.shape, -1, tl.int32)
    steps = tl.max(stop - at, 0)
    while steps > 0:
        entry = tl.load(keys_ptr + at, mask=at < stop, other=0)
        found = tl.where((at < stop) & (entry == keys), at, found)
        at += 1
        steps -= 1
    value = tl.load(numbers_ptr + found, mask=found >= 0, other=0)
    return tl.where(live & (found < 0), default, value)
