"""CSV and TSV files, as spreadsheets save them."""

import csv
import functools
import itertools
import math
import os
import re
from collections.abc import Collection, Generator, Iterator, Sequence

from tgmetrics_gpu.files.errors import FileError, Path
from tgmetrics_gpu.files.lines import MAX_LINE, first_lines, read_lines
from tgmetrics_gpu.files.records import Numbered, Records
from tgmetrics_gpu.files.unsupported import HEAD_LINES, refuse_markup

PANDAS_INDEX = "_index_level_0_"
"""The `column_key` of an index with no name: `__index_level_0__` in Parquet, and in CSV blank or `Unnamed: 0`."""

_SEPARATORS = ",\t;|"
# How many lines are searched for the header, which may come after a title or comments.
_TITLE_LINES = 50
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')

_Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""


@functools.lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Normalize a name: lower case, runs of spaces, hyphens and underscores as one underscore, and `[0]` as `.0`."""
    name = re.sub(r"\[(-?\d+)\]", r".\1", name.strip().strip("\ufeff").lower())
    return PANDAS_INDEX if name == "unnamed: 0" else re.sub(r"[\s_-]+", "_", name)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find_header(name: str, head: list[str], needed: Sequence[str], advice: str) -> tuple[int, str]:
    """The first line that has a column for each of the `needed` patterns, and its separator."""
    nearest: tuple[int, list[str], list[str]] = (-1, [], list(needed))
    alone = None
    separators = "\t" + _SEPARATORS if ".tsv" in name.lower() else _SEPARATORS
    for (index, line), separator in itertools.product(enumerate(head), separators):
        cells = _cells(line, separator)
        missing = [want for want in needed if not any(re.fullmatch(want, column_key(cell[:200])) for cell in cells)]
        # One name alone may be a title, such as "Predictions". pandas leaves the name of its index empty.
        if not missing and (sum(map(bool, cells)) > 1 or not cells[0]):
            return index, separator
        if not missing:
            alone = alone or (index, separator)
        if (len(needed) - len(missing), len(cells) > 1) > (nearest[0], len(nearest[1]) > 1):
            nearest = len(needed) - len(missing), cells, missing
    if alone:
        return alone
    wanted = ", ".join(repr(re.match(r"\(*([\w.\\]*)", want)[1].replace("\\", "")) for want in nearest[2])  # type: ignore[index]
    found = f" The nearest line has {', '.join(repr(cell[:30]) for cell in nearest[1][:12])}." if nearest[1] else ""
    raise FileError(f"{name} has no header line with the columns {wanted}.{found}{advice}")


class Table:
    """A table that is checked once, and can then be streamed any number of times.

    `needed` has a regular expression for each column that must be there. These identify the header line and the
    separator. `advice` ends the message if there is no such line.
    """

    def __init__(self, path: Path, needed: Sequence[str], encoding: str | None = None, advice: str = "") -> None:
        self.name, self._encoding = os.fspath(path), encoding
        head = first_lines(path, encoding, HEAD_LINES)
        if not any(map(str.strip, head)):
            raise FileError(f"{self.name} is empty.")
        try:
            self._start, self._separator = _find_header(self.name, head[:_TITLE_LINES], needed, advice)
        except FileError:
            refuse_markup(self.name, head)
            raise
        self.header = [column_key(cell) for cell in _cells(head[self._start], self._separator)]
        self._is_quoted = self._separator != "\t" or self._tsv_is_quoted(head[self._start])
        self._check_widths()

    def __iter__(self) -> Generator[tuple[int, list[tuple[str, str]]], None, None]:
        """Each row's line number, and its cells with their `column_key`s."""
        for number, cells in self._rows():
            yield number, list(itertools.zip_longest(self.header, cells[: len(self.header)], fillvalue=""))

    def _lines(self) -> Iterator[str]:
        return itertools.islice(read_lines(self.name, self._encoding), self._start + 1, None)

    def _error(self, number: int, problem: str) -> FileError:
        return FileError(f"{self.name}, line {number}: {problem}.")

    def _rows(self) -> Iterator[_Row]:
        """Empty rows and repeats of the header are skipped. A one-column table skips only its last blank lines."""
        header, blank = self.header, []
        for number, cells in self._quoted_rows() if self._is_quoted else self._plain_rows():
            if len(header) > 1:
                repeats = cells[:1] and column_key(cells[0][:200]) == header[0] and [*map(column_key, cells)] == header
                if any(map(str.strip, cells)) and not repeats:
                    yield number, cells
            elif cells in ([], [""]) and not (cells and self._is_quoted):
                blank.append(number)
            else:
                yield from ((line, [""]) for line in blank)
                blank = []
                yield number, cells

    def _plain_rows(self) -> Iterator[_Row]:
        for number, line in enumerate(self._lines(), self._start + 2):
            yield number, [cell.lstrip(" ") for cell in line.split("\t")]

    def _quoted_rows(self) -> Iterator[_Row]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        lines, number = (f"{line}\n" for line in self._lines()), self._start + 2
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                if self._separator == "\t" and len(cells) < len(self.header) and any("\t" in cell for cell in cells):
                    problem = "a quotation mark runs over a tab, and the row lacks cells. Give it all its cells"
                    raise self._error(number, problem)
                yield number, cells
                number = self._start + 2 + reader.line_num
        except csv.Error as error:
            raise self._error(number, f"a quoted cell is not closed properly, or is too long ({error})") from None

    def _tsv_is_quoted(self, header: str) -> bool:
        """Spreadsheets quote cells as in CSV. Programs often do not, and then a quotation mark is plain text."""
        opens, all_whole, has_sign = False, True, '"' in header
        for _, cells in self._plain_rows():
            for cell in (cell for cell in cells if '"' in cell):
                is_whole = bool(_QUOTED_CELL.fullmatch(cell))
                opens, all_whole = opens or cell[0] == '"', all_whole and is_whole
                # A quoted cell that holds a tab or a newline leaves an unmatched quote in a row of the wrong width.
                is_cut = cell.count('"') % 2 == 1 and '"' in (cell[0], cell[-1]) and len(cells) != len(self.header)
                has_sign = has_sign or is_cut or (is_whole and '""' in cell[1:-1])
        return opens and (all_whole or has_sign)

    def _check_widths(self) -> None:
        """Reject rows wider than the header. Extra empty cells pass, unless an unquoted separator may be the cause."""
        width = len(self.header)
        first_lines_by_size: dict[int, int] = {}
        end_empty: set[int] = set()
        too_wide: list[tuple[int, int]] = []
        for number, cells in self._rows():
            if len(cells) >= width:
                first_lines_by_size.setdefault(len(cells), number)
                if not cells[width - 1].strip():
                    end_empty.add(len(cells))
                if not too_wide and any(map(str.strip, cells[width:])):
                    too_wide.append((number, len(cells)))
        if (usual := min(first_lines_by_size, default=width)) in end_empty:
            too_wide += [(number, size) for size, number in first_lines_by_size.items() if size > usual]
        if too_wide:
            number, size = min(too_wide)
            advice = f"A text that has {self._separator!r} in it must be quoted"
            raise self._error(number, f"{size} cells under a header of {width}. {advice}")


class TableRecords(Records):
    """CSV or TSV. The keys are `column_key`s, and columns of one name make a list."""

    is_table = True

    def __init__(self, table: Table) -> None:
        super().__init__(table.name)
        self.table = table

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        header = self.table.header
        has_index = not header[0] and PANDAS_INDEX not in header
        repeated = {name for name in header if header[has_index:].count(name) > 1}
        for number, cells in itertools.islice(self.table, start, None):
            if has_index:
                cells[0] = PANDAS_INDEX, cells[0][1]
            yield number, dict(cells) | {name: [cell for key, cell in cells if key == name] for name in repeated}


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
