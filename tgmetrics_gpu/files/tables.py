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
# How far down the header may be, under a title or notes.
_HEAD_LINES = 50


def column_key(name: str) -> str:
    """Headers are the same whatever their case, and their spaces, hyphens or underscores."""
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
    `needed` has a regular expression for each column that must be there. That tells the header from a title,
    and the separator.
    """
    lines = read_lines(path, encoding)
    head = list(itertools.islice(lines, _HEAD_LINES))
    start, separator = _find_header(path, head, needed)
    header = [column_key(cell) for cell in _cells(head[start], separator)]
    rest = list(itertools.chain(head[start + 1 :], lines))
    try:
        rows = list(_rows(rest, separator, csv.QUOTE_MINIMAL))
        if (
            separator == "\t"
            and len(rows) < len(rest)
            and all(line.count("\t") == len(header) - 1 for line in rest if line)
        ):
            raise _RowError  # Each line is a whole row, so a quotation mark that spans lines is no quoting.
    except _RowError as error:
        if separator != "\t":
            raise FileError(f"{os.fspath(path)}, line {start + 1 + error.args[0]}: {error.args[1]}.") from None
        # Programs write TSV without quoting, and then a quotation mark is plain text.
        rows = list(_rows(rest, separator, csv.QUOTE_NONE))

    for number, cells in rows:
        if not any(map(str.strip, cells)) or list(map(column_key, cells)) == header:
            continue
        if any(map(str.strip, cells[len(header) :])):
            raise FileError(
                f"{os.fspath(path)}, line {start + 1 + number}: {len(cells)} cells under a header of {len(header)}. "
                f"A text that has {separator!r} in it must be quoted."
            )
        yield start + 1 + number, list(itertools.zip_longest(header, cells[: len(header)], fillvalue=""))


class _RowError(Exception):
    pass


def _rows(lines: list[str], separator: str, quoting: int) -> Iterator[tuple[int, list[str]]]:
    if quoting == csv.QUOTE_NONE:
        yield from enumerate((line.split(separator) for line in lines), 1)
        return
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise _RowError(number, f"a quoted cell is not closed properly, or is too long ({error})") from None


def to_number(cell: str, path: Path, line: int) -> float:
    """A decimal comma is read as a point, unless it could be a separator of thousands."""
    text = cell.strip().replace("\u2212", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise FileError(
            f"{os.fspath(path)}, line {line}: {cell!r} could have a decimal or a thousands comma. Use a point."
        )
    if re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", text) and math.isfinite(
        value := float(text.replace(",", "."))
    ):
        return value
    raise FileError(f"{os.fspath(path)}, line {line}: {cell[:40]!r} is not a number.")
