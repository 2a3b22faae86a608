"""One side of a batch as UTF-8 text, made from strings or from a tokenizer's ids."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence, Sized
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import CLOSES, ERASED_BYTE, MAX_TEXT_BYTES
from tgmetrics_gpu.ops.runtime.transfers import all_to_device
from tgmetrics_gpu.ops.words.from_ids import Side, check_size, with_answer
from tgmetrics_gpu.ops.words.search import NO_SEARCH, Search, find_answers
from tgmetrics_gpu.ops.words.split import Text

_SHORT_TEXT = 512  # A regular expression searches such a string sooner than it is encoded.
_ERASED = bytes([ERASED_BYTE])


class TextBatch(NamedTuple):
    name: str
    side: Side
    cache: dict
    """Its words, by word rule."""

    @property
    def text(self) -> Text:
        return self.side.text

    def decoded_from(self, flags: Tensor, ended: Tensor | None) -> "TextBatch":
        """A copy for texts that were ids, with these row flags added to its own. `ended` is as in `Side`."""
        if self.side.flags is not None:
            flags = flags | self.side.flags
        return self._replace(side=self.side._replace(flags=flags, ended=with_answer(ended, flags)))

    def strings(self) -> list[str]:
        data, offsets = self.text.data.cpu().numpy().tobytes(), self.text.offsets.tolist()
        errors = "surrogatepass" if self.text.surrogates else "replace"
        texts = (data[start : stop - 1].split(_ERASED) for start, stop in itertools.pairwise(offsets))
        strings = ["".join([part.decode("utf-8", errors) for part in parts]) for parts in texts]
        return list(map(str.strip, strings)) if self.side.strips else strings


def _offsets(parts: Sequence[Sized]) -> np.ndarray:
    """Where each part begins if a zero byte follows each, and where the last ends."""
    offsets = np.fromiter(itertools.accumulate(map(len, parts), initial=0), np.int64, len(parts) + 1)
    return offsets + np.arange(len(offsets))


def _encode(name: str, strings: list[str]) -> tuple[bytearray, np.ndarray]:
    """The strings in UTF-8, each followed by a zero byte, and their offsets."""
    parts: Sequence[Sized] = strings
    if all(map(str.isascii, strings)):
        encoded = bytearray("\0".join([*strings, ""]), "ascii")
    else:
        try:
            parts = list(map(str.encode, strings))  # Twice as quick as with arguments.
        except UnicodeEncodeError:
            parts = [string.encode("utf-8", "surrogatepass") for string in strings]
        encoded = bytearray(b"\0").join([*parts, b""])
    if len(encoded) > MAX_TEXT_BYTES:
        check_size(f"`{name}`", max(map(len, parts)))
    return encoded, _offsets(parts)


def _answers(data: bytearray, offsets: np.ndarray, starts: list[int]) -> list[bytearray]:
    """What `find_answers` leaves of each text."""
    stops = offsets[1:].tolist()
    return [data[start : stop - 1].replace(_ERASED, b"") for start, stop in zip(starts, stops, strict=True)]


@functools.cache
def _signs_of_marks(search: Search) -> tuple[re.Pattern[str], tuple[str, ...]]:
    """A string that has a mark holds the first, or begins with one of the second."""
    anywhere = "|".join(re.escape(text.decode()) for text in search.marks_in)
    return re.compile(anywhere or "(?!)"), tuple(map(bytes.decode, search.beginnings))


def cut(strings: list[str], search: Search) -> tuple[list[str], list[int]]:
    """Each string's answer, and its row flags."""
    if len(strings) == 1 and len(text := strings[0]) < _SHORT_TEXT and not search.needs_closing:
        anywhere, beginnings = _signs_of_marks(search)
        if not (text.startswith(beginnings) or anywhere.search(text)):
            return strings, [0]
    data, offsets = _encode("", strings)
    if (found := find_answers(data, offsets, search)) is None:
        return strings, [0] * len(strings)
    return [answer.decode("utf-8", "surrogatepass") for answer in _answers(data, offsets, found.starts)], found.flags


def _cut_and_normalize(
    strings: list[str], search: Search, normalize: Callable[[str], str]
) -> tuple[list[str], list[int]]:
    """A thought is cut first, since `normalize` may spoil its tags.

    But a marker that the user named is first looked for in the normalized text.
    """
    closing = [mark.text.decode() for mark in search.marks if mark.role == CLOSES]
    has_marker = {}
    if len(closing) == 1:
        has_marker = {at: text for at, text in enumerate(map(normalize, strings)) if closing[0] in text}
    answers, flags = cut([has_marker.get(at, text) for at, text in enumerate(strings)], search)
    return [answer if at in has_marker else normalize(answer) for at, answer in enumerate(answers)], flags


def from_strings(
    name: str,
    strings: list[str],
    shape: tuple[int, ...],
    device: torch.device,
    search: Search = NO_SEARCH,
    normalize: Callable[[str], str] | None = None,
) -> TextBatch:
    """`strings` are in the order of `shape`. Only their answers are kept, so that no thought is uploaded."""
    flags: list[int] = []
    if normalize is not None:
        strings, flags = _cut_and_normalize(strings, search, normalize)
    encoded, offsets = _encode(name, strings)
    if normalize is None and (found := find_answers(encoded, offsets, search)):
        answers, flags = _answers(encoded, offsets, found.starts), found.flags
        encoded, offsets = bytearray(b"\0").join([*answers, b""]), _offsets(answers)
    arrays = [np.frombuffer(encoded, np.uint8), offsets]
    if any(flags) or device.type != "cpu":  # On a GPU there always are flags, so that one plan serves all batches.
        arrays.append(np.array(flags, np.int64).reshape(shape) if flags else np.zeros(shape, np.int64))
    data, places, *row_flags = all_to_device(arrays, device)
    text = Text(data, places, True)
    if device.type != "cpu":
        text = text.with_extents(int(np.diff(offsets).max(initial=1)) - 1)
    return TextBatch(name, Side(text, shape, row_flags[0] if row_flags else None), {})
