"""Scoring one rank's share of the systems that have the same references."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu.core import Scorer, resampling
from tgmetrics_gpu.core.evaluate import row_values, total
from tgmetrics_gpu.core.scorer import ScoredBatch, score_rows
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, Role
from tgmetrics_gpu.files.values import TEXT
from tgmetrics_gpu.inputs import layout
from tgmetrics_gpu.inputs.parts import runs_of_references
from tgmetrics_gpu.kernels.constants import COUNTERS, SCORED
from tgmetrics_gpu.sweep.metrics import SweepMetric
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.systems import Span, System, cut

# Errors that bad input can cause, which fail only that system's metric. Any other error ends the sweep.
_BAD_INPUT = (ValueError, TypeError, OverflowError, RecursionError, MemoryError, torch.OutOfMemoryError)

Tally = dict[str, Any]
"""What has been added up for one system and metric, as int64 arrays. `sums` has the number of rows with each row flag,
and then the statistics; `groups` has the same for each group. `resampled` has each resample's number of scored rows and
statistics. `per_row` has the bits of each row's float32 scores, which are NaN if it did not count."""
Tallies = dict[str, Tally | str]
"""For each metric, a system's tally, or why the metric refused its rows."""


class Worker:
    """Prepares each batch of references once for all systems, and keeps it for later ones unless there are many."""

    def __init__(self, system: System, plan: Plan, is_only_system: bool) -> None:
        self.references, self.plan, self._resampler = system.references, plan, resampling.Resampler()
        self._draws = resampling.Draws(system.summary.rows, plan.resamples, plan.seed) if plan.resamples else None
        self._batches: dict[Span, tuple[Any, Any]] = {}
        self._scorers: dict[str, Any] = {}
        self._is_only_system = is_only_system
        # Where only the sums are needed and nothing is reused, a metric's short route from strings is quickest.
        needs_rows = plan.resamples or plan.per_row or system.summary.groups
        self._is_direct = is_only_system and plan.device.type == "cpu" and not needs_rows

    def score(
        self, jobs: Mapping[System, Sequence[str]], part: int, parts: int, advance: Callable[[float], Any]
    ) -> dict[System, Tallies]:
        """Score one of `parts` of the batches, by each system's metrics. `advance` gets each fraction of a job done."""
        plan, batches = self.plan, self.references.batches
        tallies: dict[System, Tallies] = {each: {name: self._empty(name, each) for name in jobs[each]} for each in jobs}
        for index, ((start, stop), cost) in enumerate(batches.items()):
            for system in jobs if index * parts // len(batches) == part else ():
                target, counts = self._batch(start, stop)
                sizes: Any = sum(system.scan.data[role].sizes[start:stop] for role in plan.request.fields)
                # Predictions about as long as their references fit, since a piece has to be prepared again.
                for span in cut(sizes, max(plan.limits.batch_cost // 2, cost * 5 // 4), stop - start, start):
                    if span == (start, stop):
                        self._score_span(system, tallies[system], span, target, counts)
                    else:
                        own = counts[:, span[0] - start : span[1] - start]
                        self._score_span(system, tallies[system], span, self._target(*span), own)
                advance(parts / len(batches))
            if self.references.is_large:
                self._batches.clear()
        for tally in (tally for own in tallies.values() for tally in own.values() if isinstance(tally, dict)):
            tally |= {key: array.cpu().numpy() for key, array in tally.items()}
        return tallies

    def _empty(self, name: str, system: System) -> Tally:
        shapes = self.plan.shapes(name, system.summary)
        return {key: torch.zeros(shape, dtype=torch.int64, device=self.plan.device) for key, shape in shapes.items()}

    def _batch(self, start: int, stop: int) -> tuple[Any, Tensor]:
        """The references, and how often each resample draws each row."""
        if (start, stop) not in self._batches:
            device = "cpu" if self.plan.device.type == "mps" else self.plan.device  # Apple's GPUs have no float64.
            counts = self._draws.counts(start, stop).to(device) if self._draws else torch.empty(0, 0)
            self._batches[start, stop] = self._target(start, stop), counts
        return self._batches[start, stop]

    def _target(self, start: int, stop: int) -> Any:
        target = self.references.read(start, stop)
        # Preparing pads every row to the most references, so very uneven rows are left to be read in parts.
        is_prepared = self.references.kind == TEXT and not self._is_direct and len(runs_of_references(target)) <= 2
        return layout.prepare(layout.TARGET, target) if is_prepared else target

    def _rows(self, system: System, role: Role, span: Span, target: Any) -> Any:
        """Strings are wrapped, so that several metrics encode them once, unless the references are a plain list."""
        rows = system.scan.data[role]
        is_prepared = role == PREDICTION and rows.kind == TEXT and not self._is_direct and type(target) is not list
        return layout.prepare(layout.PREDS, rows.column.rows(*span)) if is_prepared else rows.column.rows(*span)

    def _score_span(self, system: System, tallies: Tallies, span: Span, target: Any, counts: Tensor) -> None:
        rows = {role: self._rows(system, role, span, target) for role in self.plan.request.fields}
        for name, tally in [(name, tally) for name, tally in tallies.items() if isinstance(tally, dict)]:
            metric = self.plan.metrics[name]
            try:
                if name not in self._scorers:
                    self._scorers[name] = metric.fitted(self.references, is_reused=not self._is_only_system)
                scored = self._score_rows(metric, rows[metric.role], target)
            except _BAD_INPUT as error:
                place = self._place_of(error, system, metric, *span) if name in self._scorers else ""
                reason = str(error).replace("`preds`", "the system").replace("`target`", "the reference")
                tallies[name] = place + (reason or "out of memory.")
                continue
            if isinstance(scored, ScoredBatch):
                tally["sums"] += torch.from_numpy(scored.sums)
            else:
                self._add(tally, self._scorers[name], system, slice(*span), scored, counts)

    def _score_rows(self, metric: SweepMetric, preds: Any, target: Any) -> Any:
        scorer, device = self._scorers[metric.name], self.plan.device
        preds, target = metric.finder(preds, target) if metric.extract else (preds, target)
        if metric.role == LOG_PROBS:
            batch = scorer.reader.read_log_probs(preds, None, {}, device)
        else:
            batch = (type(scorer) if self._is_direct else Scorer).read(scorer, preds, target, {}, device, False)
        return batch if isinstance(batch, ScoredBatch) else score_rows(scorer, batch)

    def _add(self, tally: Tally, scorer: Any, system: System, rows: slice, found: Any, counts: Tensor) -> None:
        device = self.plan.device
        flags, statistics = found.flags.to(device), found.statistics.to(device)
        scored = (flags >> SCORED & 1).unsqueeze(1)
        if len(tally["groups"]):
            groups = torch.tensor(system.groups[rows], dtype=torch.int64, device=device)
            tally["groups"][:, SCORED].index_add_(0, groups, scored[:, 0].long())
            tally["groups"][:, COUNTERS:].index_add_(0, groups, statistics)
        if len(tally["per_row"]):  # Only one rank scores a row, so the sum over ranks keeps the bits of its values.
            values = row_values(scorer, flags, statistics).T.masked_fill(scored == 0, math.nan)
            tally["per_row"][rows] = values.contiguous().view(torch.int32)
        if system.counted is not None:
            counted = torch.tensor(system.counted[rows, None], device=device)
            flags, scored, statistics = flags * counted[:, 0], scored * counted, statistics * counted
        tally["sums"] += total(flags, statistics, scorer.backend)
        if len(tally["resampled"]):
            tally["resampled"] += self._resampler.sums(counts, torch.cat([scored, statistics], 1))

    def _place_of(self, error: BaseException, system: System, metric: SweepMetric, start: int, stop: int) -> str:
        """The file and the line of the first row that fails, found by halving."""
        while (middle := (start + stop) // 2) > start:
            try:
                target = self._target(start, middle)
                self._score_rows(metric, self._rows(system, metric.role, (start, middle), target), target)
                start = middle
            except _BAD_INPUT:
                stop = middle
        files = system.references.files if "`target`" in str(error) else [system.scan]
        return f"in {' or '.join(file.place(start) for file in files)}, "
