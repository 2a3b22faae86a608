"""Placing curves and their axes in a picture, whose coordinates run from 0 to 100."""

import math
from collections.abc import Sequence
from typing import Any

Point = tuple[float, float, float, float]
"""A step, its score, and the two ends of the score's interval."""


def _axis(values: Sequence[float]) -> tuple[float, float, list[float]]:
    """The start and the length of an axis with some room around the values, and its round ticks."""
    low, high = min(values), max(values)
    margin = (high - low) / 20 or abs(low) / 20 or 0.5
    low, length = low - margin, high - low + 2 * margin
    power = 10 ** math.floor(math.log10(length / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if length / (power * factor) <= 6)
    return low, length, [step * at for at in range(math.ceil(low / step), math.floor((low + length) / step) + 1)]


def chart(curves: Sequence[Sequence[Point]], level: float | None) -> dict[str, Any] | None:
    """The curves with their bands, and a horizontal line at `level`. None if there is nothing finite to draw."""
    curves = [[point for point in curve if all(map(math.isfinite, point))] for curve in curves]
    if not (points := [point for curve in curves for point in curve]):
        return None
    levels = [level] if level is not None and math.isfinite(level) else []
    left, width, x_ticks = _axis([point[0] for point in points])
    bottom, height, y_ticks = _axis([*levels, *(value for point in points for value in point[1:])])

    def x(step: float) -> float:
        return round(100 * (step - left) / width, 2)

    def y(score: float) -> float:
        return round(100 - 100 * (score - bottom) / height, 2)

    def line(curve: Sequence[Point], column: int) -> list[tuple[float, float]]:
        return [(x(point[0]), y(point[column])) for point in curve]

    return {
        "curves": [{"line": line(curve, 1), "band": line(curve, 2) + line(curve[::-1], 3)} for curve in curves],
        "levels": list(map(y, levels)),
        "x_ticks": [(x(tick), f"{tick:,.10g}") for tick in x_ticks],
        "y_ticks": [(y(tick), f"{tick:,.10g}") for tick in y_ticks],
    }
