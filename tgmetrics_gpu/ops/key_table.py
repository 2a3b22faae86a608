"""A frozen map from hashes, such as n-gram keys and word ids, to integers."""

from typing import NamedTuple

import torch
from torch import Tensor


class KeyTable(NamedTuple):
    keys: Tensor
    values: Tensor
    buckets: Tensor
    """Where the keys with each value of the top `bucket_bits` bits begin: int32 `[2^bucket_bits + 1]`."""
    bucket_bits: int
    default: int
    """The value of a key that is not in `keys`."""

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, default: int) -> "KeyTable":
        """Index sorted, distinct `keys`. Hashes are uniform, so most buckets hold one key or none."""
        bits = min(keys.numel().bit_length() + 1, 30)
        bucket = (keys >> (64 - bits)) + (1 << (bits - 1))
        buckets = torch.bincount(bucket + 1, minlength=(1 << bits) + 1).cumsum(0, dtype=torch.int32)
        return cls(keys, values, buckets, bits, default)

    def to(self, device: torch.device) -> "KeyTable":
        return KeyTable(self.keys.to(device), self.values.to(device), self.buckets.to(device), *self[3:])

    def look_up(self, keys: Tensor) -> Tensor:
        if not self.keys.numel():
            return torch.full_like(keys, self.default)
        at = torch.searchsorted(self.keys, keys).clamp_(max=self.keys.numel() - 1)
        return torch.where(self.keys[at] == keys, self.values[at], self.default)
