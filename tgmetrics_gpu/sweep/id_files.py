"""Saved tensors of token ids, read a slice at a time. No pickled code is run."""

import contextlib
import pickle
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.errors import FileError

SUFFIXES = (".npy", ".safetensors", ".pt", ".pth")

Choose = Callable[[Collection[str]], str]


class _Opened(NamedTuple):
    shape: tuple[int, ...]
    rows: Callable[[int, int], Any]


class IdFile:
    """`choose` picks one of several tensors by name, or raises ValueError."""

    def __init__(self, path: str, choose: Choose) -> None:
        self.path = path
        opener = {"npy": _npy, "safetensors": _safetensors}.get(path.lower().rpartition(".")[2], _pt)
        with self._reading():
            self.shape, self._rows = opener(path, choose)

    def rows(self, start: int, stop: int) -> np.ndarray:
        with self._reading():
            rows = self._rows(start, stop)
            if isinstance(rows, torch.Tensor) and not rows.is_floating_point():
                rows = rows.numpy()
            if not isinstance(rows, np.ndarray) or rows.dtype.kind not in "iu":
                raise _UnfitError(f"it must hold integer token ids, got dtype {rows.dtype}.")
            return np.array(rows, np.int64, order="C")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _UnfitError as error:
            raise FileError(f"{self.path}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can fail in nearly any way.
            reason = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
            raise FileError(f"{self.path} is truncated, damaged or not a tensor of token ids ({reason}).") from None


class _UnfitError(Exception):
    """The file is whole, but cannot be used."""


def _pick(choose: Choose, names: Collection[str]) -> str:
    try:
        return choose(names)
    except ValueError as error:
        raise _UnfitError(error) from None


# Files are mapped anew for each slice, so that the pages of earlier slices do not stay resident.


def _npy(path: str, choose: Choose) -> _Opened:
    def mapped() -> np.ndarray:
        return np.lib.format.open_memmap(path, mode="r")

    return _Opened(mapped().shape, lambda start, stop: mapped()[start:stop])


def _safetensors(path: str, choose: Choose) -> _Opened:
    try:
        from safetensors import safe_open
    except ImportError:
        raise _UnfitError("reading it needs `pip install safetensors`.") from None

    def rows(start: int, stop: int) -> torch.Tensor:
        with safe_open(path, "pt") as file:
            return file.get_slice(name)[start:stop]

    with safe_open(path, "pt") as file:
        name = _pick(choose, file.keys())
        return _Opened(tuple(file.get_slice(name).get_shape()), rows)


def _is_row(row: Any) -> bool:
    if isinstance(row, torch.Tensor):
        return row.ndim == 1
    return isinstance(row, list | tuple) and set(map(type, row)) <= {int}


def _pt(path: str, choose: Choose) -> _Opened:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise _UnfitError(
            "it is damaged, or holds pickled objects, which are never loaded because they can run code. "
            "Save a plain tensor with `torch.save`."
        ) from None
    if isinstance(saved, dict):
        saved = saved[_pick(choose, saved)]
    if isinstance(saved, torch.Tensor):
        return _Opened(tuple(saved.shape), lambda start, stop: saved[start:stop])
    if not (isinstance(saved, list | tuple) and all(map(_is_row, saved))):
        raise _UnfitError(f"it must hold a tensor, a list of rows of ids or a dict of those, got {show(saved)}.")

    def padded(start: int, stop: int) -> torch.Tensor:
        # Negative ids are always dropped. An empty row has any dtype.
        rows = [
            row if len(row) and row.is_floating_point() else row.long()
            for row in map(torch.as_tensor, saved[start:stop])
        ]
        floats = [row for row in rows if row.is_floating_point()]
        return floats[0] if floats else torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)

    return _Opened((len(saved), max(map(len, saved), default=0)), padded)
