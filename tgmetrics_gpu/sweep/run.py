"""The entry point of a sweep, which scores many systems in one run."""

import contextlib
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from tqdm import tqdm
from typing_extensions import Unpack

from tgmetrics_gpu import _checks
from tgmetrics_gpu._devices import working_device
from tgmetrics_gpu._options import declared, lists_options
from tgmetrics_gpu._printing import BestEffortStream
from tgmetrics_gpu.files import FileError, Path
from tgmetrics_gpu.inputs import InputOptions
from tgmetrics_gpu.sweep.discovery import find_entries
from tgmetrics_gpu.sweep.entries import Entry
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.ranks import Ranks
from tgmetrics_gpu.sweep.results import Results
from tgmetrics_gpu.sweep.systems import Scanner, Summary, System
from tgmetrics_gpu.sweep.worker import Tallies, Worker

# The most systems of one rank that share a pass over large references.
_MAX_SHARING = 16
_BAR = "scoring: {percentage:3.0f}%|{bar}| {n:.0f}/{total} systems [{elapsed}<{remaining}]"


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
    reference_id_field: str | None = None,
    extract: str | re.Pattern[str] | Callable[[str], str | None] | None = None,
    group_by: Any = None,
    per_row: Path | None = None,
    plot: Path | None = None,
    report: Path | None = None,
    percent: bool = False,
    encoding: str | None = None,
    as_is: bool = False,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
    distributed: bool = True,
    progress: bool = False,
    **options: Unpack[InputOptions],
) -> list[Entry]:
    """Score many systems, as `tgmetrics score` does. `docs/reference/files.md` describes the files.

    Args:
        systems: Files, globs, folders or `-`. Or a dict from a name to a file or to rows in memory: a list, an array, a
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
        reference_id_field: The references' id, where its name is not `id_field`.
        extract: A regular expression or a function that finds the answer in a text, as in `reward_function`.
        group_by: A field, or a label for each row if there is no `id_field`. Each entry then has `groups`.
        per_row: Write each system's rows with their scores to this `.jsonl`, `.csv` or `.parquet` file.
        plot: Draw the scores and their intervals in this `.png`, `.svg` or `.pdf` file.
        report: Write this `.html` page, as `sweep.report` does, with intervals.
        percent: In the plot and the report, show scores that go from 0 to 1 as 0 to 100. Entries are not changed.
        encoding: The encoding of text files that have no byte order mark. By default UTF-8, 16 or 32.
        as_is: Score even a file that looks misread, such as one whose lines hold tabs or a tokenizer's markers.
        batch_size: The most rows that are scored at once.
        device: By default the current GPU, if there is one.
        distributed: Share the work over the default process group, if there is one. Every rank must then make
            the same call, and gets the same result. Rank 0 alone saves results and warns about them.
        progress: Draw a progress bar on standard error.
        **options: Input options for every metric, such as `tokenize` or `normalize`. `tokenizer` may be a name.

    Returns:
        An entry for each system, in order. One that cannot be scored has an `error`, and raises nothing. If only
        some metrics refuse it, it has the others' scores too.
    """
    given, ranks = SimpleNamespace(**locals()), Ranks(distributed)
    _checks.known_options(options, declared(InputOptions), score)
    with contextlib.ExitStack() as stack:
        # NCCL and Triton work on the current GPU. A wrong device is reported with the plan, on every rank.
        with contextlib.suppress(ValueError):
            if (found := working_device(device, "{}")).type == "cuda":
                stack.enter_context(torch.cuda.device(found))
        ranks.meet()
        plan = ranks.run_on_all(lambda: Plan(given, ranks.world_size > 1))
        digests = ranks.gather(plan.has_ranks and plan.digest())
        if others := [rank for rank, other in enumerate(digests) if other != digests[ranks.rank]]:
            raise ValueError(f"Rank {others[0]} has other files or settings than rank {ranks.rank}. Start all alike.")
        stack.callback(plan.drop_metrics)
        entries = ranks.run_on_main(lambda: find_entries(plan))
        results: Any = ranks.run_on_all(lambda: ranks.is_main and Results(entries, plan))
        _Rounds(entries, plan, ranks, results).run(progress)
        copies = ranks.run_on_main(lambda: results.finalize())
        return entries if ranks.is_main else copies  # Only the originals know their rows.


class _Rounds:
    """Scores in rounds, after each of which rank 0 saves the results. A rank holds only the systems of its round."""

    def __init__(self, entries: list[Entry], plan: Plan, ranks: Ranks, results: Results) -> None:
        self.entries, self.plan, self.ranks, self.results = entries, plan, ranks, results
        self._scanner = Scanner(plan, len(entries) > 1)
        self._worker: tuple[str, Worker] | None = None

    def run(self, progress: bool) -> None:
        wanted, size = [at for at, entry in enumerate(self.entries) if entry.error is None], self.ranks.world_size
        stream, is_shown = BestEffortStream(sys.stderr), progress and self.ranks.is_main and wanted
        # A log file gets a line only now and then.
        style = {"bar_format": _BAR, "mininterval": 0.1 if stream.isatty() else 30, "miniters": 0, "file": stream}
        with tqdm(total=len(wanted), disable=not is_shown, **style) as bar:
            for test_set in self.plan.references:
                waiting, sharing = [index for index in wanted if self.entries[index].test_set == test_set], 1
                while indices := waiting[: sharing * size]:
                    waiting = waiting[len(indices) :]
                    is_large = self._round(indices, lambda done: bar.update(min(done * size, len(wanted) - bar.n)))
                    # Rounds only double, so that a killed run loses at most as much work as it has saved.
                    sharing = min(2 * sharing, _MAX_SHARING) if is_large else 1
            bar.n = len(wanted)

    def _round(self, indices: Sequence[int], advance: Callable[[float], Any]) -> bool:
        """Scan and score some systems. Returns whether any has large references."""
        ranks, entries, results = self.ranks, self.entries, self.results
        own = indices[ranks.rank % len(indices) :: ranks.world_size]
        # With fewer systems than ranks, those that share one each score a part of its batches.
        part, parts = ranks.rank // len(indices), len(range(ranks.rank % len(indices), ranks.world_size, len(indices)))
        systems, summaries = dict[int, System](), dict[int, Summary | str]()
        for index in own:
            try:
                systems[index] = self._scanner.system(entries[index])
                summaries[index] = systems[index].summary
            except FileError as error:
                summaries[index] = str(error)

        def rows_of(index: int) -> System:
            """Rank 0 scans another rank's system only if it needs the rows themselves."""
            return systems.get(index) or self._scanner.system(entries[index])

        pending = ranks.reduce(summaries, lambda index, found: results.start(index, found, rows_of))
        jobs = {systems[index]: pending[index] for index in own if pending[index]}
        advance(len(own) - len(jobs))
        scored = ranks.run_on_all(lambda: self._score(jobs, part, parts, advance))
        tallies = {index: scored.get(systems[index]) for index in own if pending[index] is not None}
        ranks.reduce(tallies, lambda index, found: results.finish(index, found, rows_of))
        return any(ranks.gather(any(system.references.is_large for system in systems.values())))

    def _score(self, jobs: Mapping[System, Any], part: int, parts: int, advance: Any) -> dict[System, Tallies]:
        tallies: dict[System, Tallies] = {}
        for digest, group in itertools.groupby(jobs, lambda system: system.summary.references_digest):
            systems = list(group)
            if self._worker is None or self._worker[0] != digest:
                self._worker = digest, Worker(systems[0], self.plan, len(self.entries) == 1)
            tallies |= self._worker[1].score({system: jobs[system] for system in systems}, part, parts, advance)
        return tallies
