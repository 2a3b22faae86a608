"""A metric's running state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._recording import every_call, written_in_place
from tgmetrics_gpu.core import RowStatistics, Scorer, deferred, evaluate
from tgmetrics_gpu.core.scorer import ScoredBatch, add_statistics, score_rows
from tgmetrics_gpu.core.signature import unit_of
from tgmetrics_gpu.kernels.constants import COUNTERS
from tgmetrics_gpu.metrics.origin import Origin, Share, hash_of
from tgmetrics_gpu.ops.runtime.backends import capturing
from tgmetrics_gpu.ops.runtime.rows import Pairs
from tgmetrics_gpu.ops.runtime.transfers import to_device

_NO_ROWS = (0,) * COUNTERS


def _is_mostly_absent(text: Pairs | None) -> bool:
    """Whether the host knows that a record would take more room for absent references than for tokens."""
    bounds = None if text is None else text.refs.bounds
    return bounds is not None and 2 * np.count_nonzero(bounds == 0) > bounds.sum()


@every_call
def _refuse_in_capture(device: torch.device) -> None:
    if capturing(device):
        raise RuntimeError(
            "This update keeps rows, which a CUDA graph cannot repeat. "
            "Leave out `sample_ids`, and give a metric that needs a corpus its `table`."
        )


def _records_of(scorer: Scorer, rows: RowStatistics, on_cpu: bool) -> tuple[Tensor, ...]:
    """The record of a batch whose rows are kept, unless it has no row."""
    if rows.parts:
        return tuple(record for part in rows.parts for record in _records_of(scorer, part, on_cpu))
    _refuse_in_capture(rows.flags.device)
    if not rows.flags.numel():
        return ()
    if rows.flags.is_cpu or _is_mostly_absent(rows.text):
        return (deferred.encode(deferred.DeferredRows.of(rows), scorer.backend),)
    record = deferred.record_as_is(rows, scorer.backend)
    if on_cpu:  # The record crosses in one copy, and loses its padding on the host.
        kept = deferred.decode([record], rows.statistics.shape[1], rows.text is not None)
        record = deferred.encode(kept, scorer.backend)
    return (record,)


def add_batch(
    scorer: Scorer, batch: Any, sums: Tensor, per_row: bool | None, on_cpu: bool
) -> tuple[Tensor | None, tuple[Tensor, ...]]:
    """Add a batch to a state's `sums`, or make the records that the state must keep. An error changes nothing.

    Returns the batch's `[results]` or `[results, B]` values, unless `per_row` is None; and those records.
    """
    if type(batch) is ScoredBatch:
        np.add(array := sums.numpy(), batch.sums, out=array)
        return None if per_row is None else batch.tensor(per_row), ()
    if evaluate.is_deferred(scorer, batch):
        rows = score_rows(scorer, batch)
        values = None if per_row is None else evaluate.score_kept_rows(scorer, rows, per_row)[1]
        return values, _records_of(scorer, rows, on_cpu)
    written_in_place(sums)
    if per_row is None:
        add_statistics(scorer, batch, sums)
        return None, ()
    return evaluate.score_batch(scorer, batch, sums, per_row)[1], ()


class State:
    """The rows that a metric has seen: most as int64 sums, and the rest as records that `compute` adds up.

    A row is kept in a record if it has a sample id, or if its score depends on the whole corpus. The sums change in
    place, so that a CUDA graph that recorded an update stays valid.
    """

    def __init__(self, scorer: Scorer, sums: Tensor, records: Sequence[Tensor] = (), unit: str | None = None) -> None:
        self.scorer, self.records, self.unit = scorer, list(records), unit
        # A tensor made under inference mode could not be updated outside it.
        with torch.inference_mode(False):
            self.sums = sums.clone()
        self.origin = Origin()
        self.is_reset = False
        """Whether `reset()` was the last thing done. All ranks do that together, so the others are then empty too."""
        self.computed_counts: Sequence[int] = _NO_ROWS
        """How many rows of all ranks had each flag at the last `compute`."""

    @classmethod
    def empty(cls, scorer: Scorer, device: torch.device) -> "State":
        return cls(scorer, torch.zeros(COUNTERS + scorer.size, dtype=torch.int64, device=device))

    @classmethod
    def parse(cls, scorer: Scorer, sums: Any, records: Any) -> "State":
        """From a user's sums, and one record or a list of them. Only types and shapes are checked."""
        records = [records.clone()] if isinstance(records, Tensor) else records
        if not (isinstance(records, list) and all(isinstance(part, Tensor) for part in [sums, *records])):
            raise ValueError(f"The state must be a tensor and a list of them, got {_checks.show((sums, records))}.")
        records, shape = [record for record in records if record.numel()], [COUNTERS + scorer.size]
        if list(sums.shape) != shape or any(part.dtype != torch.int64 for part in [sums, *records]):
            raise ValueError(
                f"The state must be int64, with sums of shape {shape}, got "
                f"{_checks.show(sums)}. Casting a checkpoint's tensors to floats loses a metric's counts."
            )
        return cls(scorer, sums, records)

    def check(self) -> "State":
        """Raise if a loaded or merged state is damaged. Call it before changing anything."""
        if any(part.is_meta for part in (self.sums, *self.records)):
            raise ValueError("The state is on the meta device, where it has no values.")
        if (self.sums[:COUNTERS] < 0).any():
            raise ValueError("The state is damaged: it counts fewer than 0 rows.")
        self.deferred_rows()
        return self

    def as_dict(self) -> dict[str, Any]:
        """Only tensors and built-in types, for pickles."""
        rows = {"sums": self.sums, "records": self.records, "unit": self.unit}
        return rows | {"origin": self.origin.numbers(), "is_reset": self.is_reset}

    @classmethod
    def from_dict(cls, scorer: Scorer, values: Mapping[str, Any]) -> "State":
        state = cls(scorer, values["sums"], values["records"], values["unit"])
        state.origin, state.is_reset = Origin.of(values["origin"]), values["is_reset"]
        return state

    # Changes

    def to(self, device: torch.device) -> "State":
        if device == self.sums.device:
            return self
        moved = State.empty(self.scorer, device)
        if not self.sums.is_meta:
            moved.replace(self)
        return moved

    def replace(self, other: "State") -> None:
        """Take all that another state holds, but keep the memory of the sums."""
        self.sums.copy_(to_device(other.sums, self.sums.device))
        self.records, self.unit, self.origin = list(other.records), other.unit, other.origin
        self.is_reset, self.computed_counts = other.is_reset, other.computed_counts

    def clear(self) -> None:
        self.sums.zero_()
        self.records, self.unit, self.origin = [], None, Origin()
        self.is_reset, self.computed_counts = True, _NO_ROWS

    def merge(self, other: "State") -> None:
        self.unit, self.is_reset = self.unit or other.unit or other.unit_in_counts(), False
        self.sums.add_(to_device(other.sums, self.sums.device))
        self.records += other.records

    def add(self, rows: RowStatistics, on_cpu: bool) -> None:
        """Take in a batch on this state's device. With `on_cpu`, rows that are kept move to the host."""
        if evaluate.is_deferred(self.scorer, rows):
            self.records += _records_of(self.scorer, rows, on_cpu)
        else:
            ops.add_up(self.scorer.backend, rows.flags, rows.statistics, self.sums)

    # Reading the state. These methods wait for the device.

    def has_rows(self) -> bool:
        return not self.sums.is_meta and (any(map(len, self.records)) or bool(self.sums.any()))

    def fingerprint(self, share: Share, others_may_have_rows: bool = False) -> int:
        """The `Origin.fingerprint` that this state gets when it is saved as `share`."""
        if self.has_rows() or (others_may_have_rows and share.ranks > 1 and not self.sums.is_meta):
            return hash_of(share, [self.sums, *self.records])
        return 0

    def deferred_rows(self) -> deferred.DeferredRows:
        needs_corpus = self.scorer.corpus is not None
        return deferred.decode(self.records, 0 if needs_corpus else self.scorer.size, needs_corpus)

    def counts(self) -> list[int]:
        """How many rows have each flag, the kept ones included."""
        if self.sums.is_meta or any(record.is_meta for record in self.records):
            return list(_NO_ROWS)
        counts = self.sums[:COUNTERS].cpu().numpy()
        if self.records:
            flags, rows = np.unique(self.deferred_rows().flags.numpy(), return_counts=True)
            counts = counts + rows @ (flags[:, None] >> np.arange(COUNTERS) & 1)
        return counts.tolist()

    def unit_in_counts(self) -> str | None:
        """Infer `ids` or `words` from the row flags, for a loaded or merged state."""
        return unit_of(self.scorer, self.counts())

    def one_record(self) -> Tensor:
        """The kept rows on the CPU, without their padding."""
        if not self.records:
            return torch.empty(0, dtype=torch.int64, device="cpu")
        return deferred.encode(self.deferred_rows(), self.scorer.backend)

    def all_sums(self, device: torch.device) -> Tensor:
        """The sums of all rows, on the CPU. Rows that need the corpus are scored on `device`."""
        if not self.records:
            return self.sums.cpu()
        sums = to_device(self.sums, device).clone() if self.scorer.corpus else self.sums.to("cpu", copy=True)
        return evaluate.add_kept(self.scorer, self.deferred_rows(), sums).cpu()
