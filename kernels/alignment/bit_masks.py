"""What the bit-parallel kernels share: match masks from a table, and additions across the lanes of a warp.

A program holds a *strip* of one text as bits, with a *word* of 32 tokens in each lane, and takes a *step* for each
token of the other text. A step needs the *match mask*: which of the strip's tokens equal that token. All 32 lanes of a
*group* take the same step, so they read one line of the cache. Steps go in *chunks* of eight. A strip may have several
groups, and each then runs one chunk behind the one before, whose carries it needs.

Each different token of the strip gets a *code*: one of its positions. The table has two halves, for a code's low six
bits and for the rest. For each value of those, a row holds the mask of the tokens whose codes have that value, so the
AND of two rows is the match mask. That is exact for any 64-bit tokens, and takes far less than a row for each code.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tgmetrics_gpu.kernels.ngrams.hash_table import NO_OWNER, find_owners, inserts_per_warp, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams
from tgmetrics_gpu.kernels.runtime.jobs import fill, warp_size
from tgmetrics_gpu.kernels.runtime.launch import launch_options
from tgmetrics_gpu.kernels.runtime.structs import Pointer

WORD, GROUP, CHUNK = tl.constexpr(32), tl.constexpr(32), tl.constexpr(8)
ONES = tl.constexpr(2**32 - 1)


class Masks(NamedTuple):
    words: Pointer
    """For each lane, its word in the table's first row. Lanes past the strip's end repeat the last word."""
    rows: Pointer
    """For each step, the offsets of its two rows, in 16 bits each. They fit for strips of up to eight groups."""


def strip_options(groups: int, registers: int = 128) -> dict[str, Any]:
    """The constants and launch options of a kernel whose strips have this many groups."""
    warps = max(groups * GROUP.value // warp_size(), 1)
    return {"LANES": groups * GROUP.value, "BLOCK": warps * inserts_per_warp(), **launch_options(warps, registers)}


@triton.jit
def count_bits(bits: tl.tensor) -> tl.tensor:
    """Of uint32. Compilers know this form, and replace it with one instruction."""
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def idle_steps(length: tl.tensor) -> tl.tensor:
    """How many steps that match nothing come before a text, so that it ends with a chunk."""
    return -length & (CHUNK - 1)


@triton.jit
def masks_need(size: tl.tensor, length: tl.tensor) -> tl.tensor:
    """The int32s that `build_masks` takes for a strip of `size` tokens: the table, the steps' rows, and hash slots."""
    return (66 + size // 64) * (size // 32 + 1) + (length + 8) + 4 * size


@triton.jit
def build_masks(memory_ptr: tl.tensor, strip: Ngrams, text: Ngrams, LANES: tl.constexpr, BLOCK: tl.constexpr) -> Masks:
    """Prepare to step through a text with a strip that is not empty. Begins and ends with a barrier."""
    words, empty_row, idle = tl.cdiv(strip.size, WORD), 64 + tl.cdiv(strip.size, 64), idle_steps(text.size)
    rows_ptr = memory_ptr + (empty_row + 1) * words
    tl.debug_barrier()
    fill(memory_ptr, (empty_row + 1) * words, 0, BLOCK)
    codes = new_table(rows_ptr + idle + text.size, 4 * strip.size, strip.tokens, strip.size, BLOCK)
    base = 0
    while base < strip.size:
        at = base + tl.arange(0, BLOCK)
        code = find_owners(codes, strip.tokens, at, at < strip.size, 1, True)
        word_ptr, bit = memory_ptr + (at >> 5), 1 << (at & 31)
        tl.atomic_or(word_ptr + (code & 63) * words, bit, mask=at < strip.size, sem="relaxed")
        tl.atomic_or(word_ptr + (64 + (code >> 6)) * words, bit, mask=at < strip.size, sem="relaxed")
        base += BLOCK
    tl.debug_barrier()
    base = -idle
    while base < text.size:
        at = base + tl.arange(0, BLOCK)
        code = find_owners(codes, text.tokens, at, (at >= 0) & (at < text.size), 1, False)
        upper = tl.where(code == NO_OWNER, empty_row, 64 + (code >> 6))
        tl.store(rows_ptr + idle + at, (upper << 16 | code & 63) * words, mask=at < text.size)
        base += BLOCK
    tl.debug_barrier()
    return Masks(memory_ptr + tl.minimum(tl.arange(0, LANES), words - 1), rows_ptr)


@triton.jit
def load_masks(masks: Masks, chunk: tl.tensor) -> tl.tuple:
    """Each lane's match masks for the steps of its chunk.

    The loop shifts a tuple, which costs nothing once LLVM has unrolled it. Unrolled by Triton, it compiles slowly.
    """
    zero = tl.zeros(chunk.shape, tl.uint32)
    rows_ptr, found = masks.rows + chunk * CHUNK, (zero, zero, zero, zero, zero, zero, zero, zero)
    for step in range(CHUNK):
        rows = tl.load(rows_ptr + step).to(tl.uint32, bitcast=True)
        mask = tl.load(masks.words + (rows & 0xFFFF).to(tl.int32)) & tl.load(masks.words + (rows >> 16).to(tl.int32))
        found = found[1:] + (mask.to(tl.uint32, bitcast=True),)
    return found


@triton.jit
def carries_in(generates: tl.tensor, propagates: tl.tensor, entering: tl.tensor, place: tl.tensor) -> tl.tensor:
    """The carry into each word of a long addition, whose words are a group's lanes in the order of their `place`.

    A word `generates` a carry by itself, or `propagates` one that it gets. Written as a binary digit worth 2 or 1, each
    does just the same in a sum of all those digits, and a warp takes that sum in one instruction.
    """
    one = tl.full(place.shape, 1, tl.uint32) << place
    digits = tl.reshape(tl.where(generates, one + one, tl.where(propagates, one, 0)), [place.shape[0] // GROUP, GROUP])
    total = tl.reshape(tl.broadcast_to(tl.sum(digits, 1)[:, None], digits.shape), place.shape)
    return (((total + entering) ^ tl.reshape(digits, place.shape)) >> place) & 1
