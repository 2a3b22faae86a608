"""Writing CSV in which users' text stays text."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def _escape(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    if isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r"))):
        return f"'{cell}"
    return cell


def write_csv(file: IO[str], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """`columns` are the program's own names. A value that is None or absent leaves its cell empty."""
    file.write(",".join(columns) + "\n")
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no formula inside a name.
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_escape(row.get(column)) for column in columns] for row in rows)
