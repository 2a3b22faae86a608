"""Named structs as kernel arguments."""

from typing import NamedTuple

import torch
import triton.language as tl

from tests.kernels.checks.compiler import launches
from tests.kernels.checks.events import empty
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options
from tgmetrics_gpu.kernels.runtime.structs import Pointer


class Span(NamedTuple):
    data: Pointer
    size: tl.int32


class Scaled(NamedTuple):
    span: Span
    stride: tl.int64
    scale: tl.float64


@kernel
def _scale_kernel(scaled: Scaled, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    address, inside = scaled.span.data + at * scaled.stride, at < scaled.span.size
    tl.store(address, tl.load(address, mask=inside, other=0) * scaled.scale, mask=inside)


def test_only_dtypes_and_constants_cause_a_compilation():
    """Triton by itself compiles again for a field that is 1 or a multiple of 16, and for each alignment."""
    with launches("sm_90") as seen:

        def binaries(data, size, stride=1, scale=0.5, block=64):
            _scale_kernel[(1,)](Scaled(Span(data, size), stride, scale), BLOCK=block, **launch_options(1))
            return len({launch.compiled.hash for launch in seen})

        data = empty(64, dtype=torch.float32)
        for offset, size in enumerate([0, 1, 2, 16, 17, 32]):
            assert binaries(data[offset:], size, size * 2**29, float(size)) == 1
        assert binaries(data, 1) == 1
        assert binaries(data.double(), 1) == 2
        assert binaries(data, 1, block=32) == 3
