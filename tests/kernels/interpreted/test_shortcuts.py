"""The shortcuts give what Triton's interpreter gives without them."""

import torch
import triton
import triton.language as tl

from tests.kernels.checks.shortcuts import shortcuts
from tgmetrics_gpu.kernels.words.characters import larger


@triton.jit
def _latest_odd(earlier, later):
    """Unlike a maximum, this depends on the order of its arguments."""
    return tl.where((later & 1) == 1, later, earlier)


@triton.jit
def _sample_kernel(values_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(values_ptr + at)
    tl.store(out_ptr + at, tl.associative_scan(values, 0, larger))
    tl.store(out_ptr + BLOCK + at, tl.associative_scan(values, 0, _latest_odd))
    tl.store(out_ptr + 2 * BLOCK + at, values.to(tl.int32) * 65_537 + at)


def test_scans_and_overflowing_products():
    values = torch.randint(-(2**63), 2**63 - 1, (32,), generator=torch.Generator().manual_seed(0))
    values[20:25] = torch.tensor([2**63 - 1, -(2**63), 0, 7, 7])
    plain, quick = torch.zeros(2, 3, 32, dtype=torch.int64)
    _sample_kernel[(1,)](values, plain, BLOCK=32)
    with shortcuts():
        _sample_kernel[(1,)](values, quick, BLOCK=32)
    assert quick.tolist() == plain.tolist()
    assert quick[0].tolist() == values.cummax(0).values.tolist()
