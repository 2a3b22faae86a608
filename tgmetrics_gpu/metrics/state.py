"""A metric's running state."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.core import RowStatistics, Scorer, deferred, evaluate
from tgmetrics_gpu.inputs import IDS, WORDS
from tgmetrics_gpu.kernels.constants import COUNTERS, IN_WORDS, SCORED
from tgmetrics_gpu.metrics.loaded import Loaded
from tgmetrics_gpu.ops.runtime.backends import capturing
from tgmetrics_gpu.ops.runtime.rows import Pairs

# Part of the name of saved state. A release that changes the layout raises it, and reads the older ones.
FORMAT_VERSION = 1


def state_names(digest: str) -> tuple[str, str]:
    """The names of the sums and of the kept rows, for the digest of a metric's settings."""
    return f"sums_v{FORMAT_VERSION}_{digest}", f"kept_v{FORMAT_VERSION}_{digest}"


def _is_mostly_absent(text: Pairs | None) -> bool:
    """Whether the host knows that a record would take more room for absent references than for tokens."""
    bounds = None if text is None else text.refs.bounds
    return bounds is not None and 2 * np.count_nonzero(bounds == 0) > bounds.sum()


class State:
    """The int64 sums of most rows, and records of those that are deferred to `compute`.

    The sums change in place, so that a CUDA graph that recorded an update stays valid.
    """

    loaded = Loaded()  # For pickles that have none.
    computed_counts: Sequence[int] = (0,) * COUNTERS
    """How many rows of all ranks had each flag at the last `compute`."""

    def __init__(
        self, scorer: Scorer, sums: Tensor, records: list[Tensor], unit: str | None = None, loaded: Loaded = loaded
    ) -> None:
        self.scorer, self.records, self.unit, self.loaded = scorer, list(records), unit, loaded
        # A tensor made under inference mode could not be updated outside it.
        with torch.inference_mode(False):
            self.sums = sums.clone()

    @classmethod
    def empty(cls, scorer: Scorer, device: torch.device) -> "State":
        return cls(scorer, torch.zeros(COUNTERS + scorer.size, dtype=torch.int64, device=device), [])

    def to(self, device: torch.device) -> "State":
        if device == self.sums.device:
            return self
        if self.sums.is_meta:
            return State.empty(self.scorer, device)
        return State(self.scorer, self.sums.to(device), self.records, self.unit, self.loaded)

    def clear(self) -> None:
        self.sums.zero_()
        self.records, self.unit, self.loaded = [], None, Loaded()
        self.computed_counts = State.computed_counts

    def add(self, rows: RowStatistics, on_cpu: bool) -> None:
        """Take in a batch on this state's device."""
        if not evaluate.is_deferred(self.scorer, rows):
            ops.add_up(self.scorer.backend, rows.flags, rows.statistics, self.sums)
            return
        if capturing(self.sums.device):
            raise RuntimeError(
                "This update keeps rows, which a CUDA graph cannot repeat. "
                "Leave out `sample_ids`, and give a metric that needs a corpus its `table`."
            )
        if not len(rows.flags):
            return
        backend = self.scorer.backend
        if rows.flags.is_cpu or _is_mostly_absent(rows.text):
            record = deferred.encode(deferred.DeferredRows.of(rows), backend)
        else:
            record = deferred.record_as_is(rows, backend)
            if on_cpu:  # The record crosses in one copy, and loses its padding on the host.
                kept = deferred.decode([record], rows.statistics.shape[1], rows.text is not None)
                record = deferred.encode(kept, backend)
        self.records.append(record)

    def merge(self, other: "State") -> None:
        self.unit = self.unit or other.unit or other.unit_in_counts()
        self.sums.add_(other.sums.to(self.sums.device))
        self.records += other.records

    def deferred_rows(self) -> deferred.DeferredRows:
        needs_corpus = self.scorer.needs_corpus
        return deferred.decode(self.records, 0 if needs_corpus else self.scorer.size, needs_corpus)

    def check(self) -> "State":
        """Raise if a loaded or merged state is damaged. Call it before changing anything."""
        if any(part.is_meta for part in (self.sums, *self.records)):
            raise ValueError("The state is on the meta device, where it has no values.")
        if (self.sums[:COUNTERS] < 0).any():
            raise ValueError("The state is damaged: it counts fewer than 0 rows.")
        self.deferred_rows()
        return self

    def counts(self) -> list[int]:
        """How many rows have each flag, with the kept ones. It waits for the device."""
        if self.sums.is_meta or any(record.is_meta for record in self.records):
            return [0] * COUNTERS
        counts = self.sums[:COUNTERS].cpu().numpy()
        if self.records:
            flags, rows = np.unique(self.deferred_rows().flags.numpy(), return_counts=True)
            counts = counts + rows @ (flags[:, None] >> np.arange(COUNTERS) & 1)
        return counts.tolist()

    def unit_in_counts(self) -> str | None:
        """Infer `ids` or `words` from the row flags, for a loaded or merged state."""
        if self.scorer.likely_unit not in (IDS, WORDS):
            return None
        counts = self.counts()
        return WORDS if counts[IN_WORDS] else IDS if counts[SCORED] else None

    def one_record(self) -> Tensor:
        """The deferred rows on the CPU, without their padding."""
        if not self.records:
            return torch.empty(0, dtype=torch.int64, device="cpu")
        return deferred.encode(self.deferred_rows(), self.scorer.backend)

    def all_sums(self, device: torch.device) -> Tensor:
        """The sums of all rows, on the CPU. Rows that need the corpus are scored on `device`."""
        if not self.records:
            return self.sums.cpu()
        sums = self.sums.to(device if self.scorer.needs_corpus else "cpu", copy=True)
        return evaluate.add_kept(self.scorer, self.deferred_rows(), sums).cpu()
