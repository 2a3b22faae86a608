"""The file that holds an n-gram table: an uncompressed `.npz` archive of a JSON header and three columns."""

import json
import os
import re
import zipfile
from typing import Any

import numpy as np

from tgmetrics_gpu._checks import is_integer, show
from tgmetrics_gpu.files import replacing
from tgmetrics_gpu.kernels.constants import MAX_ORDER

FORMAT = "tgmetrics-gpu n-gram table"
VERSION = 1
FIELDS = ("n_gram", "rows", "references", "tokens", "unit", "dropped")
_COLUMNS = ("keys", "documents", "occurrences")


def _check_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`path` must be a string or a path, got {show(path)}.")
    return os.fspath(path)


def write(path: str | os.PathLike[str], header: dict[str, Any], columns: list[np.ndarray]) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **header})
    arrays: dict[str, Any] = dict(zip(_COLUMNS, columns, strict=True))
    with replacing(_check_path(path)) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


class _NewerError(Exception): ...


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], list[np.ndarray]]:
    path = _check_path(path)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _parse(archive, os.fstat(file.fileno()).st_size)
        except _NewerError as newer:
            raise ValueError(
                f"{path} is an n-gram table of format version {newer}, from a newer release; "
                f"this one reads up to version {VERSION}. Upgrade tgmetrics-gpu, or fit the table again."
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # A damaged archive can fail in nearly any way.
            raise ValueError(
                f"{path} is truncated, damaged or not an n-gram table ({error}). "
                "Copy it again, or fit the table again and `save` it."
            ) from error


def _member(archive: zipfile.ZipFile, name: str, dtype: type, file_size: int) -> np.ndarray:
    """One array, checked against its checksum. A size that the file cannot hold is refused unread."""
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        shape, _, found = np.lib.format.read_array_header_1_0(member)
        if len(shape) != 1 or found.newbyteorder("=") != dtype or not 0 <= shape[0] * found.itemsize <= file_size:
            raise ValueError(f"`{name}` has the wrong type or size")
        data = member.read(shape[0] * found.itemsize + 1)
    return np.frombuffer(data, found).reshape(shape).astype(dtype)


def _is_possible_total(ngrams: float, n_gram: int, rows: int, references: int, tokens: int) -> bool:
    """Each order has fewer n-grams than the one below it, by at most one for each reference."""
    least = sum(max(tokens - order * references, 0) for order in range(n_gram))
    return least <= ngrams <= n_gram * tokens


def _parse(archive: zipfile.ZipFile, file_size: int) -> tuple[dict[str, Any], list[np.ndarray]]:
    header = json.loads(_member(archive, "header", np.uint8, file_size).tobytes())
    if header["format"] != FORMAT or not is_integer(header["version"]) or header["version"] < 1:
        raise ValueError("its header names another format")
    if header["version"] > VERSION:
        raise _NewerError(header["version"])

    fields = {name: header[name] for name in FIELDS}
    keys, documents, occurrences = (_member(archive, name, np.int64, file_size) for name in _COLUMNS)
    *sizes, unit, dropped = fields.values()
    if not (
        all(is_integer(size) and 0 < size < 2**46 for size in sizes)
        and fields["n_gram"] <= MAX_ORDER
        and fields["rows"] <= fields["references"] <= fields["tokens"]
        and re.fullmatch(r"ids|.+/(lc|mixed)", unit)
        and isinstance(dropped, list)
        and all(map(is_integer, dropped))
    ):
        raise ValueError("its header has impossible values")
    if not (
        len(keys) == len(documents) == len(occurrences) > 0
        and (keys[1:] > keys[:-1]).all()
        and ((documents > 0) & (documents <= fields["rows"]) & (documents <= occurrences)).all()
        and _is_possible_total(occurrences.sum(dtype=np.float64), *sizes)
    ):
        raise ValueError("its counts contradict each other")
    return fields, [keys, documents, occurrences]
