"""Sharing one launch's scratch memory among its programs, by the rows' real lengths.

The host may know only a loose bound on the lengths. So it allocates enough for all programs on ordinary text, and for
one program in the worst case. Each program then finds the longest row, and from that how many programs have room.
Those take one *job* after another, and the others end at once. No program waits for another.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from tgmetrics_gpu._recording import greater, lesser
from tgmetrics_gpu.kernels.runtime.launch import Rows, is_nvidia, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

# In int32s. A launch may always take the first amount, and takes more than the second only if one job needs it.
SMALL_SCRATCH, MAX_SCRATCH = 13 * 2**17, 2**25
_MOST_WARPS = 8192  # About as many as the largest cards hold at once.


class Jobs(NamedTuple):
    preds: Rows
    refs: Rows
    references: tl.int32
    total: tl.int64
    scratch: Pointer
    scratch_size: tl.int64
    pred_count: tl.int64
    ref_count: tl.int64
    """How many rows `longest` must read on each side: none, if the scratch is enough for rows of the full widths."""


class Share(NamedTuple):
    """A program's scratch, and its jobs: `first`, `first + step`, and so on below `Jobs.total`."""

    memory: Pointer
    size: tl.tensor
    first: tl.tensor
    step: tl.tensor


def warp_size() -> int:
    return 32 if is_nvidia() else 64


def new_jobs(
    sides: Any, total: int, need: Callable[[int, int], int], warps: int, at_once: int | None = None
) -> tuple[Jobs, tuple[int]]:
    """`total` jobs on predictions and references, and the grid. A job takes `need(length, ref_length)` int32s.

    A large batch gets room for `at_once` programs, or by default for all.
    """
    preds, refs = sides
    programs, likely = lesser(total, _MOST_WARPS // warps), need(preds.likely_width, refs.likely_width)
    wanted = greater(SMALL_SCRATCH, likely * (programs if at_once is None else at_once))
    worst = need(preds.width, refs.width)
    size = greater(lesser(lesser(programs * likely, wanted), MAX_SCRATCH), worst)
    is_short = lesser(greater(programs * worst - size, 0), 1)
    counts = is_short * preds.lengths.numel(), is_short * refs.lengths.numel()
    scratch = new_buffer(preds.tokens, size, dtype=torch.int32)
    return Jobs(preds, refs, refs.lengths.shape[-1], total, scratch, size, *counts), (programs,)


@triton.jit
def longest(rows: Rows, count: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """A bound on the rows' lengths. `count` is that side's in `Jobs`."""
    found = tl.zeros([BLOCK], tl.int32)
    base = tl.zeros([], tl.int64)
    while base < count:
        for part in tl.static_range(4):  # These loads wait for memory together.
            at = base + part * BLOCK + tl.arange(0, BLOCK)
            found = tl.maximum(found, tl.load(rows.lengths + at, mask=at < count, other=0).to(tl.int32))
        base += 4 * BLOCK
    return tl.where(count > 0, tl.max(found, 0), rows.width)


@triton.jit
def take_share(jobs: Jobs, need: tl.tensor) -> Share:
    """All programs must pass the same `need`."""
    program = tl.program_id(0).to(tl.int64)
    programs = tl.minimum(jobs.scratch_size // tl.maximum(need, 1), tl.num_programs(0))
    size = jobs.scratch_size // programs
    first = tl.where(program < programs, program, jobs.total)
    return Share(jobs.scratch + program * size, size.to(tl.int32), first, programs.to(tl.int32))


@triton.jit
def fill(values_ptr: tl.tensor, size: tl.tensor, value: tl.tensor, BLOCK: tl.constexpr) -> None:
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        tl.store(values_ptr + at, value, mask=at < size)
        base += BLOCK
