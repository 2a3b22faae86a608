"""The union of sentences' longest common subsequences, by the wavefront of `lcs.py`. One warp serves one pair.

Each lane owns a word of 32 reference tokens, whatever sentences they are in: carries are stopped at a sentence's end.
The forward sweep goes through the prediction, starts afresh at each of its sentences, and records every column. The
backward sweep follows one backtrace for each reference sentence, all at once: each has its cursor as a bit, which an
addition moves. So the time depends on the two lengths, and not on the numbers of sentences.

A reference of over 1,024 tokens is swept in strips. Only their carries are kept, so each strip is swept forward again
just before its backward sweep.

Tokens are compared as *codes*: twice the token's owner in the prediction's hash table, plus 1 if it begins a sentence.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.alignment.bit_masks import WORD, equal_bits
from tgmetrics_gpu.kernels.ngrams.hash_table import fill, find_owners, inserts_per_warp, new_table
from tgmetrics_gpu.kernels.runtime.launch import MAX_SCRATCH, Rows, ceil_div, kernel, launch_options
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_LANES = tl.constexpr(32)
_ONES = tl.constexpr(2**32 - 1)
_BLOCK = tl.constexpr(128)
_PAST_THE_END = tl.constexpr(-1)  # The code of a sentence of one token that matches nothing.
_IDLE = tl.constexpr(-3)  # The same, for a lane that has no prediction token at this step.
_MOST_PROGRAMS = 4096


class _Text(NamedTuple):
    tokens: Pointer
    sentences: Pointer
    length: tl.int32


class _Sweep(NamedTuple):
    """The prediction, against one strip of the reference."""

    codes: Pointer
    length: tl.int32
    strip: tl.int32
    lanes: tl.int32
    """How many have a word of the strip."""
    carries: Pointer
    """`[strips, length]`: those between each strip and the next."""
    record: Pointer
    """`[steps, 2, lanes]`: what the forward sweep saves for the backward one."""


def _scratch_size(pred_length: int, lanes: int, strips: int) -> int:
    """Slots, counts and codes of the prediction; the reference's codes; carries; then two words for each step."""
    return (5 + strips) * (pred_length + 1) + (strips * 32 * lanes + 1) + 2 * (pred_length + lanes) * lanes


_scratch_size_on_device = triton.jit(_scratch_size)


@triton.jit
def _longest(lengths_ptr: tl.tensor, count: tl.tensor) -> tl.tensor:
    longest = tl.zeros([_BLOCK], tl.int64)
    base = 0
    while base < count:
        at = base + tl.arange(0, _BLOCK)
        longest = tl.maximum(longest, tl.load(lengths_ptr + at, mask=at < count, other=0))
        base += _BLOCK
    return tl.max(longest, 0).to(tl.int32)


@triton.jit
def _write_codes(
    table: tl.tuple, text: _Text, codes_ptr: tl.tensor, counts_ptr: tl.tensor, INSERTS: tl.constexpr
) -> None:
    """Store a text's codes, `INSERTS` tokens at a time.

    With `counts_ptr`, the text is the prediction, whose tokens are entered in the table and counted.
    """
    base = 0
    while base <= text.length:
        at = base + tl.arange(0, INSERTS)
        live = at < text.length
        owner = find_owners(table, text.tokens, at, live, 1, counts_ptr is not None)
        if counts_ptr is not None:
            tl.atomic_add(counts_ptr + owner, 1, mask=live, sem="relaxed")
        previous = tl.load(text.sentences + at - 1, mask=live & (at > 0), other=0)
        begins = (live == 0) | (at == 0) | (tl.load(text.sentences + at, mask=live, other=0) != previous)
        tl.store(codes_ptr + at, 2 * owner + begins.to(tl.int32), mask=at <= text.length)
        base += INSERTS
    tl.debug_barrier()


@triton.jit
def _load_word(codes_ptr: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Each lane's owners as separate vectors, and the bits of the first and of the last tokens of sentences."""
    code = tl.load(codes_ptr, mask=size > 0, other=_PAST_THE_END)
    owners, firsts = (code >> 1,), (code & 1).to(tl.uint32)
    for bit in tl.static_range(1, WORD):
        code = tl.load(codes_ptr + bit, mask=size > bit, other=_PAST_THE_END)
        owners = owners + (code >> 1,)  # type: ignore[assignment]
        firsts |= (code & 1).to(tl.uint32) << bit
    following = tl.load(codes_ptr + WORD, mask=size > WORD, other=_PAST_THE_END)
    return owners, firsts, (firsts >> 1) | ((following & 1).to(tl.uint32) << (WORD - 1))


@triton.jit
def _reversed(bits: tl.tensor) -> tl.tensor:
    """Compilers know this form, and replace it with one instruction."""
    bits = ((bits >> 1) & 0x55555555) | ((bits & 0x55555555) << 1)
    bits = ((bits >> 2) & 0x33333333) | ((bits & 0x33333333) << 2)
    bits = ((bits >> 4) & 0x0F0F0F0F) | ((bits & 0x0F0F0F0F) << 4)
    bits = ((bits >> 8) & 0x00FF00FF) | ((bits & 0x00FF00FF) << 8)
    return (bits >> 16) | (bits << 16)


@triton.jit
def _sweep_forward(owners: tl.tuple, lasts: tl.tensor, sweep: _Sweep, is_first_turn: tl.tensor) -> None:
    """Record, for each step, the tokens that equal the prediction's, and those that do not lengthen the LCS."""
    lane, lanes, length, strip = tl.arange(0, _LANES), sweep.lanes, sweep.length, sweep.strip
    column, carry = tl.full([_LANES], _ONES, tl.uint32), tl.zeros([_LANES], tl.uint32)
    at = -lane
    code = tl.load(sweep.codes + at, mask=at == 0, other=_IDLE)
    step = 0
    while step < length + lanes - 1:
        active = (at >= 0) & (at < length) & (lane < lanes)
        # Loaded a step early, so that the comparisons hide its latency.
        following = tl.load(sweep.codes + at + 1, mask=(at >= -1) & (at + 1 < length), other=_IDLE)
        carry = tl.where(lane > 0, tl.gather(carry, tl.maximum(lane - 1, 0), 0), 0)
        if strip > 0:
            from_below = tl.load(sweep.carries + (strip - 1) * length + at, mask=active & (lane == 0), other=0)
            carry |= from_below.to(tl.uint32)
        equal = equal_bits(owners, code >> 1)

        column = tl.where((code & 1) != 0, _ONES, column)
        matched, inner = column & equal, lasts ^ _ONES
        total = (column & inner).to(tl.uint64) + (matched & inner).to(tl.uint64) + carry.to(tl.uint64)
        column = total.to(tl.uint32) | (column ^ matched)
        carry = (total >> 32).to(tl.uint32)
        if is_first_turn:  # Later, the backward sweep's carries have taken their place.
            tl.store(sweep.carries + strip * length + at, carry.to(tl.int32), mask=active & (lane == _LANES - 1))
        tl.store(sweep.record + 2 * step * lanes + lane, equal.to(tl.int32, bitcast=True), mask=active)
        tl.store(sweep.record + (2 * step + 1) * lanes + lane, column.to(tl.int32, bitcast=True), mask=active)
        code = following
        at += 1
        step += 1
    tl.debug_barrier()


@triton.jit
def _read_step(sweep: _Sweep, step: tl.tensor) -> tl.tuple:
    """What the forward sweep recorded, and the code after each lane's prediction token."""
    lane, lanes, length = tl.arange(0, _LANES), sweep.lanes, sweep.length
    active = (step >= lane) & (step - lane < length) & (lane < lanes)
    equal = tl.load(sweep.record + 2 * step * lanes + lane, mask=active, other=0).to(tl.uint32, bitcast=True)
    column = tl.load(sweep.record + (2 * step + 1) * lanes + lane, mask=active, other=0).to(tl.uint32, bitcast=True)
    return equal, column, tl.load(sweep.codes + step - lane + 1, mask=active, other=_IDLE)


@triton.jit
def _sweep_backward(firsts: tl.tensor, lasts: tl.tensor, sweep: _Sweep, has_carries: tl.tensor) -> tl.tensor:
    """The bits of the tokens on an LCS. Words are reversed in here, as cursors must move the way that carries do."""
    lane, lanes, length, strip = tl.arange(0, _LANES), sweep.lanes, sweep.length, sweep.strip
    movable, origins = _reversed(firsts) ^ _ONES, _reversed(lasts).to(tl.uint64)
    cursors, carry, on_lcs = origins, tl.zeros([_LANES], tl.uint32), tl.zeros([_LANES], tl.uint32)
    step = length + lanes - 2
    equal, column, following = _read_step(sweep, step)
    while step >= 0:
        earlier = _read_step(sweep, step - 1)
        at = step - lane
        active = (at >= 0) & (at < length)
        carry = tl.where(lane < lanes - 1, tl.gather(carry, tl.minimum(lane + 1, _LANES - 1), 0), 0)
        if has_carries:
            from_above = tl.load(sweep.carries + strip * length + at, mask=active & (lane == _LANES - 1), other=0)
            carry |= from_above.to(tl.uint32)

        # A cursor skips tokens that neither match nor lengthen the LCS. After a match it moves on by one.
        matches = _reversed(equal)
        skipped = _reversed(column) & (matches ^ _ONES) & movable
        total = skipped.to(tl.uint64) + tl.where((following & 1) != 0, origins, cursors) + carry.to(tl.uint64)
        landed, carry = total.to(tl.uint32) & (skipped ^ _ONES), (total >> 32).to(tl.uint32)
        hits = landed & matches
        cursors = (landed ^ hits).to(tl.uint64) | ((hits & movable).to(tl.uint64) << 1)
        on_lcs |= hits
        if strip > 0:
            tl.store(sweep.carries + (strip - 1) * length + at, carry.to(tl.int32), mask=active & (lane == 0))
        equal, column, following = earlier
        step -= 1
    tl.debug_barrier()
    return _reversed(on_lcs)


@triton.jit
def _count_hits(on_lcs: tl.tensor, codes_ptr: tl.tensor, counts_ptr: tl.tensor) -> tl.tensor:
    """Each marked token uses up one of its occurrences in the prediction, and is a hit if there was one left."""
    hits = tl.zeros([_LANES], tl.int32)
    part = 0
    while part < WORD:
        bit = part + tl.arange(0, 4)[None, :]
        marked = ((on_lcs[:, None] >> bit.to(tl.uint32)) & 1) != 0
        owner = tl.load(codes_ptr[:, None] + bit, mask=marked, other=0) >> 1
        left = tl.atomic_add(counts_ptr + owner, -1, mask=marked, sem="relaxed")
        hits += tl.sum((marked & (left > 0)).to(tl.int32), 1)
        part += 4
    return tl.sum(hits, 0)


@triton.jit
def _union_hits(pred: _Text, ref: _Text, scratch_ptr: tl.tensor, INSERTS: tl.constexpr) -> tl.tensor:
    """Neither text is empty."""
    length, ref_length = pred.length, ref.length
    strips = tl.cdiv(ref_length, _LANES * WORD)
    counts_ptr = scratch_ptr + 3 * (length + 1)
    codes_ptr, carries_ptr = counts_ptr + length + 1, counts_ptr + 2 * (length + 1)
    ref_codes_ptr = carries_ptr + strips * length
    record_ptr = ref_codes_ptr + ref_length + 1
    fill(counts_ptr, length, 0, _BLOCK)
    table = new_table(scratch_ptr, 3 * length, pred.tokens, length, _BLOCK)
    _write_codes(table, pred, codes_ptr, counts_ptr, INSERTS)
    _write_codes(table, ref, ref_codes_ptr, None, INSERTS)

    hits = 0
    turn = 0
    while turn < 2 * strips - 1:  # Up through the strips, and down again.
        strip = tl.minimum(turn, 2 * strips - 2 - turn)
        offset = (strip * _LANES + tl.arange(0, _LANES)) * WORD
        owners, firsts, lasts = _load_word(ref_codes_ptr + offset, ref_length - offset)
        lanes = tl.minimum(tl.cdiv(ref_length, WORD) - strip * _LANES, _LANES)
        sweep = _Sweep(codes_ptr, length, strip, lanes, carries_ptr, record_ptr)
        _sweep_forward(owners, lasts, sweep, turn == strip)
        if turn >= strips - 1:
            on_lcs = _sweep_backward(firsts, lasts, sweep, strip < strips - 1)
            hits += _count_hits(on_lcs, ref_codes_ptr + offset, counts_ptr)
        turn += 1
    tl.debug_barrier()
    return hits


@kernel
def _union_kernel(
    preds: Rows,
    refs: Rows,
    pred_sentences_ptr: tl.tensor,
    ref_sentences_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    scratch_size: tl.int32,
    out_ptr: tl.tensor,
    pairs: tl.int32,
    references: tl.int32,
    INSERTS: tl.constexpr,
) -> None:
    # The host's widths may be far above the real lengths, so the lengths decide how many programs get scratch.
    words = tl.cdiv(_longest(refs.lengths, pairs), WORD)
    longest = _longest(preds.lengths, pairs // references)
    size = _scratch_size_on_device(longest, tl.minimum(words, _LANES), tl.cdiv(words, _LANES))
    programs = tl.minimum(scratch_size // size, tl.num_programs(0))
    pair = tl.where(tl.program_id(0) < programs, tl.program_id(0), pairs)
    while pair < pairs:
        start, ref_start = tl.load(preds.starts + pair // references), tl.load(refs.starts + pair)
        length = tl.load(preds.lengths + pair // references).to(tl.int32)
        ref_length = tl.load(refs.lengths + pair).to(tl.int32)
        hits = 0
        if (length > 0) & (ref_length > 0):
            pred = _Text(preds.tokens + start, pred_sentences_ptr + start, length)
            ref = _Text(refs.tokens + ref_start, ref_sentences_ptr + ref_start, ref_length)
            hits = _union_hits(pred, ref, scratch_ptr + tl.program_id(0) * size, INSERTS)
        tl.store(out_ptr + pair, hits)
        pair += programs


def union_hits(pairs: Any, *sentences: Tensor) -> Tensor:
    """As `ops/alignment/union.py` defines it."""
    out, words = torch.empty_like(pairs.refs.lengths), ceil_div(pairs.refs.width, WORD.value)
    programs = min(out.numel(), _MOST_PROGRAMS)
    size = _scratch_size(pairs.preds.width, min(words, _LANES.value), ceil_div(words, _LANES.value))
    scratch = out.new_empty(max(min(programs * size, MAX_SCRATCH), size), dtype=torch.int32)
    arguments = *pairs, *sentences, scratch, len(scratch), out, out.numel(), out.shape[1]
    _union_kernel[(programs,)](*arguments, INSERTS=inserts_per_warp(), **launch_options(1, 128))
    return out
