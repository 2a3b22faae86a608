"""Reading rated predictions from JSON Lines, CSV or TSV."""

import ast
import contextlib
import json
import math
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tgmetrics_gpu._checks import show
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.files import FileError, read_lines, read_records
from tgmetrics_gpu.files.errors import Path
from tgmetrics_gpu.files.tables import column_key, read_table, to_number

_PREDICTION = "(hypothesis|prediction|pred|hyp|candidate|output)"
_REFERENCE = "(references|reference|refs|ref|target)"
_NUMBERED = r"([_.]?\d+|_[a-e])?"
# One item of a list as JSON, Python or NumPy prints it. NumPy puts no commas between items.
_ITEM = re.compile(
    r"""(?sx) (?P<numpy> np\.\w+\( )?
    (?: (?P<text> '[^'\\]*(?:\\.[^'\\]*)*' | "[^"\\]*(?:\\.[^"\\]*)*" )
      | (?P<number> [+-]? (?:\d+(?:\.\d*)? | \.\d+) (?:[eE][+-]?\d+)? )
      | None | null | nan | NaN )
    (?(numpy) \) ) (?: [\s,]+ | \Z )"""
)
_UNRATED = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-")


class Rated(NamedTuple):
    prediction: str
    references: list[str]
    ratings: list[float]


def _flattened(record: dict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{column_key(key)}.")
        else:
            yield prefix + column_key(key), value


def _json_rows(path: Path, encoding: str | None) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    for line, record in read_records(path, encoding):
        if not isinstance(record, dict):
            raise FileError(f"{os.fspath(path)}, line {line}: a record must be a JSON object, got {show(record)}.")
        yield line, list(_flattened(record))


def _items(inside: str) -> list[re.Match[str]] | None:
    """The items between a list's brackets, or None if anything else is there."""
    items, position = [], 0
    while position < len(inside):
        if not (item := _ITEM.match(inside, position)):
            return None
        items.append(item)
        position = item.end()
    return items


def _item_value(item: re.Match[str]) -> str | float | None:
    if item["text"] is None:
        return None if item["number"] is None else float(item["number"])
    try:
        return json.loads(item["text"])
    except ValueError:
        return ast.literal_eval(item["text"])


def _parse_list(cell: str, where: str) -> Any:
    """Parse a cell that holds a JSON, Python or NumPy list. Any other cell is returned unchanged."""
    text = cell.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return cell
    inside = text[1:-1].strip()
    if (items := _items(inside)) is not None:
        with contextlib.suppress(ValueError, SyntaxError):
            return list(map(_item_value, items))
    elif not re.fullmatch(r"(?s)[\"'].*[\"']|[\d\s.,+-]*", inside):
        return cell
    raise FileError(f"{where}: {show(cell)} looks like a list, but cannot be read as one. Write it as JSON.")


def _values(fields: list[tuple[str, Any]], pattern: str, location: str | None = None) -> list[Any]:
    """The values of matching fields, with lists flattened. Table cells are parsed, and errors cite `location`."""
    found: list[Any] = []
    for name, value in fields:
        if re.fullmatch(pattern, name):
            value = _parse_list(value, location) if location else value
            found += value if isinstance(value, list) else [value]
    return found


def _check_one_reference_field(fields: list[tuple[str, Any]], pattern: str, where: str) -> None:
    """Raise if unrelated fields match, such as `reference` and `target`. `reference` and `reference2` are fine."""
    found = (re.fullmatch(pattern, name) for name, _ in fields)
    if len(families := sorted({match[1].rstrip("s") for match in found if match})) > 1:
        raise FileError(f"{where}: both `{families[0]}` and `{families[1]}` could be the references. Pass --ref-field.")


def _rating(value: Any, path: Path, line: int) -> float | None:
    if isinstance(value, str):
        return None if value.strip().lower() in _UNRATED else to_number(value, path, line)
    if value is None or value != value:
        return None
    if not isinstance(value, int | float) or not abs(value) < math.ldexp(1, 1000):
        raise FileError(f"{os.fspath(path)}, line {line}: the rating {show(value)} is not a number.")
    return float(value)


def read_rated(path: Path, human: str, field: str | None, ref_field: str | None, encoding: str | None) -> list[Rated]:
    """Read the rated rows. Field names ignore case. References and ratings may be lists, or numbered columns."""
    prediction = _PREDICTION if field is None else re.escape(column_key(field))
    reference = (_REFERENCE if ref_field is None else f"({re.escape(column_key(ref_field))})") + _NUMBERED
    rating = re.escape(column_key(human)) + _NUMBERED
    with contextlib.closing(read_lines(path, encoding)) as lines:
        first = next((line for line in lines if line.strip()), None)
    if first is None:
        raise FileError(f"{os.fspath(path)} is empty.")
    is_json = first.lstrip().startswith(("{", "[")) or ".json" in os.path.basename(path).lower()
    rows = _json_rows(path, encoding) if is_json else read_table(path, (prediction, reference, rating), encoding)

    items = []
    names: dict[str, None] = {}
    for line, fields in rows:
        names |= dict.fromkeys(name for name, _ in fields)
        where = f"{os.fspath(path)}, line {line}"
        location = None if is_json else where
        _check_one_reference_field(fields, reference, where)
        preds, refs = _values(fields, prediction), _values(fields, reference, location)
        refs = [text for text in refs if text is not None]
        if len(preds) != 1 or not all(isinstance(text, str) for text in [*preds, *refs]):
            raise FileError(
                f"{where}: it must have one text as `{field or 'hypothesis'}` and texts as "
                f"`{ref_field or 'references'}`, got {show(preds)} and {show(refs)}. See --field and --ref-field."
            )
        if not any(map(str.strip, refs)):
            raise FileError(f"{where}: there is no text in `{ref_field or 'references'}`.")
        # A field with exactly the name wins over numbered ones, which may be something else.
        exact = re.escape(column_key(human))
        given = _values(fields, exact, location) or _values(fields, rating, location)
        if any(isinstance(value, str) and re.fullmatch(r"[1-9],[1-46-9]", value.strip()) for value in given):
            warn("A rating such as '1,3' is read with a decimal comma. For two ratings, write [1, 3].")
        ratings = [_rating(value, path, line) for value in given]
        items.append(Rated(preds[0], refs, [value for value in ratings if value is not None]))
    if not any(item.ratings for item in items):
        raise FileError(
            f"{os.fspath(path)} has no rating in `{human}`. Its fields are: {', '.join(list(names)[:30]) or 'none'}."
        )
    return items
