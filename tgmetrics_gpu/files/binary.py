"""Parquet, and saved tensors of token ids. Each is read by its own library, a slice at a time."""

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
from tgmetrics_gpu.files.fields import Request, choose_fields, no_field
from tgmetrics_gpu.files.records import BLOCK_ROWS, VALUE, Block
from tgmetrics_gpu.files.text import MAX_EXPANSION, File, FileError, explaining

# A tensor saved after `expand()` can have more elements than its file has bytes. This many still fit in memory.
_MAX_EXPANDED = 2**27
_BLOCK_IDS = 2**17


def read_parquet(file: File, request: Request) -> Iterator[Block]:
    """The columns that are not needed, such as audio, are never read, and hold None."""
    with explaining(file.name, "is truncated, damaged or not Parquet"), open(file.path, "rb") as stream:
        import pyarrow.parquet

        # Without a buffer, a whole row group would be loaded at once.
        table = pyarrow.parquet.ParquetFile(stream, buffer_size=2**18, pre_buffer=False)
        names, done = table.schema_arrow.names, 0
        has_one_column = len({*names} - {"__index_level_0__"}) == 1
        needed = [name for name in names if has_one_column or request.may_need(name)]
        if len({*needed}) < len(needed):
            raise ValueError(f"two columns are named {max(needed, key=needed.count)!r}")
        for leaf in (leaf for leaf in table.schema if leaf.path.count(".") < 2):
            kind = leaf.physical_type if leaf.logical_type.type == "NONE" else leaf.logical_type.type
            is_label = request.keeps_others and kind in ("STRING", "INT", "INT32", "INT64")
            if (is_label or request.may_need(leaf.path)) and {leaf.path, leaf.path.split(".")[0]}.isdisjoint(needed):
                needed.append(leaf.path)
        for batch in table.iter_batches(BLOCK_ROWS, columns=needed, use_threads=False):
            columns = {name: [None] * len(batch) for name in names} | batch.to_pydict()
            yield Block(range(done + 1, (done := done + len(batch)) + 1), names, columns.__getitem__)


def read_tensor(file: File, request: Request) -> Iterator[Block]:
    """Files are memory-mapped again for each slice, so that the pages of earlier slices do not stay resident."""
    reader = _npy if file.has_suffix(".npy") else _safetensors if file.has_suffix(".safetensors") else _pt
    with explaining(file.name, "is truncated, damaged or not a tensor of token ids"):
        yield from reader(file.path, request)


def tensor_blocks(name: str, shape: Any, rows: Callable[[slice], Any], request: Request) -> Iterator[Block]:
    """`[B, L]` ids. References may be `[B, R, L]`, and are always read in that shape."""
    if len(shape) not in (2, 2 + request.role.is_several) or (shape[0] and not all(shape)):
        wanted = "[rows, length]" + " or [rows, references, length]" * request.role.is_several
        raise FileError(f"{name} must hold token ids of shape {wanted}, got {list(shape)}.")
    step = _BLOCK_IDS // max(math.prod(shape[1:]), 1) + 1
    for start in range(0, shape[0], step):
        ids = rows(slice(start, min(start + step, shape[0])))
        if "int" not in (ids.dtype.name if isinstance(ids, np.ndarray) else str(ids.dtype)):
            raise FileError(f"{name} must hold integer token ids, got dtype {ids.dtype}.")
        ids = np.asarray(ids[:, None] if request.role.is_several and ids.ndim == 2 else ids).copy()
        yield Block(range(start, start + len(ids)), [VALUE], {VALUE: ids}.__getitem__)


def _chosen(file: str, names: Collection[str], request: Request) -> str:
    """The name of the tensor that is asked for, by the rule for fields."""
    block = Block([0], names, lambda name: [name])
    with explaining(file, "holds a dict"):
        path, *others = choose_fields(block, request.role, request.fields[request.role])
        if others:
            raise ValueError(f"{path!r} and {others[0]!r} both hold references. Stack them: [rows, references, length]")
        if not block.has(path):
            raise no_field(path, names)
    return block.values(path)[0]


def _npy(path: str, request: Request) -> Iterator[Block]:
    whole = np.lib.format.open_memmap(path, "r")
    # NumPy ignores what follows the array, and a header that understates the width would shift every row.
    if extra := os.path.getsize(path) - whole.offset - whole.nbytes:
        raise ValueError(f"{extra:,} bytes follow its array of shape {list(whole.shape)}, as if it held several")
    return tensor_blocks(path, whole.shape, lambda rows: np.lib.format.open_memmap(path, "r")[rows], request)


def _safetensors(path: str, request: Request) -> Iterator[Block]:
    from safetensors import safe_open

    name = _chosen(path, safe_open(path, "pt").keys(), request)
    shape = safe_open(path, "pt").get_slice(name).get_shape()
    return tensor_blocks(path, shape, lambda rows: safe_open(path, "pt").get_slice(name)[rows], request)


def _can_be_mapped(path: str) -> bool:
    """Whether a .pt file is an uncompressed zip archive. This also checks its CRCs, which `torch.load` does not."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > max(_MAX_EXPANDED, MAX_EXPANSION * os.path.getsize(path)):
            raise FileError(f"{path} expands past the limit of {MAX_EXPANSION} times. Save it with `torch.save`.")
        # `torch.save` can be set to skip CRCs. All members then have the same dummy value.
        if len({member.CRC for member in members if member.file_size}) > 1 and (bad := archive.testzip()):
            raise ValueError(f"{bad} has a bad CRC")
        return all(member.compress_type == zipfile.ZIP_STORED for member in members)


def _pt(path: str, request: Request) -> Iterator[Block]:
    """A tensor or a list of rows, perhaps in a dict."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=_can_be_mapped(path))
    except pickle.UnpicklingError:
        raise ValueError("it may hold pickled objects, which could run code and are never loaded") from None
    saved = saved[_chosen(path, saved, request)] if isinstance(saved, dict) else saved
    rows = [saved] if torch.is_tensor(saved) else saved
    if not (torch.is_tensor(saved) or (isinstance(saved, list | tuple) and all(map(_is_row, saved)))):
        raise FileError(f"{path} must hold a tensor, a list of rows of ids or a dict of those, got {show(saved)}.")
    if sum(row.numel() for row in rows if torch.is_tensor(row)) > max(os.path.getsize(path), _MAX_EXPANDED):
        raise ValueError("it holds far fewer ids than its shape says")
    if torch.is_tensor(saved):
        return tensor_blocks(path, saved.shape, saved.__getitem__, request)
    width = max(map(len, rows), default=0)

    def padded(part: slice) -> np.ndarray:
        ids = np.full((len(rows[part]), width), -1)  # Metrics ignore negative ids.
        for own, row in zip(ids, rows[part], strict=True):
            own[: len(row)] = row
        return ids

    return tensor_blocks(path, (len(rows), width), padded, request)


def _is_row(row: Any) -> bool:
    if torch.is_tensor(row):
        return row.ndim == 1 and ("int" in str(row.dtype) or not len(row))
    return isinstance(row, list | tuple) and set(map(type, row)) <= {int}
