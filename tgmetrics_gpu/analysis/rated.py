"""Reading rated predictions from a file of records."""

import contextlib
import math
import os
import re
from typing import Any, NamedTuple

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files import FileError, fields
from tgmetrics_gpu.files.errors import Path
from tgmetrics_gpu.files.fields import NUMBERED, PREDICTION, REFERENCE, Role
from tgmetrics_gpu.files.formats import is_parquet, open_records
from tgmetrics_gpu.files.gold import gold_texts
from tgmetrics_gpu.files.printed import parse_list
from tgmetrics_gpu.files.records import Records
from tgmetrics_gpu.files.tables import column_key, to_number
from tgmetrics_gpu.files.text import read_text

_UNRATED = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-")


def _preferring(role: Role, *names: str) -> Role:
    return role._replace(tiers=(role.tiers[0], names, *role.tiers[1:]))


# Fields are guessed as in a sweep, but these names go first: among ratings, `labels` often means something else.
_PREDICTION = _preferring(PREDICTION, "prediction", "pred", "hyp", "candidate", "output")
_REFERENCE = _preferring(REFERENCE, "reference", "refs", "ref", "target")


class Rated(NamedTuple):
    prediction: str
    references: list[str]
    ratings: list[float]


def _open(name: str, encoding: str | None, needed: list[str]) -> Records:
    start = ""
    if not is_parquet(name):
        with contextlib.closing(read_text(name, encoding)) as pieces:
            start = next((piece.lstrip()[0] for piece in pieces if piece.strip()), "")
    is_json = start in ("{", "[") or ".json" in os.path.basename(name).lower()
    return open_records(name, encoding, is_json, needed, "--field, --ref-field or --human")


def _values(record: dict[str, Any], paths: list[str], is_table: bool) -> list[Any]:
    """The values at those of the paths that exist, with lists flattened."""

    def items(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    values = [fields.lookup(record, path, is_table) for path in paths if fields.has(record, path, is_table)]
    cells = [cell for value in values for cell in items(value)]
    return [item for cell in cells for item in items(parse_list(cell) if is_table and isinstance(cell, str) else cell)]


def _rating(value: Any, records: Records, number: int) -> float | None:
    if isinstance(value, str):
        return None if value.strip().lower() in _UNRATED else to_number(value, records.name, number)
    if value is None or value != value:
        return None
    if not isinstance(value, int | float) or not abs(value) < math.ldexp(1, 1000):
        raise records.error(number, f"the rating {show(value)} is not a number.")
    return float(value)


def _texts(record: dict[str, Any], field: str | None, ref_field: str | None, is_table: bool) -> tuple[str, list[str]]:
    name = field or fields.guess_field(record, _PREDICTION, is_table) or "hypothesis"
    prediction: Any = fields.lookup(record, name, is_table) if fields.has(record, name, is_table) else None
    if isinstance(prediction, list) and len(prediction) == 1:
        prediction = prediction[0]
    others = {key: value for key, value in record.items() if column_key(key) != name}
    ref_name = ref_field or fields.guess_field(others, _REFERENCE, is_table) or "references"
    paths = fields.reference_fields(record, ref_name, is_guessed=ref_field is None)
    references = gold_texts(_values(record, paths, is_table))
    if not all(isinstance(text, str) for text in [prediction, *references]):
        raise ValueError(
            f"it must have one text as `{name}` and texts as `{ref_name}`, got {show(prediction)} and "
            f"{show(references)}. See --field and --ref-field."
        )
    return prediction, references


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
    needed = [_PREDICTION.column_pattern(field), Role("ratings", "--human", (), True).column_pattern(human)]
    records = _open(os.fspath(path), encoding, needed + [_REFERENCE.column_pattern(ref_field)] * needs_references)
    items, is_table = [], records.is_table
    names: dict[str, None] = {}
    with_comma: dict[str, int] = {}
    for number, record in records.read():
        try:
            if not isinstance(record, dict):
                raise ValueError(f"a record must be a JSON object, got {show(record)}.")
            names |= dict.fromkeys(column_key(name) for name, _ in fields.paths_of(record, 3))
            # A field with exactly the name wins over numbered ones, which may be something else.
            given = [value for value in _values(record, [human], is_table) if not isinstance(value, dict)]
            given = given or _values(record, fields.numbered_fields(record, human), is_table)
            unrated = {key: value for key, value in record.items() if not _is_rating(key, human)}
            prediction, references = _texts(unrated, field, ref_field, is_table)
            if needs_references and not any(map(str.strip, references)):
                has_field = fields.has(unrated, ref_field) if ref_field else fields.guess_field(unrated, _REFERENCE)
                if not (allows_empty and (references or has_field)):
                    raise ValueError(f"there is no text in `{ref_field or 'references'}`.")
        except ValueError as error:
            raise records.error(number, error) from None
        ratings = [_rating(value, records, number) for value in given]
        with_comma |= {value.strip(): number for value in given if isinstance(value, str) and "," in value}
        items.append(Rated(prediction, references, [value for value in ratings if value is not None]))
    if not items:
        raise FileError(f"{records.name} is empty.")
    if not any(item.ratings for item in items):
        listed = ", ".join(list(names)[:30]) or "none"
        raise FileError(f"{records.name} has no rating in `{human}`. Its fields are: {listed}.")
    _check_commas(records, with_comma, max(rating for item in items for rating in item.ratings))
    return items


def _check_commas(records: Records, places: dict[str, int], highest: float) -> None:
    """Refuse `1,3`, which may be two ratings, unless a value such as `2,7` or `3,25` shows that commas are decimal."""
    if all(re.fullmatch(r"[1-9],[1-9]", text) and int(text[2]) <= max(highest, 5) for text in places):
        for text in (text for text in places if text[2] != "5"):
            problem = f"the rating {text!r} could be a decimal or two ratings. Write {text[0]}.{text[2]} or [{text}]."
            raise records.error(places[text], problem)


def _is_rating(key: str, human: str) -> bool:
    return bool(re.fullmatch(re.escape(column_key(human)) + NUMBERED, column_key(key)))
