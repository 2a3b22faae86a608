"""Tercom's greedy search for shifts (Snover et al. 2006), with sacrebleu's beam, limits and order of preference.

The beam depends only on the two lengths. So with one table of distances from the texts' start and one from their end,
trying a shift takes only the table's rows for the words that move.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from tgmetrics_gpu.ops.cpu.ngrams.hashing import longest_row, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.ngrams.numbering import count_numbers, look_up_values, number_values
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, compiled, inline, subroutine

_BEAM = 25
_LONGEST_BLOCK, _FARTHEST_MATCH = 10, 50
_MOST_TRIALS = 1000
"""For one pair of texts. The round in which the search reaches this makes no shift, and is the last."""
_OUTSIDE = 2**30
_ONE = uint64(1)


class _Table(NamedTuple):
    """Distances from the first `i` predicted words to the first `j` of the reference, for `low[i] <= j < high[i]`."""

    cells: ndarray
    """`cells[i, j - low[i] + 1]`, with `_OUTSIDE` on both sides of each row."""
    low: ndarray
    high: ndarray
    ref: ndarray
    """`ref[j]` is the reference's `j`th word, counted from 1."""


@inline
def _cell(table: _Table, i: int, j: int) -> int:
    return table.cells[i, j - table.low[i] + 1]


@subroutine
def _fill_row(table: _Table, i: int, word: int) -> None:
    """From the row above it."""
    low, left = table.low[i], _OUTSIDE
    above, row, ref = table.cells[i - 1, low - table.low[i - 1] :], table.cells[i], table.ref[low:]
    for at in range(uint64(table.high[i] - low)):
        left = min(min(above[at] + (word != ref[at]), above[at + _ONE] + 1), left + 1)
        row[at + _ONE] = left


@compiled
def _new_tables(size: int, ref: ndarray) -> tuple[_Table, _Table, _Table]:
    """For a prediction of `size` words: a table, one for both texts reversed, and one for trials."""
    slope, columns = len(ref) / size, len(ref) + 1
    beam = math.ceil(slope / 2 + _BEAM) if slope / 2 > _BEAM else _BEAM
    bounds, words = np.empty((4, size + 1), np.int64), np.zeros((2, columns), np.uint32)
    for i in range(size + 1):
        # The first row reaches as far as the second.
        low, high = max(int(i * slope) - beam, 0), min(int(max(i, 1) * slope) + beam, columns)
        bounds[0, i], bounds[1, i], bounds[2, size - i], bounds[3, size - i] = low, high, columns - high, columns - low
    for j in range(len(ref)):
        words[0, j + 1] = words[1, len(ref) - j] = ref[j]
    cells = np.full((3, size + 1, min(columns, 2 * beam + int(slope) + 2) + 1), _OUTSIDE, np.int32)
    for side in range(2):
        for j in range(bounds[2 * side + 1, 0]):
            cells[side, 0, j + 1] = j
    forward = _Table(cells[0], bounds[0], bounds[1], words[0])
    return forward, _Table(cells[1], bounds[2], bounds[3], words[1]), _Table(cells[2], bounds[0], bounds[1], words[0])


@subroutine
def _trace(table: _Table, pred: ndarray, marks: ndarray) -> None:
    """Follow a best path back, and fill the three rows of `marks`.

    They are: how many predicted words the path has passed at the reference's `j`th word, and how many of the first `i`
    predicted words, and of the first `j` of the reference, it matches.
    """
    passed, pred_hits, ref_hits = marks[0], marks[1], marks[2]
    i, j, hits = len(pred), len(table.ref) - 1, 0
    pred_hits[i] = ref_hits[j] = passed[0] = 0
    while i or j:
        here, is_hit = _cell(table, i, j), i > 0 and j > 0 and pred[i - 1] == table.ref[j]
        is_diagonal = i > 0 and j > 0 and _cell(table, i - 1, j - 1) + 1 - is_hit == here
        hits -= is_diagonal and is_hit  # Only differences are read, so the counts may end at 0.
        if not is_diagonal and i > 0 and _cell(table, i - 1, j) + 1 == here:
            i -= 1
        else:
            passed[j] = i
            i, j = i - is_diagonal, j - 1
        pred_hits[i] = ref_hits[j] = hits


@subroutine
def _list_shifts(pred: ndarray, ref: ndarray, marks: ndarray, shifts: ndarray) -> int:
    """Fill `shifts` with the start, length and target of each one to try, until it is full. Returns their number.

    A block may move next to its match in the reference, if the path has an error in both.
    """
    passed, pred_hits, ref_hits, count = marks[0], marks[1], marks[2], 0
    for start in range(len(pred)):
        for match in range(max(start - _FARTHEST_MATCH, 0), min(start + _FARTHEST_MATCH + 1, len(ref))):
            if pred[uint64(start)] != ref[uint64(match)]:
                continue
            for length in range(1, min(_LONGEST_BLOCK, len(pred) - start, len(ref) - match) + 1):
                if pred[start + length - 1] != ref[match + length - 1] or start < passed[match + 1] <= start + length:
                    break
                hits = max(pred_hits[start + length] - pred_hits[start], ref_hits[match + length] - ref_hits[match])
                if hits == length:
                    continue
                for j in range(match, match + length + 1):
                    if j == match or passed[j] != passed[j - 1]:
                        shifts[count, 0], shifts[count, 1], shifts[count, 2] = start, length, passed[j]
                        count += 1
                        if count == len(shifts):
                            return count
    return count


@subroutine
def _shift(pred: ndarray, start: int, length: int, target: int, moved: ndarray) -> tuple[int, int]:
    """Move a block before the word at `target`. Returns the span that changes, and writes only that to `moved`."""
    if target < start:
        first, middle, stop = target, start, start + length
    else:  # A target within the block counts places to the right of it.
        first, middle = start, start + length
        stop = target if target > middle else min(target + length, len(pred))
    for at in range(first, stop):
        moved[at + stop - middle if at < middle else at + first - middle] = pred[at]
    return first, stop


@subroutine
def _distance_with(moved: ndarray, first: int, stop: int, forward: _Table, backward: _Table, trial: _Table) -> int:
    """The distance, if the predicted words from `first` to `stop` were those of `moved`."""
    for at in range(trial.cells.shape[1]):
        trial.cells[first, at] = forward.cells[first, at]
    for i in range(first, stop):
        _fill_row(trial, i + 1, moved[i])
    size, distance = trial.high[stop] - trial.low[stop], _OUTSIDE
    before, after = trial.cells[stop], backward.cells[len(moved) - stop]
    for at in range(size):
        distance = min(distance, before[at + 1] + after[size - at])
    return distance


@compiled
def _search(pred: ndarray, ref: ndarray, floor: int, shifts: ndarray, marks: ndarray) -> int:
    """The shifts and the edits after them. No order of the predicted words needs fewer edits than `floor`."""
    size, pred, moved = len(pred), pred.copy(), pred.copy()
    forward, backward, trial = _new_tables(size, ref)
    made, first, stop = 0, 0, size
    while True:
        for i in range(first, size):
            _fill_row(forward, i + 1, pred[i])
        distance = _cell(forward, size, len(ref))
        if distance <= floor + 1:  # A shift would cost as much as it can save.
            return made + distance
        _trace(forward, pred, marks)
        count = _list_shifts(pred, ref, marks, shifts)
        if not 0 < count < len(shifts):
            return made + distance
        for i in range(size - stop, size):
            _fill_row(backward, i + 1, pred[size - 1 - i])
        best = (distance, 0, 0, 0)  # The least distance wins; then the longest block, the earliest start and target.
        for nth in range(count):
            start, length, target = shifts[nth, 0], shifts[nth, 1], shifts[nth, 2]
            first, stop = _shift(pred, start, length, target, moved)
            after = _distance_with(moved, first, stop, forward, backward, trial)
            if (after, -length, start, target) < best:
                best = after, -length, start, target
        if best[0] == distance:
            return made + distance
        first, stop = _shift(pred, best[2], -best[1], best[3], moved)
        for at in range(first, stop):
            pred[at] = moved[at]
        made, shifts = made + 1, shifts[count:]


@compiled
def shifts_loop(begin: int, end: int, preds: RowArrays, refs: RowArrays, out: ndarray) -> None:
    longest = max(longest_row(preds.lengths, begin, end), most_tokens(refs.lengths, begin, end))
    table, numbers, unmatched = new_table(longest), np.empty((2, longest), np.uint32), np.empty(longest + 1, np.int64)
    shifts, marks = np.empty((_MOST_TRIALS, 3), np.int64), np.empty((3, longest + 1), np.int64)
    for row in range(begin, end):
        pred, fewest = numbers[0, : preds.lengths[row]], _OUTSIDE
        shift = number_values(preds.tokens, preds.starts[row], len(pred), table, pred)
        for slot in range(refs.lengths.shape[1]):
            ref = numbers[1, : refs.lengths[row, slot]]
            look_up_values(refs.tokens, refs.starts[row, slot], len(ref), table, shift, ref, 0)
            count_numbers(pred, 0, len(pred), len(pred), unmatched)
            floor = max(len(pred), len(ref))
            for number in ref:
                floor -= unmatched[number] > 0
                unmatched[number] -= 1
            if len(ref) and floor < fewest:
                fewest = min(fewest, _search(pred, ref, floor, shifts, marks) if len(pred) else floor)
        out[row] = len(pred) if fewest == _OUTSIDE else fewest
