"""Matching short rows in registers. Each token gets a set of 128 bits, which says where another text has that token.

A set is two uint64s, the low one first. An n-gram matches where two neighbouring (n-1)-grams match at neighbouring
positions, so each further order is a shift and an AND. Nothing is hashed or sorted.
"""

import triton
import triton.language as tl

from tgmetrics_gpu.kernels.masks import WORD, count_bits, low_bits


@triton.jit
def _low_words(count: tl.tensor) -> tl.tuple:
    """Four uint32s, in which the lowest `count` bits are set."""
    return low_bits(count), low_bits(count - WORD), low_bits(count - 2 * WORD), low_bits(count - 3 * WORD)


@triton.jit
def _from_words(words: tl.tuple) -> tl.tuple:
    return words[0] | (words[1].to(tl.uint64) << WORD), words[2] | (words[3].to(tl.uint64) << WORD)


@triton.jit
def below(bits: tl.tuple, limit: tl.tensor) -> tl.tuple:
    """The set without the positions from `limit` on."""
    low, high = _from_words(_low_words(limit))
    return bits[0] & low, bits[1] & high


@triton.jit
def match_bits(tokens: tl.tensor, others: tl.tensor, limit: tl.tensor) -> tl.tuple:
    """For each token, a 128-bit set of the positions below its `limit` at which `others` has it.

    Ids are compared one binary digit at a time, with 32 of the others in each operation. Digits that are 0 in all
    of them are skipped, which leaves about 17 for a vocabulary's ids.
    """
    position = tl.arange(0, tokens.shape[0])
    words = _low_words(limit)
    digits = tl.reduce_or(tokens | others, 0)
    while digits != 0:
        digit = digits ^ (digits & (digits - 1))  # The lowest.
        flip = tl.where((tokens & digit) != 0, 0, -1).to(tl.uint32)
        ones = tl.where((others & digit) != 0, 1 << (position & 31), 0)
        agreeing = ()
        for word in tl.static_range(tokens.shape[0] // WORD):
            having = tl.sum(tl.where(position >> 5 == word, ones, 0), 0).to(tl.uint32)
            agreeing = agreeing + (words[word] & (having ^ flip),)  # type: ignore[assignment]
        words = agreeing + words[len(agreeing) :]
        digits ^= digit
    return _from_words(words)


@triton.jit
def set_size(bits: tl.tuple, SIZE: tl.constexpr) -> tl.tensor:
    """How many of the lowest SIZE bits are set."""
    total = tl.zeros(bits[0].shape, tl.int32)
    for word in tl.static_range(SIZE // WORD):
        total += count_bits((bits[word // 2] >> (word % 2 * WORD)).to(tl.uint32))
    return total


@triton.jit
def next_order(bits: tl.tuple, position: tl.tensor) -> tl.tuple:
    last = position.shape[0] - 1
    low, high = bits
    following = tl.gather(low, tl.minimum(position + 1, last), 0) >> 1
    if last >= 64:
        above = tl.gather(high, tl.minimum(position + 1, last), 0)
        following |= above << 63
        high = tl.where(position < last, high & (above >> 1), 0)
    return tl.where(position < last, low & following, 0), high
