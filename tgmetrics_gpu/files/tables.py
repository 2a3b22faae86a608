"""CSV and TSV files, as spreadsheets save them."""

import csv
import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tgmetrics_gpu.files.fields import NO_TEXT, Request
from tgmetrics_gpu.files.records import PANDAS_INDEX, Block, field_key
from tgmetrics_gpu.files.text import MAX_LINE, File, FileError, Lines, Path

_SEPARATORS = ",\t;|"
# How many lines are searched for the header, which may come after a title or comments.
_TITLE_LINES = 50
# How many rows show what a table's last rows should look like.
_END_ROWS = 200
QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')
_SUMMARY = re.compile(r"(?i)\W*((grand|macro|micro)\W)?(mean|average|avg|median|total|sum|overall|all|corpus)\W*")

_Rows = tuple[list[int], list[list[str]]]
"""The line on which each of some rows starts, and their cells."""


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _is_under_rows(above: list[str], cells: list[str], separator: str) -> bool:
    """Whether a line stands under a full row of its width. It is then data that happens to hold a column's name."""
    earlier = (_cells(line, separator) for line in (above if cells[1:] else above[-1:]) if not line.startswith("#"))
    filled = sum(map(bool, cells[1:]))
    return any(len(row) == len(cells) and any(row) and sum(map(bool, row[1:])) >= filled for row in earlier)


def _find_header(file: File, head: list[str], needed: Sequence[str], advice: str) -> tuple[int, str]:
    """The first line that has a column for each of the `needed` patterns, and its separator."""
    alone = None
    for (index, line), separator in itertools.product(enumerate(head), "\t" * file.has_suffix(".tsv") + _SEPARATORS):
        keys = [field_key(cell[:200]) for cell in _cells(line, separator)]
        has_all = all(any(re.fullmatch(wanted, key) for key in keys) for wanted in needed)
        if has_all and not _is_under_rows(head[:index], keys, separator):
            # One name alone may be a title, such as "Predictions". pandas leaves the name of its index empty.
            if sum(map(bool, keys)) > 1 or not keys[0]:
                return index, separator
            alone = alone or (index, separator)
    if alone:
        return alone
    if not any(map(str.strip, head)):
        raise FileError(f"{file.name} is empty.")
    wanted = ", ".join(repr(re.split("[|)]", each.lstrip("("))[0].replace("\\", "")) for each in needed)
    first = next(filter(str.strip, head))[:200]
    raise FileError(f"{file.name} has no header line with the columns {wanted}. It begins with {first!r}.{advice}")


class Table:
    """A table's blocks, whose fields are `field_key`s. Columns of one name make a list.

    `needed` has a regular expression for each column that must be there, which tell the header and the separator.
    A `request` tells texts, which may all be empty in a row, from ratings, which a row may leave out at its end.
    """

    def __init__(self, file: File, lines: Lines, needed: Sequence[str], request: Request | None = None) -> None:
        advice = f" Name other columns with {' or '.join(role.option for role in request.fields)}." if request else ""
        optional = request.other_patterns if request else []
        head, self._file, self._request = next(lines, []), file, request
        self._skips_empty_rows = None if request and not optional else True
        self._start, self._separator = _find_header(file, head[:_TITLE_LINES], needed, advice)
        self._lines = itertools.chain([head[self._start + 1 :]], lines)
        self._header = _cells(head[self._start], self._separator)
        self._keys = list(map(field_key, self._header))
        self._places: dict[str, list[int]] = {}
        for at, key in enumerate([self._keys[0] or PANDAS_INDEX, *self._keys[1:]]):
            self._places.setdefault(key, []).append(at)
        self._places.pop("", None)
        is_optional = re.compile("|".join(["", *optional])).fullmatch
        self._least = 1 + max(at for at, key in enumerate(self._keys) if not (at and is_optional(key)))
        self._is_quoted = self._separator != "\t" or self._tsv_is_quoted('"' in head[self._start])
        self._blank_lines: list[int] = []

    def __iter__(self) -> Iterator[Block]:
        end: _Rows = [], []
        for numbers, rows in self._groups():
            lasts = [row[-1] for row in rows] if {*map(len, rows)} == {len(self._keys)} else [""]
            if "" in lasts or self._header[-1] in lasts or self._blank_lines:
                numbers, rows = self._checked(numbers, rows)
            if rows:
                yield Block(numbers, self._places, functools.partial(self._column, rows), is_table=True)
                end = end[0][-_END_ROWS:] + numbers[-_END_ROWS:], end[1][-_END_ROWS:] + rows[-_END_ROWS:]
        if self._request and not self._request.as_is and end[1][1:]:
            self._check_end(*end, self._request)

    def _check_end(self, numbers: list[int], rows: list[list[str]], request: Request) -> None:
        """Refuse a last row that is unlike those above: one that was cut off, or one that sums them up."""
        is_cut = self._file.last_character == self._separator and request.is_field(self._keys[-1])
        if is_cut and all(row[len(self._keys) - 1] for row in rows[:-1]):
            raise self._error(numbers[-1], "the file seems cut off. If its last cell is empty, add a line break")
        places = [at for at, key in enumerate(self._keys) if request.is_field(key)]
        for at in range(max(len(rows) - 3, 1), len(rows)):
            word, *others = [cell for cell in rows[at] if not NO_TEXT.fullmatch(cell)] or [""]
            if _SUMMARY.fullmatch(word) and not others and not any(word in row for row in rows[:at]):
                # Each row's texts, as whether they are filled and whether they hold words.
                kinds = [[(bool(row[i]), not NO_TEXT.fullmatch(row[i])) for i in places] for row in rows[: at + 1]]
                if kinds.pop() not in kinds and any(re.search(r"\d", cell) for cell in rows[at]):
                    raise self._error(numbers[at], f"the row {word!r} seems a summary. Delete it, or pass --as-is")

    def _column(self, rows: list[list[str]], name: str) -> list[Any]:
        first, *others = places = self._places[name]
        return [[row[at] for at in places] for row in rows] if others else [row[first] for row in rows]

    def _error(self, number: int, problem: str) -> FileError:
        return FileError(f"{self._file.name}, line {number}: {problem}.")

    def _checked(self, numbers: list[int], rows: list[list[str]]) -> _Rows:
        """The rows that count, each as wide as the header. Blank lines and repeats of the header do not."""
        width, filled = len(self._keys), [row for row in rows if any(map(str.strip, row))]
        if self._skips_empty_rows is None and self._request and len(filled) < len(rows):
            # Empty cells are a row of empty texts, unless they lack what every other row has, such as an id.
            others = (places[0] for key, places in self._places.items() if not self._request.is_field(key))
            self._skips_empty_rows = any(all("".join(row[at : at + 1]) for row in filled) for at in others)
        usual = min((len(row) for row in filled if len(row) >= width), default=width)
        # Where rows end in an empty cell, one more empty cell may be the sign of a separator that is not quoted.
        is_strict = any(len(row) == usual and not row[width - 1].strip() for row in filled)
        kept: list[tuple[int, list[str]]] = []
        for number, row in zip(numbers, rows, strict=True):
            if width == 1 and row in ([], [""]) and not (row and self._is_quoted):
                self._blank_lines.append(number)  # In a table of one column, these are rows unless they end it.
            elif not any(map(str.strip, row)) and (len(row) < self._least or self._skips_empty_rows):
                continue
            elif len(row) < self._least:
                advice = "The file may be cut off, have a footer, or have a line break in a text that is not quoted"
                raise self._error(number, f"{len(row)} of the header's {width} cells. {advice}")
            elif any(map(str.strip, row[width:])) or (is_strict and len(row) > usual and any(row)):
                advice = f"A text that has {self._separator!r} in it must be quoted"
                raise self._error(number, f"{len(row)} cells under a header of {width}. {advice}")
            elif width == 1 or row[-1] != self._header[-1] or [field_key(cell[:200]) for cell in row] != self._keys:
                kept += [*((line, [""]) for line in self._blank_lines), (number, row + [""] * (width - len(row)))]
                self._blank_lines = []
        return [number for number, _ in kept], [row for _, row in kept]

    def _groups(self) -> Iterator[_Rows]:
        """The rows, about one block of lines at a time, so that long rows take no more memory than short ones."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        first = number = self._start + 2
        sizes: list[int] = []  # Of the blocks of lines that were begun since rows were last given out.

        def blocks() -> Lines:
            for block in self._lines:
                if sum(sizes[1:]) > MAX_LINE:
                    raise self._error(number, f"the row is longer than the limit of {MAX_LINE:,} characters")
                sizes.append(sum(map(len, block)) + len(block))
                yield [f"{line}\n" for line in block] if self._is_quoted else block

        lines = itertools.chain.from_iterable(blocks())
        quoted = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        plain = ([cell.lstrip(" ") for cell in line.split("\t")] for line in lines)
        numbers, rows = [], []
        try:
            for row in quoted if self._is_quoted else plain:
                numbers.append(number)
                rows.append(row)
                number = first + quoted.line_num if self._is_quoted else number + 1
                if len(sizes) > 1:
                    yield numbers, rows
                    numbers, rows, sizes[1:] = [], [], []
        except csv.Error as error:
            raise self._error(number, f"a quoted cell is not closed properly, or is too long ({error})") from None
        yield numbers, rows

    def _tsv_is_quoted(self, has_sign: bool) -> bool:
        """Spreadsheets quote cells as in CSV. Programs often do not, and then a quotation mark is plain text.

        Any line may be the one that shows it, so this looks through the whole file.
        """
        opens, all_whole = False, True
        lines = itertools.islice(itertools.chain.from_iterable(self._file.lines()), self._start + 1, None)
        for cells in (line.split("\t") for line in lines if '"' in line):
            for cell in (cell.lstrip(" ") for cell in cells if '"' in cell):
                is_whole = bool(QUOTED_CELL.fullmatch(cell))
                opens, all_whole = opens or cell[0] == '"', all_whole and is_whole
                # A quoted cell that holds a tab or a newline leaves an unmatched quote in a row of the wrong width.
                is_cut = cell.count('"') % 2 == 1 and '"' in (cell[0], cell[-1]) and len(cells) != len(self._keys)
                has_sign = has_sign or is_cut or (is_whole and '""' in cell[1:-1])
            if opens and has_sign:
                break
        return opens and (all_whole or has_sign)


def to_number(cell: str, path: Path, line: int) -> float:
    """A decimal comma is read as a point, unless it could be a separator of thousands."""
    text = cell.strip().replace("\u2212", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise FileError(f"{path}, line {line}: {cell!r} could have a decimal or a thousands comma. Use a point.")
    is_number = re.fullmatch(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", text)
    if is_number and math.isfinite(value := float(text.replace(",", "."))):
        return value
    raise FileError(f"{path}, line {line}: {cell[:40]!r} is not a number.")
