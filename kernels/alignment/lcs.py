"""Longest common subsequence and edit distance, by bit-parallel words. `ops/alignment/` defines the results.

A column of the LCS table is a bit vector over the prediction, with a 0 where it grows. One reference token advances it
by one long addition (Crochemore et al. 2001; Hyyrö 2004). A column of edit distances is two vectors, for where it rises
and where it falls, and advances by the same addition and a shift (Myers 1999; Hyyrö 2003).

A long prediction is swept in strips, which hand on their carries, so memory is linear in the length. One kernel gives
each pair a program, as `bit_masks.py` describes. The other is for many short pairs, which share a warp.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu._recording import lesser
from tgmetrics_gpu.kernels.alignment.bit_masks import (
    CHUNK,
    GROUP,
    ONES,
    WORD,
    Masks,
    build_masks,
    carries_in,
    count_bits,
    idle_steps,
    load_masks,
    masks_need,
    strip_options,
)
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams, ngrams_of
from tgmetrics_gpu.kernels.runtime.jobs import Jobs, fill, longest, new_jobs, take_share
from tgmetrics_gpu.kernels.runtime.launch import ceil_div, kernel, launch_options, new_buffer


class _Word(NamedTuple):
    """A column's word in each lane, as uint32. The LCS keeps its bits in `rises`."""

    rises: tl.tensor
    falls: tl.tensor


@triton.jit
def _first_word(LANES: tl.constexpr) -> _Word:
    return _Word(tl.full([LANES], ONES, tl.uint32), tl.zeros([LANES], tl.uint32))


@triton.jit
def _step(word: _Word, equal: tl.tensor, carry: tl.tensor, level: tl.tensor, EDITS: tl.constexpr) -> tl.tuple:
    """The next column's word, and two vectors whose top bits are the `carry` and the `level` for the word above.

    For edit distance, the vectors say where the table falls from the last column to this one, and where it does not
    rise. The `level` that leaves a word does not depend on the one that enters it.
    """
    rises, falls = word
    matched = rises & equal
    total = rises + matched + carry
    carries = matched | (rises & (total ^ ONES))
    if EDITS:
        levels, vertical = (total | rises | equal) & (falls ^ ONES), equal | falls
        shifted = (levels << 1) | level
        word = _Word((carries << 1) | carry | (shifted & (vertical ^ ONES)), vertical & (shifted ^ ONES))
    else:
        word, levels = _Word(total | (rises ^ matched), falls), level
    return word, carries, levels


@triton.jit
def _choose(active: tl.tensor, new: _Word, old: _Word) -> _Word:
    return _Word(tl.where(active, new.rises, old.rises), tl.where(active, new.falls, old.falls))


@triton.jit
def _gain(word: _Word, size: tl.tensor) -> tl.tensor:
    """What the first `size` tokens of a last column's word add to the LCS, or take off the sum of both lengths."""
    live = ((tl.full([], 1, tl.int64) << tl.minimum(tl.maximum(size, 0), WORD)) - 1).to(tl.uint32)
    return count_bits((word.rises ^ ONES) & live) + count_bits(word.falls & live)


@triton.jit
def _sweep(
    masks: Masks, carries_ptr: tl.tensor, chunks: tl.tensor, size: tl.tensor, EDITS: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    """Each lane's gain on a strip of `size` tokens.

    `carries_ptr` has an int32 for each chunk, which each group reads and then overwrites for the next. Its low byte
    has the steps' carries and its second byte their levels, with the first step in the highest bit.
    """
    lane, word = tl.arange(0, LANES), _first_word(LANES)
    group, place, groups = lane // GROUP, (lane % GROUP).to(tl.uint32), tl.cdiv(size, GROUP * WORD)
    turn = 0
    while turn < chunks + groups - 1:
        chunk = turn - group
        active = (chunk >= 0) & (chunk < chunks) & (group < groups)
        equal = load_masks(masks, tl.where(active, chunk, 0))
        entering = tl.load(carries_ptr + chunk, mask=active, other=0).to(tl.uint32)
        new, out_carries, out_levels = word, tl.zeros([LANES], tl.uint32), tl.zeros([LANES], tl.uint32)
        for step in tl.static_range(CHUNK):
            total = new.rises + (new.rises & equal[step])
            carry = carries_in(total < new.rises, total == ONES, (entering >> (CHUNK - 1 - step)) & 1, place)
            level = carry
            if EDITS:
                levels = _step(new, equal[step], carry, level, EDITS)[2]
                level = carries_in(levels >> 31 != 0, False, (entering >> (2 * CHUNK - 1 - step)) & 1, place)
            new, carries, levels = _step(new, equal[step], carry, level, EDITS)
            out_carries = (out_carries << 1) | (carries >> 31)
            if EDITS:
                out_levels = (out_levels << 1) | (levels >> 31)
        word = _choose(active, new, word)
        leaving = (out_carries | (out_levels << CHUNK)).to(tl.int32)
        tl.store(carries_ptr + chunk, leaving, mask=active & (place == GROUP - 1))
        tl.debug_barrier()
        turn += 1
    return _gain(word, size - lane * WORD)


@kernel
def _wide_lcs_kernel(
    jobs: Jobs, out_ptr: tl.tensor, EDITS: tl.constexpr, LANES: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    widest, most = longest(jobs.preds, jobs.pred_count, LANES), longest(jobs.refs, jobs.ref_count, LANES)
    share = take_share(jobs, masks_need(tl.minimum(widest, LANES * WORD), most) + most // CHUNK + 1)
    pair, carries_ptr = share.first, share.memory
    while pair < jobs.total:
        pred, ref = ngrams_of(jobs.preds, pair // jobs.references, 1), ngrams_of(jobs.refs, pair, 1)
        chunks, gain = tl.cdiv(ref.size, CHUNK), tl.zeros([LANES], tl.int32)
        # The first row of edit distances rises at every step, but stays level at the idle ones.
        idle = (tl.full([], 0xFF00, tl.int32) >> idle_steps(ref.size)) & 0xFF
        tl.store(carries_ptr, idle << CHUNK, mask=chunks > 0)
        fill(carries_ptr + 1, chunks - 1, 0, BLOCK)
        start = 0
        while (start < pred.size) & (chunks > 0):
            strip = Ngrams(pred.tokens + start, tl.minimum(pred.size - start, LANES * WORD), pred.order)
            masks = build_masks(carries_ptr + chunks, strip, ref, LANES, BLOCK)
            gain += _sweep(masks, carries_ptr, chunks, strip.size, EDITS, LANES)
            start += LANES * WORD
        total = tl.sum(gain, 0)
        tl.store(out_ptr + pair, pred.size + ref.size - total if EDITS else total)
        tl.debug_barrier()  # The next pair overwrites the carries.
        pair += share.step


def wide_lcs(pairs: Any, edits: bool, groups: int) -> Tensor:
    """The LCS lengths, or else the edit distances, with strips of this many groups."""

    def need(length: int, ref_length: int) -> int:
        return (
            masks_need.fn(lesser(length, groups * GROUP.value * WORD.value), ref_length) + ref_length // CHUNK.value + 1
        )

    out = new_buffer(pairs.preds.tokens, *pairs.shape)
    jobs, grid = new_jobs(pairs, out.numel(), need, groups)
    _wide_lcs_kernel[grid](jobs, out, EDITS=edits, **strip_options(groups))
    return out


@triton.jit
def _from_lane_below(values: tl.tensor) -> tl.tensor:
    return tl.gather(values, tl.maximum(tl.arange(0, GROUP) - 1, 0), 0)


@triton.jit
def _load_tokens(tokens_ptr: tl.tensor, size: tl.tensor) -> tl.tuple:
    """A word's tokens as 32 vectors, since one 2-D tile would be spread over threads. Also their low halves as int32,
    and whether those lose bits of any."""
    tokens, halves, union = (), (), tl.zeros(size.shape, tl.int64)
    for bit in tl.static_range(WORD):
        token = tl.load(tokens_ptr + bit, mask=size > bit, other=0)
        tokens, halves, union = tokens + (token,), halves + (token.to(tl.int32),), union | token  # type: ignore[assignment]
    return tokens, halves, tl.max((union >> 32 != 0).to(tl.int32), 0) > 0


@triton.jit
def _equal_bits(tokens: tl.tuple, token: tl.tensor) -> tl.tensor:
    bits = tl.zeros(token.shape, tl.uint32)
    for bit in tl.static_range(WORD):
        bits = tl.where(tokens[bit] == token, bits | (1 << bit), bits)
    return bits


@kernel
def _narrow_lcs_kernel(jobs: Jobs, pairs: tl.int64, lanes: tl.int32, out_ptr: tl.tensor, EDITS: tl.constexpr) -> None:
    """Each pair has `lanes` lanes, which keep its prediction in registers, and each runs a step behind the one before.

    A job is as many pairs as fill the warp. Strips hand on a byte for each step: its carry, and above that its level.
    """
    preds, refs, thread = jobs.preds, jobs.refs, tl.arange(0, GROUP)
    lane, together = thread % lanes, tl.full((), GROUP, tl.int32) // lanes
    most = longest(refs, jobs.ref_count, GROUP)
    share = take_share(jobs, together * (most // 4 + 1))
    handed_ptr = share.memory.to(tl.pointer_type(tl.uint8)) + thread // lanes * most
    job = share.first
    while job < jobs.total:
        pair = job * together + thread // lanes
        live = (thread // lanes < together) & (pair < pairs)
        pred_ptr = preds.tokens + tl.load(preds.starts + pair // jobs.references, mask=live, other=0)
        ref_ptr = refs.tokens + tl.load(refs.starts + pair, mask=live, other=0)
        length = tl.load(preds.lengths + pair // jobs.references, mask=live, other=0).to(tl.int32)
        ref_length = tl.load(refs.lengths + pair, mask=live, other=0).to(tl.int32)
        steps, widest = tl.max(ref_length, 0) + lanes - 1, tl.max(length, 0)

        gain = tl.zeros([GROUP], tl.int32)
        start = 0
        while start < widest:
            offset, at = start + lane * WORD, -lane
            takes, hands_on = (lane == 0) & (offset > 0), (lane == lanes - 1) & (offset + WORD < widest)
            tokens, halves, large = _load_tokens(pred_ptr + offset, length - offset)
            word, leaving = _first_word(GROUP), tl.zeros([GROUP], tl.uint32)
            token = tl.load(ref_ptr + at, mask=(at >= 0) & (at < ref_length), other=0)
            step = 0
            while step < steps:
                active = (at >= 0) & (at < ref_length)
                # Loaded a step early, so that the comparisons hide its latency.
                following = tl.load(ref_ptr + at + 1, mask=(at >= -1) & (at + 1 < ref_length), other=0)
                handed = tl.load(handed_ptr + at, mask=active & takes, other=0).to(tl.uint32)
                entering = tl.where(lane > 0, _from_lane_below(leaving), handed)
                # Word hashes need all 64 bits. A vocabulary's ids do not, which saves half of the comparisons.
                if large:
                    equal = _equal_bits(tokens, token)
                else:
                    equal = tl.where(token >> 32 == 0, _equal_bits(halves, token.to(tl.int32)), 0)
                new, carries, levels = _step(word, equal, entering & 1, entering >> 1, EDITS)
                word, leaving = _choose(active, new, word), carries >> 31
                if EDITS:
                    leaving |= (levels >> 31) << 1
                tl.store(handed_ptr + at, leaving.to(tl.uint8), mask=active & hands_on)
                token = following
                at += 1
                step += 1
            tl.debug_barrier()
            gain += _gain(word, length - offset)
            start += lanes * WORD

        total, summed = gain, 1
        while summed < lanes:
            total = gain + _from_lane_below(total)
            summed += 1
        tl.store(out_ptr + pair, length + ref_length - total if EDITS else total, mask=live & (lane == lanes - 1))
        job += share.step


def narrow_lcs(pairs: Any, edits: bool, width: int) -> Tensor:
    """As `wide_lcs`, with strips of `width` tokens or a few more. That is at most 1,024."""
    out, lanes = new_buffer(pairs.preds.tokens, *pairs.shape), ceil_div(width, WORD.value)
    together = GROUP.value // lanes
    jobs, grid = new_jobs(pairs, ceil_div(out.numel(), together), lambda _, most: together * (most // 4 + 1), 1)
    _narrow_lcs_kernel[grid](jobs, out.numel(), lanes, out, EDITS=edits, **launch_options(1))
    return out
