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
from tgmetrics_gpu.core.evaluate import total
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.inputs import layout
from tgmetrics_gpu.kernels.constants import SCORED
from tgmetrics_gpu.sweep import schedule
from tgmetrics_gpu.sweep.fields import TEXT
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.ranks import Ranks
from tgmetrics_gpu.sweep.references import References
from tgmetrics_gpu.sweep.sources import FileInfo, Source
from tgmetrics_gpu.sweep.store import MetricStats

# Errors that bad input can cause, which fail only that system. Any other error ends the sweep.
_BAD_INPUT = (ValueError, TypeError, MemoryError, torch.OutOfMemoryError)


class Job(NamedTuple):
    """A system, and the names of the metrics that it still needs."""

    source: Source
    info: FileInfo
    metrics: tuple[str, ...]


class _Batch(NamedTuple):
    target: Any
    counts: Tensor | None
    """How often each resample draws each row."""


class _RoundState:
    """The statistics of one round's jobs, packed into a flat tensor so that one `reduce` sums them over ranks."""

    def __init__(self, jobs: Sequence[Job], plan: Plan) -> None:
        self.jobs = jobs
        keys = [(job_id, name) for job_id, job in enumerate(jobs) for name in job.metrics]
        self.shapes = {(job_id, name): plan.metrics[name].shapes(plan.resamples) for job_id, name in keys}
        size = sum(math.prod(shape) for shapes in self.shapes.values() for shape in shapes)
        self.flat = torch.zeros(size, dtype=torch.int64, device=plan.device)
        self.sums = self.views(self.flat)
        self.errors: dict[int, str] = {}
        self.units: dict[tuple[int, str], str] = {}

    def views(self, flat: Tensor) -> dict[tuple[int, str], list[Tensor]]:
        parts = iter(flat.split([math.prod(shape) for shapes in self.shapes.values() for shape in shapes]))
        return {key: [next(parts).view(shape) for shape in shapes] for key, shapes in self.shapes.items()}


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
            signature = self.plan.metrics[name].scorer.signature(units.get((job_id, name)))
            return MetricStats(signature, *(part.numpy() for part in sums[job_id, name]))

        return [errors.get(i) or {name: stats(i, name) for name in job.metrics} for i, job in enumerate(jobs)]

    def _score_shard(self, state: _RoundState, advance: Callable[[float], None]) -> None:
        shard = schedule.shard(self.references.costs, len(state.jobs), self.ranks.rank, self.ranks.world_size)
        tasks = sum(map(len, shard.values()))
        with contextlib.ExitStack() as stack:
            readers = {
                job_id: stack.enter_context(contextlib.closing(self._predictions(job, batches)))
                for job_id, job in enumerate(state.jobs)
                if (batches := [index for index, systems in shard.items() if job_id in systems])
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
            self._guarded(state, job_id, state.jobs[job_id].source.check_unchanged, state.jobs[job_id].info)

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

    def _predictions(self, job: Job, batches: list[int]) -> Generator[Any, None, None]:
        with contextlib.closing(job.source.read(self.references.spans[index] for index in batches)) as reader:
            for rows in reader:
                yield layout.prepare(layout.PREDS, rows) if job.info.kind == TEXT else rows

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
        counts = self.draws.counts(*self.references.spans[index]).to(self._counts_device) if self.draws else None
        return _Batch(layout.prepare(layout.TARGET, target) if self.references.are_text else target, counts)

    def _scorer(self, name: str) -> Scorer:
        if name not in self._scorers:
            with warnings.catch_warnings():
                if self.references.rows > 1:  # Scoring repeats these row warnings for each system.
                    warnings.simplefilter("ignore", ScoreWarning)
                self._scorers[name] = self.plan.metrics[name].fitted(self.references.read_all)
        return self._scorers[name]

    def _score_batch(self, state: _RoundState, job_id: int, reader: Generator[Any, None, None], batch: _Batch) -> None:
        preds = next(reader)
        for name in state.jobs[job_id].metrics:
            scorer = self._scorer(name)
            checked = scorer.read(preds, batch.target, {}, self.device)
            flags, statistics = (part.to(self.device) for part in scorer.score_rows(checked)[:2])
            sums, resampled = state.sums[job_id, name]
            sums += total(flags, statistics)
            if batch.counts is not None:
                scored = (flags >> SCORED & 1).unsqueeze(1)
                resampled += self._resampler.sums(batch.counts, torch.cat([scored, statistics], 1))
            if checked.unit is not None:
                state.units[job_id, name] = checked.unit
