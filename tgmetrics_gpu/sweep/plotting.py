"""Plotting a sweep: curves over training steps, or else a ranking."""

import importlib.util
import itertools
import math
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tgmetrics_gpu._printing import printable
from tgmetrics_gpu.files import replacing
from tgmetrics_gpu.files.errors import Path
from tgmetrics_gpu.sweep.entry import Entry, main_keys, ranked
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


def plot(entries: Sequence[Entry], path: Path) -> Figure:
    """Draw each score with its interval, and write the picture as PNG, SVG or PDF.

    Where the names carry step numbers, such as `run/step-500.txt`, each run is a curve and the other systems
    are horizontal lines. Otherwise the systems are ranked.
    """
    kind = check_plot(path)
    import matplotlib.style

    scored = [entry for entry in entries if entry.scores]
    if not scored:
        raise ValueError("There is nothing to plot, because no system was scored.")
    runs, others, step_unit = curves(scored)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        if any(len(points) > 1 for points in runs.values()) and len(others) <= _MAX_HORIZONTAL_LINES:
            figure = _draw_curves(runs, others, step_unit, main_keys(scored))
        else:
            figure = _draw_ranking(scored, main_keys(scored))
        with replacing(os.fspath(path)) as file:
            figure.savefig(file, format=kind, dpi=150)
    return figure


def _labels(names: list[str]) -> list[str]:
    """The names without their common parent folder. Long ones are shortened in the middle."""
    shared = os.path.dirname(names[0])
    while shared != os.path.dirname(shared) and not all(name.startswith(shared + os.sep) for name in names):
        shared = os.path.dirname(shared)
    shared = shared if shared != os.path.dirname(shared) else ""
    labels = [printable(name[len(shared) + bool(shared) :]) for name in names]
    half = _MAX_LABEL // 2
    return [label if len(label) <= _MAX_LABEL else f"{label[:half]}\u2026{label[-half:]}" for label in labels]


def _figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _draw_ranking(entries: list[Entry], keys: list[str]) -> Figure:
    order = ranked(entries, keys[0])
    shown = [entry for place, entry in enumerate(order) if place < _MAX_RANKED or entry.is_baseline]
    labels = _labels([entry.system for entry in shown])
    labels = [f"{label} (baseline)" if entry.is_baseline else label for label, entry in zip(labels, shown, strict=True)]
    figure = _figure(max(0.5 + 0.085 * max(map(len, labels)) + 3 * len(keys), 5), 1.4 + 0.24 * len(shown))
    panels = figure.subplots(1, len(keys), sharey=True, squeeze=False)[0]
    for panel, key in zip(panels, keys, strict=True):
        for place, entry in enumerate(shown):
            colour = "0.25" if entry.is_baseline else "C0"
            if key in entry.intervals:
                panel.plot(entry.intervals[key], [place, place], color=colour, linewidth=1.5)
            panel.plot(entry.scores[key], place, "o", color=colour, markersize=5)
            if entry.is_baseline:
                panel.axvline(entry.scores[key], color="0.25", linestyle="--", linewidth=0.8)
        panel.set_title(key)
        panel.grid()
        panel.locator_params(axis="x", nbins=4)
    panels[0].set_yticks(range(len(shown)), labels)
    panels[0].set_ylim(len(shown) - 0.4, -0.6)
    captions = ["Lines are 95% bootstrap intervals."] if shown[0].intervals else []
    captions += [f"The best {_MAX_RANKED} of {len(order):,} systems."] if len(order) > len(shown) else []
    figure.supxlabel(" ".join(captions), fontsize="small", color="0.35")
    return figure


def _draw_curves(
    runs: dict[str, list[tuple[float, Entry]]], others: list[Entry], step_unit: str, keys: list[str]
) -> Figure:
    from matplotlib.ticker import MaxNLocator

    labels = _labels([*runs, *(entry.system for entry in others)])
    for i, entry in enumerate(others, len(runs)):
        labels[i] += " (baseline)" if entry.is_baseline else ""
    columns = 2 if len(keys) == 4 else min(len(keys), 3)
    rows = math.ceil(len(keys) / columns)
    label_width = 0.9 + 0.085 * max(map(len, labels))
    width = max(4.2 * columns, 6, label_width)
    across, listed = max(int(width / label_width), 1), min(len(labels), _MAX_IN_LEGEND)
    figure = _figure(width, 3.2 * rows + 0.5 + 0.22 * math.ceil(listed / across))

    handles: list[Any] = []
    for place, key in enumerate(keys, 1):
        panel = figure.add_subplot(rows, columns, place)
        styles = itertools.cycle(itertools.product("os^Dv", range(10)))
        handles = [_draw_curve(panel, points, key, *next(styles)) for points in runs.values()]
        for entry, dashes in zip(others, _DASHES, strict=False):
            handles.append(panel.axhline(entry.scores[key], color="0.25", linestyle=dashes, linewidth=1))
            if key in entry.intervals:
                panel.axhspan(*entry.intervals[key], color="0.25", alpha=0.1, linewidth=0)
        panel.set(title=key, xlabel=step_unit)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        panel.grid()

    captions = ["Bands are 95% bootstrap intervals."] if next(iter(runs.values()))[0][1].intervals else []
    captions += [f"The first {listed} of {len(labels)} names."] if listed < len(labels) else []
    # Labels are set afterwards, because a legend drops those that begin with an underscore.
    legend = figure.legend(handles[:listed], ["name"] * listed, loc="outside lower center", ncols=across, frameon=False)
    legend.set_title(" ".join(captions))
    legend.get_title().set(fontsize="small", color="0.35")
    for text, label in zip(legend.get_texts(), labels, strict=False):
        text.set_text(label)
    return figure


def _draw_curve(panel: Any, points: list[tuple[float, Entry]], key: str, marker: str, colour: int) -> Any:
    steps, entries = zip(*points, strict=True)
    scores = [entry.scores[key] for entry in entries]
    (line,) = panel.plot(steps, scores, color=f"C{colour}", marker=marker, markersize=4 if len(steps) < 40 else 2)
    if all(key in entry.intervals for entry in entries):
        low, high = zip(*(entry.intervals[key] for entry in entries), strict=True)
        if len(steps) > 1:
            panel.fill_between(steps, low, high, color=f"C{colour}", alpha=0.2, linewidth=0)
        else:
            panel.vlines(steps, low, high, color=f"C{colour}", alpha=0.3, linewidth=5)
    for step, entry in points:
        if entry.is_baseline:
            panel.plot(step, entry.scores[key], "o", color="0.25", markersize=9, fillstyle="none")
            panel.annotate("baseline", (step, entry.scores[key]), (8, -10), textcoords="offset points", size="small")
    return line
