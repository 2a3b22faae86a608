"""Finding the prediction or the references in a JSON record, or among a file's tensors."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from tgmetrics_gpu._checks import show

TEXT, ID_LISTS, ID_TENSOR = "text", "lists of ids", "a tensor of ids"


class Role(NamedTuple):
    noun: str
    option: str
    """The command-line flag that selects the field."""
    fields: tuple[str, ...]
    """Common field names. The first wins if several are present."""


PREDICTION = Role(
    "prediction",
    "--field",
    ("hypothesis", "prediction", "predictions", "pred", "preds", "output", "completion", "generated_text", "sequences"),
)
REFERENCE = Role("references", "--ref-field", ("references", "reference", "refs", "ref", "target", "targets", "labels"))

_LIKE_PREDICTION = re.compile(
    r"(?<![a-z])(response|generation|generated|gen|answer|reply|output|prediction|predicted|predict|pred|completion"
    r"|hyp|hypo|candidate|translation|decoded|mt)s?(?![a-z])"
)
_LIKE_REFERENCE = re.compile(r"(?<![a-z])(gold|ref|reference|target|label|expected|true|truth|correct)s?(?![a-z])")


def other_candidate_fields(record: dict[str, Any], chosen: str) -> list[str]:
    """The other fields whose name and value could be those of the prediction."""

    def is_like(name: str) -> bool:
        words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
        return bool(_LIKE_PREDICTION.search(words)) and not _LIKE_REFERENCE.search(words)

    def could_be(value: Any) -> bool:
        is_other_kind = bool(value) and _is_ids(value) and isinstance(record[chosen], str)
        return isinstance(value, str | list | dict | None) and not is_other_kind

    return [name for name, value in record.items() if name != chosen and is_like(name) and could_be(value)]


def choose_field(present: Collection[str], role: Role, given: str | None) -> str:
    """The field to read: `given`, or else a common name for `role`. Raises ValueError if missing or ambiguous."""
    listed = ", ".join(show(name) for name in list(present)[:20]) or "none"
    if given is not None:
        if given not in present:
            raise ValueError(f"there is no field {given!r}. The fields are: {listed}.")
        return given
    known = [name for name in role.fields if name in present]
    if len(known) == 1 or role.fields[0] in known:
        return known[0]
    if len(present) == 1 and not {*present} & {*PREDICTION.fields, *REFERENCE.fields}:
        return next(iter(present))
    raise ValueError(f"name the field that holds the {role.noun} with {role.option}. The fields are: {listed}.")


def _is_ids(value: Any) -> bool:
    return type(value) is list and set(map(type, value)) <= {int}


def as_row(value: Any, role: Role) -> Any:
    """A prediction as a string or a list of ids, or references as a list of those. Raises ValueError."""
    if role == PREDICTION:
        if type(value) is str or _is_ids(value):
            return value
        hint = ' For a missing one, write "".' if value is None else ""
        raise ValueError(f"the prediction must be a string or a list of token ids, got {show(value)}.{hint}")
    texts = value if type(value) is list and not (value and _is_ids(value)) else [value]
    texts = [text for text in texts if text is not None]
    if all(type(text) is str or _is_ids(text) for text in texts):
        return texts
    raise ValueError(f"the references must be a string, a list of token ids or a list of those, got {show(value)}.")
