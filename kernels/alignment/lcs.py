"""Longest common subsequence, and edit distance: a wavefront over bit-parallel words.

A column of the LCS table is a bit vector over the prediction, and one reference token advances it by
one multi-word addition (Crochemore et al. 2001; Hyyrö 2004). The last column has a 0 for each common token. With
`EDITS`, the columns and their step are those of `edits.py`.

Each lane owns one 32-bit word. Lane j runs j tokens behind lane 0, so the carry that it needs left lane j - 1 one step
earlier. A program is one warp, so carries pass by shuffles.

Narrow predictions share a program, and keep their tokens in registers. A wide one has a program to itself, and looks
its match masks up: see `bit_masks.py`. One with more words than it has lanes is swept in strips, which hand on one
carry for each reference token, so memory is linear in the length. Edit distance keeps its tokens in registers at any
width, since its longer step would make the wide kernel take half a minute to compile.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.alignment import edits
from tgmetrics_gpu.kernels.alignment.bit_masks import (
    STRIP,
    WORD,
    build_table,
    count_bits,
    empty_scratch,
    equal_bits,
    low_bits,
    next_masks,
)
from tgmetrics_gpu.kernels.runtime.launch import Rows, ceil_div, kernel, launch_options


@triton.jit
def _advance(column: tl.tensor, equal: tl.tensor, carry: tl.tensor) -> tl.tuple:
    """A word of the next column, and the carry out of it."""
    matched = column & equal
    total = column.to(tl.uint64) + matched.to(tl.uint64) + carry.to(tl.uint64)
    return total.to(tl.uint32) | (column ^ matched), (total >> 32).to(tl.uint32)


@triton.jit
def _step(column: tl.tuple, equal: tl.tensor, carry: tl.tensor, active: tl.tensor, EDITS: tl.constexpr) -> tl.tuple:
    """A lane that is not `active` has no token at this step, and must have no `equal` bits. Its word stays as it is."""
    rises, falls = column
    if EDITS:
        after, carry = edits.advance(column, equal, carry)
        new_rises, new_falls = after
        rises, falls = tl.where(active, new_rises, rises), tl.where(active, new_falls, falls)
    else:
        rises, carry = _advance(rises, equal, carry)
    return (rises, falls), carry


@triton.jit
def _gain(column: tl.tuple, size: tl.tensor) -> tl.tensor:
    """What the first `size` tokens of a last column's word add to the LCS, or take off the sum of both lengths."""
    rises, falls = column
    return count_bits((rises ^ 0xFFFFFFFF) & low_bits(size)) + count_bits(falls & low_bits(size))


@triton.jit
def _from_lane_below(values: tl.tensor) -> tl.tensor:
    return tl.gather(values, tl.maximum(tl.arange(0, WORD) - 1, 0), 0)


@triton.jit
def _load_word(tokens_ptr: tl.tensor, size: tl.tensor) -> tl.tuple:
    tokens = (tl.load(tokens_ptr, mask=size > 0, other=0),)
    for bit in tl.static_range(1, WORD):
        tokens = tokens + (tl.load(tokens_ptr + bit, mask=size > bit, other=0),)  # type: ignore[assignment]
    return tokens


@triton.jit
def _low_halves(tokens: tl.tuple) -> tl.tuple:
    """The tokens as int32, and whether that loses bits of any."""
    halves = (tokens[0].to(tl.int32),)
    union = tokens[0]
    for bit in tl.static_range(1, WORD):
        halves = halves + (tokens[bit].to(tl.int32),)  # type: ignore[assignment]
        union |= tokens[bit]
    return halves, tl.max((union >> 32 != 0).to(tl.int32), 0) > 0


@kernel
def _narrow_lcs_kernel(
    preds: Rows,
    refs: Rows,
    carries_ptr: tl.tensor,
    out_ptr: tl.tensor,
    pairs: tl.int64,
    references: tl.int32,
    lanes: tl.int32,
    EDITS: tl.constexpr,
) -> None:
    thread = tl.arange(0, WORD)
    lane = thread % lanes
    pairs_per_program = WORD // lanes
    pair = tl.program_id(0).to(tl.int64) * pairs_per_program + thread // lanes
    live = (thread // lanes < pairs_per_program) & (pair < pairs)
    last = live & (lane == lanes - 1)
    pred_ptr = preds.tokens + tl.load(preds.starts + pair // references, mask=live, other=0)
    ref_ptr = refs.tokens + tl.load(refs.starts + pair, mask=live, other=0)
    pred_length = tl.load(preds.lengths + pair // references, mask=live, other=0).to(tl.int32)
    ref_length = tl.load(refs.lengths + pair, mask=live, other=0).to(tl.int32)
    steps = tl.max(ref_length, 0) + lanes - 1
    strips = tl.cdiv(tl.max(pred_length, 0), lanes * WORD)

    gain = tl.zeros([WORD], tl.int32)
    strip = 0
    while strip < strips:
        offset = (strip * lanes + lane) * WORD
        tokens = _load_word(pred_ptr + offset, pred_length - offset)
        halves, large = _low_halves(tokens)

        carry = tl.zeros([WORD], tl.uint32)
        column = tl.full([WORD], 0xFFFFFFFF, tl.uint32), carry  # The LCS uses only the first vector.
        at = -lane
        token = tl.load(ref_ptr + at, mask=(at >= 0) & (at < ref_length), other=0)
        step = 0
        while step < steps:
            active = (at >= 0) & (at < ref_length)
            # Loaded a step early, so that the comparisons hide its latency.
            following = tl.load(ref_ptr + at + 1, mask=(at >= -1) & (at + 1 < ref_length), other=0)
            carry = tl.where(lane > 0, _from_lane_below(carry), 0)
            if carries_ptr is not None:
                below_ptr = carries_ptr + (pair * 2 + (strip + 1) % 2) * refs.width
                carry |= tl.load(below_ptr + at, mask=active & (lane == 0) & (offset > 0), other=0)

            # Word hashes need all 64 bits. A vocabulary's ids do not, which saves half of the comparisons.
            if large:
                equal = equal_bits(tokens, token)
            else:
                equal = tl.where(token >> 32 == 0, equal_bits(halves, token.to(tl.int32)), 0)
            column, carry = _step(column, tl.where(active, equal, 0), carry, active, EDITS)

            if carries_ptr is not None:
                above_ptr = carries_ptr + (pair * 2 + strip % 2) * refs.width
                tl.store(above_ptr + at, carry.to(tl.uint8), mask=active & last)
            token = following
            at += 1
            step += 1
        if carries_ptr is not None:
            tl.debug_barrier()
        gain += _gain(column, pred_length - offset)
        strip += 1

    total, summed = gain, 1
    while summed < lanes:
        total = gain + _from_lane_below(total)
        summed += 1
    if EDITS:
        total = pred_length + ref_length - total
    tl.store(out_ptr + pair, total.to(tl.int64), mask=last)


@kernel
def _lcs_kernel(
    preds: Rows,
    refs: Rows,
    scratch_ptr: tl.tensor,
    carries_ptr: tl.tensor,
    out_ptr: tl.tensor,
    references: tl.int32,
    scratch_size: tl.int32,
    carries_size: tl.int32,
) -> None:
    pair, lane = tl.program_id(0).to(tl.int64), tl.arange(0, WORD)
    pred_ptr = preds.tokens + tl.load(preds.starts + pair // references)
    pred_length = tl.load(preds.lengths + pair // references).to(tl.int32)
    ref_ptr = refs.tokens + tl.load(refs.starts + pair)
    ref_length = tl.load(refs.lengths + pair).to(tl.int32)
    table_ptr, steps = scratch_ptr + pair * scratch_size, ref_length + WORD - 1

    common = tl.zeros([WORD], tl.int32)
    start = 0
    while (start < pred_length) & (ref_length > 0):
        size = tl.minimum(pred_length - start, STRIP)
        text, codes, delayed = build_table(table_ptr, pred_ptr + start, size, ref_ptr, ref_length)
        column = tl.full([WORD], 0xFFFFFFFF, tl.uint32)
        carry = tl.zeros([WORD], tl.uint32)
        common = tl.zeros([WORD], tl.int32)
        step = 0
        while step < steps:
            # A bit for each of 32 steps: the carries into the first lane, and those out of every lane.
            entering, leaving = tl.zeros([WORD], tl.uint32), tl.zeros([WORD], tl.uint32)
            if carries_ptr is not None:
                # The last strip's carry for a token left 31 steps after the token came in.
                row_ptr, here = carries_ptr + pair * carries_size, step // WORD + 0 * lane
                stored = tl.where(start > 0, tl.cdiv(steps, WORD), 0)
                entering = tl.load(row_ptr + here, mask=here < stored, other=0) >> 31
                entering |= tl.load(row_ptr + here + 1, mask=here + 1 < stored, other=0) << 1
            masks, codes, delayed = next_masks(table_ptr, text, codes, delayed, step)
            for at in tl.static_range(WORD):
                carry = tl.where(lane > 0, _from_lane_below(carry), (entering >> at) & 1)
                column, carry = _advance(column, masks[at], carry)
                leaving += carry << at
            common += count_bits(leaving)
            if carries_ptr is not None:
                tl.store(row_ptr + here, leaving, mask=lane == WORD - 1)
            step += WORD
        start += STRIP
    tl.store(out_ptr + pair + 0 * lane, common.to(tl.int64), mask=lane == WORD - 1)


def narrow_lcs(preds: Any, refs: Any, *, usual_width: int, strips: bool, count_edits: bool = False) -> Tensor:
    """`lcs` as `ops/alignment/lcs.py` defines it, or else `count_edits` as `ops/alignment/edits.py` does.

    Each pair gets enough lanes for `usual_width` tokens, which is at most STRIP. Longer predictions need `strips`.
    """
    out = torch.empty_like(refs.lengths)
    pairs, lanes = out.numel(), ceil_div(usual_width, WORD.value)
    carries = out.new_empty(pairs, 2, refs.width, dtype=torch.uint8) if strips else None
    launch = _narrow_lcs_kernel[(ceil_div(pairs, WORD.value // lanes),)]
    launch(preds, refs, carries, out, pairs, out.shape[1], lanes, EDITS=count_edits, **launch_options(1))
    return out


def lcs(preds: Any, refs: Any, *, strips: bool) -> Tensor:
    """`lcs` with a program for each pair. Predictions of over STRIP tokens need `strips`."""
    out = torch.empty_like(refs.lengths)
    pairs, carries_size = out.numel(), ceil_div(refs.width, WORD.value) + 1
    scratch = empty_scratch(pairs, refs.width, out.device)
    carries = out.new_empty(pairs, carries_size, dtype=torch.uint32) if strips else None
    sizes = out.shape[1], scratch.shape[1], carries_size
    _lcs_kernel[(pairs,)](preds, refs, scratch, carries, out, *sizes, **launch_options(1, 255))
    return out
