"""Gathering the bytes that rows of token ids stand for. One program serves one row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.common import kernel, launch_options
from tgmetrics_gpu.kernels.sorted_keys import Rows

_BLOCK, _WARPS = 256, 4


@triton.jit
def _entries(tokens_ptr: tl.tensor, at: tl.tensor, length: tl.tensor, vocabulary: tl.tensor) -> tl.tensor:
    """A row's first token has an entry of its own."""
    return tl.load(tokens_ptr + at, mask=at < length, other=0) + tl.where(at == 0, vocabulary, 0)


@kernel
def _measure_kernel(
    tokens_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    out_ptr: tl.tensor,
    vocabulary: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    tokens_ptr += tl.load(starts_ptr + row)
    length = tl.load(lengths_ptr + row).to(tl.int32)
    costs = tl.zeros([BLOCK], tl.int64)
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        costs += tl.load(costs_ptr + _entries(tokens_ptr, at, length, vocabulary), mask=at < length, other=0)
        base += BLOCK
    tl.store(out_ptr + row, tl.sum(costs, 0))


@kernel
def _spell_kernel(
    tokens_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    bytes_ptr: tl.tensor,
    places_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    out_ptr: tl.tensor,
    vocabulary: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    tokens_ptr += tl.load(starts_ptr + row)
    out_ptr += tl.load(offsets_ptr + row)
    length = tl.load(lengths_ptr + row).to(tl.int32)
    written = 0
    base = 0
    while base < length:
        at = base + tl.arange(0, BLOCK)
        entry = _entries(tokens_ptr, at, length, vocabulary)
        source = tl.load(places_ptr + entry, mask=at < length, other=0)
        size = tl.load(places_ptr + entry + 1, mask=at < length, other=0) - source
        target = written + tl.cumsum(size, 0) - size
        longest = tl.max(size, 0)
        i = 0
        while i < longest:
            # Several loads are in flight at once, and most tokens need no more.
            pieces = (tl.load(bytes_ptr + source + i, mask=size > i, other=0),)
            for k in tl.static_range(1, 8):
                pieces = pieces + (tl.load(bytes_ptr + source + i + k, mask=size > i + k, other=0),)  # type: ignore[assignment]
            for k in tl.static_range(8):
                tl.store(out_ptr + target + i + k, pieces[k], mask=size > i + k)
            i += 8
        written += tl.sum(size, 0)
        base += BLOCK
    tl.store(out_ptr + written, 0)


def measure(rows: Rows, costs: Tensor) -> Tensor:
    """The sum of each row's `costs`, which has an entry for each id and then one for each id as a first token."""
    out = torch.empty(rows[2].numel(), dtype=torch.int64, device=costs.device)
    _measure_kernel[(len(out),)](*rows[:3], costs, out, len(costs) // 2, BLOCK=_BLOCK, **launch_options(_WARPS))
    return out


def spell(rows: Rows, data: Tensor, places: Tensor, offsets: Tensor, total: int) -> Tensor:
    """Each row's bytes at its offset, followed by a zero. Entry `e` is `data[places[e] : places[e + 1]]`."""
    out = torch.empty(total, dtype=torch.uint8, device=data.device)
    _spell_kernel[(rows[2].numel(),)](
        *rows[:3], data, places, offsets, out, len(places) // 2, BLOCK=_BLOCK, **launch_options(_WARPS)
    )
    return out
