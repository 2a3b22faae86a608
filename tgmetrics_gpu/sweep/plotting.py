"""Plotting a sweep: curves over training steps, or else a ranking."""

import itertools
import math
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tgmetrics_gpu._printing import printable
from tgmetrics_gpu.files import Path, replacing
from tgmetrics_gpu.files.writing import output_format
from tgmetrics_gpu.sweep.entries import Entry, checkpoints, higher_is_better, main_keys, ranked
from tgmetrics_gpu.sweep.names import common_folder, curves

if TYPE_CHECKING:
    from matplotlib.figure import Figure
else:
    Figure = Any  # matplotlib is optional, and `typing.get_type_hints` must still work.

_MAX_RANKED = 150
_MAX_IN_LEGEND = 30
_MAX_LABEL = 60
# System names are never parsed as mathtext, and stay text in an SVG.
_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "axes.formatter.useoffset": False, "grid.color": "0.9"}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True, "axes.grid": True}
_DASHES = ("--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (9, 3)))


def check_plot(path: Path) -> str:
    """Return the image format that `path` implies, or raise if the plot could not be written."""
    return output_format("The plot", path, ("png", "svg", "pdf"))


class _Panel(NamedTuple):
    title: str
    key: str
    """The score that it shows."""
    entries: dict[str, Entry]
    """By the name of a system or a checkpoint."""


_Grid = list[list[_Panel]]


def plot(entries: Sequence[Entry], path: Path, *, test_sets: Sequence[str] = ()) -> Figure:
    """Draw each score with its interval, and write the picture as PNG, SVG or PDF.

    Where the names carry step numbers, such as `run/step-500.txt`, each run is a curve and the other systems
    are horizontal lines. Otherwise the systems are ranked. With test sets, each has a panel, in the order of
    `test_sets` if that is given, and so has their mean.
    """
    kind = check_plot(path)
    import matplotlib.figure
    import matplotlib.style

    if not any(entry.scores for entry in entries):
        raise ValueError("There is nothing to plot, because no system was scored.")
    grid = _panels(entries, test_sets)
    names = list(dict.fromkeys(name for row in grid for panel in row for name in panel.entries))
    runs, others, step_unit = curves(names)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = matplotlib.figure.Figure(layout="constrained")
        if any(len(points) > 1 for points in runs.values()) and len(others) <= len(_DASHES):
            _draw_curves(figure, runs, others, step_unit, grid)
        else:
            _draw_ranking(figure, names, grid)
        with replacing(os.fspath(path)) as file:
            figure.savefig(file, format=kind, dpi=150)
    return figure


def _panel(title: str, key: str, entries: dict[str, Any]) -> _Panel:
    return _Panel(title, key, {name: entry for name, entry in entries.items() if key in entry.scores})


def _panels(entries: Sequence[Entry], test_sets: Sequence[str]) -> _Grid:
    """One row with a panel for each score. With test sets, a row for each score, whose last panel is the mean."""
    titles = {key: key if higher_is_better(key, entries) else f"{key} (lower is better)" for key in main_keys(entries)}
    if not (found := checkpoints(entries, test_sets)):
        scored = {entry.system: entry for entry in entries if entry.scores}
        return [[_panel(title, key, scored) for key, title in titles.items()]]
    columns = {each: {name: own[each] for name, own in found if own[each]} for each in found[0].entries}
    means = {each.name: each.mean_entry(list(titles)) for each in found}
    panels: list[Any] = [*columns.items(), ("mean", means)]
    return [[_panel(f"{printable(name)}: {title}", key, own) for name, own in panels] for key, title in titles.items()]


def _baselines(grid: _Grid) -> set[str]:
    return {name for panel in grid[0] for name, entry in panel.entries.items() if entry.is_baseline}


def _has_intervals(grid: _Grid) -> bool:
    return any(entry.intervals for panel in grid[0] for entry in panel.entries.values())


def _labels(names: list[str]) -> list[str]:
    """The names without their common parent folder. Long ones are shortened in the middle."""
    shared = common_folder(names)
    labels = [printable(name[len(shared) if shared != os.sep else 0 :]) for name in names]
    half = _MAX_LABEL // 2
    return [label if len(label) <= _MAX_LABEL else f"{label[:half]}\u2026{label[-half:]}" for label in labels]


def _draw_ranking(figure: Figure, names: list[str], grid: _Grid) -> None:
    # The first score ranks them, by its mean if there are test sets.
    _, key, entries = next(panel for panel in reversed(grid[0]) if panel.key == grid[0][0].key)
    scores = {name: entry.scores[key] for name, entry in entries.items()}
    order, baselines = [name for _, name in ranked(names, key, scores.get, entries.values())], _baselines(grid)
    shown = [name for place, name in enumerate(order) if place < _MAX_RANKED or name in baselines]
    labels = [label + " (baseline)" * (name in baselines) for label, name in zip(_labels(shown), shown, strict=True)]
    width = max(0.5 + 0.085 * max(map(len, labels)) + 3 * len(grid[0]), 5)
    figure.set_size_inches(width, 0.5 + (0.9 + 0.24 * len(shown)) * len(grid))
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
        axes.locator_params(axis="x", nbins=4)
    all_axes[0].set_yticks(range(len(shown)), labels)
    all_axes[0].set_ylim(len(shown) - 0.4, -0.6)
    captions = ["Lines are 95% bootstrap intervals."] if _has_intervals(grid) else []
    captions += [f"The best {_MAX_RANKED} of {len(order):,} systems."] if len(order) > len(shown) else []
    figure.supxlabel(" ".join(captions), fontsize="small", color="0.35")


def _draw_curves(figure: Figure, runs: dict[str, list], others: list[str], step_unit: str, grid: _Grid) -> None:
    labels, baselines = _labels([*runs, *others]), _baselines(grid)
    for i, name in enumerate(others, len(runs)):
        labels[i] += " (baseline)" if name in baselines else ""
    panels = list(itertools.chain(*grid))
    columns = len(grid[0]) if len(grid) > 1 and len(grid[0]) < 6 else 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    label_width = 0.9 + 0.085 * max(map(len, labels))
    width = max(4.2 * columns, 6, label_width)
    across, listed = max(int(width / label_width), 1), min(len(labels), _MAX_IN_LEGEND)
    figure.set_size_inches(width, 3.2 * rows + 0.5 + 0.22 * math.ceil(listed / across))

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
        axes.locator_params(axis="x", nbins=5, integer=True, steps=[1, 2, 5, 10])

    handles = [lines[name] for name in (*runs, *others)]
    captions = ["Bands are 95% bootstrap intervals."] if _has_intervals(grid) else []
    captions += [f"The first {listed} of {len(labels)} names."] if listed < len(labels) else []
    # Labels are set afterwards, because a legend drops those that begin with an underscore.
    legend = figure.legend(handles[:listed], ["name"] * listed, loc="outside lower center", ncols=across, frameon=False)
    legend.set_title(" ".join(captions))
    legend.get_title().set(fontsize="small", color="0.35")
    for text, label in zip(legend.get_texts(), labels, strict=False):
        text.set_text(label)


def _draw_curve(axes: Any, points: list[tuple[float, Entry]], key: str, marker: str, colour: int) -> Any:
    steps, entries = zip(*points, strict=True)
    scores = [entry.scores[key] for entry in entries]
    (line,) = axes.plot(steps, scores, color=f"C{colour}", marker=marker, markersize=4 if len(steps) < 40 else 2)
    if all(key in entry.intervals for entry in entries):
        low, high = zip(*(entry.intervals[key] for entry in entries), strict=True)
        # A band of one point is a line.
        axes.fill_between(steps, low, high, color=f"C{colour}", alpha=0.2, linewidth=0 if steps[1:] else 5)
    for step, entry in points:
        if entry.is_baseline:
            axes.plot(step, entry.scores[key], "o", color="0.25", markersize=9, fillstyle="none")
            style = {"textcoords": "offset points", "ha": "center", "size": "small"}
            axes.annotate("baseline", (step, entry.scores[key]), (0, -18), **style)
    return line
