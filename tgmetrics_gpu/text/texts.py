"""One side of a batch as UTF-8 text, made from strings or from a tokenizer's ids."""

import itertools
from collections.abc import Callable, Sequence, Sized
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import ERASED_BYTE, MAX_TEXT_BYTES
from tgmetrics_gpu.ops.backends import capturing
from tgmetrics_gpu.ops.decode import TokenBytes
from tgmetrics_gpu.ops.rows import FlaggedRows
from tgmetrics_gpu.ops.search import Search, search_on_host
from tgmetrics_gpu.ops.words import Text
from tgmetrics_gpu.text import answers

_ERASED = bytes([ERASED_BYTE])
_CPU = torch.device("cpu")
_NO_SEARCH = Search()


class TextBatch(NamedTuple):
    name: str
    text: Text
    shape: tuple[int, ...]
    limits: np.ndarray | None
    """Off the CPU, to size kernels: the most bytes and word starts (see `size_bounds`) in each text, or in any."""
    cache: dict
    """Its words, by word rule."""
    flags: Tensor | None = None
    """Its row flags in `shape`, if it can have any."""
    ended: Tensor | None = None
    """For ids under `keep_eos`: the rows that had an EOS."""
    strips: bool = False
    """Whether white space at a text's ends is not part of it."""

    def shaped(self, per_text: Tensor) -> Tensor:
        """A flat tensor with a value for each text, in `shape`."""
        return per_text if len(self.shape) == 1 else per_text.view(*self.shape)

    def with_flags(self, flags: Tensor | None) -> "TextBatch":
        """With these row flags besides its own."""
        return self if flags is None else self._replace(flags=flags if self.flags is None else flags | self.flags)

    def strings(self) -> list[str]:
        data, offsets = self.text.data.cpu().numpy().tobytes(), self.text.offsets.tolist()
        errors = "surrogatepass" if self.text.surrogates else "replace"
        texts = (data[start : stop - 1].split(_ERASED) for start, stop in itertools.pairwise(offsets))
        strings = ["".join([part.decode("utf-8", errors) for part in parts]) for parts in texts]
        return list(map(str.strip, strings)) if self.strips else strings


def size_bounds(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each span of bytes, one int64: its size in the low 32 bits, and its possible word starts in the high.

    Those are the bytes at which a word could begin in any context, under a rule that never splits two
    ASCII letters. They bound the number of words much more closely than the size does.
    """
    letter = (data | 0x20) - np.uint8(ord("a")) < 26
    starts = data != ord(" ")
    starts[1:] &= ~(letter[1:] & letter[:-1])
    firsts = offsets[offsets < len(data)]
    starts[firsts] = data[firsts] != ord(" ")
    return np.diff(offsets) + (np.diff(np.r_[0, starts.cumsum()][offsets]) << 32)


def _check_size(name: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise ValueError(f"`{name}` has a text of {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}.")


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
    offsets = np.fromiter(itertools.accumulate(map(len, parts), initial=0), np.int64, len(parts) + 1)
    return encoded, offsets + np.arange(len(offsets))


def from_strings(
    name: str,
    strings: list[str],
    shape: tuple[int, ...],
    device: torch.device,
    search: Search = _NO_SEARCH,
    normalize: Callable[[str], str] | None = None,
) -> TextBatch:
    """`strings` has one for each place in `shape`."""
    flags: np.ndarray | None = None
    if search.cuts:
        strings, missing = (
            answers.normalize_and_cut(strings, search, normalize) if normalize else answers.cut(strings, search)
        )
        flags = np.array(missing) if any(missing) else None
    elif normalize is not None:
        strings = list(map(normalize, strings))
    encoded, offsets = _encode(name, strings)
    data = np.frombuffer(encoded, np.uint8)
    flags = flags if search.cuts else search_on_host(encoded, offsets, search)
    text, limits = Text(torch.from_numpy(data), torch.from_numpy(offsets), True), None
    if device != _CPU:
        text = Text(text.data.to(device), text.offsets.to(device), True)
        limits = np.stack([np.diff(offsets), size_bounds(data, offsets) >> 32]) - 1
    row_flags = None if flags is None else torch.from_numpy(flags).view(shape).to(device)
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
    bounds = counts[0].new_zeros(len(counts), 1 + max(map(len, counts)))
    for at, count in enumerate(counts):
        torch.add(count, 1, out=bounds[at, 1 : 1 + len(count)])
    halves = bounds.view(torch.int32).unflatten(1, (-1, 2))  # Bytes and word starts: see `size_bounds`.
    ends = halves[..., 0].cumsum(1)
    summary = read_back(torch.cat([ends[:, -1:], halves.amax(1)], 1)).tolist()

    decoded = {}
    for at, (name, ((rows, flags), search)) in enumerate(sides.items()):
        (total, most_bytes, most_starts), offsets = summary[at], ends[at, : 1 + len(counts[at])]
        _check_size(name, most_bytes - 1)
        data, flags = ops.decode_ids(backend, rows, table, offsets, total, search, flags)
        text = Text(data, offsets, False)
        limits = None if text.data.is_cpu else np.array([max(most_bytes - 1, 0), most_starts])
        decoded[name] = TextBatch(name, text, tuple(rows.lengths.shape), limits, {}, flags, strips=table.strips)
    return decoded
