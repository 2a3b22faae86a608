"""Longest common subsequence: a wavefront over bit-parallel words.

A column of the LCS table is a bit vector over the prediction, and one reference token advances it by
one multi-word addition (Crochemore et al. 2001; Hyyrö 2004). The addition overflows exactly when the
LCS grows. Each lane owns one 32-bit word, with that word's tokens in registers. Lane j runs j tokens
behind lane 0, so the carry that it needs left lane j - 1 one step earlier.

Short predictions share a program. One with more words than a program has lanes is swept in strips,
which hand on one carry for each reference token: memory is linear in the length.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.common import Rows, ceil_div, kernel, launch_options

_WORD = tl.constexpr(32)


@triton.jit
def _load_word(tokens_ptr: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Each lane's tokens as separate vectors: as one 2-D tile they would be spread over threads."""
    tokens = (tl.load(tokens_ptr, mask=size > 0, other=0),)
    for bit in tl.static_range(1, _WORD):
        tokens = tokens + (tl.load(tokens_ptr + bit, mask=size > bit, other=0),)  # type: ignore[assignment]
    return tokens


@triton.jit
def _equal_bits(tokens: tl.tuple, token: tl.tensor) -> tl.tensor:
    bits = tl.zeros(token.shape, tl.uint32)
    for bit in tl.static_range(_WORD):
        bits = tl.where(tokens[bit] == token, bits | (1 << bit), bits)
    return bits


@triton.jit
def _low_halves(tokens: tl.tuple) -> tl.tuple:
    """The tokens as int32, and whether that loses bits of any."""
    halves = (tokens[0].to(tl.int32),)
    union = tokens[0]
    for bit in tl.static_range(1, _WORD):
        halves = halves + (tokens[bit].to(tl.int32),)  # type: ignore[assignment]
        union |= tokens[bit]
    return halves, tl.max((union >> 32 != 0).to(tl.int32), 0) > 0


@kernel
def _lcs_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    carries_ptr: tl.tensor,
    out_ptr: tl.tensor,
    pairs: tl.int64,
    references: tl.int32,
    lanes: tl.int32,
    ref_width: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    thread = tl.arange(0, BLOCK)
    lane = thread % lanes
    pair = tl.program_id(0).to(tl.int64) * (BLOCK // lanes) + thread // lanes
    live = (thread // lanes < BLOCK // lanes) & (pair < pairs)
    last = live & (lane == lanes - 1)
    pred_ptr += tl.load(pred_starts_ptr + pair // references, mask=live, other=0)
    ref_ptr += tl.load(ref_starts_ptr + pair, mask=live, other=0)
    pred_length = tl.load(pred_lengths_ptr + pair // references, mask=live, other=0).to(tl.int32)
    ref_length = tl.load(ref_lengths_ptr + pair, mask=live, other=0).to(tl.int32)
    steps = tl.max(ref_length, 0) + lanes - 1
    strips = tl.cdiv(tl.max(pred_length, 0), lanes * _WORD)

    common = tl.zeros([BLOCK], tl.uint32)
    strip = 0
    while strip < strips:
        offset = (strip * lanes + lane) * _WORD
        size = tl.minimum(tl.maximum(pred_length - offset, 0), _WORD)
        tokens = _load_word(pred_ptr + offset, size)
        halves, wide = _low_halves(tokens)
        used = ((tl.full([BLOCK], 1, tl.int64) << size) - 1).to(tl.uint32)

        column = tl.full([BLOCK], 0xFFFFFFFF, tl.uint32)
        carry = tl.zeros([BLOCK], tl.uint32)
        common = tl.zeros([BLOCK], tl.uint32)
        at = -lane
        token = tl.load(ref_ptr + at, mask=(at >= 0) & (at < ref_length), other=0)
        step = 0
        while step < steps:
            active = (at >= 0) & (at < ref_length)
            # Loaded a step early, so that the comparisons hide its latency.
            following = tl.load(ref_ptr + at + 1, mask=(at >= -1) & (at + 1 < ref_length), other=0)
            carry = tl.where(lane > 0, tl.gather(carry, tl.maximum(thread - 1, 0), 0), 0)
            if carries_ptr is not None:
                below_ptr = carries_ptr + (pair * 2 + (strip + 1) % 2) * ref_width
                carry |= tl.load(below_ptr + at, mask=active & (lane == 0) & (offset > 0), other=0)

            # Word hashes need all 64 bits. A vocabulary's ids do not, which saves half of the comparisons.
            if wide:
                equal = _equal_bits(tokens, token)
            else:
                equal = tl.where(token >> 32 == 0, _equal_bits(halves, token.to(tl.int32)), 0)
            matched = column & tl.where(active, equal & used, 0)
            total = column.to(tl.uint64) + matched.to(tl.uint64) + carry.to(tl.uint64)
            column = total.to(tl.uint32) | (column ^ matched)
            carry = (total >> 32).to(tl.uint32)
            common += carry

            if carries_ptr is not None:
                above_ptr = carries_ptr + (pair * 2 + strip % 2) * ref_width
                tl.store(above_ptr + at, carry.to(tl.uint8), mask=active & last)
            token = following
            at += 1
            step += 1
        if carries_ptr is not None:
            tl.debug_barrier()
        strip += 1
    tl.store(out_ptr + pair, common.to(tl.int64), mask=last)


def lcs(preds: Rows, refs: Rows, *, usual_width: int, block: int, strips: bool) -> Tensor:
    """The LCS length `[B, R]` of each prediction with each of its references.

    A program has `block` lanes, of which each pair gets enough for `usual_width` tokens. Longer ones need `strips`.
    """
    out = torch.empty_like(refs[2])
    pairs, lanes = out.numel(), min(ceil_div(usual_width, _WORD.value), block)
    carries = torch.empty(pairs, 2, refs[3], dtype=torch.uint8, device=out.device) if strips else None
    _lcs_kernel[(ceil_div(pairs, block // lanes),)](
        *(*preds[:3], *refs[:3], carries, out, pairs, out.shape[1], lanes, refs[3]),
        BLOCK=block,
        **launch_options(block // 32),
    )
    return out
