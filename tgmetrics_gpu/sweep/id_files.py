"""Saved tensors of token ids, read a slice at a time. No pickled code is run."""

import contextlib
import os
import pickle
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.errors import FileError

SUFFIXES = (".npy", ".safetensors", ".pt", ".pth")
# A tensor saved after `expand()` can have more elements than its file has bytes. This many still fit in memory.
_MAX_EXPANDED = 2**27

Choose = Callable[[Collection[str]], str]
_Opened = tuple[tuple[int, ...], Callable[[int, int], Any]]
"""A tensor's shape, and a function that reads its rows from `start` to `stop`."""


class IdFile:
    """A file of token ids. If it holds several tensors, `choose` picks one by name or raises ValueError.

    With `verify`, a `.pt` archive's checksums are checked first, which reads the whole file.
    """

    def __init__(self, path: str, choose: Choose, verify: bool = False) -> None:
        self.path = path
        opener = {"npy": _npy, "safetensors": _safetensors}.get(path.lower().rpartition(".")[2], _pt)
        with self._reading():
            if verify and opener is _pt and zipfile.is_zipfile(path):
                _verify_archive(path)
            self.shape, self._rows = opener(path, choose)

    def rows(self, start: int, stop: int) -> np.ndarray:
        with self._reading():
            rows = self._rows(start, stop)
            if isinstance(rows, torch.Tensor) and _holds_ids(rows):
                rows = rows.numpy()
            if not isinstance(rows, np.ndarray) or rows.dtype.kind not in "iu":
                raise _UnusableError(f"it must hold integer token ids, got dtype {rows.dtype}.")
            return np.array(rows, np.int64, order="C")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _UnusableError as error:
            raise FileError(f"{self.path}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can fail in nearly any way.
            reason = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
            raise FileError(f"{self.path} is truncated, damaged or not a tensor of token ids ({reason}).") from None


class _UnusableError(Exception):
    """The file cannot be used, for a known reason that the message gives."""


def _holds_ids(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def _pick(choose: Choose, names: Collection[str]) -> str:
    try:
        return choose(names)
    except ValueError as error:
        raise _UnusableError(error) from None


# Files are memory-mapped again for each slice, so that the pages of earlier slices do not stay resident.


def _npy(path: str, choose: Choose) -> _Opened:
    def mapped() -> np.memmap:
        return np.lib.format.open_memmap(path, mode="r")

    # NumPy ignores what follows the array, and a header that understates the width would shift every row.
    whole = mapped()
    if extra := os.path.getsize(path) - whole.offset - whole.nbytes:
        raise _UnusableError(
            f"{extra:,} bytes follow its array of shape {list(whole.shape)}, so it is damaged or holds several. "
            "Save all rows as one array."
        )
    return whole.shape, lambda start, stop: mapped()[start:stop]


def _safetensors(path: str, choose: Choose) -> _Opened:
    try:
        from safetensors import safe_open
    except ImportError:
        raise _UnusableError("reading it needs `pip install safetensors` (the `safetensors` extra).") from None

    def rows(start: int, stop: int) -> torch.Tensor:
        with safe_open(path, "pt") as file:
            return file.get_slice(name)[start:stop]

    with safe_open(path, "pt") as file:
        name = _pick(choose, file.keys())
        return tuple(file.get_slice(name).get_shape()), rows


def _is_row(row: Any) -> bool:
    if isinstance(row, torch.Tensor):
        return row.ndim == 1
    return isinstance(row, list | tuple) and set(map(type, row)) <= {int}


def _verify_archive(path: str) -> None:
    """Read every member so that `zipfile` checks its CRC, which `torch.load` does not."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        # `torch.save` can be set to skip CRCs. All members then have the same dummy value.
        for member in members if len({member.CRC for member in members if member.file_size}) > 1 else ():
            with archive.open(member) as contents:
                while contents.read(2**20):
                    pass


def _can_be_mapped(path: str) -> bool:
    """A re-zipped archive may be compressed, and memory-mapping it would read the compressed bytes as ids."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())


def _pt(path: str, choose: Choose) -> _Opened:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=_can_be_mapped(path))
    except pickle.UnpicklingError:
        raise _UnusableError(
            "it is damaged, or holds pickled objects, which are never loaded because they can run code. "
            "Save a plain tensor with `torch.save`."
        ) from None
    if isinstance(saved, dict):
        saved = saved[_pick(choose, saved)]
    if isinstance(saved, torch.Tensor):
        if saved.numel() > max(saved.untyped_storage().nbytes(), _MAX_EXPANDED):
            raise _UnusableError(f"it holds far fewer ids than its shape {list(saved.shape)} says.")
        return tuple(saved.shape), lambda start, stop: saved[start:stop]
    if not (isinstance(saved, list | tuple) and all(map(_is_row, saved))):
        raise _UnusableError(f"it must hold a tensor, a list of rows of ids or a dict of those, got {show(saved)}.")

    def padded(start: int, stop: int) -> torch.Tensor:
        # Pad with -1, since metrics ignore negative ids. An empty row's dtype is not checked.
        rows = [
            row if len(row) and not _holds_ids(row) else row.long() for row in map(torch.as_tensor, saved[start:stop])
        ]
        not_ids = [row for row in rows if not _holds_ids(row)]
        return not_ids[0] if not_ids else torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)

    return (len(saved), max(map(len, saved), default=0)), padded
