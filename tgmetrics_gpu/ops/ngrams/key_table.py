"""A frozen map from hashes, such as n-gram keys and word ids, to integers."""

from typing import NamedTuple

import torch
from torch import Tensor


class KeyTable(NamedTuple):
    keys: Tensor
    numbers: Tensor
    """The integer of each key."""
    buckets: Tensor
    """Where the keys with each value of the top `bucket_bits` bits begin: int32 `[2^bucket_bits + 1]`."""
    bucket_bits: int
    default: int
    """The number of a key that is not in `keys`."""

    @classmethod
    def of(cls, keys: Tensor, numbers: Tensor, default: int) -> "KeyTable":
        """Index sorted, distinct `keys`. Hashes are uniform, so most buckets hold one key or none."""
        bits = min(keys.numel().bit_length() + 1, 30)
        top_bits, half = keys >> (64 - bits), 1 << (bits - 1)
        if keys.is_cpu:
            buckets = torch.bincount(top_bits + (half + 1), minlength=2 * half + 1).cumsum(0, dtype=torch.int32)
        else:  # `bincount` would wait for the device.
            buckets = torch.searchsorted(top_bits, torch.arange(-half, half + 1, device=keys.device), out_int32=True)
        return cls(keys, numbers, buckets, bits, default)

    def to(self, device: torch.device) -> "KeyTable":
        keys, numbers, buckets = (part.to(device) for part in (self.keys, self.numbers, self.buckets))
        return KeyTable(keys, numbers, buckets, self.bucket_bits, self.default)

    def look_up(self, keys: Tensor) -> Tensor:
        if not self.keys.numel():
            return torch.full_like(keys, self.default)
        at = torch.searchsorted(self.keys, keys).clamp_(max=self.keys.numel() - 1)
        return torch.where(self.keys[at] == keys, self.numbers[at], self.default)
