"""Match masks for bit-parallel kernels: which of a *word* of 32 tokens equal another token.

`equal_bits` makes all 32 comparisons, and needs no memory. Long rows look their masks up instead, for a *strip* of
32 words, one in each lane of a warp. Each different token of the strip gets a *code* of ten bits: one of its positions.
A table has two halves, one for each five bits of a code. For each value of those and each word, it holds the mask of
the tokens whose codes have that value, so the AND of two entries is the match mask. That is exact for any 64-bit
tokens, and takes 8 KB where an entry for each code would take 128.

A wavefront calls `build_table` for a strip, and then `next_masks` for every 32 of its steps.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.runtime.launch import ceil_div

WORD, STRIP = tl.constexpr(32), tl.constexpr(constants.STRIP_WIDTH)
_NO_CODE = STRIP  # Of a token that the strip lacks. Its entry in the upper half is an extra one, of zeros.
_TABLE_SIZE = tl.constexpr((32 + 33) * 32)
_SLOT_BITS = tl.constexpr(12)  # Slots are int16, and borrow the table's memory until the codes are known.
_BLOCK = tl.constexpr(512)  # The tokens that get their codes together. More would spill.
_MULTIPLIER = tl.constexpr(constants.MULTIPLIERS[0])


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
def _load_uncoded(side: tl.tuple, at: tl.tensor, hashing: tl.tuple) -> tl.tuple:
    """The tokens at these positions, whether each still lacks a code, and pointers to their slots."""
    tokens_ptr, codes_ptr, length = side
    slots_ptr, multiplier, rounds = hashing
    tokens = tl.load(tokens_ptr + at, mask=at < length, other=0)
    codes = tl.load(codes_ptr + at, mask=at < tl.where(rounds > 0, length, 0), other=_NO_CODE)
    slots = (tokens.to(tl.uint64) * multiplier) >> (64 - _SLOT_BITS)
    return tokens, (at < length) & (codes == _NO_CODE), slots_ptr + slots.to(tl.int32)


@triton.jit
def _write_slots(strip: tl.tuple, hashing: tl.tuple) -> None:
    start = 0
    while start < strip[2]:
        at = start + tl.arange(0, _BLOCK)
        _tokens, uncoded, slot_ptr = _load_uncoded(strip, at, hashing)
        tl.store(slot_ptr, at.to(tl.int16), mask=uncoded)
        start += _BLOCK


@triton.jit
def _read_slots(side: tl.tuple, strip: tl.tuple, hashing: tl.tuple) -> tl.tensor:
    """A token's code is the position in its slot, if the strip has that token there. Returns whether any lacks one."""
    start, highest = 0, 0
    while start < side[2]:
        at = start + tl.arange(0, _BLOCK)
        tokens, uncoded, slot_ptr = _load_uncoded(side, at, hashing)
        # A slot that nothing wrote holds junk. Only a token that the strip lacks can read one, and it equals none.
        position = tl.minimum(tl.load(slot_ptr, mask=uncoded, other=0).to(tl.uint16).to(tl.int32), strip[2] - 1)
        codes = tl.where(tl.load(strip[0] + position, mask=uncoded, other=0) == tokens, position, _NO_CODE)
        tl.store(side[1] + at, codes.to(tl.int16), mask=uncoded)
        highest = tl.maximum(highest, tl.max(tl.where(uncoded, codes, 0), 0))
        start += _BLOCK
    return highest == _NO_CODE


@triton.jit
def _assign_codes(slots_ptr: tl.tensor, strip: tl.tuple, text: tl.tuple) -> None:
    """Each side is a pointer to its tokens, one for their codes, and its length.

    In each round, the strip's uncoded tokens write their positions to hashed slots. Whichever write lands last becomes
    the code of that token, on both sides. The others try again with a new hash: about three rounds do.
    """
    multiplier, rounds = tl.full([], _MULTIPLIER, tl.uint64), 0
    unfinished = tl.full([], 1, tl.int1)
    while unfinished:
        hashing = slots_ptr, multiplier, rounds
        _write_slots(strip, hashing)
        tl.debug_barrier()
        unfinished = _read_slots(strip, strip, hashing)
        _read_slots(text, strip, hashing)
        tl.debug_barrier()
        multiplier *= _MULTIPLIER
        rounds += 1


@triton.jit
def _fill_table(table_ptr: tl.tensor, codes_ptr: tl.tensor, size: tl.tensor) -> None:
    start = 0
    while start < _TABLE_SIZE:
        at = start + tl.arange(0, _BLOCK)
        tl.store(table_ptr + at, 0, mask=at < _TABLE_SIZE)
        start += _BLOCK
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
def _load_codes(codes_ptr: tl.tensor, start: tl.tensor, length: tl.tensor) -> tl.tensor:
    at = start + tl.arange(0, WORD)
    return tl.load(codes_ptr + at, mask=at < length, other=_NO_CODE).to(tl.uint32)


@triton.jit
def build_table(
    scratch_ptr: tl.tensor, strip_ptr: tl.tensor, size: tl.tensor, text_ptr: tl.tensor, length: tl.tensor
) -> tl.tuple:
    """Prepare to match a strip of 1 to STRIP tokens with a text of any length, in one row of `empty_scratch`.

    Returns the table, and the first `queue` for `next_masks`.
    """
    slots_ptr = scratch_ptr.to(tl.pointer_type(tl.int16))
    strip_codes_ptr = slots_ptr + 2 * _TABLE_SIZE
    codes_ptr = strip_codes_ptr + STRIP
    tl.debug_barrier()  # An earlier strip's table may still be in use.
    _assign_codes(slots_ptr, (strip_ptr, strip_codes_ptr, size), (text_ptr, codes_ptr, length))
    _fill_table(scratch_ptr, strip_codes_ptr, size)
    queue = (_load_codes(codes_ptr, 0, length),)
    for _ in tl.static_range(WORD - 1):
        queue = queue + (tl.zeros([WORD], tl.uint32),)  # type: ignore[assignment]
    return (scratch_ptr, codes_ptr, length), queue


@triton.jit
def next_masks(table: tl.tuple, queue: tl.tuple, step: tl.tensor) -> tl.tuple:
    """The masks for 32 steps from `step` on, and the new `queue`. At step s, lane j gets the text's token s - j.

    All lanes look up the same token, which reads one line of the cache, and lane j then holds its masks back for
    j steps. Registers cannot be indexed, so each bit of j has a stage that delays by 1, 2, 4, 8 or 16. The queue has
    the next codes, loaded early to hide the latency, and the masks that wait in those stages.
    """
    table_ptr, codes_ptr, length = table
    lane, lower, upper = tl.arange(0, WORD), queue[0] & 31, 32 + (queue[0] >> 5)
    held = (_load_codes(codes_ptr, step + WORD, length),)
    masks = ()
    for at in tl.static_range(WORD):
        mask = tl.load(table_ptr + lane + lane_value(lower, at).to(tl.int64) * WORD)
        mask &= tl.load(table_ptr + lane + lane_value(upper, at).to(tl.int64) * WORD)
        masks = masks + (mask.to(tl.uint32),)  # type: ignore[assignment]
    for stage in tl.static_range(5):
        late, is_late, chosen = queue[1 << stage : 2 << stage] + masks, (lane & (1 << stage)) != 0, ()
        for at in tl.static_range(WORD):
            chosen = chosen + (tl.where(is_late, late[at], masks[at]),)  # type: ignore[assignment]
        masks, held = chosen, held + late[WORD:]
    return masks, held


def empty_scratch(programs: int, text_width: int, device: torch.device) -> Tensor:
    """A row for each program: its table, and then the strip's and the text's codes as int16."""
    # Rows start on a line of the cache.
    size = _TABLE_SIZE.value + ceil_div(STRIP.value + text_width, 2 * WORD.value) * WORD.value
    return torch.empty(programs, size, dtype=torch.int32, device=device)
