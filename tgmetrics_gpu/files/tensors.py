"""Saved tensors of token ids, read a slice at a time. No pickled code is run."""

import contextlib
import math
import os
import pickle
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.records import VALUE, Block, Records
from tgmetrics_gpu.files.text import File, FileError

SUFFIXES = (".npy", ".safetensors", ".pt", ".pth")
# A tensor saved after `expand()` can have more elements than its file has bytes. This many still fit in memory.
_MAX_EXPANDED = 2**27
_BLOCK_IDS = 2**17

Choose = Callable[[Collection[str]], str]
"""Picks one of a file's tensors by its name, or raises FileError."""
_Opened = tuple[tuple[int, ...], Callable[[int, int], Any]]
"""A tensor's shape, and a function that reads its rows from `start` to `stop`."""


def read_tensor(file: File, choose: Choose, is_several: bool) -> Records:
    opener = {"npy": _npy, "safetensors": _safetensors}.get(file.name.lower().rpartition(".")[2], _pt)
    with _damage_named(file.name):
        shape, rows = opener(file.path, choose)
    return tensor_records(file.name, shape, rows, is_several)


def tensor_records(name: str, shape: tuple[int, ...], rows: Callable[[int, int], Any], is_several: bool) -> Records:
    """`[B, L]` ids. With `is_several` they may be `[B, R, L]`, and are always read in that shape."""
    if len(shape) != 2 and not (len(shape) == 3 and is_several):
        wanted = "[rows, length]" + " or [rows, references, length]" * is_several
        raise FileError(f"{name} must hold token ids of shape {wanted}, got {list(shape)}.")
    if shape[0] and not all(shape):
        raise FileError(f"{name} holds no token ids: its shape is {list(shape)}.")

    def block(start: int, stop: int) -> Block:
        with _damage_named(name):
            ids = rows(start, stop)
            ids = ids.numpy() if isinstance(ids, torch.Tensor) and _holds_ids(ids) else ids
            if not isinstance(ids, np.ndarray) or ids.dtype.kind not in "iu":
                raise FileError(f"{name} must hold integer token ids, got dtype {ids.dtype}.")
            ids = np.array(ids[:, None] if is_several and ids.ndim == 2 else ids)
        return Block(range(start, start + len(ids)), [VALUE], lambda _: ids)

    step = _BLOCK_IDS // max(math.prod(shape[1:]), 1) + 1
    return Records(name, "tensor", "row", (block(at, min(at + step, shape[0])) for at in range(0, shape[0], step)))


@contextlib.contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (FileError, MemoryError):
        raise
    except Exception as error:  # A damaged file can fail in nearly any way.
        reason = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise FileError(f"{name} is truncated, damaged or not a tensor of token ids ({reason}).") from None


def _holds_ids(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


# Files are memory-mapped again for each slice, so that the pages of earlier slices do not stay resident.


def _npy(path: str, choose: Choose) -> _Opened:
    def mapped() -> np.memmap:
        return np.lib.format.open_memmap(path, mode="r")

    # NumPy ignores what follows the array, and a header that understates the width would shift every row.
    whole = mapped()
    if extra := os.path.getsize(path) - whole.offset - whole.nbytes:
        raise FileError(
            f"{path}: {extra:,} bytes follow its array of shape {list(whole.shape)}, so it is damaged or holds "
            "several. Save all rows as one array."
        )
    return whole.shape, lambda start, stop: mapped()[start:stop]


def _safetensors(path: str, choose: Choose) -> _Opened:
    try:
        from safetensors import safe_open
    except ImportError:
        raise FileError(f"{path}: reading it needs `pip install safetensors` (the `safetensors` extra).") from None

    def rows(start: int, stop: int) -> torch.Tensor:
        with safe_open(path, "pt") as file:
            return file.get_slice(name)[start:stop]

    with safe_open(path, "pt") as file:
        name = choose(file.keys())
        return tuple(file.get_slice(name).get_shape()), rows


def _is_row(row: Any) -> bool:
    if isinstance(row, torch.Tensor):
        return row.ndim == 1
    return isinstance(row, list | tuple) and set(map(type, row)) <= {int}


def _check_archive(path: str) -> bool:
    """Check the CRCs, which `torch.load` does not. Returns whether it can be mapped: a re-zipped one is compressed."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > max(_MAX_EXPANDED, 200 * os.path.getsize(path)):
            raise FileError(f"{path} expands past the limit of 200 times. Save it with `torch.save`.")
        # `torch.save` can be set to skip CRCs. All members then have the same dummy value.
        if len({member.CRC for member in members if member.file_size}) > 1 and (bad := archive.testzip()):
            raise zipfile.BadZipFile(f"bad CRC for {bad}")
        return all(member.compress_type == zipfile.ZIP_STORED for member in members)


def _pt(path: str, choose: Choose) -> _Opened:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=_check_archive(path))
    except pickle.UnpicklingError:
        raise FileError(
            f"{path} is damaged, or holds pickled objects, which are never loaded because they can run code. "
            "Save a plain tensor with `torch.save`."
        ) from None
    if isinstance(saved, dict):
        saved = saved[choose(saved)]
    if isinstance(saved, torch.Tensor):
        if saved.numel() > max(saved.untyped_storage().nbytes(), _MAX_EXPANDED):
            raise FileError(f"{path} holds far fewer ids than its shape {list(saved.shape)} says.")
        return tuple(saved.shape), lambda start, stop: saved[start:stop]
    if not (isinstance(saved, list | tuple) and all(map(_is_row, saved))):
        raise FileError(f"{path} must hold a tensor, a list of rows of ids or a dict of those, got {show(saved)}.")

    width = max(map(len, saved), default=0)

    def padded(start: int, stop: int) -> torch.Tensor:
        ids = torch.full((stop - start, width), -1)  # Metrics ignore negative ids.
        for at, row in enumerate(map(torch.as_tensor, saved[start:stop])):
            if len(row) and not _holds_ids(row):
                return row  # The caller refuses its dtype.
            ids[at, : len(row)] = row.long()
        return ids

    return (len(saved), width), padded
