"""Looking for patterns in decoded text: the marker before an answer, or reasoning tags.

The primitives that decode take a `Search`, so that it costs no launch of its own.
"""

import functools
import itertools
import re
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import ERASED_BYTE, NO_ANSWER, PRED_REASONING
from tgmetrics_gpu.ops.rows import running_sums


class Search(NamedTuple):
    """No pattern is empty or holds a zero byte, which ends a text."""

    patterns: tuple[bytes, ...] = ()
    flag: int = 0
    """The flags of a text that has one of the patterns; with `cuts`, of a text that has none."""
    cuts: bool = False
    """There is one pattern. Erase each text up to the end of its last occurrence, or all of it if there is none."""
    erased: tuple[bytes, ...] = ()
    """With `cuts`: parts of the pattern to erase from what is left. None may overlap itself or another."""


# For `ops.decode.probe_table`, in whose texts these are common.
PROBE_SEARCHES = Search((b"de.a", b"7.3"), 1 << PRED_REASONING), Search((b" ab",), 1 << NO_ANSWER, True, (b"e.",))


@functools.cache
def search_table(search: Search, device: torch.device) -> Tensor:
    """The search as kernels read it: four numbers, then each pattern's length and bytes. Never freed."""
    patterns, flag, cuts, erased = search
    lines = [number for pattern in patterns + erased for number in (len(pattern), *pattern)]
    header = len(patterns), len(patterns + erased), flag, cuts
    return torch.tensor((*header, *lines), dtype=torch.int32, device=device)


@functools.cache
def _as_tensor(pattern: bytes, device: torch.device) -> Tensor:
    return torch.tensor(list(pattern), dtype=torch.uint8, device=device)


def _ends(data: Tensor, pattern: bytes) -> Tensor:
    """Whether an occurrence ends with each byte."""
    windows = torch.nn.functional.pad(data, (len(pattern) - 1, 0)).unfold(0, len(pattern), 1)
    return (windows == _as_tensor(pattern, data.device)).all(1)


def search_texts(data: Tensor, offsets: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    """The bytes of the texts at `offsets` after the search, and each text's flags. In PyTorch, with no wait."""
    ends = torch.zeros_like(data, dtype=torch.bool)
    present = torch.bincount(data, minlength=256).tolist() if data.is_cpu else None  # On the CPU, looking is free.
    for pattern in search.patterns:
        if present is None or all(present[byte] for byte in pattern):
            ends |= _ends(data, pattern)
    seen = running_sums(ends)
    found = seen[offsets].diff() > 0
    if not search.cuts:
        return data, found * search.flag
    position = torch.arange(len(data), device=data.device)
    row = torch.searchsorted(offsets, position, right=True) - 1
    stop = offsets[row + 1]
    erases = (seen[stop] > seen[:-1]) | (~found[row] & (position + 1 < stop))
    for pattern in search.erased:
        seen = running_sums(_ends(data, pattern))
        erases |= seen[(position + len(pattern)).clamp_(max=len(data))] > seen[:-1]
    return data.masked_fill(erases, ERASED_BYTE), ~found * search.flag


@functools.cache
def _by_first_byte(patterns: tuple[bytes, ...]) -> list[tuple[int, re.Pattern[bytes]]]:
    """An expression whose alternatives all begin alike is many times quicker, and most texts lack that byte."""
    groups = itertools.groupby(sorted(patterns), lambda pattern: pattern[0])
    return [(first, re.compile(b"|".join(map(re.escape, group)))) for first, group in groups]


def search_on_host(data: bytearray, offsets: np.ndarray, search: Search) -> np.ndarray | None:
    """`search_texts` in place. None if no text is flagged."""
    rows: Any
    if not search.cuts:
        expressions = _by_first_byte(search.patterns)
        places = [found.start() for first, each in expressions if first in data for found in each.finditer(data)]
        rows = np.searchsorted(offsets, places, "right") - 1 if places else []
    else:
        rows, view, (marker,) = [], np.frombuffer(data, np.uint8), search.patterns
        for row, (start, stop) in enumerate(itertools.pairwise(offsets.tolist())):
            if (at := data.rfind(marker, start, stop)) < 0:
                rows.append(row)
            view[start : stop - 1 if at < 0 else at + len(marker)] = ERASED_BYTE
        for _, expression in _by_first_byte(search.erased):
            for found in expression.finditer(data):
                view[found.start() : found.end()] = ERASED_BYTE
    if not len(rows):
        return None
    flags = np.zeros(len(offsets) - 1, np.int64)
    flags[rows] = search.flag
    return flags
