"""What `tgmetrics score` prints on standard output: tables for people, and JSON or CSV for programs."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

from tgmetrics_gpu._printing import printable, table_lines
from tgmetrics_gpu.files.writing import to_json, write_csv
from tgmetrics_gpu.sweep.entries import Checkpoint, Entry, checkpoints, higher_is_better, main_keys, ranked
from tgmetrics_gpu.sweep.names import natural_order

_SIGNIFICANT = 0.05
_PLACE = ("test_set", "checkpoint")


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _cells(entry: Entry | None, key: str, compared: bool) -> list[str]:
    if entry is None or key not in entry.scores:
        return ["missing" if entry is None else "failed", *[""] * compared]
    score = _number(entry.scores[key])
    if key in entry.intervals:
        score += " [{}, {}]".format(*map(_number, entry.intervals[key]))
    if not compared:
        return [score]
    if entry.is_baseline or key not in entry.p_values:
        return [score, "baseline" if entry.is_baseline else ""]
    p = entry.p_values[key]
    return [score, f"{p:.4f}{'*' if p < _SIGNIFICANT else ''}"]


def _titles(names: Sequence[str], compared: bool) -> list[str]:
    return [title for name in names for title in (name, *["p"] * compared)]


def _systems(entries: Sequence[Entry], keys: list[str], compared: bool) -> list[str]:
    rows = [
        [str(place or ""), entry.system, *(cell for key in keys for cell in _cells(entry, key, compared))]
        for place, entry in ranked(entries, keys[0], lambda entry: entry.scores.get(keys[0]))
    ]
    return table_lines(["#", "system", *_titles(keys, compared)], rows, ruled=True)


def _leaderboard(found: list[Checkpoint], key: str, compared: bool) -> list[str]:
    rows = []
    for place, checkpoint in ranked(found, key, lambda checkpoint: checkpoint.mean(key)):
        cells = (cell for entry in checkpoint.entries.values() for cell in _cells(entry, key, compared))
        rows.append([str(place or ""), checkpoint.name, *cells, _number(checkpoint.mean(key))])
    header = ["#", "checkpoint", *_titles([*found[0].entries], compared), f"mean {key}"]
    return table_lines(header, rows, ruled=True)


def _groups(entries: Sequence[Entry], keys: list[str]) -> list[str]:
    """The systems ranked within each group of each test set."""
    members: dict[tuple[str, str], list[tuple[Entry, dict[str, float]]]] = {}
    for entry in entries:
        for label, scores in entry.groups.items():
            members.setdefault((entry.test_set or "", label), []).append((entry, scores))
    rows = [
        [test_set, label, str(place or ""), entry.system, *(_number(scores.get(key)) for key in keys)]
        for test_set, label in sorted(members, key=lambda names: list(map(natural_order, names)))
        for place, (entry, scores) in ranked(members[test_set, label], keys[0], lambda pair: pair[1].get(keys[0]))
    ]
    header, first = ["test set", "group", "#", "system", *keys], 0 if rows[0][0] else 1
    return table_lines(header[first:], [row[first:] for row in rows], ruled=True)


def _notes(entries: Sequence[Entry], keys: list[str], compared: bool) -> Iterator[str]:
    if lower := [key for key in keys if not higher_is_better(key)]:
        yield f"Lower is better for {', '.join(lower)}."
    if any(entry.intervals for entry in entries):
        differs = f" * differs from the baseline at p < {_SIGNIFICANT}." if compared else ""
        yield f"Brackets hold 95% bootstrap intervals.{differs}"
    yield from dict.fromkeys(printable(signature) for entry in entries for signature in entry.signatures.values())


def as_table(entries: Sequence[Entry], test_sets: Sequence[str] = ()) -> str:
    """`test_sets` gives the order of their columns."""
    if not (keys := main_keys(entries)):
        return ""
    compared = any(entry.p_values for entry in entries)
    if found := checkpoints(entries, test_sets):
        tables = [_leaderboard(found, key, compared) for key in keys]
    else:
        tables = [_systems(entries, keys, compared)]
    if any(entry.groups for entry in entries):
        tables.append(_groups(entries, keys))
    return "\n\n".join(map("\n".join, [*tables, list(_notes(entries, keys, compared))])) + "\n"


def _present(entry: Entry, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in names if getattr(entry, name)}


def as_json(entries: Sequence[Entry], test_sets: Sequence[str]) -> str:
    def fields(entry: Entry) -> dict[str, Any]:
        names = "scores", "signatures", "intervals", "p_values", "groups", "error"
        counts = {"rows": entry.rows, "warnings": entry.warnings} if entry.scores else {}
        return {"system": entry.system, **_present(entry, _PLACE + names), **counts}

    lines = ",\n".join(f" {to_json(fields(entry))}" for entry in entries)
    return f"[\n{lines}\n]\n"


def as_csv(entries: Sequence[Entry], test_sets: Sequence[str]) -> str:
    rows: list[dict[str, Any]] = []
    for entry in entries:
        names = {"system": entry.system, **_present(entry, _PLACE)}
        signatures = {f"{name}_signature": signature for name, signature in entry.signatures.items()}
        row = names | entry.scores
        for key, (low, high) in entry.intervals.items():
            row |= {f"{key}_low": low, f"{key}_high": high, f"{key}_p": entry.p_values.get(key)}
        rows.append(row | signatures | {"error": entry.error})
        rows += (names | {"group": label} | scores | signatures for label, scores in entry.groups.items())
    found = dict.fromkeys(column for row in rows for column in row if column != "error")
    first = [column for column in ("system", *_PLACE, "group") if column in found]
    write_csv(text := io.StringIO(), [*dict.fromkeys([*first, *found]), "error"], rows)
    return text.getvalue()


FORMATS = {"table": as_table, "json": as_json, "csv": as_csv}
