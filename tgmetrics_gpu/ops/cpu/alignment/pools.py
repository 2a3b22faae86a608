"""The LCS or the edit distance of all pairs of a pool on the CPU.

A *job* is up to `_LANES` references of one pool. Their match masks are built once, a word of 64 tokens at a time, and
each token of a candidate then advances all their columns in one vectorised loop.
"""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.ops.cpu.alignment import edits
from tgmetrics_gpu.ops.cpu.ngrams.hashing import longest_row, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.ngrams.numbering import look_up_values, number_values
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows, subroutine
from tgmetrics_gpu.ops.runtime.pools import Pools

_LANES, _WORD = 64, 64
_ONE, _TOP = uint64(1), uint64(_WORD - 1)


@subroutine
def _sweep_lcs(equal: ndarray, text: ndarray, carries: ndarray, rises: ndarray, lanes: int) -> None:
    """As `lcs.advance`, whose addition with carry does not vectorise. A column has a 0 for each common token."""
    for at in range(len(text)):
        masks, row = uint64(text[at]) * uint64(lanes), uint64(at * lanes)
        for lane in range(uint64(lanes)):
            column = rises[lane]
            matched = column & equal[masks + lane]
            total = column + matched
            if len(carries):
                total += uint64(carries[row + lane])
                carries[row + lane] = (matched | column & ~total) >> _TOP
            rises[lane] = total | column ^ matched


@subroutine
def _sweep_edits(equal: ndarray, text: ndarray, carries: ndarray, rises: ndarray, falls: ndarray, lanes: int) -> None:
    for at in range(len(text)):
        masks, row = uint64(text[at]) * uint64(lanes), uint64(at * lanes)
        for lane in range(uint64(lanes)):
            column, carry = (
                (uint64(rises[lane]), uint64(falls[lane])),
                uint64(carries[row + lane] if len(carries) else 0),
            )
            (rises[lane], falls[lane]), carry = edits.advance(column, uint64(equal[masks + lane]), carry)
            if len(carries):
                carries[row + lane] = carry


@subroutine
def _flip_masks(equal: ndarray, numbers: ndarray, sizes: ndarray) -> None:
    """Set each lane's bits for its `sizes` tokens, or clear them again."""
    at = 0
    for lane in range(len(sizes)):
        for bit in range(sizes[lane]):
            equal[numbers[at] * len(sizes) + lane] ^= _ONE << uint64(bit)
            at += 1


@subroutine
def _add_words(rises: ndarray, falls: ndarray, sizes: ndarray, count_edits: bool, totals: ndarray) -> None:
    """Add each lane's word of the last column to its edit distance or its LCS length."""
    for lane in range(len(sizes)):
        rise = edits.rise((uint64(rises[lane]), uint64(falls[lane])), max(sizes[lane], 1)) * (sizes[lane] > 0)
        totals[lane] += rise if count_edits else sizes[lane] - rise


@compiled
def _alignments_loop(
    begin: int, end: int, preds: RowArrays, refs: RowArrays, count_edits: bool, word: ndarray, out: ndarray
) -> None:
    """The dtype of `word` holds a lane: 64 bits; or 32 if no reference is longer, so that twice as many fit."""
    (sources, candidates, references), most = out.shape, most_tokens(preds.lengths, 0, len(out))
    breadth = min(references, _LANES)
    # The tokens of one word of each lane, end to end; and then the numbers of those, and of a candidate's.
    strip, numbers = np.empty(breadth * _WORD, np.int64), np.empty(breadth * _WORD + most, np.uint32)
    table, equal = new_table(len(strip)), np.zeros((len(strip) + 1) * breadth, word.dtype)
    rises, falls, all_sizes = np.empty(breadth, word.dtype), np.empty(breadth, word.dtype), np.empty(breadth, np.int64)
    all_carries = np.empty(most * breadth, np.uint8)
    for job in range(begin, end):
        block, pool = divmod(job, sources)
        first, lanes = block * _LANES, min(references - block * _LANES, _LANES)
        sizes, longest = all_sizes[:lanes], longest_row(refs.lengths[pool], first, first + lanes)
        carries = all_carries[: most * lanes * (longest > _WORD)]  # None are handed on if one word holds each lane.
        carries[:] = 0
        for candidate in range(candidates):
            out[pool, candidate, first : first + lanes] = preds.lengths[pool, candidate] * count_edits

        for base in range(0, longest, _WORD):
            size = done = 0
            for lane in range(lanes):
                sizes[lane] = max(min(refs.lengths[pool, first + lane] - base, _WORD), 0)
                for at in range(sizes[lane]):
                    strip[size + at] = refs.tokens[refs.starts[pool, first + lane] + base + at]
                size += sizes[lane]
            shift = number_values(strip, 0, size, table, numbers)
            _flip_masks(equal, numbers, sizes)
            for candidate in range(candidates):
                length = preds.lengths[pool, candidate]
                look_up_values(preds.tokens, preds.starts[pool, candidate], length, table, shift, numbers, size)
                text, own_carries = numbers[size : size + length], carries[done * lanes :]
                for lane in range(lanes):
                    rises[lane], falls[lane] = edits.FIRST_COLUMN
                if count_edits:
                    _sweep_edits(equal, text, own_carries, rises, falls, lanes)
                else:
                    _sweep_lcs(equal, text, own_carries, rises, lanes)
                _add_words(rises, falls, sizes, count_edits, out[pool, candidate, first:])
                done += length
            _flip_masks(equal, numbers, sizes)


def align_all_pairs(pools: Pools, count_edits: bool) -> Tensor:
    out, (sources, _, references) = np.empty(pools.shape, np.int32), pools.shape
    work = references * int(pools.candidates.lengths.numpy().sum()) * (1 + pools.references.width // _WORD) // 16
    sides = map(arrays, (pools.candidates, pools.references))
    word = np.empty(0, np.uint32 if pools.references.width <= 32 else uint64)
    for_rows(_alignments_loop, sources * -(-references // _LANES), work, *sides, count_edits, word, out)
    return torch.from_numpy(out)
