"""Scoring one rank's shard of the systems that have the same references."""

import contextlib
import math
import warnings
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu._warnings import ScoreWarning
from tgmetrics_gpu.core import Scorer, resampling
from tgmetrics_gpu.core.evaluate import row_values, total
from tgmetrics_gpu.core.scorer import score_rows
from tgmetrics_gpu.core.signature import signature_of
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.files.fields import LOG_PROBS
from tgmetrics_gpu.inputs import layout
from tgmetrics_gpu.kernels.constants import COUNTERS, SCORED
from tgmetrics_gpu.sweep import schedule
from tgmetrics_gpu.sweep.groups import Groups
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.ranks import Ranks
from tgmetrics_gpu.sweep.references import References
from tgmetrics_gpu.sweep.scan import Input
from tgmetrics_gpu.sweep.source import Source, Span
from tgmetrics_gpu.sweep.store import MetricStats
from tgmetrics_gpu.sweep.values import TEXT

# Errors that bad input can cause, which fail only that system. Any other error ends the sweep.
_BAD_INPUT = (ValueError, TypeError, MemoryError, torch.OutOfMemoryError)


class Job(NamedTuple):
    """One input of a system, and the names of the metrics that it still needs."""

    input: Input
    groups: Groups | None
    metrics: tuple[str, ...]

    @property
    def source(self) -> Source:
        return self.input.source


def shapes(plan: Plan, name: str, input: Input, groups: Groups | None) -> list[tuple[int, ...]]:
    """The shapes of the arrays of a system's `MetricStats`. What is not asked for has no rows."""
    scorer, rows = plan.metrics[name].scorer, 0 if plan.per_row is None else input.references.rows
    size, labels = COUNTERS + scorer.size, len(groups.labels) if groups else 0
    return [(size,), (plan.resamples, 1 + scorer.size), (labels, size), (rows, len(scorer.keys) or 1)]


class _Batch(NamedTuple):
    span: Span
    target: Any
    counts: Tensor | None
    """How often each resample draws each row."""

    def part(self, span: Span) -> "_Batch":
        if span == self.span:
            return self
        start, stop = (row - self.span[0] for row in span)
        if isinstance(target := self.target, layout.Strings):
            width = target.shape[1]
            target = layout.Strings(target.strings[start * width : stop * width], (stop - start, width), {})
        elif target is not None:
            target = target[start:stop]
        return _Batch(span, target, None if self.counts is None else self.counts[:, start:stop])


class _RoundState:
    """The statistics of one round's jobs, packed into a flat tensor so that one `reduce` sums them over ranks."""

    def __init__(self, jobs: Sequence[Job], plan: Plan) -> None:
        self.jobs = jobs
        self.shapes = {
            (job_id, name): shapes(plan, name, job.input, job.groups)
            for job_id, job in enumerate(jobs)
            for name in job.metrics
        }
        self.sizes = [math.prod(shape) for each in self.shapes.values() for shape in each]
        self.flat = torch.zeros(sum(self.sizes), dtype=torch.int64, device=plan.device)
        self.sums = self.views(self.flat)
        self.errors: dict[int, str] = {}
        self.units: dict[tuple[int, str], str] = {}

    def views(self, flat: Tensor) -> dict[tuple[int, str], list[Tensor]]:
        parts = iter(flat.split(self.sizes))
        return {key: [next(parts).view(shape) for shape in each] for key, each in self.shapes.items()}


class Worker:
    def __init__(self, references: References, plan: Plan, ranks: Ranks) -> None:
        self.references, self.plan, self.ranks, self.device = references, plan, ranks, plan.device
        self.draws = resampling.Draws(references.rows, plan.resamples, plan.seed) if plan.resamples else None
        self.caches_references = sum(references.costs) <= plan.read_options.limits.cache_cost * ranks.world_size
        self._cache: dict[int, _Batch] = {}
        self._scorers: dict[str, Scorer] = {}
        self._resampler = resampling.Resampler()
        # Apple's GPUs have no float64.
        self._counts_device = torch.device("cpu") if self.device.type == "mps" else self.device

    def score(self, jobs: Sequence[Job], advance: Callable[[float], None]) -> list[dict[str, MetricStats] | str]:
        """Each job's statistics by metric, or its error message. All ranks call this, and rank 0 gets the result.

        `advance` is called after each batch with the progress made, as a fractional number of systems.
        """
        state = _RoundState(jobs, self.plan)
        self.ranks.run_on_all(lambda: self._score_shard(state, advance))
        reports = self.ranks.gather((state.errors, state.units))
        sums = state.views(self.ranks.reduce_sum(state.flat))
        errors = {job_id: error for found, _ in reversed(reports) for job_id, error in found.items()}
        units = {key: unit for _, found in reports for key, unit in found.items()}

        def stats(job_id: int, name: str) -> MetricStats:
            scorer, arrays = self.plan.metrics[name].scorer, sums[job_id, name]
            signature = signature_of(scorer, units.get((job_id, name)), arrays[0].tolist())
            return MetricStats(signature, *(array.numpy() for array in arrays))

        return [errors.get(i) or {name: stats(i, name) for name in job.metrics} for i, job in enumerate(jobs)]

    def _score_shard(self, state: _RoundState, advance: Callable[[float], None]) -> None:
        shard = schedule.shard(self.references.costs, len(state.jobs), self.ranks.rank, self.ranks.world_size)
        tasks = sum(map(len, shard.values()))
        with contextlib.ExitStack() as stack:
            readers = {
                job_id: stack.enter_context(contextlib.closing(job.source.read(job.input.spans(spans))))
                for job_id, job in enumerate(state.jobs)
                if (spans := [self.references.spans[index] for index, systems in shard.items() if job_id in systems])
            }
            try:
                for index, batch in self._batches(list(shard)):
                    for job_id in shard[index]:
                        self._guarded(state, job_id, self._score_batch, state, job_id, readers[job_id], batch)
                        advance(len(state.jobs) / tasks)
            except FileError as error:
                self._cache.clear()
                state.errors |= dict.fromkeys(range(len(state.jobs)), str(error))
        for job_id in readers:
            self._guarded(state, job_id, state.jobs[job_id].source.check_unchanged, state.jobs[job_id].input.info)

    @staticmethod
    def _guarded(state: _RoundState, job_id: int, step: Callable[..., None], *arguments: Any) -> None:
        """Run `step` unless the job has already failed. An input error is recorded for that job, not raised."""
        if job_id not in state.errors:
            try:
                step(*arguments)
            except FileError as error:
                state.errors[job_id] = str(error)
            except _BAD_INPUT as error:
                reason = str(error) or "out of memory."
                state.errors[job_id] = f"{state.jobs[job_id].source.path} cannot be scored: {reason}"

    def _batches(self, indices: list[int]) -> Generator[tuple[int, _Batch], None, None]:
        # Evict batches outside this shard: a round with another number of systems is sharded differently.
        self._cache = {index: self._cache[index] for index in indices if index in self._cache}
        missing = [self.references.spans[index] for index in indices if index not in self._cache]
        with contextlib.closing(self.references.read(missing)) as reader:
            for index in indices:
                batch = self._cache.get(index) or self._prepare(index, next(reader))
                if self.caches_references:
                    self._cache[index] = batch
                yield index, batch
        if missing:
            self.references.check_unchanged()

    def _prepare(self, index: int, target: Any) -> _Batch:
        span = self.references.spans[index]
        counts = self.draws.counts(*span).to(self._counts_device) if self.draws else None
        return _Batch(span, layout.prepare(layout.TARGET, target) if self.references.are_text else target, counts)

    def _scorer(self, name: str) -> Scorer:
        if name not in self._scorers:
            with warnings.catch_warnings():
                if self.references.rows > 1:  # Scoring repeats these row warnings for each system.
                    warnings.simplefilter("ignore", ScoreWarning)
                self._scorers[name] = self.plan.metrics[name].fitted(self.references.read_all)
        return self._scorers[name]

    def _score_batch(self, state: _RoundState, job_id: int, reader: Generator[Any, None, None], batch: _Batch) -> None:
        job = state.jobs[job_id]
        for span in job.input.spans([batch.span]):
            rows, part = next(reader), batch.part(span)
            preds = layout.prepare(layout.PREDS, rows) if job.input.info.kind == TEXT else rows
            for name in job.metrics:
                scorer: Any = self._scorer(name)
                if job.source.role == LOG_PROBS:
                    checked = scorer.reader.read_log_probs(rows, None, {}, self.device)
                else:
                    checked = scorer.reader.read(
                        preds if scorer.reader.needs_references else rows, part.target, {}, self.device
                    )
                flags, statistics = (each.to(self.device) for each in score_rows(scorer, checked)[:2])
                self._add(state.sums[job_id, name], scorer, flags, statistics, part, job.groups)
                if checked.unit is not None:
                    state.units[job_id, name] = checked.unit

    def _add(
        self,
        stats: list[Tensor],
        scorer: Scorer,
        flags: Tensor,
        statistics: Tensor,
        batch: _Batch,
        groups: Groups | None,
    ) -> None:
        """Add some rows to the arrays of a `MetricStats`."""
        (sums, resampled, by_group, per_row), (start, stop) = stats, batch.span
        sums += total(flags, statistics, scorer.backend)
        scored = (flags >> SCORED & 1).unsqueeze(1)
        if batch.counts is not None:
            resampled += self._resampler.sums(batch.counts, torch.cat([scored, statistics], 1))
        if groups is not None:
            indices = torch.tensor(groups.indices[start:stop], dtype=torch.int64, device=self.device)
            by_group[:, SCORED].index_add_(0, indices, scored[:, 0].long())
            by_group[:, COUNTERS:].index_add_(0, indices, statistics)
        if len(per_row):
            # Only one rank scores a row, so the sum over ranks keeps the bits of its values.
            values = row_values(scorer, flags, statistics).T.masked_fill(scored == 0, math.nan)
            per_row[start:stop] = values.contiguous().view(torch.int32)
