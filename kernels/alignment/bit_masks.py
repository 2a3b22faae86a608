"""Match masks for bit-parallel kernels: which of a *word* of 32 tokens equal another token.

`equal_bits` makes all 32 comparisons, and needs no memory. Long rows look their masks up instead, for a *strip* of
32 words, one in each lane of a warp. Each different token of the strip gets a *code* of ten bits: one of its positions.
A table has two halves, one for each five bits of a code. For each value of those and each word, it holds the mask of
the tokens whose codes have that value, so the AND of two entries is the match mask. That is exact for any 64-bit
tokens, and takes 8 KB where an entry for each code would take 128.

A kernel calls `build_table` for a strip, and then `next_masks` for every 32 of its steps.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hash_table import fill
from tgmetrics_gpu.kernels.runtime.launch import ceil_div
from tgmetrics_gpu.kernels.runtime.structs import Pointer

WORD, STRIP = tl.constexpr(32), tl.constexpr(constants.STRIP_WIDTH)
_NO_CODE = STRIP  # Of a token that the strip lacks. Its entry in the upper half is an extra one, of zeros.
_TABLE_SIZE = tl.constexpr((32 + 33) * 32)
_SLOT_BITS = tl.constexpr(12)  # Slots are int16, and borrow the table's memory until the codes are known.
_BLOCK = tl.constexpr(512)  # The tokens that get their codes together. More would spill.
_MULTIPLIER = tl.constexpr(constants.MULTIPLIERS[0])


class _Text(NamedTuple):
    tokens: Pointer
    codes: Pointer
    length: tl.int32


class _Round(NamedTuple):
    """One attempt to give codes to the tokens that lack them."""

    slots: Pointer
    multiplier: tl.uint64
    number: tl.int32


@triton.jit
def count_bits(bits: tl.tensor) -> tl.tensor:
    """Of uint32. Compilers know this form, and replace it with one instruction."""
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def low_bits(count: tl.tensor) -> tl.tensor:
    """A uint32 with the lowest `count` bits set. The count may be negative, or over 32."""
    return ((tl.full([], 1, tl.int64) << tl.minimum(tl.maximum(count, 0), WORD)) - 1).to(tl.uint32)


@triton.jit
def lane_value(values: tl.tensor, lane: tl.tensor) -> tl.tensor:
    """`values[lane]`, with the shape `[1]`. Within one warp, that is a shuffle."""
    return tl.gather(values, tl.full([1], lane, tl.int32), 0)


@triton.jit
def equal_bits(word: tl.tuple, token: tl.tensor) -> tl.tensor:
    """`word` is 32 separate vectors: as one 2-D tile they would be spread over threads."""
    bits = tl.zeros(token.shape, tl.uint32)
    for bit in tl.static_range(WORD):
        bits = tl.where(word[bit] == token, bits | (1 << bit), bits)
    return bits


@triton.jit
def _load_uncoded(text: _Text, at: tl.tensor, hashing: _Round) -> tl.tuple:
    """The tokens at these positions, whether each still lacks a code, and pointers to their slots."""
    tokens = tl.load(text.tokens + at, mask=at < text.length, other=0)
    codes = tl.load(text.codes + at, mask=at < tl.where(hashing.number > 0, text.length, 0), other=_NO_CODE)
    slots = (tokens.to(tl.uint64) * hashing.multiplier) >> (64 - _SLOT_BITS)
    return tokens, (at < text.length) & (codes == _NO_CODE), hashing.slots + slots.to(tl.int32)


@triton.jit
def _read_slots(text: _Text, strip: _Text, hashing: _Round) -> tl.tensor:
    """A token's code is the position in its slot, if the strip has that token there. Returns whether any lacks one."""
    start, highest = 0, 0
    while start < text.length:
        at = start + tl.arange(0, _BLOCK)
        tokens, uncoded, slot_ptr = _load_uncoded(text, at, hashing)
        # A slot that nothing wrote holds junk. Only a token that the strip lacks can read one, and it equals none.
        position = tl.minimum(tl.load(slot_ptr, mask=uncoded, other=0).to(tl.uint16).to(tl.int32), strip.length - 1)
        codes = tl.where(tl.load(strip.tokens + position, mask=uncoded, other=0) == tokens, position, _NO_CODE)
        tl.store(text.codes + at, codes.to(tl.int16), mask=uncoded)
        highest = tl.maximum(highest, tl.max(tl.where(uncoded, codes, 0), 0))
        start += _BLOCK
    return highest == _NO_CODE


@triton.jit
def _assign_codes(slots_ptr: tl.tensor, strip: _Text, text: _Text) -> None:
    """In each round, the strip's tokens that lack a code write their positions to hashed slots.

    Whichever write lands last becomes the code of that token, in the strip and in the text. The other tokens try again
    with a new hash. About three rounds are enough.
    """
    multiplier, rounds = tl.full([], _MULTIPLIER, tl.uint64), 0
    unfinished = tl.full([], 1, tl.int1)
    while unfinished:
        hashing = _Round(slots_ptr, multiplier, rounds)
        start = 0
        while start < strip.length:
            at = start + tl.arange(0, _BLOCK)
            _tokens, uncoded, slot_ptr = _load_uncoded(strip, at, hashing)
            tl.store(slot_ptr, at.to(tl.int16), mask=uncoded)
            start += _BLOCK
        tl.debug_barrier()
        unfinished = _read_slots(strip, strip, hashing)
        _read_slots(text, strip, hashing)
        tl.debug_barrier()
        multiplier *= _MULTIPLIER
        rounds += 1


@triton.jit
def _fill_table(table_ptr: tl.tensor, codes_ptr: tl.tensor, size: tl.tensor) -> None:
    fill(table_ptr, _TABLE_SIZE, 0, _BLOCK)
    tl.debug_barrier()
    start = 0
    while start < size:
        at = start + tl.arange(0, _BLOCK)
        codes = tl.load(codes_ptr + at, mask=at < size, other=0).to(tl.int32)
        word_ptr, bit = table_ptr + (at >> 5), 1 << (at & 31)
        tl.atomic_or(word_ptr + (codes & 31) * WORD, bit, mask=at < size, sem="relaxed", scope="cta")
        tl.atomic_or(word_ptr + (32 + (codes >> 5)) * WORD, bit, mask=at < size, sem="relaxed", scope="cta")
        start += _BLOCK
    tl.debug_barrier()


@triton.jit
def _load_codes(text: _Text, start: tl.tensor) -> tl.tensor:
    at = start + tl.arange(0, WORD)
    return tl.load(text.codes + at, mask=at < text.length, other=_NO_CODE).to(tl.uint32)


@triton.jit
def build_table(
    table_ptr: tl.tensor, strip_ptr: tl.tensor, size: tl.tensor, text_ptr: tl.tensor, length: tl.tensor
) -> tl.tuple:
    """Prepare to match a strip of 1 to STRIP tokens with a text of any length. The table is a row of `empty_scratch`.

    Returns `text`, `codes` and `delayed` for the first call of `next_masks`.
    """
    slots_ptr = table_ptr.to(tl.pointer_type(tl.int16))
    strip = _Text(strip_ptr, slots_ptr + 2 * _TABLE_SIZE, size)
    text = _Text(text_ptr, strip.codes + STRIP, length)
    tl.debug_barrier()  # An earlier strip's table may still be in use.
    _assign_codes(slots_ptr, strip, text)
    _fill_table(table_ptr, strip.codes, size)
    delayed = ()
    for _ in tl.static_range(WORD - 1):
        delayed = delayed + (tl.zeros([WORD], tl.uint32),)  # type: ignore[assignment]
    return text, _load_codes(text, 0), delayed


@triton.jit
def next_masks(table_ptr: tl.tensor, text: _Text, codes: tl.tensor, delayed: tl.tuple, step: tl.tensor) -> tl.tuple:
    """The masks for 32 steps from `step` on, and the next `codes` and `delayed`. At step s, lane j gets token s - j.

    All lanes look up the same token, which reads one line of the cache, and lane j then delays its masks by j steps.
    Registers cannot be indexed, so each bit of j has a stage that delays by 1, 2, 4, 8 or 16. `delayed` has the masks
    that wait in those stages. The text's `codes` are loaded one call early, to hide the latency.
    """
    lane, lower, upper = tl.arange(0, WORD), codes & 31, 32 + (codes >> 5)
    next_codes, held = _load_codes(text, step + WORD), ()
    masks = ()
    for at in tl.static_range(WORD):
        mask = tl.load(table_ptr + lane + lane_value(lower, at).to(tl.int64) * WORD)
        mask &= tl.load(table_ptr + lane + lane_value(upper, at).to(tl.int64) * WORD)
        masks = masks + (mask.to(tl.uint32),)  # type: ignore[assignment]
    for stage in tl.static_range(5):
        late, is_late, chosen = delayed[(1 << stage) - 1 : (2 << stage) - 1] + masks, (lane & (1 << stage)) != 0, ()
        for at in tl.static_range(WORD):
            chosen = chosen + (tl.where(is_late, late[at], masks[at]),)  # type: ignore[assignment]
        masks, held = chosen, held + late[WORD:]
    return masks, next_codes, held


def empty_scratch(programs: int, text_width: int, device: torch.device) -> Tensor:
    """A row for each program: its table, and then the strip's and the text's codes as int16."""
    # Rows start on a line of the cache.
    size = _TABLE_SIZE.value + ceil_div(STRIP.value + text_width, 2 * WORD.value) * WORD.value
    return torch.empty(programs, size, dtype=torch.int32, device=device)
