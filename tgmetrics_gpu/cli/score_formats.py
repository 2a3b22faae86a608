"""What `tgmetrics score` prints: a ranked table, JSON or CSV."""

import csv
import io
import json
import unicodedata
from collections.abc import Sequence
from typing import Any

from tgmetrics_gpu._printing import printable
from tgmetrics_gpu.sweep.entry import Entry, main_keys, ranked

_SIGNIFICANT = 0.05
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def as_json(entries: Sequence[Entry]) -> str:
    def fields(entry: Entry) -> dict[str, Any]:
        names = ("error",) if entry.error else ("scores", "signatures", "intervals", "p_values")
        return {"system": entry.system, **{name: getattr(entry, name) for name in names if getattr(entry, name)}}

    lines = ",\n".join(f" {json.dumps(fields(entry))}" for entry in entries)
    return f"[\n{lines}\n]\n"


def _escape(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r")) else cell


def as_csv(entries: Sequence[Entry]) -> str:
    rows: list[dict[str, Any]] = []
    for entry in entries:
        row: dict[str, Any] = {"system": _escape(entry.system), **entry.scores}
        for key, (low, high) in entry.intervals.items():
            row |= {f"{key}_low": low, f"{key}_high": high, f"{key}_p": entry.p_values.get(key, "")}
        rows.append(row | {f"{name}_signature": signature for name, signature in entry.signatures.items()})
    columns = [*dict.fromkeys(column for row in rows for column in row), "error"]
    text = io.StringIO()
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no formula inside a name.
    writer = csv.DictWriter(text, columns, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    text.write(",".join(columns) + "\n")
    writer.writerows(row | {"error": _escape(entry.error or "")} for row, entry in zip(rows, entries, strict=True))
    return text.getvalue()


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    padded = ([cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)] for row in rows)
    return ["  ".join(row).rstrip() for row in padded]


def _cells(entry: Entry, key: str, compared: bool) -> list[str]:
    if not entry.scores:
        return ["failed", *[""] * compared]
    score = f"{entry.scores[key]:.4f}"
    if key in entry.intervals:
        score += " [{:.4f}, {:.4f}]".format(*entry.intervals[key])
    if not compared:
        return [score]
    if entry.is_baseline or key not in entry.p_values:
        return [score, "baseline" if entry.is_baseline else ""]
    p = entry.p_values[key]
    return [score, f"{p:.4f}{'*' if p < _SIGNIFICANT else ''}"]


def as_table(entries: Sequence[Entry]) -> str:
    if not (keys := main_keys(entries)):
        return ""
    compared = any(entry.p_values for entry in entries)
    rows = [["#", "system", *(title for key in keys for title in (key, *["p"] * compared))]]
    places: dict[float, int] = {}
    for place, entry in enumerate([*ranked(entries, keys[0]), *(entry for entry in entries if entry.error)], 1):
        rank = str(places.setdefault(entry.scores[keys[0]], place)) if entry.scores else ""
        rows.append([rank, printable(entry.system), *(cell for key in keys for cell in _cells(entry, key, compared))])

    lines = [*_aligned(rows), ""]
    if any(entry.intervals for entry in entries):
        differs = f" * differs from the baseline at p < {_SIGNIFICANT}." if compared else ""
        lines.append(f"Brackets hold 95% bootstrap intervals.{differs}")
    signatures = dict.fromkeys(signature for entry in entries for signature in entry.signatures.values())
    return "\n".join([*lines, *map(printable, signatures), ""])


FORMATS = {"table": as_table, "json": as_json, "csv": as_csv}
