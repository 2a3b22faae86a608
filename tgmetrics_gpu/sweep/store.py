"""Saved results: one `.npz` archive for each system and metric, named by a digest of all that they depend on."""

import json
import os
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tgmetrics_gpu._warnings import SweepWarning, warn
from tgmetrics_gpu.files import FileError, explaining, replacing
from tgmetrics_gpu.files.fields import LOG_PROBS
from tgmetrics_gpu.files.scan import as_lists, digest_of
from tgmetrics_gpu.files.values import TEXT
from tgmetrics_gpu.stored.sweep_results import log_probs_hold, texts_hold
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.systems import Summary, System
from tgmetrics_gpu.sweep.worker import Tally

FORMAT = "tgmetrics-gpu sweep result"
VERSION = 1


class NewerReleaseError(FileError):
    """A saved result has a later format. It is neither used nor replaced."""


def write_result(path: pathlib.Path, system: str, signature: str, sums: Any, resampled: Any) -> None:
    header = {"format": FORMAT, "version": VERSION, "key": path.stem, "system": system, "signature": signature}
    with replacing(str(path)) as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), sums=sums, resampled=resampled)


def read_result(path: pathlib.Path, *shapes: tuple[int, ...]) -> tuple[Any, ...]:
    """The signature, and the two arrays, which must have these shapes. Raises FileError."""
    with explaining(path, "is damaged"), path.open("rb") as file, np.load(file) as archive:
        if sum(member.file_size for member in archive.zip.infolist()) > path.stat().st_size:
            raise ValueError("it claims to hold more than its size")
        header = json.loads(archive["header"].tobytes())
        if header["format"] != FORMAT or header["key"] != path.stem or not isinstance(header["signature"], str):
            raise ValueError("it is another result")
        if header["version"] > VERSION:
            raise NewerReleaseError(f"{path} has format version {header['version']}, from a newer release.")
        arrays = [archive[name].astype(np.int64, casting="equiv") for name in ("sums", "resampled")]
        if tuple(array.shape for array in arrays) != shapes:
            raise ValueError("its arrays have the wrong shapes")
        return header["signature"], *arrays


class Store:
    """A plan's results. Groups and rows have files of their own, so that runs with and without them share the rest."""

    def __init__(self, plan: Plan, folder: str) -> None:
        self.plan, self._folder, self._has_failed, self._newer = plan, pathlib.Path(folder), False, set[pathlib.Path]()
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise OSError(f"Results cannot be saved in the folder {folder}: {error.strerror}.") from None
        for name in (name for name, metric in plan.metrics.items() if not metric.identities):
            warn(f"{name} is not saved, because it depends on a function or an object of yours.", SweepWarning)

    def _paths(self, name: str, summary: Summary, identity: str) -> dict[str, pathlib.Path]:
        """The file of each array of a `Tally` that is asked for. The resamples are in that of the sums."""
        role, plan = self.plan.metrics[name].role, self.plan
        references = digest_of([], summary.rows) if role == LOG_PROBS else summary.references_digest
        parts = {"sums": (plan.resamples, plan.seed), "groups": (summary.groups_digest,), "per_row": ("",)}
        asked = ["sums", *["groups"] * bool(summary.groups), *["per_row"] * bool(plan.per_row)]
        digests = {part: digest_of(summary.digests[role], references, identity, *parts[part])[:32] for part in asked}
        return {part: self._folder / f"{name}{f'-{part}' * (part != 'sums')}-{digests[part]}.npz" for part in asked}

    def load(self, name: str, summary: Summary, rows: Callable[[], System]) -> Tally | None:
        """None if any part is missing, damaged or outdated."""
        metric, shapes = self.plan.metrics[name], self.plan.shapes(name, summary)
        for is_earlier, identity in enumerate(metric.identities):
            paths, found = self._paths(name, summary, identity), {}
            for part, path in ((part, path) for part, path in paths.items() if os.path.exists(path)):
                try:
                    found[part] = read_result(path, shapes[part], shapes["resampled"] if part == "sums" else (0,))
                except FileError as error:
                    self._newer |= {path} if isinstance(error, NewerReleaseError) else set()
                    warn(f"The saved result {error} Its system is scored again.", SweepWarning)
            if len(found) == len(paths) and (not is_earlier or self._still_holds(name, rows)):
                return {part: own[1] for part, own in found.items()} | {"resampled": found["sums"][2]}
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

    def save(self, name: str, summary: Summary, entry: Any, tally: Tally) -> None:
        """If that fails, the entry is marked, and the first time there is a warning."""
        identities = self.plan.metrics[name].identities
        try:
            for part, path in self._paths(name, summary, identities[0]).items() if identities else ():
                resampled = tally["resampled"] if part == "sums" else np.empty(0, np.int64)
                if path not in self._newer:
                    write_result(path, entry.system, entry.signatures[name], tally[part], resampled)
        except OSError as error:
            if not self._has_failed:
                warn(f"{entry.system} was scored, but cannot be saved: {error}", SweepWarning)
            self._has_failed = entry.unsaved = True
