"""Plotting a sweep: curves over training steps, or else a ranking."""

import itertools
import math
import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from tgmetrics_gpu._plotting import literal
from tgmetrics_gpu.files import Path, replacing
from tgmetrics_gpu.files.writing import output_format
from tgmetrics_gpu.sweep.entries import Entry, checkpoints, higher_is_better, main_keys, ranked
from tgmetrics_gpu.sweep.names import common_folder, curves

_MAX_RANKED, _MAX_IN_LEGEND, _MAX_LABEL = 150, 30, 60
# In an SVG, names stay text.
_STYLE = {"svg.fonttype": "none", "axes.formatter.useoffset": False, "grid.color": "0.9", "axes.grid": True}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True}
_DASHES = ("--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (9, 3)))


class _Panel(NamedTuple):
    title: str
    key: str
    entries: dict[str, Entry]
    """Those that have the score `key`, by the name of their system or checkpoint."""


def plot(entries: Sequence[Entry], path: Path, *, test_sets: Sequence[str] = ()) -> Any:
    """Draw each score with its interval, write the picture as PNG, SVG or PDF, and return matplotlib's `Figure`.

    Where the names carry step numbers, such as `run/step-500.txt`, each run is a curve and the other systems
    are horizontal lines. Otherwise the systems are ranked. With test sets, each has a panel, in the order of
    `test_sets` if that is given, and so has their mean.
    """
    kind = output_format("plot", path)
    import matplotlib.figure
    import matplotlib.style

    if not (keys := main_keys(entries)):
        raise ValueError("There is nothing to plot, because no system was scored.")
    panels = _panels(entries, keys, test_sets)
    names = list(dict.fromkeys(name for panel in panels for name in panel.entries))
    baselines = {name for panel in panels for name, entry in panel.entries.items() if entry.is_baseline}
    runs, others, unit = curves(names)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = matplotlib.figure.Figure(layout="constrained")
        if any(len(points) > 1 for points in runs.values()) and len(others) <= len(_DASHES):
            note = _draw_curves(figure, panels, runs, others, unit, _labels([*runs, *others], baselines))
        else:
            note = _draw_ranking(figure, panels, names, baselines)
        note += " With 95% bootstrap intervals." * any(entry.intervals for entry in entries)
        figure.suptitle(note, fontsize="small", color="0.35")
        with replacing(os.fspath(path)) as file:
            figure.savefig(file, format=kind, dpi=150)
    return figure


def _panels(entries: Sequence[Entry], keys: list[str], test_sets: Sequence[str]) -> list[_Panel]:
    """A panel for each score. With test sets, each score has one for each set, and then one for their mean."""
    columns: list[tuple[str, Any]] = [("", {entry.system: entry for entry in entries})]
    if found := checkpoints(entries, test_sets):
        columns = [(f"{each}: ", {name: own[each] for name, own in found}) for each in found[0].entries]
        columns.append(("mean: ", {each.name: each.mean_entry(keys) for each in found}))
    panels = []
    for key, (prefix, named) in itertools.product(keys, columns):
        title = literal(prefix + key) + " (lower is better)" * (not higher_is_better(key, entries))
        panels.append(_Panel(title, key, {name: e for name, e in named.items() if e and key in e.scores}))
    return panels


def _labels(names: list[str], baselines: set[str]) -> list[str]:
    """The names without their common parent folder. Long ones are shortened in the middle."""
    start, half = len(shared) if (shared := common_folder(names)) != os.sep else 0, _MAX_LABEL // 2
    labels = (n[start:] if len(n[start:]) <= _MAX_LABEL else f"{n[start:][:half]}\u2026{n[-half:]}" for n in names)
    return [literal(label) + " (baseline)" * (name in baselines) for label, name in zip(labels, names, strict=True)]


def _grid(figure: Any, panels: list[_Panel]) -> tuple[list[Any], int, int]:
    """Each panel's axes, and the numbers of rows and columns. With a few test sets, each score has a row."""
    of_one_score = sum(panel.key == panels[0].key for panel in panels)
    columns = of_one_score if 1 < of_one_score < 6 else 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    return [figure.add_subplot(rows, columns, at, title=each.title) for at, each in enumerate(panels, 1)], rows, columns


def _draw_ranking(figure: Any, panels: list[_Panel], names: list[str], baselines: set[str]) -> str:
    # The first score ranks them, by its mean if there are test sets.
    _, key, entries = next(panel for panel in reversed(panels) if panel.key == panels[0].key)
    order = ranked(names, key, {name: entry.scores[key] for name, entry in entries.items()}.get, entries.values())
    shown = [name for place, (_, name) in enumerate(order) if place < _MAX_RANKED or name in baselines]
    labels, (all_axes, rows, columns) = _labels(shown, baselines), _grid(figure, panels)
    width = max(0.5 + 0.085 * max(map(len, labels)) + 3 * columns, 5)
    figure.set_size_inches(width, 0.5 + (0.9 + 0.24 * len(shown)) * rows)
    for at, (axes, (_, key, entries)) in enumerate(zip(all_axes, panels, strict=True)):
        for place, entry in ((place, entries[name]) for place, name in enumerate(shown) if name in entries):
            colour = "0.25" if entry.is_baseline else "C0"
            if key in entry.intervals:
                axes.plot(entry.intervals[key], [place, place], color=colour, linewidth=1.5)
            axes.plot(entry.scores[key], place, "o", color=colour, markersize=5)
            if entry.is_baseline:
                axes.axvline(entry.scores[key], color="0.25", linestyle="--", linewidth=0.8)
        axes.locator_params(axis="x", nbins=4)
        axes.set(yticks=range(len(shown)), yticklabels=[] if at % columns else labels, ylim=(len(shown) - 0.4, -0.6))
    return f"The best {_MAX_RANKED} of {len(order):,} systems." * (len(order) > len(shown))


def _draw_curves(figure: Any, panels: list[_Panel], runs: dict, others: list[str], unit: str, labels: list[str]) -> str:
    (all_axes, rows, columns), label_width = _grid(figure, panels), 0.9 + 0.085 * max(map(len, labels))
    width, lines = max(4.2 * columns, 6, label_width), {}
    across, listed = max(int(width / label_width), 1), min(len(labels), _MAX_IN_LEGEND)
    figure.set_size_inches(width, 3.2 * rows + 0.5 + 0.22 * math.ceil(listed / across))
    for axes, (_, key, entries) in zip(all_axes, panels, strict=True):
        for at, (run, steps) in enumerate(runs.items()):
            if points := [(step, entries[name]) for step, name in steps if name in entries]:
                lines[run] = _draw_curve(axes, points, key, "os^Dv"[at // 10 % 5], f"C{at % 10}")
        for name, dashes in zip(others, _DASHES, strict=False):
            if entry := entries.get(name):
                lines[name] = axes.axhline(entry.scores[key], color="0.25", linestyle=dashes, linewidth=1)
                if key in entry.intervals:
                    axes.axhspan(*entry.intervals[key], color="0.25", alpha=0.1, linewidth=0)
        axes.set_xlabel(unit)
        axes.locator_params(axis="x", nbins=5, integer=True, steps=[1, 2, 5, 10])
    handles = [lines[name] for name in (*runs, *others)]
    figure.legend(handles[:listed], labels[:listed], loc="outside lower center", ncols=across, frameon=False)
    return f"The legend has the first {listed} of {len(labels)} names." * (listed < len(labels))


def _draw_curve(axes: Any, points: list[tuple[float, Entry]], key: str, marker: str, colour: str) -> Any:
    steps, entries = zip(*points, strict=True)
    scores = [entry.scores[key] for entry in entries]
    (line,) = axes.plot(steps, scores, color=colour, marker=marker, markersize=4 if len(steps) < 40 else 2)
    if all(key in entry.intervals for entry in entries):
        low, high = zip(*(entry.intervals[key] for entry in entries), strict=True)
        # A band of one point is a line.
        axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0 if steps[1:] else 5)
    for step, entry in points:
        if entry.is_baseline:
            axes.plot(step, entry.scores[key], "o", color="0.25", markersize=9, fillstyle="none")
            style = {"textcoords": "offset points", "ha": "center", "size": "small"}
            axes.annotate("baseline", (step, entry.scores[key]), (0, -18), **style)
    return line
