"""The entry point of a sweep, which scores many prediction files in one run."""

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from typing_extensions import Unpack

from tgmetrics_gpu import _checks
from tgmetrics_gpu._devices import working_device
from tgmetrics_gpu._options import declared, lists_options
from tgmetrics_gpu.files.errors import Path
from tgmetrics_gpu.inputs import InputOptions
from tgmetrics_gpu.sweep import schedule
from tgmetrics_gpu.sweep.discovery import find_systems
from tgmetrics_gpu.sweep.entry import Entry
from tgmetrics_gpu.sweep.metrics import make_metrics
from tgmetrics_gpu.sweep.plan import Plan, check_encoding, check_path, check_paths, choose_limits
from tgmetrics_gpu.sweep.progress import progress_bar
from tgmetrics_gpu.sweep.ranks import Ranks
from tgmetrics_gpu.sweep.results import Results
from tgmetrics_gpu.sweep.scan import ReadOptions, System, scan_systems
from tgmetrics_gpu.sweep.store import Store
from tgmetrics_gpu.sweep.worker import Job, Worker

MAX_RESAMPLES = 100_000


@lists_options
def score(
    systems: Path | Iterable[Path],
    references: Path | Iterable[Path] = (),
    *,
    metrics: str | Sequence[str] | Mapping[str, Mapping[str, Any]] = "bleu",
    baseline: Path | None = None,
    intervals: bool = False,
    out: Path | None = None,
    resamples: int = 1000,
    seed: int = 12345,
    field: str | None = None,
    reference_field: str | None = None,
    encoding: str | None = None,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
    distributed: bool = True,
    progress: bool = False,
    **options: Unpack[InputOptions],
) -> list[Entry]:
    """Score files of predictions, as `tgmetrics score` does. `docs/sweeps.md` describes the files.

    Args:
        systems: Files, globs or folders.
        references: Files with a row for each prediction. Without them, each system's records hold its own.
        metrics: Names of text metrics, or a dict of each one's options: `{"chrf": {"n_word_order": 2}}`.
        baseline: The system that the others are compared with, by paired bootstrap resampling.
        intervals: Give confidence intervals even without a baseline.
        out: A folder for saved results. Results that are already there are reused.
        resamples: The number of bootstrap resamples.
        seed: The random seed of the bootstrap.
        field: The JSON field or the tensor that holds the predictions.
        reference_field: The field or tensor that holds the references.
        encoding: The encoding of text files that have no byte order mark. By default UTF-8, 16 or 32.
        batch_size: The most rows that are scored at once.
        device: By default the current GPU, if there is one.
        distributed: Share the work over the default process group, if there is one. Every rank must then make
            the same call, and gets the same result. Rank 0 alone saves results and warns about them.
        progress: Draw a progress bar on standard error.
        **options: Input options for every metric, such as `tokenize` or `pad_id`.

    Returns:
        An entry for each system, in order. One that cannot be scored has an `error`, and raises nothing.
    """

    def make_plan() -> Plan:
        _checks.known_options(options, declared(InputOptions), score)
        _checks.integer("resamples", resamples, least=1, most=MAX_RESAMPLES)
        default_device = working_device(device, "`device='{}'`")
        sweep_metrics = make_metrics(metrics, options)
        read_options = ReadOptions(
            field,
            reference_field,
            check_encoding(encoding),
            choose_limits(default_device, sweep_metrics, batch_size),
            knows_padding=all(metric.knows_padding for metric in sweep_metrics),
        )
        return Plan(
            check_paths("systems", systems),
            check_paths("references", references),
            None if baseline is None else check_path("baseline", baseline),
            {metric.name: metric for metric in sweep_metrics},
            read_options,
            # Saved results always have resamples, so that a baseline can be chosen later.
            resamples if _checks.flag("intervals", intervals) or baseline is not None or out is not None else 0,
            _checks.integer("seed", seed, least=0),
            default_device,
        )

    ranks = Ranks(distributed)
    plan = ranks.run_on_all(make_plan)
    plan.check_same_on_all_ranks(ranks)
    store = ranks.run_on_all(lambda: Store(check_path("out", out)) if out is not None and ranks.is_main else None)
    # Triton launches its kernels on the current device.
    with torch.cuda.device(plan.device) if plan.device.type == "cuda" else contextlib.nullcontext():
        entries = _run(plan, store, ranks, progress)
    if baseline is None and not intervals:
        for entry in entries:
            entry.intervals = {}
    return entries


def _run(plan: Plan, store: Store | None, ranks: Ranks, progress: bool) -> list[Entry]:
    entries = ranks.run_on_main(lambda: find_systems(plan.systems, plan.baseline, plan.references))
    found = [index for index, entry in enumerate(entries) if entry.error is None]
    systems: dict[int, System] = {}
    scanned = scan_systems([entries[index].system for index in found], plan.references, plan.read_options, ranks)
    for index, system in zip(found, scanned, strict=True):
        if isinstance(system, str):
            entries[index].error = system
        else:
            systems[index] = system

    results = Results(entries, systems, plan, store)
    pending = ranks.run_on_main(results.load_saved)
    by_references: dict[str, dict[int, Job]] = {}
    for index, names in pending.items():
        source, info, references, _ = systems[index]
        by_references.setdefault(references.digest, {})[index] = Job(source, info, names)

    with progress_bar(len(pending), progress and ranks.is_main) as advance:
        for jobs in by_references.values():
            worker = Worker(systems[next(iter(jobs))].references, plan, ranks)
            for group in schedule.rounds(list(jobs), ranks.world_size, worker.caches_references):
                outcomes = worker.score([jobs[index] for index in group], advance)
                ranks.run_on_main(functools.partial(results.record, dict(zip(group, outcomes, strict=True))))
    return ranks.run_on_main(results.finalize)
