"""What `tgmetrics correlate` prints: a table, JSON or CSV."""

import csv
import io
import json
from collections.abc import Mapping
from typing import Any

from tgmetrics_gpu import _registry
from tgmetrics_gpu._printing import table_lines
from tgmetrics_gpu.analysis.correlation import METHODS, Correlation


def as_json(results: Mapping[str, Correlation]) -> str:
    def figures(result: Correlation) -> dict[str, Any]:
        if result.problem:
            return {"error": result.problem}
        return {method: getattr(result, method)._asdict() for method in METHODS}

    entries = [{"metric": name, "rows": result.rows, **figures(result)} for name, result in results.items()]
    return json.dumps(entries, indent=1) + "\n"


def as_csv(results: Mapping[str, Correlation]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["metric", "rows", *(method + end for method in METHODS for end in ("", "_low", "_high")), "error"])
    for name, result in results.items():
        values = [value for method in METHODS for value in getattr(result, method) or [""] * 3]
        writer.writerow([name, result.rows, *values, result.problem or ""])
    return text.getvalue()


def as_table(results: Mapping[str, Correlation]) -> str:
    def cells(result: Correlation) -> list[str]:
        if result.problem:
            return ["undefined"] * len(METHODS)
        return ["{:.3f} [{:6.3f}, {:6.3f}]".format(*getattr(result, method)) for method in METHODS]

    header = ["metric", "rows", *(f"{method.capitalize()} [95%]" for method in METHODS)]
    rows = [[name, f"{result.rows:,}", *cells(result)] for name, result in results.items()]
    lines = table_lines(header, rows, colalign=["left"] + ["right"] * (len(header) - 1))
    lines += (f"{name}: {result.problem}." for name, result in results.items() if result.problem)
    if lower := [name for name in results if not _registry.higher_is_better(name)]:
        lines.append(
            f"Lower is better for {', '.join(lower)}, so agreement with the ratings shows as a negative value."
        )
    return "\n".join([*lines, ""])


FORMATS = {"table": as_table, "json": as_json, "csv": as_csv}
