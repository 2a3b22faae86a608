"""Finding the answer in a text: what follows a reasoning model's thought.

A search is a set of *marks*, each a run of bytes with a role:

- CLOSES: all up to the end of the last such mark is cut.
- OPENS: a text in which no closing mark follows this has no answer. It becomes empty, and is flagged NO_ANSWER.
- ERASES: the mark itself is removed. Two marks of this role must not be able to overlap.
- BEGINS_PROMPT: the text is flagged PROMPT_IN_TEXT.

The primitives that decode take a `Search`, so that it costs no launch of its own.
"""

import functools
import itertools
import re
import string
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.ops.runtime.rows import last_where, running_sums

_ANY_LETTER, _ERASED = bytes([c.ANY_LETTER]), bytes([c.ERASED_BYTE])
_MAX_MARKS = 63  # The kernel gives each a bit of an int64.
_MANY_TEXTS = 64  # From here on, numpy looks at the first bytes more quickly than a loop does.


class Mark(NamedTuple):
    role: int
    text: bytes
    """Not empty, and without a zero byte, which ends a text. With `at_start`, it may end in ANY_LETTER."""
    at_start: bool = False
    """Whether it counts only at the very start of a text."""
    prefix: bytes = b""
    """It counts only in a text that begins with this."""

    @property
    def beginning(self) -> bytes:
        """What a text must begin with to have this mark."""
        return (self.text if self.at_start else self.prefix).removesuffix(_ANY_LETTER)


class _Scanner(NamedTuple):
    """Finds the marks that have one first byte. `re` is many times quicker if it knows that byte."""

    first: int
    shared: set[int]
    """The bytes that all these marks have. Most texts lack one of them, and need no scan."""
    rest: re.Pattern[bytes]
    """At each place, it captures the rest of the longest mark."""

    @classmethod
    def of(cls, first: int, texts: list[bytes]) -> "_Scanner":
        rests = b"|".join(re.escape(text[1:]) for text in sorted(texts, reverse=True))
        return cls(first, set(texts[0]).intersection(*texts), re.compile(b"\\x%02x(?=(%s))" % (first, rests)))


class Search:
    """Get one from `search_of`. Equal searches are then one object, which is quick to use as a key."""

    def __init__(self, marks: tuple[Mark, ...], needs_closing: bool) -> None:
        if len(marks) > _MAX_MARKS:
            raise ValueError(f"A search takes up to {_MAX_MARKS} marks, got {len(marks)}.")
        self.marks = tuple(sorted(marks))
        self.needs_closing = needs_closing
        """Whether a text without any closing mark has no answer."""
        self.beginnings = tuple({mark.beginning for mark in marks} - {b""})
        self.can_begin = np.isin(np.arange(256), [beginning[0] for beginning in self.beginnings])
        """For each byte, whether it is the first of one of the `beginnings`."""
        self.anchored = [mark for mark in marks if mark.beginning]
        loose = [mark for mark in marks if not mark.beginning]
        self.marks_in = {mark.text: [part for part in loose if mark.text.startswith(part.text)] for mark in loose}
        """For each text that a scanner can find, the marks that it begins with."""
        anywhere = itertools.groupby(sorted(self.marks_in), lambda text: text[0])
        self.scanners = [_Scanner.of(first, list(texts)) for first, texts in anywhere]


@functools.cache
def search_of(marks: tuple[Mark, ...], needs_closing: bool) -> Search:
    return Search(marks, needs_closing)


NO_SEARCH = search_of((), False)
# For `ops.words.decode.probe_table`, in whose texts these are common.
PROBE_SEARCHES = (
    search_of(
        (
            *(Mark(c.OPENS, b"de.a"), Mark(c.CLOSES, b"7.3"), Mark(c.CLOSES, b"yb", prefix=b"a")),
            *(Mark(c.BEGINS_PROMPT, b"a" + _ANY_LETTER, True), Mark(c.OPENS, b"d", True)),
        ),
        False,
    ),
    search_of((Mark(c.CLOSES, b" ab"), Mark(c.ERASES, b"e.")), True),
)


@functools.cache
def _as_tensor(pattern: bytes, device: torch.device) -> Tensor:
    return torch.tensor(list(pattern), dtype=torch.uint8, device=device)


def _equals(windows: Tensor, pattern: bytes) -> Tensor:
    """Whether each row of `windows` begins with the pattern."""
    wanted, windows = _as_tensor(pattern, windows.device), windows[:, : len(pattern)]
    equal = windows == wanted
    if c.ANY_LETTER in pattern:
        equal = torch.where(wanted == c.ANY_LETTER, (windows | 0x20) - ord("a") < 26, equal)
    return equal.all(1)


def search_texts(data: Tensor, offsets: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    """The PyTorch version: the bytes of the texts, with ERASED_BYTE for all that is cut, and each text's flags."""
    longest = max((len(part) for mark in search.marks for part in (mark.text, mark.prefix)), default=1)
    windows = torch.nn.functional.pad(data, (0, longest - 1)).unfold(0, longest, 1)
    position = torch.arange(len(data), device=data.device)
    row, starts, stops = torch.searchsorted(offsets, position, right=True) - 1, offsets[:-1], offsets[1:] - 1
    present = torch.bincount(data, minlength=256).tolist() if data.is_cpu else None  # Only the CPU needs no sync.

    # For each role: whether a mark ends with each byte.
    ends, erased = data.new_zeros(4, len(data), dtype=torch.bool), torch.zeros_like(data, dtype=torch.bool)
    for role, text, at_start, prefix in search.marks:
        if present is not None and not all(present[byte] for byte in text.removesuffix(_ANY_LETTER)):
            continue
        allowed = _equals(windows[starts], text if at_start else prefix)
        if present is not None and not allowed.any():
            continue
        found = allowed[row] & (position == starts[row] if at_start else _equals(windows, text))
        ends[role] |= found.roll(len(text) - 1)
        if role == c.ERASES:
            seen = running_sums(found)
            erased |= seen[1:] > seen[(position + 1 - len(text)).clamp_(min=0)]

    opened, closed, prompt = (
        (last_where(ends[role])[stops] + 1).maximum(starts) for role in (c.OPENS, c.CLOSES, c.BEGINS_PROMPT)
    )
    no_answer = (opened > closed) | ((closed == starts) & search.needs_closing)
    erased |= position < torch.where(no_answer, stops, closed)[row]
    flags = no_answer.long() << c.NO_ANSWER | (prompt > starts).long() << c.PROMPT_IN_TEXT
    return data.masked_fill(erased, c.ERASED_BYTE), flags


class Answers(NamedTuple):
    starts: list[int]
    """Where each text's answer begins."""
    flags: list[int]


def _last_end(data: bytearray, start: int, stop: int, mark: Mark) -> int:
    """Where the mark's last occurrence in one text ends, or else the text's start."""
    if not data.startswith(mark.beginning, start):
        return start
    if not mark.at_start:
        return at + len(mark.text) if (at := data.rfind(mark.text, start, stop)) >= 0 else start
    end = start + len(mark.text)
    return end if mark.text[-1] != c.ANY_LETTER or chr(data[end - 1]) in string.ascii_letters else start


def find_answers(data: bytearray, offsets: np.ndarray, search: Search) -> Answers | None:
    """The host's version, which overwrites the marks that erase. None if all texts stay whole and have no flag."""
    present: set[bytes] = set()
    for first, shared, rest in search.scanners:
        if first in data and all(map(data.__contains__, shared)):
            present.update(bytes([first]) + found for found in set(rest.findall(data)))
    starts = offsets
    if len(offsets) > _MANY_TEXTS:
        starts = offsets[:-1][search.can_begin.take(np.frombuffer(data, np.uint8).take(offsets[:-1]))]
    has_beginning = any(map(data.startswith, itertools.repeat(search.beginnings), starts.tolist()))
    if not (present or has_beginning or search.needs_closing):
        return None

    marks = {mark for text in present for mark in search.marks_in[text]}.union(search.anchored if has_beginning else ())
    sought = [mark for mark in marks if mark.role != c.ERASES]
    answers, flags = [], []
    for start, following in itertools.pairwise(offsets.tolist()):
        ends = [start] * 4
        for mark in sought:
            ends[mark.role] = max(ends[mark.role], _last_end(data, start, following, mark))
        no_answer = ends[c.OPENS] > ends[c.CLOSES] or (search.needs_closing and ends[c.CLOSES] == start)
        answers.append(following - 1 if no_answer else ends[c.CLOSES])
        flags.append(no_answer << c.NO_ANSWER | (ends[c.BEGINS_PROMPT] > start) << c.PROMPT_IN_TEXT)
    for mark in sorted(marks):
        if mark.role == c.ERASES:
            data[:] = data.replace(mark.text, _ERASED * len(mark.text))
    return Answers(answers, flags)
