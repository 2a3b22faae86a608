"""Tables of what Python's own string methods, and Unicode's categories, say of each code point."""

import functools
import sys

import numpy as np

from tgmetrics_gpu.kernels.constants import CASE_IGNORABLE, CASED, WHITE_SPACE
from tgmetrics_gpu.ops.words.split import to_code_points, to_string

CODE_POINTS = sys.maxunicode + 1
_SIGMA, _FINAL_SIGMA, _DOTTED_I = 0x3A3, 0x3C2, 0x130


@functools.cache
def _assigned_blocks() -> list[tuple[int, str]]:
    """The planes that hold characters, as each one's first code point and its text. The rest is unused or private."""
    return [(first, to_string(np.arange(first, stop))) for first, stop in ((0, 0x40000), (0xE0000, 0xE1000))]


@functools.lru_cache(maxsize=32)
def ranges(character_class: str) -> tuple[slice, ...]:
    """The code points in a class of the `regex` package, whose Unicode release sacrebleu follows too."""
    import regex

    # Only the syntax of version 1 has intersections, and only that of version 0 takes punctuation literally.
    version = regex.V1 if "]&&[" in character_class else regex.V0
    pattern = regex.compile(f"[{character_class}]+", version)
    runs = ((first, run) for first, text in _assigned_blocks() for run in pattern.finditer(text))
    return tuple(slice(first + run.start(), first + run.end()) for first, run in runs)


@functools.cache
def case_tables() -> tuple[np.ndarray, np.ndarray]:
    """Each code point in lower case, and its flags. Both are read off `str.lower` and `str.isspace`.

    Two letters have no single lower case. The back ends finish them: sigma stays, and U+0130 gives its `i`.
    """
    # No other plane has case or white space.
    points = np.r_[:0x20000, 0xE0000:0xE1000]
    simple = np.where(points == _DOTTED_I, ord("I"), points)

    def last_in_lower_case(*columns: np.ndarray | int) -> np.ndarray:
        lines = np.stack(np.broadcast_arrays(*columns, ord(" ")), 1)
        return to_code_points(to_string(lines).lower()).reshape(lines.shape)[:, -2]

    lower, flags = np.arange(CODE_POINTS, dtype=np.int32), np.zeros(CODE_POINTS, np.int32)
    lower[points] = last_in_lower_case(simple)
    lower[_SIGMA] = _SIGMA
    cased = last_in_lower_case(simple, _SIGMA) == _FINAL_SIGMA
    ignorable = (last_in_lower_case(ord("A"), simple, _SIGMA) == _FINAL_SIGMA) & ~cased
    spaces = np.fromiter(map(str.isspace, to_string(points)), bool, len(points))
    flags[points] = cased * CASED + ignorable * CASE_IGNORABLE + spaces * WHITE_SPACE
    return lower, flags
