"""Reading rated predictions from a file of records."""

import math
import re
from typing import Any, NamedTuple

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files import File, FileError, Path
from tgmetrics_gpu.files.fields import PREDICTION, REFERENCE, Request, Role
from tgmetrics_gpu.files.printed import parse_cell
from tgmetrics_gpu.files.scan import Scan, as_lists, scan_file
from tgmetrics_gpu.files.tables import to_number
from tgmetrics_gpu.files.values import TEXT

_RATINGS = Role("ratings", "--human", is_several=True)
_UNRATED = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-")


class Rated(NamedTuple):
    prediction: str
    references: list[str]
    ratings: list[float]


def read_rated(
    path: Path,
    human: str,
    field: str | None,
    ref_field: str | None,
    encoding: str | None,
    *,
    needs_references: bool = True,
    allows_empty: bool = False,
) -> list[Rated]:
    """Read the rated rows. References and ratings may be lists, or numbered fields.

    With `needs_references`, each row must have a field of references. With `allows_empty`, it may be blank.
    """
    roles = {PREDICTION: field, _RATINGS: human} | ({REFERENCE: ref_field} if needs_references else {})
    scan = scan_file(File(path, encoding), Request(roles, has_numbers=True))
    if not len(scan):
        raise FileError(f"{scan.name} is empty.")
    if any(rows.kind != TEXT for role, rows in scan.data.items() if role != _RATINGS):
        raise FileError(f"{scan.name} holds token ids, and ratings are correlated for texts.")
    references = as_lists(scan.data[REFERENCE].column) if needs_references else [[]] * len(scan)
    items, with_comma = [], dict[str, int]()
    for row, (prediction, cells) in enumerate(
        zip(scan.data[PREDICTION].column, scan.data[_RATINGS].column, strict=True)
    ):
        if needs_references and not allows_empty and not any(map(str.strip, references[row])):
            raise scan.error(row, f"there is no text in `{scan.data[REFERENCE].paths[0]}`.")
        values = [value for cell in cells for value in _values(cell, scan, row)]
        with_comma |= {value.strip(): row for value in values if isinstance(value, str) and "," in value}
        ratings = [_rating(value, scan, row) for value in values]
        items.append(Rated(prediction, references[row], [value for value in ratings if value is not None]))
    if not any(item.ratings for item in items):
        raise FileError(f"{scan.name} has no rating in `{human}`. Its fields are: {', '.join(scan.paths[:30])}.")
    _check_commas(scan, with_comma, max(rating for item in items for rating in item.ratings))
    return items


def _values(cell: Any, scan: Scan, row: int) -> list[Any]:
    try:
        value = parse_cell(cell) if isinstance(cell, str) else cell
    except ValueError as error:
        raise scan.error(row, error) from None
    return value if isinstance(value, list) else [value]


def _rating(value: Any, scan: Scan, row: int) -> float | None:
    if isinstance(value, str):
        is_unrated = value.strip().lower() in _UNRATED
        return None if is_unrated else to_number(value, scan.name, scan.numbers.rows(row, row + 1)[0])
    if value is None or value != value:
        return None
    if not isinstance(value, int | float) or not abs(value) < math.ldexp(1, 1000):
        raise scan.error(row, f"the rating {show(value)} is not a number.")
    return float(value)


def _check_commas(scan: Scan, rows: dict[str, int], highest: float) -> None:
    """Refuse `1,3`, which may be two ratings, unless a value such as `2,7` or `3,25` shows that commas are decimal."""
    if all(re.fullmatch(r"[1-9],[1-9]", text) and int(text[2]) <= max(highest, 5) for text in rows):
        for text in (text for text in rows if text[2] != "5"):
            problem = f"the rating {text!r} could be a decimal or two ratings. Write {text[0]}.{text[2]} or [{text}]."
            raise scan.error(rows[text], problem)
