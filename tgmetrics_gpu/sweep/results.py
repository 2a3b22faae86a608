"""A sweep's results on rank 0: reusing saved ones, saving new ones, and filling in the entries."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tgmetrics_gpu._warnings import ScoreError, ScoreWarning, SweepWarning, warn
from tgmetrics_gpu.core import resampling
from tgmetrics_gpu.files.writing import output_format
from tgmetrics_gpu.kernels.constants import SCORED
from tgmetrics_gpu.sweep import plotting, reporting
from tgmetrics_gpu.sweep.entries import Entry, Origin, in_percent, resample_means
from tgmetrics_gpu.sweep.per_row import RowScores
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.store import Store
from tgmetrics_gpu.sweep.systems import Summary, System
from tgmetrics_gpu.sweep.worker import Tallies, Tally


class Results:
    """Systems are known by their index in `entries`. `rows_of` gives one's rows, or raises FileError."""

    def __init__(self, entries: list[Entry], plan: Plan) -> None:
        self.entries, self.plan = entries, plan
        for output in (output for output in ("plot", "report") if getattr(plan, output)):
            output_format(output, getattr(plan, output))
        self._row_scores = RowScores(plan.per_row, plan) if plan.per_row else None
        self._store = Store(plan, plan.out) if plan.out else None
        self._summaries: dict[int, Summary] = {}
        self._loaded: dict[int, dict[str, Tally | None]] = {}
        self._warnings: dict[tuple[str, type[Warning]], dict[str, str]] = {}

    def start(self, index: int, summaries: list[Summary | str], rows_of: Callable[[int], System]) -> list[str] | None:
        """Take what each rank found in a system. Returns the metrics with no saved result, or None if it failed."""
        entry, summary = self.entries[index], summaries[0]
        if any(each != summary for each in summaries):
            summary = f"{entry.system} or its references changed during the sweep, or differ between nodes."
        if isinstance(summary, str):
            entry.error = summary
            return None
        store, rows = self._store, lambda: rows_of(index)
        found = {name: store.load(name, summary, rows) if store else None for name in self.plan.metrics}
        self._summaries[index], self._loaded[index], entry.reused = summary, found, all(found.values())
        return [name for name, tally in found.items() if tally is None]

    def finish(self, index: int, parts: Sequence[Tallies], rows_of: Callable[[int], System]) -> None:
        """Fill in a system's entry, from its saved results and from the tallies of the ranks that shared it."""
        entry, summary, refusals = self.entries[index], self._summaries[index], dict[str, list[str]]()
        values, bits = dict[str, np.ndarray](), dict[str, np.ndarray]()
        for warning in summary.warnings:
            self._note(entry, *warning)
        for name, saved in self._loaded.pop(index).items():
            metric = self.plan.metrics[name]
            try:
                tally = saved or _added_up([part[name] for part in parts])
                for is_of_references, words in metric.check(sums := tally["sums"].tolist()):
                    self._note(entry, summary.reference_names if is_of_references else entry.system, f": {words}")
            except ScoreError as error:
                refusals.setdefault(str(error), []).append(name)
                continue
            entry.rows = entry.rows or sums[SCORED]
            entry.signatures[name] = metric.signature(sums)
            entry.lower_is_better += () if metric.scorer.higher_is_better else tuple(metric.columns)
            if self._store and not saved:
                self._store.save(name, summary, entry, tally)
            values |= metric.values(tally["sums"], tally["resampled"])
            for label, own in zip(summary.groups, tally.get("groups", ()), strict=True):
                scores = metric.values(own).items() if own[SCORED] else ()
                entry.groups.setdefault(label, {}).update((key, float(value[0])) for key, value in scores)
            bits |= {key: tally["per_row"][:, at] for key, at in metric.columns.items() if self._row_scores}
        reasons = (f"{entry.system} cannot be scored by {', '.join(names)}: {why}" for why, names in refusals.items())
        entry.error, entry.scores = " ".join(reasons) or None, {key: float(each[0]) for key, each in values.items()}
        entry.intervals = {key: resampling.interval(each[1:]) for key, each in values.items() if self.plan.resamples}
        if values:
            entry.origin = Origin(self.plan, summary.references_digest, values)
        if values and (rows := self._row_scores):
            self._row_scores = None  # If this fails, the whole file is given up.
            with self._writing("The scores of the rows"):
                rows.add(index, entry.system, rows_of(index), bits)
                self._row_scores = rows

    @contextlib.contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        """An output that cannot be written costs nothing else."""
        try:
            yield
        except (OSError, ValueError) as error:
            warn(f"{what} cannot be written: {error}", SweepWarning)
            for entry in self.entries:
                entry.unsaved = True

    def _note(self, entry: Entry, name: str, words: str, category: type[Warning] = ScoreWarning) -> None:
        """Add a warning to an entry. The `words` follow the `name` of the file that they concern."""
        entry.warnings += [name + words] * (name + words not in entry.warnings)
        kind = re.sub(r"\d[\d,]*( rows?| blank last .*)?", "", words)
        self._warnings.setdefault((kind, category), {}).setdefault(name, words)

    def finalize(self) -> list[Entry]:
        """Compare the systems, give each kind of warning once, and write the outputs."""
        entries, plan, order = self.entries, self.plan, [name for name in self.plan.references if name]
        scored = {at: own for at, own in self._summaries.items() if entries[at].scores}
        for test_set in plan.references:
            self._compare({at: own for at, own in scored.items() if entries[at].test_set == test_set})
        if plan.resamples:
            resample_means(entries)
        for (_, category), by_file in self._warnings.items():
            (name, words), *others = by_file.items()
            is_same = words[0] == ":" and len({*by_file.values()}) == 1
            more = f" and {len(others)} more" if is_same else f" (like {len(others)} more)"
            warn(name + more * bool(others) + words, category)
        if scored and self._row_scores:
            with self._writing("The scores of the rows"):
                self._row_scores.write()
        if scored and plan.plot:
            with self._writing("The plot"):
                plotting.plot([*map(in_percent, entries)] if plan.percent else entries, plan.plot, test_sets=order)
        if scored and plan.report:
            with self._writing("The report"):
                reporting.report(entries, plan.report, percent=plan.percent, test_sets=order)
        for entry in () if plan.has_intervals else entries:
            entry.intervals, entry.mean = {}, {}
        return entries

    def _compare(self, summaries: dict[int, Summary]) -> None:
        """Test each system of one set against its baseline. Warn about those whose references differ."""
        entries, uses = self.entries, Counter(each.references_digest for each in summaries.values())
        order = {at: (entries[at].is_baseline, uses[own.references_digest], own.rows) for at, own in summaries.items()}
        other = max(order, key=order.__getitem__, default=0)
        for index, own in summaries.items():
            entry, theirs, is_baseline = entries[index], summaries[other], entries[other].is_baseline
            if own.references_digest != theirs.references_digest:
                words = f" has other {'references' if own.reference_names else 'rows'} than "
                words += "the baseline " * is_baseline + entries[other].system
                words += f" ({own.rows} against {theirs.rows} rows)" * (own.rows != theirs.rows)
                words += ": no p-values." if is_baseline else ", so their scores do not compare."
                if own.rows == theirs.rows and own.id_field:
                    words += f" If only their order differs, pass --id-field {own.id_field}."
                self._note(entry, entry.system, words, SweepWarning)
            for key in entry.scores if is_baseline and own.references_digest == theirs.references_digest else ():
                if key in (baseline := entries[other].origin.values):
                    entry.p_values[key] = resampling.p_value(entry.origin.values[key], baseline[key], own.rows)


def _added_up(tallies: Sequence[Any]) -> Tally:
    if refusals := [each for each in tallies if isinstance(each, str)]:
        raise ScoreError(refusals[0])
    return {key: np.sum([tally[key] for tally in tallies], 0) for key in tallies[0]}
