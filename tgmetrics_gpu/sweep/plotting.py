"""Plotting a sweep: curves over training steps, or else a ranking."""

import importlib.util
import itertools
import math
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tgmetrics_gpu._printing import printable
from tgmetrics_gpu.files import replacing
from tgmetrics_gpu.files.errors import Path
from tgmetrics_gpu.sweep.entry import Entry
from tgmetrics_gpu.sweep.names import common_folder
from tgmetrics_gpu.sweep.ranking import checkpoints, higher_is_better, main_keys, ranked
from tgmetrics_gpu.sweep.steps import curves

if TYPE_CHECKING:
    from matplotlib.figure import Figure
else:
    Figure = Any  # matplotlib is optional, and `typing.get_type_hints` must still work.

FORMATS = ("png", "svg", "pdf")
_MAX_RANKED = 150
_MAX_HORIZONTAL_LINES = 5
_MAX_IN_LEGEND = 30
_MAX_LABEL = 60
# System names are never parsed as mathtext, and stay text in an SVG.
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.9",
}
_DASHES = ("--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (9, 3)))


def check_plot(path: Path) -> str:
    """Return the image format that `path` implies, or raise if the plot could not be written."""
    kind = os.path.splitext(path)[1][1:].lower()
    if kind not in FORMATS:
        raise ValueError(f"A plot's name must end in .{', .'.join(FORMATS)}, got {os.fspath(path)}.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise ValueError(f"The plot cannot be written, because there is no folder {folder}.")
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError("A plot needs `pip install matplotlib` (the `plot` extra).")
    return kind


class _Panel(NamedTuple):
    title: str
    key: str
    """The score that it shows."""
    entries: dict[str, Entry]
    """By the name of a system or a checkpoint."""


def plot(entries: Sequence[Entry], path: Path, *, test_sets: Sequence[str] = ()) -> Figure:
    """Draw each score with its interval, and write the picture as PNG, SVG or PDF.

    Where the names carry step numbers, such as `run/step-500.txt`, each run is a curve and the other systems
    are horizontal lines. Otherwise the systems are ranked. With test sets, each has a panel, in the order of
    `test_sets` if that is given, and so has their mean.
    """
    kind = check_plot(path)
    import matplotlib.style

    scored = [entry for entry in entries if entry.scores]
    if not scored:
        raise ValueError("There is nothing to plot, because no system was scored.")
    grid = _panels(entries, test_sets)
    names = list(dict.fromkeys(name for row in grid for panel in row for name in panel.entries))
    runs, others, step_unit = curves(names)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        if any(len(points) > 1 for points in runs.values()) and len(others) <= _MAX_HORIZONTAL_LINES:
            figure = _draw_curves(runs, others, step_unit, grid)
        else:
            figure = _draw_ranking(names, grid)
        with replacing(os.fspath(path)) as file:
            figure.savefig(file, format=kind, dpi=150)
    return figure


def _panel(title: str, key: str, entries: dict[str, Entry]) -> _Panel:
    return _Panel(title, key, {name: entry for name, entry in entries.items() if key in entry.scores})


def _panels(entries: Sequence[Entry], test_sets: Sequence[str]) -> list[list[_Panel]]:
    """One row with a panel for each score. With test sets, a row for each score, whose last panel is the mean."""
    titles = {key: key if higher_is_better(key, entries) else f"{key} (lower is better)" for key in main_keys(entries)}
    if not (found := checkpoints(entries, test_sets)):
        scored = {entry.system: entry for entry in entries if entry.scores}
        return [[_panel(title, key, scored) for key, title in titles.items()]]
    columns = {
        test_set: {name: entry for name, own in found if (entry := own[test_set]) and entry.scores}
        for test_set in found[0].entries
    }
    means = {
        each.name: Entry(
            each.name,
            {key: mean for key in titles if (mean := each.mean(key)) is not None},
            lower_is_better=tuple(key for key in titles if not higher_is_better(key, entries)),
            is_baseline=all(entry and entry.is_baseline for entry in each.entries.values()),
        )
        for each in found
    }
    panels = [*columns.items(), ("mean", {name: entry for name, entry in means.items() if entry.scores})]
    return [[_panel(f"{printable(name)}: {title}", key, own) for name, own in panels] for key, title in titles.items()]


def _baselines(grid: list[list[_Panel]]) -> set[str]:
    return {name for panel in grid[0] for name, entry in panel.entries.items() if entry.is_baseline}


def _has_intervals(grid: list[list[_Panel]]) -> bool:
    return any(entry.intervals for panel in grid[0] for entry in panel.entries.values())


def _labels(names: list[str]) -> list[str]:
    """The names without their common parent folder. Long ones are shortened in the middle."""
    shared = common_folder(names)
    labels = [printable(name[len(shared) if shared != os.sep else 0 :]) for name in names]
    half = _MAX_LABEL // 2
    return [label if len(label) <= _MAX_LABEL else f"{label[:half]}\u2026{label[-half:]}" for label in labels]


def _figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _draw_ranking(names: list[str], grid: list[list[_Panel]]) -> Figure:
    # The first score ranks them, by its mean if there are test sets.
    _, key, entries = next(panel for panel in reversed(grid[0]) if panel.key == grid[0][0].key)
    order = [
        name
        for _, name in ranked(
            names, key, lambda name: entries[name].scores[key] if name in entries else None, entries.values()
        )
    ]
    baselines = _baselines(grid)
    shown = [name for place, name in enumerate(order) if place < _MAX_RANKED or name in baselines]
    labels = [label + " (baseline)" * (name in baselines) for label, name in zip(_labels(shown), shown, strict=True)]
    width = max(0.5 + 0.085 * max(map(len, labels)) + 3 * len(grid[0]), 5)
    figure = _figure(width, 0.5 + (0.9 + 0.24 * len(shown)) * len(grid))
    all_axes = figure.subplots(len(grid), len(grid[0]), sharey=True, squeeze=False).ravel()
    for axes, (title, key, entries) in zip(all_axes, itertools.chain(*grid), strict=True):
        for place, entry in ((place, entries[name]) for place, name in enumerate(shown) if name in entries):
            colour = "0.25" if entry.is_baseline else "C0"
            if key in entry.intervals:
                axes.plot(entry.intervals[key], [place, place], color=colour, linewidth=1.5)
            axes.plot(entry.scores[key], place, "o", color=colour, markersize=5)
            if entry.is_baseline:
                axes.axvline(entry.scores[key], color="0.25", linestyle="--", linewidth=0.8)
        axes.set_title(title)
        axes.grid()
        axes.locator_params(axis="x", nbins=4)
    all_axes[0].set_yticks(range(len(shown)), labels)
    all_axes[0].set_ylim(len(shown) - 0.4, -0.6)
    captions = ["Lines are 95% bootstrap intervals."] if _has_intervals(grid) else []
    captions += [f"The best {_MAX_RANKED} of {len(order):,} systems."] if len(order) > len(shown) else []
    figure.supxlabel(" ".join(captions), fontsize="small", color="0.35")
    return figure


def _draw_curves(
    runs: dict[str, list[tuple[float, str]]], others: list[str], step_unit: str, grid: list[list[_Panel]]
) -> Figure:
    from matplotlib.ticker import MaxNLocator

    labels, baselines = _labels([*runs, *others]), _baselines(grid)
    for i, name in enumerate(others, len(runs)):
        labels[i] += " (baseline)" if name in baselines else ""
    panels = list(itertools.chain(*grid))
    columns = len(grid[0]) if len(grid) > 1 and len(grid[0]) < 6 else 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    label_width = 0.9 + 0.085 * max(map(len, labels))
    width = max(4.2 * columns, 6, label_width)
    across, listed = max(int(width / label_width), 1), min(len(labels), _MAX_IN_LEGEND)
    figure = _figure(width, 3.2 * rows + 0.5 + 0.22 * math.ceil(listed / across))

    lines = {}
    for place, (title, key, entries) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        styles = itertools.cycle(itertools.product("os^Dv", range(10)))
        for (run, steps), style in zip(runs.items(), styles, strict=False):
            if points := [(step, entries[name]) for step, name in steps if name in entries]:
                lines[run] = _draw_curve(axes, points, key, *style)
        for name, dashes in zip(others, _DASHES, strict=False):
            if entry := entries.get(name):
                lines[name] = axes.axhline(entry.scores[key], color="0.25", linestyle=dashes, linewidth=1)
                if key in entry.intervals:
                    axes.axhspan(*entry.intervals[key], color="0.25", alpha=0.1, linewidth=0)
        axes.set(title=title, xlabel=step_unit)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.grid()

    handles = [lines[name] for name in (*runs, *others)]
    captions = ["Bands are 95% bootstrap intervals."] if _has_intervals(grid) else []
    captions += [f"The first {listed} of {len(labels)} names."] if listed < len(labels) else []
    # Labels are set afterwards, because a legend drops those that begin with an underscore.
    legend = figure.legend(handles[:listed], ["name"] * listed, loc="outside lower center", ncols=across, frameon=False)
    legend.set_title(" ".join(captions))
    legend.get_title().set(fontsize="small", color="0.35")
    for text, label in zip(legend.get_texts(), labels, strict=False):
        text.set_text(label)
    return figure


def _draw_curve(axes: Any, points: list[tuple[float, Entry]], key: str, marker: str, colour: int) -> Any:
    steps, entries = zip(*points, strict=True)
    scores = [entry.scores[key] for entry in entries]
    (line,) = axes.plot(steps, scores, color=f"C{colour}", marker=marker, markersize=4 if len(steps) < 40 else 2)
    if all(key in entry.intervals for entry in entries):
        low, high = zip(*(entry.intervals[key] for entry in entries), strict=True)
        if len(steps) > 1:
            axes.fill_between(steps, low, high, color=f"C{colour}", alpha=0.2, linewidth=0)
        else:
            axes.vlines(steps, low, high, color=f"C{colour}", alpha=0.3, linewidth=5)
    for step, entry in points:
        if entry.is_baseline:
            axes.plot(step, entry.scores[key], "o", color="0.25", markersize=9, fillstyle="none")
            style = {"textcoords": "offset points", "ha": "center", "size": "small"}
            axes.annotate("baseline", (step, entry.scores[key]), (0, -18), **style)
    return line
