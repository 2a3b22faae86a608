"""N-gram keys, and the mixer behind them and behind word ids. `constants.py` defines both.

A key is the SplitMix64 finaliser, chained over an n-gram's tokens, so unigrams of ids cannot collide. A word's id is a
64-bit sum of that mixer over its characters and their places. A word that is tagged with its class keeps 58 of those
bits, which makes a collision 64 times as likely. Alignments and the matching of pairs compare the tokens themselves.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.runtime.launch import Rows
from tgmetrics_gpu.kernels.runtime.structs import Pointer

SEED = tl.constexpr(constants.SEED)
_MULTIPLIER_0, _MULTIPLIER_1 = map(tl.constexpr, constants.MULTIPLIERS)
_SHIFT_0, _SHIFT_1, _SHIFT_2 = map(tl.constexpr, constants.SHIFTS)


@triton.jit
def mix(key: tl.tensor) -> tl.tensor:
    """Scramble uint64 values one-to-one."""
    key = (key ^ (key >> _SHIFT_0)) * _MULTIPLIER_0
    key = (key ^ (key >> _SHIFT_1)) * _MULTIPLIER_1
    return key ^ (key >> _SHIFT_2)


@triton.jit
def hash_ngrams(tokens_ptr: tl.tensor, at: tl.tensor, live: tl.tensor, order: tl.tensor) -> tl.tensor:
    """The int64 key of the n-gram at each `live` position."""
    key = tl.full(at.shape, SEED, tl.uint64)
    i = 0
    while i < order:
        key = mix(key + tl.load(tokens_ptr + at + i, mask=live, other=0).to(tl.uint64, bitcast=True))
        i += 1
    return key.to(tl.int64, bitcast=True)


@triton.jit
def combine(key: tl.tensor, number: tl.tensor) -> tl.tensor:
    """An int64 hash of a key and an integer."""
    return mix((key + number).to(tl.uint64, bitcast=True)).to(tl.int64, bitcast=True)


class Ngrams(NamedTuple):
    """A text's n-grams of one order. One begins at each of the first `size` tokens."""

    tokens: Pointer
    size: tl.tensor
    order: tl.tensor


@triton.jit
def ngrams_of(rows: Rows, row: tl.tensor, order: tl.tensor) -> Ngrams:
    size = tl.maximum(tl.load(rows.lengths + row) - order + 1, 0).to(tl.int32)
    return Ngrams(rows.tokens + tl.load(rows.starts + row), size, tl.cast(order, tl.int32))


@triton.jit
def word_term(code: tl.tensor, place: tl.tensor) -> tl.tensor:
    """What a character adds to its word's id."""
    return mix((place.to(tl.uint64) << 32) + code.to(tl.uint64) + SEED).to(tl.int64, bitcast=True)
