"""What a sweep's report shows: for each test set a board, which is a ranking with its curves, groups and rows."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

from tgmetrics_gpu._warnings import SweepWarning, warn
from tgmetrics_gpu.core import resampling
from tgmetrics_gpu.files import FileError, Path, replacing
from tgmetrics_gpu.files.writing import output_format
from tgmetrics_gpu.report import render
from tgmetrics_gpu.report.charts import chart
from tgmetrics_gpu.sweep.contrast import contrast
from tgmetrics_gpu.sweep.entries import (
    SIGNIFICANT,
    Checkpoint,
    Entry,
    checkpoints,
    higher_is_better,
    in_percent,
    main_keys,
    number,
    ranked,
    resample_means,
)
from tgmetrics_gpu.sweep.names import common_folder, curves, natural_order

# The page's size is bounded by these. It says so where it leaves something out.
_MOST_RANKED, _MOST_RUNS, _MOST_GROUPS, _MOST_IN_GROUPS, _MOST_CONTRASTS = 1000, 8, 50, 6, 20


def report(entries: Sequence[Entry], path: Path, *, percent: bool = False, test_sets: Sequence[str] = ()) -> None:
    """Write one HTML page that needs no server and no network. It needs the `report` extra.

    Each test set gets a leaderboard, curves, scores by group and by length, and the rows of the best system beside
    those of the baseline or the runner-up. Only these two are read and scored again, so memory grows by a few numbers
    for each row. Systems with other references are ranked apart. For intervals, pass `intervals=True` or a `baseline`
    to `score`.

    An error rate's marks are its own alignment. For other metrics, marks show the words that match in order, whatever
    the metric counts.

    The page shows at most 1,000 systems, 8 runs, and 50 groups of 6 systems and the baseline. Rows are shown for 20
    test sets, 5 in a list, with 1,500 characters of a text. The 10 most common errors of each kind come from an even
    sample of about 4 million characters.

    Args:
        entries: As `score` returned them. Copies and pickles have no rows, and give only the tables and curves.
        path: The file, which ends in `.html`.
        percent: Show scores that go from 0 to 1 as 0 to 100.
        test_sets: The order of the test sets.
    """
    output_format("report", path)
    if not (scored := [entry for entry in entries if entry.scores]):
        raise ValueError("There is nothing to report, because no system was scored.")
    keys, found = main_keys(scored), checkpoints(entries, test_sets)
    boards, order = [], [*found[0].entries] if found else []
    if len(order) > 1 and (means := _means(entries, keys)):
        about = {"is_mean": True, "has_baseline": _baseline_has_mean(found, keys[0])}
        boards.append(_board(f"Mean over {len(order):,} test sets", means, keys, percent) | about)
    for at, (title, members) in enumerate(_comparable(scored, order)):
        keys, has_baseline = main_keys(members), any(entry.is_baseline for entry in members)
        tested = members if has_baseline else _against(_by_rank(members, keys[0])[0], members)
        boards.append(
            _board(title, tested, keys, percent) | _rows(members, keys[0], at) | {"has_baseline": has_baseline}
        )
    page = render(
        boards=boards,
        systems=len(found or entries),
        test_sets=len(order),
        names_baseline=any(entry.is_baseline for entry in entries),
        folder=common_folder([name for entry in scored for name in (entry.system, entry.checkpoint) if name]),
        is_lower=functools.cache(lambda key: not higher_is_better(key, entries)),
        number=lambda value, key, sign="": number(value, key, percent, sign),
        significant=SIGNIFICANT,
        errors=list(dict.fromkeys(entry.error for entry in entries if entry.error)),
        warnings=list(dict.fromkeys(words for entry in entries for words in entry.warnings)),
    )
    with replacing(os.fspath(path)) as file:
        file.write(page)


def _by_rank(entries: Sequence[Entry], key: str) -> list[Entry]:
    return [entry for _, entry in ranked(entries, key, lambda entry: entry.scores.get(key), entries)]


def _comparable(entries: list[Entry], order: Sequence[str]) -> list[tuple[str, list[Entry]]]:
    """The entries by test set. Those with other references are ranked apart, unless that would make too many boards."""
    parts: dict[str | None, dict[str, list[Entry]]] = {name: {} for name in order}
    for entry in entries:
        digest = entry.origin.references_digest if hasattr(entry, "origin") else ""
        parts.setdefault(entry.test_set, {}).setdefault(digest, []).append(entry)
    found = []
    for name, by_digest in parts.items():
        lists = [*by_digest.values()]
        # A sweep of one system keeps no digest, so it is not known to differ.
        if len(lists) > _MOST_CONTRASTS or "" in by_digest:
            lists = [[entry for members in lists for entry in members]]
        for at, members in enumerate(lists, 1):
            shared = os.path.commonprefix([os.path.basename(e.system) for e in members]).rpartition(".")[0]  # noqa: RUF071
            apart = f"{shared or 'Systems'} with references {at} of {len(lists)}" * (len(lists) > 1)
            found.append((": ".join(filter(None, [name, apart])) or "Leaderboard", members))
    return found


def _against(best: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """Copies with the best system as their baseline, if one sweep has resampled them all."""
    plans = {entry.origin.plan if hasattr(entry, "origin") else None for entry in entries}
    if len(entries) < 2 or len(plans) > 1 or None in plans or not best.origin.plan.resamples:
        return list(entries)
    copies, theirs = [], best.origin
    for entry in entries:
        own = entry.origin
        keys = own.values.keys() & theirs.values if own.references_digest == theirs.references_digest else ()
        p_values = {key: resampling.p_value(own.values[key], theirs.values[key], entry.rows) for key in keys}
        copies.append(dataclasses.replace(entry, is_baseline=entry is best, p_values=p_values))
        copies[-1].origin = own
    return copies


def _baseline_has_mean(found: Sequence[Checkpoint], key: str) -> bool:
    """Whether every test set has a baseline that was scored."""
    baselines = [e for each in found for e in each.entries.values() if e and e.is_baseline and key in e.scores]
    return len(baselines) == len(found[0].entries)


def _means(entries: Sequence[Entry], keys: list[str]) -> list[Entry]:
    """The checkpoints that were scored on every test set. Without a baseline, they are tested against the best."""
    found = [each for each in checkpoints(entries) if each.mean(keys[0]) is not None]
    if found and not _baseline_has_mean(checkpoints(entries), keys[0]):
        best: Any = ranked(found, keys[0], lambda each: each.mean(keys[0]), entries)[0][1]
        sets: Any = {name: [each.entries[name] for each in found] for name in best.entries}
        copies = [copy for name, members in sets.items() for copy in _against(best.entries[name], members)]
        if sum(entry.is_baseline for entry in copies) == len(sets):
            resample_means(copies)
            found = checkpoints(copies)
    return [each.mean_entry(keys) for each in found]


def _board(title: str, entries: list[Entry], keys: list[str], percent: bool) -> dict[str, Any]:
    places = ranked(entries, keys[0], lambda entry: entry.scores.get(keys[0]), entries)
    grouped = [entry for at, (_, entry) in enumerate(places) if at < _MOST_IN_GROUPS or entry.is_baseline]
    labels = sorted({label for entry in grouped for label in entry.groups}, key=natural_order)
    scores = {key: [entry.scores[key] for entry in entries if key in entry.scores] for key in keys}
    return {
        "title": title,
        "keys": keys,
        "count": len(entries),
        "places": [pair for at, pair in enumerate(places) if at < _MOST_RANKED or pair[1].is_baseline],
        "best": {k: (max if higher_is_better(k, entries) else min)(own, default=None) for k, own in scores.items()},
        "signatures": list(dict.fromkeys(each for entry in entries for each in entry.signatures.values())),
        "curves": _curves([in_percent(entry) if percent else entry for _, entry in places], keys),
        "grouped": grouped,
        "group_count": len(labels),
        "groups": [
            (label, None, [entry.groups.get(label, {}).get(keys[0]) for entry in grouped])
            for label in labels[:_MOST_GROUPS]
        ],
    }


def _curves(best_first: list[Entry], keys: list[str]) -> dict[str, Any] | None:
    """A chart for each score, if the names carry steps. A baseline without a step is a horizontal line."""
    named = {entry.checkpoint or entry.system: entry for entry in best_first}
    runs, others, unit = curves(named)
    if not any(len(steps) > 1 for steps in runs.values()):
        return None
    # By name, so that a run keeps its colour from one test set to the next.
    best = sorted(list(runs)[:_MOST_RUNS], key=natural_order)
    shown = {run: [(step, named[name]) for step, name in runs[run]] for run in best}
    level = next((named[name] for name in others if named[name].is_baseline), Entry(""))

    def points(steps: list[tuple[float, Entry]], key: str) -> list[Any]:
        steps = [pair for pair in steps[:: 1 + (len(steps) - 1) // _MOST_RANKED] if key in pair[1].scores]
        return [(step, e.scores[key], *e.intervals.get(key, [e.scores[key]] * 2)) for step, e in steps]

    charts = {key: chart([points(steps, key) for steps in shown.values()], level.scores.get(key)) for key in keys}
    return {"runs": list(shown), "count": len(runs), "unit": unit, "level": level.system, "charts": charts}


def _rows(entries: list[Entry], key: str, board: int) -> dict[str, Any]:
    """The best system's rows beside the baseline's or the runner-up's, or a note on why there are none."""
    best, *others = _by_rank([entry for entry in entries if key in entry.scores], key)
    pair = [best, *sorted(others, key=lambda entry: not entry.is_baseline)[:1]]
    if board >= _MOST_CONTRASTS:
        return {"note": f"Rows are shown for the first {_MOST_CONTRASTS} test sets."}
    try:
        if not all(hasattr(entry, "origin") for entry in pair):
            raise FileError("only entries straight from `sweep.score`, on rank 0, know their rows.")
        return {"contrast": contrast(pair, key)}
    except (FileError, ValueError, ImportError, OSError) as error:
        warn(f"The report shows no rows: {error}", SweepWarning)
        return {"note": f"No rows are shown: {error}"}
