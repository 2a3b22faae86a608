"""The entry point of a sweep, which scores many systems in one run."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from typing_extensions import Unpack

from tgmetrics_gpu import _checks
from tgmetrics_gpu._devices import working_device
from tgmetrics_gpu._options import declared, lists_options
from tgmetrics_gpu.files.errors import Path
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION
from tgmetrics_gpu.inputs import InputOptions
from tgmetrics_gpu.sweep import discovery, schedule
from tgmetrics_gpu.sweep import plan as checks
from tgmetrics_gpu.sweep.entry import Entry
from tgmetrics_gpu.sweep.metrics import as_scored, make_metrics
from tgmetrics_gpu.sweep.per_row import check_per_row, holds_row_scores
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.progress import progress_bar
from tgmetrics_gpu.sweep.ranks import Ranks
from tgmetrics_gpu.sweep.results import Results
from tgmetrics_gpu.sweep.scan import ReadOptions, Scanner, System, scan_references
from tgmetrics_gpu.sweep.store import Store
from tgmetrics_gpu.sweep.test_sets import TestSets
from tgmetrics_gpu.sweep.worker import Job, Worker

MAX_RESAMPLES = 100_000


@lists_options
def score(
    systems: Path | Iterable[Path] | Mapping[str, Any],
    references: Path | Iterable[Path] = (),
    *,
    reference_rows: Any = None,
    test_sets: Mapping[str, Path | Iterable[Path]] | None = None,
    metrics: Any = "bleu",
    baseline: Path | Iterable[Path] | None = None,
    intervals: bool = False,
    out: Path | None = None,
    resamples: int = 1000,
    seed: int = 12345,
    field: str | None = None,
    reference_field: str | None = None,
    logprobs_field: str | None = None,
    id_field: str | None = None,
    group_by: Any = None,
    per_row: Path | None = None,
    encoding: str | None = None,
    as_is: bool = False,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
    distributed: bool = True,
    progress: bool = False,
    **options: Unpack[InputOptions],
) -> list[Entry]:
    """Score many systems, as `tgmetrics score` does. `docs/files.md` describes the files.

    Args:
        systems: Files, globs or folders. Or a dict from a name to a file or to rows in memory: a list, an array, a
            tensor, a column, or records such as a data frame.
        references: Files with a row for each prediction. Without them, each system's records hold its own.
        reference_rows: The references in memory, a row for each prediction. Or a dict of those, by test set.
        test_sets: Each test set's name and its files of references, which are `()` if the records hold their own.
            A system belongs to the set whose name stands in its path.
        metrics: Names of text metrics or `perplexity`, or a dict of each one's options: `{"chrf": {"beta": 1}}`.
            A text metric's class or object may stand for a name, as may one of your own: `{"recall": Recall(n=3)}`.
        baseline: The system that the others are compared with, by paired bootstrap resampling. With test sets, a
            checkpoint or any of its files, or a list with a system for each set.
        intervals: Give confidence intervals even without a baseline.
        out: A folder for saved results. Results that are already there are reused.
        resamples: The number of bootstrap resamples.
        seed: The random seed of the bootstrap.
        field: The field or the tensor that holds the predictions. A dotted path goes into objects and lists.
        reference_field: The one that holds the references.
        logprobs_field: The one that holds the token log-probabilities, for `perplexity`.
        id_field: Join predictions and references by this field, in any order.
        group_by: A field, or a label for each row if there is no `id_field`. Each entry then has `groups`.
        per_row: Write each system's score for each row to this `.jsonl`, `.csv` or `.parquet` file.
        encoding: The encoding of text files that have no byte order mark. By default UTF-8, 16 or 32.
        as_is: Score even a file that looks misread, such as one whose lines hold tabs or a tokenizer's markers.
        batch_size: The most rows that are scored at once.
        device: By default the current GPU, if there is one.
        distributed: Share the work over the default process group, if there is one. Every rank must then make
            the same call, and gets the same result. Rank 0 alone saves results and warns about them.
        progress: Draw a progress bar on standard error.
        **options: Input options for every metric, such as `tokenize`, `pad_id` or `answer_after`.

    Returns:
        An entry for each system, in order. One that cannot be scored has an `error`, and raises nothing. If only
        some metrics refuse it, it has the others' scores too.
    """

    def make_plan() -> Plan:
        _checks.known_options(options, declared(InputOptions), score)
        _checks.integer("resamples", resamples, least=1, most=MAX_RESAMPLES)
        default_device = working_device(device, "`device='{}'`")
        chosen = make_metrics(metrics, options)
        fields = {
            PREDICTION: checks.check_name("field", field),
            LOG_PROBS: checks.check_name("logprobs_field", logprobs_field),
        }
        read_options = ReadOptions(
            {role: name for role, name in fields.items() if any(metric.role == role for metric in chosen)},
            checks.check_name("reference_field", reference_field),
            checks.check_name("id_field", id_field),
            checks.check_group_by(group_by),
            checks.check_encoding(encoding),
            _checks.flag("as_is", as_is),
            checks.choose_limits(default_device, chosen, batch_size),
            knows_padding=all(metric.knows_padding for metric in chosen),
            needs_references=any(metric.needs_references for metric in chosen),
            scores_empty_references=any(metric.scorer.reader.scores_empty_references for metric in chosen),
        )
        return Plan(
            checks.check_systems(systems),
            checks.check_references(references, reference_rows, test_sets),
            [] if baseline is None else checks.check_paths("baseline", baseline),
            {metric.name: metric for metric in chosen},
            read_options,
            # Saved results always have resamples, so that a baseline can be chosen later.
            resamples if _checks.flag("intervals", intervals) or baseline is not None or out is not None else 0,
            _checks.integer("seed", seed, least=0),
            None if per_row is None else checks.check_path("per_row", per_row),
            default_device,
        )

    ranks = Ranks(distributed)
    with _as_current_device(device):
        ranks.meet()
        plan = ranks.run_on_all(make_plan)
        plan.check_same_on_all_ranks(ranks)
        store = ranks.run_on_all(lambda: _open_outputs(plan, out) if ranks.is_main else None)
        entries = _run(plan, store, ranks, progress)
    if baseline is None and not intervals:
        for entry in entries:
            entry.intervals = {}
    return entries


def _as_current_device(device: str | torch.device | None) -> contextlib.AbstractContextManager:
    """NCCL's collectives and Triton's kernels run on the current GPU. A wrong device is reported with the plan."""
    try:
        found = working_device(device, "{}")
    except ValueError:
        return contextlib.nullcontext()
    return torch.cuda.device(found) if found.type == "cuda" else contextlib.nullcontext()


def _open_outputs(plan: Plan, out: Path | None) -> Store | None:
    store = None if out is None else Store(checks.check_path("out", out))
    if plan.per_row is not None:
        check_per_row(plan.per_row)
    return store


def _find_entries(plan: Plan) -> list[Entry]:
    not_systems = [path for files in plan.references.values() for path in files if isinstance(path, str)]
    if plan.per_row is not None and holds_row_scores(plan.per_row):
        not_systems.append(plan.per_row)
    if isinstance(plan.systems, dict):
        entries = list(map(Entry, plan.systems))
    else:
        entries = discovery.find_systems(plan.systems, not_systems)
    if None not in plan.references:
        TestSets(entries, list(map(str, plan.references))).assign(plan.baselines, not_systems)
    elif len(plan.baselines) > 1:
        raise ValueError("Without test sets there can be only one baseline.")
    elif plan.baselines:
        discovery.entry_for(entries, plan.baselines[0]).is_baseline = True
    _check_not_overwritten(plan, entries)
    return entries


def _check_not_overwritten(plan: Plan, entries: list[Entry]) -> None:
    named = plan.systems if isinstance(plan.systems, dict) else {}
    inputs = [named.get(entry.system, entry.system) for entry in entries]
    inputs += itertools.chain(*plan.references.values())
    paths = {os.path.realpath(path) for path in inputs if isinstance(path, str)}
    if plan.per_row is not None and os.path.realpath(plan.per_row) in paths:
        raise ValueError(f"The per-row file would overwrite {plan.per_row}, which is an input.")


def _scan(entries: list[Entry], plan: Plan, ranks: Ranks) -> dict[int, System]:
    """The systems that can be scored, by their index. The other entries get an error."""
    options, named = plan.read_options, plan.systems if isinstance(plan.systems, dict) else {}
    test_sets = [name for name, files in plan.references.items() if files]
    scanned = ranks.map(lambda name: scan_references(plan.references[name], options), test_sets)
    shared, scanner = dict(zip(test_sets, scanned, strict=True)), Scanner(options, as_scored(plan.metrics.values()))

    def scan(index: int) -> System | str:
        entry = entries[index]
        return entry.error or scanner.scan(named.get(entry.system, entry.system), shared.get(entry.test_set))

    systems = {}
    for index, system in enumerate(ranks.map(scan, range(len(entries)))):
        if isinstance(system, str):
            entries[index].error = system
        else:
            systems[index] = system
    return systems


def _run(plan: Plan, store: Store | None, ranks: Ranks, progress: bool) -> list[Entry]:
    entries = ranks.run_on_main(lambda: _find_entries(plan))
    systems = _scan(entries, plan, ranks)
    results = Results(entries, systems, plan, store)
    pending = ranks.run_on_main(results.load_saved)
    by_references: dict[str, list[tuple[int, Job]]] = {}
    for index, names in pending.items():
        for role, each in systems[index].inputs.items():
            if own := tuple(name for name in names if plan.metrics[name].role == role):
                job = Job(each, systems[index].groups, own)
                by_references.setdefault(each.references.digest, []).append((index, job))

    with progress_bar(len(pending), sum(map(len, by_references.values())), progress and ranks.is_main) as advance:
        for jobs in by_references.values():
            _score_jobs(jobs, results, ranks, advance)
    return ranks.run_on_main(results.finalize)


def _score_jobs(jobs: list[tuple[int, Job]], results: Results, ranks: Ranks, advance: Callable[[float], None]) -> None:
    """Score `(system index, job)` pairs that share their references, and record the results after each round."""
    worker = Worker(jobs[0][1].input.references, results.plan, ranks)
    for group in schedule.rounds(jobs, ranks.world_size, worker.caches_references):
        outcomes = worker.score([job for _, job in group], advance)
        indices = [index for index, _ in group]
        ranks.run_on_main(functools.partial(results.record, zip(indices, outcomes, strict=True)))
