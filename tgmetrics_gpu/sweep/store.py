"""Saved results: one `.npz` archive for each system and metric, named by a digest of all that they depend on."""

import io
import json
import os
import zipfile
from typing import NamedTuple

import numpy as np

from tgmetrics_gpu.files import replacing

FORMAT = "tgmetrics-gpu sweep result"
VERSION = 1
# An upper bound on the bytes of the JSON header, or of an array's `.npy` header.
_MAX_OVERHEAD = 2**20


class MetricStats(NamedTuple):
    """One metric's summed statistics for one system."""

    signature: str
    sums: np.ndarray
    """int64: the number of rows with each row flag, then the statistics."""
    resampled: np.ndarray
    """`[resamples, 1 + size]` int64: each resample's number of scored rows, then its statistics."""
    groups: np.ndarray | None = None
    """`[groups, ...]` int64: the `sums` of each group's rows."""
    per_row: np.ndarray | None = None
    """`[rows, results]` int64: the bits of each row's float32 scores, which are NaN if it did not count."""


class UnreadableError(Exception):
    """A saved result is there, but cannot be used."""


class Store:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._newer: set[str] = set()
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise OSError(f"Results cannot be saved in the folder {folder}: {error.strerror}.") from None

    def _path(self, key: str) -> str:
        return os.path.join(self.folder, f"{key}.npz")

    def save(self, key: str, system: str, stats: MetricStats) -> None:
        """Write atomically, or raise OSError. A file that `load` found to be from a newer release is not replaced."""
        if key in self._newer:
            return
        header = {"format": FORMAT, "version": VERSION, "key": key, "system": system, "signature": stats.signature}
        encoded = np.frombuffer(json.dumps(header).encode(), np.uint8)
        with replacing(self._path(key)) as file:
            np.savez(file, header=encoded, sums=stats.sums, resampled=stats.resampled)

    def load(self, key: str, sums: tuple[int, ...], resampled: tuple[int, ...]) -> MetricStats | None:
        """The result whose arrays have these shapes, or None if none was saved."""
        path = self._path(key)
        try:
            with zipfile.ZipFile(path) as archive:
                header = json.loads(_member(archive, "header", None).tobytes())
                if header["format"] != FORMAT or header["key"] != key or not isinstance(header["signature"], str):
                    raise ValueError("it is another result")
                if header["version"] <= VERSION:
                    arrays = _member(archive, "sums", sums), _member(archive, "resampled", resampled)
                    return MetricStats(header["signature"], *arrays)
        except FileNotFoundError:
            return None
        except Exception as error:  # A damaged archive can fail in nearly any way.
            raise UnreadableError(f"{path} is damaged ({error})") from None
        self._newer.add(key)
        raise UnreadableError(f"{path} has format version {header['version']}, from a newer release")


def _member(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...] | None) -> np.ndarray:
    """An int64 array of `shape`, or the header's bytes if that is None. Reading the whole member checks its CRC."""
    member = archive.getinfo(f"{name}.npy")
    if member.file_size > _MAX_OVERHEAD + 8 * np.prod(shape or 0):
        raise ValueError(f"`{name}` is too large")
    array = np.lib.format.read_array(io.BytesIO(archive.read(member)), allow_pickle=False)
    if shape is None:
        return array
    if array.shape != shape or array.dtype.newbyteorder("=") != np.int64:
        raise ValueError(f"`{name}` has the wrong type or shape")
    return array.astype(np.int64)
