"""CSV and TSV files, as spreadsheets save them."""

import csv
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence

from tgmetrics_gpu.files.errors import FileError, Path
from tgmetrics_gpu.files.lines import read_lines

_SEPARATORS = ",\t;|"
# How many lines are searched for the header, which may come after a title or comments.
_HEAD_LINES = 50
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')

_Row = tuple[int, list[str]]
"""The line on which a row starts, counted from the header, and its cells."""


def column_key(name: str) -> str:
    """Normalize a column name: lower case, with runs of spaces, hyphens and underscores as one underscore."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\ufeff").lower())


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find_header(path: Path, head: list[str], needed: Sequence[str]) -> tuple[int, str]:
    """The first line that has a column for each of the `needed` patterns, and its separator."""
    best: tuple[int, list[str], list[str]] = (-1, [], list(needed))
    for (index, line), separator in itertools.product(enumerate(head), _SEPARATORS):
        cells = _cells(line, separator)
        missing = [want for want in needed if not any(re.fullmatch(want, column_key(cell)) for cell in cells)]
        if not missing:
            return index, separator
        if (len(needed) - len(missing), len(cells) > 1) > (best[0], len(best[1]) > 1):
            best = len(needed) - len(missing), cells, missing
    wanted = ", ".join(repr(re.match(r"\(?([\w.\\]*)", want)[1].replace("\\", "")) for want in best[2])  # type: ignore[index]
    found = f" The nearest line has {', '.join(repr(cell[:30]) for cell in best[1][:12])}." if best[1] else ""
    raise FileError(f"{os.fspath(path)} has no header line with the columns {wanted}.{found}")


def read_table(
    path: Path, needed: Sequence[str], encoding: str | None = None
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Each row's line number, and its cells with their `column_key`s.

    Rows that are empty or repeat the header are skipped.
    `needed` has a regular expression for each column that must be there. These identify the header line
    and the separator.
    """
    lines = read_lines(path, encoding)
    head = list(itertools.islice(lines, _HEAD_LINES))
    start, separator = _find_header(path, head, needed)
    header = [column_key(cell) for cell in _cells(head[start], separator)]
    width, rest = len(header), list(itertools.chain(head[start + 1 :], lines))
    try:
        rows = _tsv_rows(head[start], rest, width) if separator == "\t" else _quoted_rows(rest, separator)
        rows = [row for row in rows if any(map(str.strip, row[1])) and list(map(column_key, row[1])) != header]
        _check_widths(rows, width, separator)
    except _RowError as error:
        raise FileError(f"{os.fspath(path)}, line {start + 1 + error.args[0]}: {error.args[1]}.") from None
    for number, cells in rows:
        yield start + 1 + number, list(itertools.zip_longest(header, cells[:width], fillvalue=""))


class _RowError(Exception):
    """A malformed row. Its arguments are the line, counted from the header, and the message."""


def _quoted_rows(lines: list[str], separator: str) -> list[_Row]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    rows, number = [], 1
    try:
        for cells in reader:
            rows.append((number, cells))
            number = reader.line_num + 1
    except csv.Error as error:
        raise _RowError(number, f"a quoted cell is not closed properly, or is too long ({error})") from None
    return rows


def _tsv_rows(header: str, lines: list[str], width: int) -> list[_Row]:
    """Spreadsheets quote cells as in CSV. Programs often do not, and then a quotation mark is plain text."""
    plain = [(number, [cell.lstrip(" ") for cell in line.split("\t")]) for number, line in enumerate(lines, 1)]
    if not _is_quoted(header, plain, width):
        return plain
    rows = _quoted_rows(lines, "\t")
    for number, cells in rows:
        if len(cells) < width and any("\t" in cell for cell in cells):
            raise _RowError(number, "a quotation mark runs over a tab, and the row lacks cells. Give it all its cells")
    return rows


def _is_quoted(header: str, plain: list[_Row], width: int) -> bool:
    """Guess whether a TSV file uses CSV-style quoting, from its cells when split at every tab."""
    marked = [(cell, len(cells)) for _, cells in plain for cell in cells if '"' in cell]
    if not any(cell.startswith('"') for cell, _ in marked):
        return False
    whole = [cell for cell, _ in marked if _QUOTED_CELL.fullmatch(cell)]
    if len(whole) == len(marked) or '"' in header or any('""' in cell[1:-1] for cell in whole):
        return True
    # A quoted cell that holds a tab or a newline leaves an unmatched quote in a row of the wrong width.
    return any(cell.count('"') % 2 and '"' in (cell[0], cell[-1]) and size != width for cell, size in marked)


def _check_widths(rows: list[_Row], width: int, separator: str) -> None:
    """Reject rows wider than the header. Extra empty cells pass, unless an unquoted separator may be the cause."""
    usual = min((len(cells) for _, cells in rows if len(cells) >= width), default=width)
    may_end_empty = any(len(cells) == usual and not cells[width - 1].strip() for _, cells in rows)
    for number, cells in rows:
        if any(map(str.strip, cells[width:])) or (may_end_empty and len(cells) > usual):
            raise _RowError(
                number,
                f"{len(cells)} cells under a header of {width}. A text that has {separator!r} in it must be quoted",
            )


def to_number(cell: str, path: Path, line: int) -> float:
    """A decimal comma is read as a point, unless it could be a separator of thousands."""
    text = cell.strip().replace("\u2212", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise FileError(
            f"{os.fspath(path)}, line {line}: {cell!r} could have a decimal or a thousands comma. Use a point."
        )
    if re.fullmatch(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", text) and math.isfinite(
        value := float(text.replace(",", "."))
    ):
        return value
    raise FileError(f"{os.fspath(path)}, line {line}: {cell[:40]!r} is not a number.")
