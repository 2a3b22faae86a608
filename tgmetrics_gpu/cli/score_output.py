"""What `tgmetrics score` prints on standard output: tables for people, and JSON or CSV for programs."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tgmetrics_gpu._printing import printable, table_lines
from tgmetrics_gpu.files.writing import to_json, write_csv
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
)
from tgmetrics_gpu.sweep.names import natural_order

_PLACE = ("test_set", "checkpoint")
# Markup, and what GitHub would make a link, a mention, an emoji or a formula of.
_IN_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$@:#!]|(?<=www)\.", re.I)
# After a row's end, `[` and `*` would be its options. Two hyphens, commas or apostrophes would make one sign.
_IN_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
)
_LIGATURE = re.compile(r"([-,'])(?=\1)")


class _Figure(NamedTuple):
    """A cell of our own making, which needs no escapes. Any other cell is a string."""

    score: str
    interval: str = ""
    is_best: bool = False


_Table = list[list[Any]]
"""The header, and then the rows."""


class _Tables:
    """The tables of a sweep, before they take a format."""

    def __init__(self, entries: Sequence[Entry], percent: bool) -> None:
        self.entries, self.percent, self.keys = entries, percent, main_keys(entries)
        self.compared = any(entry.p_values for entry in entries)

    def _column(self, entries: Sequence[Entry | None], key: str, compared: bool, absent: str) -> Iterator[list[Any]]:
        """Each entry's score, and its p-value if they are `compared`."""
        scores = [entry.scores[key] for entry in entries if entry and key in entry.scores]
        best = (max if higher_is_better(key) else min)(scores, default=None)
        for entry in entries:
            if entry is None or key not in entry.scores:
                yield ["missing" if entry is None else absent, *[""] * compared]
                continue
            score, *ends = (number(x, key, self.percent) for x in (entry.scores[key], *entry.intervals.get(key, ())))
            p: Any = entry.p_values.get(key, "")
            p = "baseline" if entry.is_baseline else p and _Figure(f"{p:.4f}{'*' * (p < SIGNIFICANT)}")
            yield [_Figure(score, f" [{', '.join(ends)}]" if ends else "", entry.scores[key] == best), *[p] * compared]

    def _ranking(self, title: str, rows: Sequence[Entry], columns: Mapping[str, tuple], compared: bool) -> _Table:
        """`columns` has the entries, the key and the word for an absent score under each heading."""
        cells = [list(self._column(entries, key, compared, absent)) for entries, key, absent in columns.values()]
        key = next(iter(columns.values()))[1]
        table = [["#", title, *(each for heading in columns for each in (heading, *["p"] * compared))]]
        for place, at in ranked(range(len(rows)), key, lambda at: rows[at].scores.get(key)):
            table.append([str(place or ""), rows[at].system, *(cell for column in cells for cell in column[at])])
        return table

    def systems(self) -> _Table:
        columns = {key: (self.entries, key, "failed") for key in self.keys}
        return self._ranking("system", self.entries, columns, self.compared)

    def leaderboard(self, found: list[Checkpoint], key: str) -> _Table:
        means = [each.mean_entry([key]) for each in found]
        columns = {name: ([each.entries[name] for each in found], key, "failed") for name in found[0].entries}
        return self._ranking("checkpoint", means, columns | {f"mean {key}": (means, key, "")}, self.compared)

    def groups(self) -> _Table:
        """The systems ranked within each group of each test set."""
        members: dict[tuple[str, str], list[Entry]] = {}
        for entry in self.entries:
            for label, scores in entry.groups.items():
                members.setdefault((entry.test_set or "", label), []).append(Entry(entry.system, scores))
        table = [["test set", "group", "#", "system", *self.keys]]
        for names in sorted(members, key=lambda names: list(map(natural_order, names))):
            columns = {key: (members[names], key, "") for key in self.keys}
            table += ([*names, *row] for row in self._ranking("", members[names], columns, False)[1:])
        return table if table[1][0] else [row[1:] for row in table]

    def notes(self) -> Iterator[str]:
        if lower := [key for key in self.keys if not higher_is_better(key)]:
            yield f"Lower is better for {', '.join(lower)}."
        references = {(e.test_set, e.origin.references_digest) for e in self.entries if hasattr(e, "origin")}
        if len(references) > len(dict(references)):
            yield "Some systems were scored against other references, so their scores do not compare."
        if any(entry.intervals for entry in self.entries):
            differs = f" * differs from the baseline at p < {SIGNIFICANT}." if self.compared else ""
            yield f"Brackets hold 95% bootstrap intervals.{differs}"
        yield from dict.fromkeys(printable(each) for entry in self.entries for each in entry.signatures.values())


def _as_text(table: _Table) -> list[str]:
    header, *rows = ([cell if type(cell) is str else cell.score + cell.interval for cell in row] for row in table)
    return table_lines(header, rows, ruled=True)


def _marked_up(table: _Table, escape: Any, bold: str) -> tuple[list[list[str]], list[bool]]:
    """The cells, and whether each column holds figures."""

    def shown(cell: Any) -> str:
        if type(cell) is str:
            return escape(printable(cell))
        return (bold % cell.score if cell.is_best else cell.score) + cell.interval

    are_figures = [_Figure in map(type, column) for column in zip(*table, strict=True)]
    return [list(map(shown, row)) for row in table], are_figures


def _in_markdown(text: str) -> str:
    return _IN_MARKDOWN.sub(r"\\\g<0>", text)


def _as_markdown(table: _Table) -> list[str]:
    (header, *rows), are_figures = _marked_up(table, _in_markdown, "**%s**")
    rule = ["---:" if is_figure else ":---" for is_figure in are_figures]
    return [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]


def _as_latex(table: _Table) -> list[str]:
    """A `tabular` that needs no package."""
    cells, are_figures = _marked_up(
        table, lambda text: _LIGATURE.sub(r"\1{}", text.translate(_IN_LATEX)), r"\textbf{%s}"
    )
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    begin = r"\begin{tabular}{" + "".join("r" if is_figure else "l" for is_figure in are_figures) + "}"
    return [begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]


# How each format for people writes a table, and a note under the tables.
_FOR_PEOPLE: dict[str, Any] = {
    "table": (_as_text, str),
    "markdown": (_as_markdown, lambda note: f"- {_in_markdown(note)}"),
    "latex": (_as_latex, "% {}".format),
}


def _present(entry: Entry, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in names if getattr(entry, name)}


def as_json(entries: Sequence[Entry]) -> str:
    def fields(entry: Entry) -> dict[str, Any]:
        names = "scores", "signatures", "intervals", "p_values", "groups", "mean", "error"
        counts = {"rows": entry.rows, "warnings": entry.warnings} if entry.scores else {}
        return {"system": entry.system, **_present(entry, _PLACE + names), **counts}

    lines = ",\n".join(f" {to_json(fields(entry))}" for entry in entries)
    return f"[\n{lines}\n]\n"


def as_csv(entries: Sequence[Entry]) -> str:
    rows: list[dict[str, Any]] = []
    for entry in entries:
        names = {"system": entry.system, **_present(entry, _PLACE)}
        signatures = {f"{name}_signature": signature for name, signature in entry.signatures.items()}
        row = names | entry.scores
        for key, (low, high) in entry.intervals.items():
            row |= {f"{key}_low": low, f"{key}_high": high, f"{key}_p": entry.p_values.get(key)}
        for key, (low, high) in entry.mean.get("intervals", {}).items():
            figures = {"": entry.mean["scores"][key], "_low": low, "_high": high, "_p": entry.mean["p_values"].get(key)}
            row |= {f"mean_{key}{end}": value for end, value in figures.items()}
        rows.append(row | signatures | {"error": entry.error})
        rows += (names | {"group": label} | scores | signatures for label, scores in entry.groups.items())
    found = dict.fromkeys(column for row in rows for column in row if column != "error")
    first = [column for column in ("system", *_PLACE, "group") if column in found]
    write_csv(text := io.StringIO(), [*dict.fromkeys([*first, *found]), "error"], rows)
    return text.getvalue()


def formatted(entries: Sequence[Entry], test_sets: Sequence[str], format: str, percent: bool) -> str:
    """`test_sets` gives the order of their columns."""
    if format not in _FOR_PEOPLE:
        return (as_json if format == "json" else as_csv)(list(map(in_percent, entries)) if percent else entries)
    if not (source := _Tables(entries, percent)).keys:
        return ""
    found, (write_table, write_note) = checkpoints(entries, test_sets), _FOR_PEOPLE[format]
    tables = [source.leaderboard(found, key) for key in source.keys] if found else [source.systems()]
    if any(entry.groups for entry in entries):
        tables.append(source.groups())
    return "\n\n".join(map("\n".join, [*map(write_table, tables), map(write_note, source.notes())])) + "\n"
