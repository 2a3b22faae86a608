"""From Python's strings straight to words, for both sides of a batch in one call."""

import functools
from typing import Any

import numpy as np
from numba.cpython.unicode import _get_code_point
from numpy import ndarray, uint64

from tgmetrics_gpu.ops.cpu.runtime import compiled, subroutine
from tgmetrics_gpu.ops.cpu.words.split import DOTTED_I, RuleArrays, SplitArrays, split_texts
from tgmetrics_gpu.ops.words.search import Search

_BUCKETS = 4096


@functools.cache
def obstacles(search: Search, lowercase: bool) -> tuple[ndarray, ndarray]:
    """The texts at which `split_strings` gives up: what may be a mark, and a letter that is two in lower case.

    Returns their code points, a row for each that ends in -1; and for each bucket of first characters, its first row,
    counted from 1.
    """
    texts = {"\0" + mark.beginning.decode() if mark.beginning else mark.text.decode() for mark in search.marks}
    ordered = sorted(texts | {chr(DOTTED_I)} if lowercase else texts, key=lambda text: ord(text[0]) % _BUCKETS)
    rows = np.full((len(ordered) + 1, max(map(len, ordered), default=0) + 1), -1, np.int32)
    firsts = np.zeros(_BUCKETS, np.uint8)
    firsts[0] = len(rows)  # Every zero is looked at.
    for at, text in reversed(list(enumerate(ordered))):
        rows[at, : len(text)], firsts[ord(text[0]) % _BUCKETS] = list(map(ord, text)), at + 1
    return rows, firsts


@subroutine
def _find_starts(points: ndarray, places: ndarray, rows: ndarray, firsts: ndarray, starts: ndarray) -> bool:
    """Each text follows a zero. False if there are further zeros, or any of the `obstacles`, at these `places`."""
    found = 0
    for at in places:
        bucket = points[at] & (_BUCKETS - 1)
        row = firsts[bucket] - 1
        while rows[row, 0] >= 0 and rows[row, 0] & (_BUCKETS - 1) == bucket:
            same = 0
            while points[uint64(at + same)] == rows[row, same]:  # No obstacle ends in a zero, as the texts do.
                same += 1
            if rows[row, same] < 0:
                return False
            row += 1
        if points[at] == 0:
            starts[min(found, len(starts) - 1)], found = at + 1, found + 1
    starts[-1] = len(points)
    return found == len(starts) - 1


@compiled
def split_strings(joined: str, rows: int, references: int, avoided: tuple, rule: tuple) -> Any:
    """`joined` has the predictions and then their references, with zeros between them.

    Returns the words, and each text's start, length and flags as three rows. None if it meets an obstacle.
    """
    size, texts = len(joined) + 2, rows * (1 + references)
    points, table = np.empty(size, np.int32), np.empty((4, texts + 1), np.int64)
    chars, (patterns, firsts), found = np.empty(size, np.int32), avoided, 1
    points[0] = points[size - 1] = chars[0] = 0
    for at in range(len(joined)):  # Until the texts are split, `chars` lists the places that need a look.
        points[uint64(at + 1)] = code = _get_code_point(joined, at)
        chars[uint64(found)] = at + 1
        found += firsts[code & (_BUCKETS - 1)] != 0
    starts, lengths, flags, stops = table[0], table[1], table[2], table[3]
    if not _find_starts(points, chars[:found], patterns, firsts, starts):
        return None
    for text in range(texts):
        stops[text] = starts[text + 1] - 1

    words, no_spans = np.empty(size, np.int64), np.empty((0, 2), np.int64)
    tables, seen = RuleArrays(*rule), np.empty(256, np.uint8)
    # A row's references choose its rule together, and its prediction follows them.
    refs = SplitArrays(starts[rows:], words, lengths[rows:], chars, no_spans)
    leading = np.empty(rows * (references > 0), np.int64)
    if references:
        split_texts(0, rows, (points, stops[rows:]), tables, (references, leading[:0], flags[rows:]), refs, seen)
    for row in range(len(leading)):
        leading[row] = flags[rows + row * references]
    preds = SplitArrays(starts, words, lengths, chars, no_spans)
    split_texts(0, rows, (points, stops), tables, (1, leading, flags[:rows]), preds, seen)
    return words, table
