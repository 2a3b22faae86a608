"""From Python's strings straight to words, for both sides of a batch in one call."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unicode import _get_code_point
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy import ndarray, uint64

from tgmetrics_gpu.ops.cpu.runtime import compiled, subroutine
from tgmetrics_gpu.ops.cpu.words.split import DOTTED_I, NO_SPANS, RuleArrays, SplitArrays, split_texts
from tgmetrics_gpu.ops.words.search import Search

_LANES = 32
NO_LETTERS = np.empty(0, np.int32), NO_SPANS


@functools.cache
def obstacles(search: Search, lowercase: bool) -> ndarray:
    """The texts at which `split_strings` gives up: what may be a mark, and a letter that is two in lower case.

    Each is a row of code points that ends in -1, in order. One begins with a zero, so that zeros are looked for.
    """
    texts = {"\0" + mark.beginning.decode() if mark.beginning else mark.text.decode() for mark in search.marks}
    ordered = sorted({"\0\0\1", *texts, *chr(DOTTED_I) * lowercase})
    width = max(map(len, ordered)) + 1
    return np.array([[*map(ord, text), *[-1] * (width - len(text))] for text in ordered], np.int32)


def new_letters(joined: str) -> tuple[ndarray, ndarray]:
    """Room for the `chars` and the `spans` of a `Split`."""
    return np.empty(len(joined) + 2, np.int32), np.empty((len(joined) + 2, 2), np.int64)


@intrinsic
def _places_of(_: Any, points: Any, at: Any, code: Any) -> tuple:
    """A bit for each of the `_LANES` code points from `at` on that is `code`. It takes a few vector instructions."""

    def emit(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        vector, data = ir.VectorType(ir.IntType(32), _LANES), context.make_array(points)(context, builder, args[0]).data
        found = builder.load(builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer()), align=4)
        first = builder.insert_element(vector(None), args[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(first, first, vector(None))
        return builder.bitcast(builder.icmp_signed("==", found, wanted), ir.IntType(_LANES))

    return types.uint32(points, types.int64, types.int32), emit


@subroutine
def _has_any(points: ndarray, at: int, avoided: ndarray, first: int, stop: int) -> bool:
    """Whether one of these rows stands at `at`. The code points end in a number that none of them has."""
    for row in range(first, stop):
        same = 1
        while points[uint64(at + same)] == avoided[uint64(row), uint64(same)]:
            same += 1
        if avoided[uint64(row), uint64(same)] < 0:
            return True
    return False


@subroutine
def _find_starts(points: ndarray, avoided: ndarray, starts: ndarray) -> bool:
    """List what follows each zero. False if those are too many, or there is any of the `obstacles`."""
    found = first = 0
    for stop in range(1, len(avoided) + 1):
        code = avoided[first, 0]
        if stop < len(avoided) and avoided[stop, 0] == code:
            continue
        for base in range(0, len(points) - _LANES, _LANES):
            places = np.int64(_places_of(points, base, code))
            while places:
                at, places = base + trailing_zeros(places), places & (places - 1)
                if _has_any(points, at, avoided, first, stop) or (code == 0 and found == len(starts)):
                    return False
                if code == 0:
                    starts[found], found = at + 1, found + 1
        first = stop
    return True


@compiled
def split_strings(joined: str, rows: int, references: int, avoided: ndarray, rule: tuple, letters: tuple) -> Any:
    """`joined` has the predictions and then their references, with zeros between them.

    `letters` are `NO_LETTERS`, or `new_letters` to fill.
    Returns the words, and each text's start, length and flags as three rows. None if it meets an obstacle.
    """
    size, texts = len(joined) + 2, rows * (1 + references)
    points, table = np.empty(size + _LANES, np.int32), np.empty((4, texts + 1), np.int64)
    points[0], points[size - 1], points[size:] = 0, 0, -2
    for at in range(len(joined)):
        points[uint64(at + 1)] = _get_code_point(joined, at)
    starts, lengths, flags, stops = table[0], table[1], table[2], table[3]
    if not _find_starts(points, avoided, starts):
        return None
    for text in range(texts):
        stops[text] = starts[text + 1] - 1

    words, (chars, spans) = np.empty(size, np.int64), letters
    chars = chars if len(spans) else np.empty(size, np.int32)
    chars[0] = 0
    tables, seen = RuleArrays(*rule), np.empty(256, np.uint8)
    # A row's references choose its rule together, and its prediction follows them.
    refs = SplitArrays(starts[rows:], words, lengths[rows:], chars, spans)
    leading = np.empty(rows * (references > 0), np.int64)
    if references:
        split_texts(0, rows, (points, stops[rows:]), tables, (references, leading[:0], flags[rows:]), refs, seen)
    for row in range(len(leading)):
        leading[row] = flags[rows + row * references]
    preds = SplitArrays(starts, words, lengths, chars, spans)
    split_texts(0, rows, (points, stops), tables, (1, leading, flags[:rows]), preds, seen)
    return words, table
