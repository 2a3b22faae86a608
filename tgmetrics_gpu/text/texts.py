"""One side of a batch as UTF-8 text, made from strings or from a tokenizer's ids."""

import itertools
from collections.abc import Callable, Sequence, Sized
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import CLOSES, ERASED_BYTE, MAX_TEXT_BYTES
from tgmetrics_gpu.ops.runtime.backends import capturing
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows
from tgmetrics_gpu.ops.words.decode import TokenBytes
from tgmetrics_gpu.ops.words.search import NO_SEARCH, Search, find_answers
from tgmetrics_gpu.ops.words.split import Text

_ERASED = bytes([ERASED_BYTE])
_CPU = torch.device("cpu")
# The columns of `size_bounds`.
BYTES, WORD_STARTS, UNSPACED = range(3)


class TextBatch(NamedTuple):
    name: str
    text: Text
    shape: tuple[int, ...]
    limits: np.ndarray | None
    """The counts of `size_bounds` as `[3, texts]`, or their maxima as `[3]`. They size kernels, so the CPU has none."""
    cache: dict
    """Its words, by word rule."""
    flags: Tensor | None = None
    """Its row flags in `shape`, if it can have any."""
    ended: Tensor | None = None
    """For ids under `keep_eos`: the rows that had an EOS."""
    strips: bool = False
    """Whether white space at a text's ends is not part of it."""

    @property
    def may_be_unspaced(self) -> bool:
        """False if no text can hold a letter of a script without spaces."""
        return self.limits is None or bool(self.limits[UNSPACED].any())

    def shaped(self, per_text: Tensor) -> Tensor:
        """A flat tensor with a value for each text, in `shape`."""
        return per_text if len(self.shape) == 1 else per_text.view(*self.shape)

    def with_flags(self, flags: Tensor | None) -> "TextBatch":
        """A copy with these row flags added to its own."""
        return self if flags is None else self._replace(flags=flags if self.flags is None else flags | self.flags)

    def strings(self) -> list[str]:
        data, offsets = self.text.data.cpu().numpy().tobytes(), self.text.offsets.tolist()
        errors = "surrogatepass" if self.text.surrogates else "replace"
        texts = (data[start : stop - 1].split(_ERASED) for start, stop in itertools.pairwise(offsets))
        strings = ["".join([part.decode("utf-8", errors) for part in parts]) for parts in texts]
        return list(map(str.strip, strings)) if self.strips else strings


def size_bounds(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """`[spans, 3]`: each span's bytes; its possible word starts; and its possible letters of scripts without spaces.

    Word starts are the bytes at which a word could begin in any context, under a rule that never splits two
    ASCII letters. They bound the number of words much more closely than the size does.
    """
    letter = (data | 0x20) - np.uint8(ord("a")) < 26
    starts = data != ord(" ")
    starts[1:] &= ~(letter[1:] & letter[:-1])
    firsts = offsets[offsets < len(data)]
    starts[firsts] = data[firsts] != ord(" ")
    # Such a letter takes three bytes or four. 0xE2 begins punctuation and symbols, such as curly quotes.
    wide = np.flatnonzero((data >= 0xE0) & (data != 0xE2)).searchsorted(offsets)
    return np.diff([offsets, np.r_[0, starts.cumsum()][offsets], wide]).T


def _check_size(name: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise ValueError(f"`{name}` has a text of {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}.")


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
        _check_size(name, max(map(len, parts)))
    return encoded, _offsets(parts)


def _answers(data: bytearray, offsets: np.ndarray, starts: list[int]) -> list[bytearray]:
    """What `find_answers` leaves of each text."""
    stops = offsets[1:].tolist()
    return [data[start : stop - 1].replace(_ERASED, b"") for start, stop in zip(starts, stops, strict=True)]


def cut(strings: list[str], search: Search) -> tuple[list[str], list[int]]:
    """Each string's answer, and its row flags."""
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
    data = np.frombuffer(encoded, np.uint8)
    text, limits = Text(torch.from_numpy(data), torch.from_numpy(offsets), True), None
    if device != _CPU:
        text = Text(text.data.to(device), text.offsets.to(device), True)
        limits = size_bounds(data, offsets).T - np.array([[1], [1], [0]])  # Without the zero that ends a text.
    row_flags = torch.from_numpy(np.array(flags)).view(shape).to(device) if any(flags) else None
    return TextBatch(name, text, shape, limits, {}, row_flags)


def read_back(counts: Tensor) -> Tensor:
    """Copy the sizes of texts, or their numbers of new words, to the host: the only device sync in scoring words."""
    if capturing(counts.device):
        raise RuntimeError(
            "This call waits for the device, which a CUDA graph cannot. With `tokenizer`, only a metric that needs no "
            "stems or word classes can be captured, on batches within the limit in docs/backends.md."
        )
    return counts.cpu()


def from_ids(sides: dict[str, tuple[FlaggedRows, Search]], table: TokenBytes, backend: str) -> dict[str, TextBatch]:
    """Decode and search each side's rows. Their sizes are read back together, so that buffers fit the real bytes."""
    counts = [ops.count_bytes(backend, side.rows, table) for side, _ in sides.values()]
    # A line for each side, so that they share each step. The zero in front makes the sums offsets.
    bounds = counts[0].new_zeros(len(counts), 1 + max(map(len, counts)), 3)
    for at, count in enumerate(counts):
        torch.add(count, 1, out=bounds[at, 1 : 1 + len(count)])
    ends = bounds[..., BYTES].cumsum(1)
    summary = read_back(torch.cat([ends[:, -1:], bounds.amax(1)], 1)).tolist()

    decoded = {}
    for at, (name, ((rows, flags), search)) in enumerate(sides.items()):
        (total, *most), offsets = summary[at], ends[at, : 1 + len(counts[at])]
        most_counts = (np.array(most) - 1).clip(0)
        _check_size(name, most_counts[BYTES])
        data, flags = ops.decode_ids(backend, rows, table, offsets, total, search, flags)
        text = Text(data, offsets, False)
        limits = None if text.data.is_cpu else most_counts
        decoded[name] = TextBatch(name, text, tuple(rows.lengths.shape), limits, {}, flags, strips=table.strips)
    return decoded
