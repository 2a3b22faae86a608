"""A row's n-gram keys in sorted order, and searches in them.

A short row is hashed and sorted in registers by the kernel that reads it. A long row is hashed by
`_keys_kernel`, sorted by `torch.sort`, and read from memory. Kernels see no difference: `open_row`
gives them a *source*, either a block of keys or a pointer, which `fetch` and `count_below` accept.
"""

import torch
import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import Rows, ceil_div, is_nvidia, kernel, launch_options
from tgmetrics_gpu.kernels.hashing import count_ngrams, hash_ngrams

_LAST_KEY = tl.constexpr(constants.LAST_KEY)

_LONG_BLOCK = (256, 4)  # The keys and the warps of one program.


def plan(block: int | None) -> tuple[int, int, bool]:
    """The block, the warps, and whether keys are sorted in memory. A `block` of None means too many for registers."""
    if block is None:
        return *_LONG_BLOCK, True
    # Four keys a thread. AMD's warps are twice as wide, and 16 of them would leave each thread too few registers.
    return block, min(max(block // 128, 1), 16 if is_nvidia() else 8), False


@triton.jit
def _keys_to_sort(tokens_ptr: tl.tensor, position: tl.tensor, count: tl.tensor, order: tl.tensor) -> tl.tensor:
    """The key of the n-gram at each position below `count`, and the last key elsewhere."""
    keys = hash_ngrams(tokens_ptr, position, position < count, tl.where(count > 0, order, 0))
    return tl.where(position < count, keys, _LAST_KEY)


@triton.jit
def open_row(
    data_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    row: tl.tensor,
    count: tl.tensor,
    order: tl.tensor,
    order_at: tl.tensor,
    BLOCK: tl.constexpr,
    IN_MEMORY: tl.constexpr,
) -> tl.tensor:
    """The source of a row's `count` sorted keys. `order_at` is the order's offset in a row in memory."""
    row_ptr = data_ptr + tl.load(starts_ptr + row)
    if IN_MEMORY:
        source = row_ptr + order_at
    else:
        keys = _keys_to_sort(row_ptr, tl.arange(0, BLOCK), count, order)
        if BLOCK > 32:
            # Renumber the keys so that a thread's four are neighbours: the sorting network compares
            # neighbours most often, and then does so without leaving the thread.
            keys = tl.reshape(tl.trans(tl.reshape(keys, [4, BLOCK // 4])), [BLOCK])
        source = tl.sort(keys)
    return source


@triton.jit
def fetch(source: tl.tensor, index: tl.tensor, count: tl.tensor, IN_MEMORY: tl.constexpr) -> tl.tensor:
    """The keys at `index`. An index of `count` or more is safe, and gives some key."""
    if IN_MEMORY:
        keys = tl.load(source + index, mask=index < count, other=_LAST_KEY)
    else:
        keys = tl.gather(source, tl.minimum(index, source.shape[0] - 1), 0)
    return keys


@triton.jit
def program_keys(source: tl.tensor, index: tl.tensor, count: tl.tensor, IN_MEMORY: tl.constexpr) -> tl.tensor:
    """The keys that this program scores: all of a short row, or a slice of a long one."""
    if IN_MEMORY:
        keys = fetch(source, index, count, IN_MEMORY)
    else:
        keys = source
    return keys


@triton.jit
def count_below(
    source: tl.tensor, count: tl.tensor, keys: tl.tensor, OR_EQUAL: tl.constexpr, IN_MEMORY: tl.constexpr
) -> tl.tensor:
    """How many of the source's keys are below each of `keys`: a bisection with the same steps for all."""
    below = tl.zeros(keys.shape, tl.int32)
    candidates = count + 1
    while candidates > 1:
        half = candidates // 2
        probe = fetch(source, below + half - 1, count, IN_MEMORY)
        if OR_EQUAL:
            below += tl.where(probe <= keys, half, 0)
        else:
            below += tl.where(probe < keys, half, 0)
        candidates -= half
    return below


@triton.jit
def write_sum(out_ptr: tl.tensor, values: tl.tensor, IN_MEMORY: tl.constexpr) -> None:
    """Write the sum of `values`. The slices of a long row add theirs up; integers do so in any order."""
    total = tl.sum(values, 0).to(tl.int64)
    if IN_MEMORY:
        tl.atomic_add(out_ptr, total, sem="relaxed")
    else:
        tl.store(out_ptr, total)


@kernel
def _keys_kernel(
    tokens_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    first: tl.int32,
    orders: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    line = tl.program_id(0).to(tl.int64)
    row = line // orders
    order = first + tl.program_id(0) % orders
    position = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    count = count_ngrams(lengths_ptr, row, order)
    keys = _keys_to_sort(tokens_ptr + tl.load(starts_ptr + row), position, count, order)
    tl.store(keys_ptr + line * width + position, keys, mask=position < width)


def row_arguments(rows: Rows, first: int, orders: int, in_memory: bool) -> Rows:
    """What a kernel passes to `open_row`: the rows themselves, or their sorted keys `[rows, orders, width]`."""
    if not in_memory:
        return rows
    tokens, starts, lengths, width = rows
    block, warps = _LONG_BLOCK
    keys = torch.empty(lengths.numel() * orders, width, dtype=torch.int64, device=tokens.device)
    _keys_kernel[(keys.shape[0], ceil_div(width, block))](
        tokens, starts, lengths, keys, first, orders, width, BLOCK=block, **launch_options(warps)
    )
    key_starts = torch.arange(0, keys.numel(), orders * width, device=tokens.device)
    return keys.sort().values, key_starts, lengths, width
