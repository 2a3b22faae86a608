"""A metric's running state."""

import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.functional import evaluate, kept
from tgmetrics_gpu.functional.scorer import Measured, Scorer
from tgmetrics_gpu.inputs.notes import COUNTERS, Note
from tgmetrics_gpu.inputs.units import IDS, WORDS
from tgmetrics_gpu.ops.backends import capturing

# Part of the name of saved state. A release that changes the layout raises it, and reads the older ones.
FORMAT_VERSION = 1


class State:
    """The int64 sums of the rows that are settled, and records of those that must wait.

    The sums change in place, so that a CUDA graph that recorded an update stays valid.
    """

    def __init__(self, scorer: Scorer, sums: Tensor, records: list[Tensor], unit: str | None = None) -> None:
        self.scorer, self.records, self.unit = scorer, list(records), unit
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
        return State(self.scorer, self.sums.to(device), self.records, self.unit)

    def clear(self) -> None:
        self.sums.zero_()
        self.records, self.unit = [], None

    def add(self, measured: Measured, sums: Tensor | None, on_cpu: bool) -> None:
        """Take in a batch on this state's device. `sums` are its own, if they are known already."""
        self.unit = self.unit or measured.unit
        if not evaluate.must_wait(measured):
            if sums is None:
                ops.add_up(self.sums, measured.flags, measured.statistics, self.scorer.backend)
            else:
                self.sums.add_(sums)
            return
        if capturing(self.sums.device):
            raise RuntimeError(
                "This update keeps rows, which a CUDA graph cannot repeat. "
                "Leave out `sample_ids`, and give a metric that needs a corpus its `table`."
            )
        rows = kept.Kept.of(measured)
        rows = rows.to(torch.device("cpu")) if on_cpu else rows
        if len(rows.table):
            self.records.append(kept.encode(rows.compact() if rows.table.is_cpu else rows))

    def merge(self, other: "State") -> None:
        self.unit = self.unit or other.unit or other.unit_in_counts()
        self.sums.add_(other.sums.to(self.sums.device))
        self.records += other.records

    def kept_rows(self) -> kept.Kept:
        needs_corpus = self.scorer.needs_corpus
        return kept.decode(self.records, 0 if needs_corpus else self.scorer.size, needs_corpus)

    def check(self) -> "State":
        """Raise if a state that came from elsewhere is damaged, before anything is changed for it."""
        if any(part.is_meta for part in (self.sums, *self.records)):
            raise ValueError("The state is on the meta device, where it has no values.")
        if (self.sums[:COUNTERS] < 0).any():
            raise ValueError("The state is damaged: it counts fewer than 0 rows.")
        self.kept_rows()
        return self

    def unit_in_counts(self) -> str | None:
        """The unit of a state that came from elsewhere."""
        if self.scorer.likely_unit not in (IDS, WORDS):
            return None
        flags = self.kept_rows().flags
        has = {note: bool(self.sums[note]) or bool((flags >> note & 1).any()) for note in (Note.SCORED, Note.IN_WORDS)}
        return WORDS if has[Note.IN_WORDS] else IDS if has[Note.SCORED] else None

    def one_record(self) -> Tensor:
        """The kept rows on the CPU, without their padding."""
        if not self.records:
            return torch.empty(0, dtype=torch.int64, device="cpu")
        return kept.encode(self.kept_rows().compact())

    def settled(self, device: torch.device) -> Tensor:
        """The sums of all rows, on the CPU. Rows that waited for the corpus are scored on `device`."""
        if not self.records:
            return self.sums.cpu()
        rows = self.kept_rows()
        sums, _ = evaluate.settle(self.scorer, rows if rows.text is None else rows.to(device))
        return self.sums.cpu() + sums.cpu()
