"""Saved results: one `.npz` archive for each system and metric, named by a digest of all that they depend on."""

import io
import json
import os
import re
import zipfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu._warnings import SweepWarning, warn
from tgmetrics_gpu.files import replacing
from tgmetrics_gpu.files.fields import LOG_PROBS
from tgmetrics_gpu.files.scan import as_lists, digest_of
from tgmetrics_gpu.files.values import TEXT
from tgmetrics_gpu.stored.sweep_results import log_probs_hold, texts_hold
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.systems import Summary, System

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


class SavedResults:
    """A plan's results. Groups and rows have files of their own, so that runs with and without them share the rest."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._has_failed = plan, False
        self._store: Any = plan.out and Store(plan.out)
        for name in (name for name, metric in plan.metrics.items() if plan.out and not metric.identities):
            warn(f"{name} is not saved, because it depends on a function or an object of yours.", SweepWarning)

    def _keys(self, name: str, summary: Summary, identity: str) -> dict[str, str]:
        """The key of each array of `MetricStats` that is asked for."""
        role, plan = self.plan.metrics[name].role, self.plan
        references = digest_of([], summary.rows) if role == LOG_PROBS else summary.references_digest
        parts = {"sums": (plan.resamples, plan.seed), "groups": (summary.groups_digest,), "per_row": ("",)}
        asked = ["sums", *["groups"] * bool(summary.groups), *["per_row"] * bool(plan.per_row)]
        digests = {part: digest_of(summary.digests[role], references, identity, *parts[part])[:32] for part in asked}
        return {part: f"{name}-{f'{part}-' * (part != 'sums')}{digest}" for part, digest in digests.items()}

    def load(self, name: str, summary: Summary, rows: Callable[[], System]) -> MetricStats | None:
        """None if any part is missing, damaged or outdated."""
        metric = self.plan.metrics[name]
        shapes = dict(zip(MetricStats._fields[1:], self.plan.shapes(name, summary), strict=True))
        for is_earlier, identity in enumerate(metric.identities if (store := self._store) else ()):
            try:
                keys = self._keys(name, summary, identity).items()
                found = {p: store.load(key, shapes[p], shapes["resampled"] if p == "sums" else (0,)) for p, key in keys}
            except UnreadableError as error:
                warn(f"The saved result {error}, so its system is scored again.", SweepWarning)
                return None
            if (stats := found["sums"]) and all(found.values()) and (not is_earlier or self._still_holds(name, rows)):
                signature = metric.signature("".join(re.findall(r"\|unit:(\w+)", stats.signature)[:1]), stats.sums)
                return stats._replace(signature=signature, **{part: each.sums for part, each in found.items() if each})
        return None

    def _still_holds(self, name: str, get_rows: Callable[[], System]) -> bool:
        """Whether this release would score the rows as the earlier ones did. It reads them, but scores nothing."""
        metric, device = self.plan.metrics[name], self.plan.device
        try:
            rows, references = (system := get_rows()).scan.data[metric.role], system.references
            if metric.role == LOG_PROBS:
                return all(log_probs_hold(metric.scorer, block, device) for block in rows.column.blocks())
            is_text = rows.kind == TEXT and references.kind in (TEXT, None)
            pairs = ((rows.column.rows(*span), references.read(*span)) for span in references.batches)
            pairs = ((preds, as_lists(target) if isinstance(target, list) else target) for preds, target in pairs)
            return all(texts_hold(metric.scorer, *pair, is_text, device) for pair in pairs)
        except (ValueError, TypeError, LookupError, OverflowError):  # Scoring the rows again names any fault.
            return False

    def save(self, name: str, summary: Summary, system: str, stats: MetricStats) -> bool:
        """Returns False if that fails, and warns the first time."""
        try:
            for identity in self.plan.metrics[name].identities[:1] if (store := self._store) else ():
                for part, key in self._keys(name, summary, identity).items():
                    alone = MetricStats(stats.signature, getattr(stats, part), np.empty(0, np.int64))
                    store.save(key, system, stats if part == "sums" else alone)
        except OSError as error:
            if not self._has_failed:
                warn(f"{system} was scored, but cannot be saved: {error}", SweepWarning)
            self._has_failed = True
            return False
        return True
