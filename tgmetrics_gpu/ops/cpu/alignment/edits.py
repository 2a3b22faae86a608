"""Bit-parallel edit distance on the CPU. `kernels/alignment/lcs.py` describes the method."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.ops.cpu.alignment.lcs import count_bits, lcs_work, new_masks
from tgmetrics_gpu.ops.cpu.ngrams.hashing import longest_row, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.ngrams.numbering import look_up_values, number_values
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows, inline, subroutine
from tgmetrics_gpu.ops.runtime.rows import Pairs

_ZERO, _ONE, _TOP, _ONES = map(uint64, (0, 1, 63, 2**64 - 1))
# The prediction is swept in strips of two words, whose steps overlap in the processor's pipeline.
_STRIP, _WORDS = 128, uint64(2)
FIRST_COLUMN = _ONES, _ZERO
# A longer prediction is first aligned within a band around the table's diagonal.
_BANDED_FROM = 1024


@inline
def advance(column: tuple, equal: Any, carry: Any) -> tuple[tuple, Any]:
    """One word of the table's column after one more token, and the carry into the next word. All are uint64."""
    rises, falls = column
    vertical, seeds = equal | falls, equal | carry >> _ONE
    horizontal = (((seeds & rises) + rises) ^ rises) | seeds
    down, not_up = rises & horizontal, (horizontal | rises) & ~falls
    carry_out = not_up >> _TOP | down >> _TOP << _ONE
    down, not_up = down << _ONE | carry >> _ONE, not_up << _ONE | carry & _ONE
    return (down | not_up & ~vertical, vertical & ~not_up), carry_out


@inline
def rise(column: tuple, size: int) -> int:
    """How much the distance grows over the first `size` tokens of a word. `size` is at least 1."""
    (rises, falls), used = column, _ONES >> uint64(64 - min(size, 64))
    return count_bits(rises & used) - count_bits(falls & used)


@subroutine
def _sweep(equal: ndarray, strip: int, text: ndarray, carries: ndarray | None) -> int:
    """How much the distance to the whole text grows over a strip of the prediction. A lone strip has no carries."""
    low = high = FIRST_COLUMN
    if strip <= 64:  # Then it is the last, and hands no carries on.
        for at in range(len(text)):
            low, _ = advance(low, equal[_WORDS * text[at]], _ZERO if carries is None else uint64(carries[at]))
        return rise(low, strip)
    for at in range(len(text)):
        low, carry = advance(low, equal[_WORDS * text[at]], _ZERO if carries is None else uint64(carries[at]))
        high, carry = advance(high, equal[_WORDS * text[at] + _ONE], carry)
        if carries is not None:
            carries[at] = carry
    return rise(low, 64) + rise(high, strip - 64)


@subroutine
def _distance_in_band(pred: ndarray, text: ndarray, equal: ndarray, carries: ndarray, slack: int, bound: int) -> int:
    """An upper bound, which is exact if a best alignment strays at most `slack` from the diagonals of both corners.

    Both sides are numbered tokens. `equal` has `_WORDS` zeros for each number, and is left so.
    """
    distance, excess = len(text), len(text) - len(pred)
    low, high = min(excess, 0) - slack, max(excess, 0) + slack
    for at in range(len(text) if len(pred) > _STRIP else 0):
        carries[at] = 0
    for base in range(0, len(pred), _STRIP):
        strip = min(_STRIP, len(pred) - base)
        # Outside the band, each step counts as one edit, as it does along the table's first row and column.
        start, stop = max(base + low, 0), base + strip + high
        for i in range(strip):
            equal[_WORDS * pred[uint64(base + i)] + uint64(i >> 6)] |= _ONE << uint64(i & 63)
        if len(pred) > _STRIP:
            distance += _sweep(equal, strip, text[start:stop], carries[start:stop])
        else:
            distance += _sweep(equal, strip, text, None)
        if base == 0:  # No number is above its token's place.
            for i in range(2 * strip + 2):
                equal[i] = 0
        for i in range(strip if base else 0):
            equal[_WORDS * pred[uint64(base + i)] + uint64(i >> 6)] = 0
        if len(pred) > _STRIP and base + strip + low >= 0 and stop < len(text):
            # The band loses the diagonals from which the last corner cannot be reached within `bound` edits in all.
            at_low = at_high = distance - (len(text) - stop)
            for at in range(uint64(base + strip + low), uint64(stop)):
                at_low += (carries[at] & 1) + (carries[at] >> 1) - 1
            low += max(min((at_low + excess - low - bound) // 2, excess - low), 0)
            high -= max(min((at_high + high - excess - bound) // 2, high - excess, _STRIP), 0)
    return distance


@subroutine
def _distance(pred: ndarray, text: ndarray, equal: ndarray, carries: ndarray) -> int:
    """Widen the band until no alignment outside it can be better (Ukkonen 1985). Each step astray costs two edits."""
    slack, needed, distance = -1, min(len(pred), len(text)) // 2, max(len(pred), len(text))
    while slack < needed:
        first_slack = len(pred) // 512 if len(pred) > _BANDED_FROM else needed
        slack = first_slack if slack < 0 else min(needed, 64 * slack)
        distance = _distance_in_band(pred, text, equal, carries, slack, distance)
        needed = (distance - abs(len(text) - len(pred))) // 2
    return distance


@subroutine
def _common_ends(pred: ndarray, ref: ndarray) -> tuple[int, int]:
    """How many tokens the two share at their start, and then at their end. Those need no edit."""
    first, last, most = 0, 0, min(len(pred), len(ref))
    while first < most and pred[uint64(first)] == ref[uint64(first)]:
        first += 1
    while first + last < most and pred[uint64(len(pred) - 1 - last)] == ref[uint64(len(ref) - 1 - last)]:
        last += 1
    return first, last


class _EditScratch(NamedTuple):
    table: tuple
    numbers: ndarray
    equal: ndarray
    carries: ndarray


@subroutine
def _count_row(row: int, preds: RowArrays, refs: RowArrays, scratch: _EditScratch, out: ndarray) -> None:
    table, numbers, equal, carries = scratch
    for reference in range(refs.lengths.shape[1]):
        pred = preds.tokens[preds.starts[row] :][: preds.lengths[row]]
        ref = refs.tokens[refs.starts[row, reference] :][: refs.lengths[row, reference]]
        first, last = _common_ends(pred, ref)
        width, count = len(pred) - first - last, len(ref) - first - last
        if (count + 63 >> 6) * width < (width + 63 >> 6) * count and max(width, count) > 64:
            pred, ref, width, count = ref, pred, count, width  # The distance is the same, in fewer steps.
        shift = number_values(pred, first, width, table, numbers)
        look_up_values(ref, first, count, table, shift, numbers, width)
        out[row, reference] = _distance(numbers[:width], numbers[width : width + count], equal, carries)


@compiled
def edits_loop(begin: int, end: int, preds: RowArrays, refs: RowArrays, out: ndarray) -> None:
    longest = max(longest_row(preds.lengths, begin, end), most_tokens(refs.lengths, begin, end))
    table, numbers = new_table(longest), np.empty(2 * longest, np.uint32)
    scratch = _EditScratch(table, numbers, new_masks(longest, _STRIP // 64), np.empty(longest, np.uint8))
    for row in range(begin, end):
        _count_row(row, preds, refs, scratch, out)


def count_edits(pairs: Pairs) -> Tensor:
    out = np.empty(pairs.shape, np.int64)
    for_rows(edits_loop, len(out), lcs_work(pairs), *map(arrays, pairs), out)
    return torch.from_numpy(out)
