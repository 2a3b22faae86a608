"""What `tgmetrics correlate` prints: a table, JSON or CSV."""

import csv
import io
import json
from collections.abc import Mapping
from typing import Any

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
    width = max(map(len, ["metric", *results]))
    titles = (f"{method.capitalize()} [95%]".ljust(23) for method in METHODS)
    lines = [f"{'metric':<{width}}    rows   {'   '.join(titles)}".rstrip()]
    for name, result in results.items():
        cells = ("{:6.3f} [{:6.3f}, {:6.3f}]".format(*getattr(result, method)) for method in METHODS)
        lines.append(f"{name:<{width}} {result.rows:>7,}   {result.problem or '   '.join(cells)}")
    return "\n".join([*lines, ""])


FORMATS = {"table": as_table, "json": as_json, "csv": as_csv}
