"""The names of fields, and finding their values in a record."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.printed import parse_cell
from tgmetrics_gpu.files.tables import PANDAS_INDEX, column_key

NUMBERED = r"([_.]?\d+|_[a-e])?"
"""What may follow the name of one of several columns, as in `ref1` or `rating_b`."""


class Role(NamedTuple):
    """What a field holds."""

    noun: str
    option: str
    """The command-line flag that selects the field."""
    tiers: tuple[tuple[str, ...], ...]
    """Its common names, in tiers of falling priority. A record with two names of one tier is ambiguous."""
    is_several: bool = False
    """Whether it may be spread over numbered fields."""

    @property
    def names(self) -> list[str]:
        return [name for tier in self.tiers for name in tier]

    def column_pattern(self, given: str | None) -> str:
        """A regular expression for the `column_key` of the table column that holds this role, or contains it."""
        paths = self.names if given is None else [column_key(name) for name in (given, *given.split(","))]
        names = dict.fromkeys(name for path in paths for name in (path, path.partition(".")[0]))
        return f"({'|'.join(map(re.escape, names))}){NUMBERED if self.is_several else ''}"


PREDICTION = Role(
    "prediction",
    "--field",
    (
        ("hypothesis",),
        ("prediction", "predictions", "pred", "preds", "output", "completion", "generated_text", "sequences"),
        ("hyp", "candidate", "predict", "filtered_resps", "outputs.0.text"),
        ("outputs", "caption"),
    ),
)
REFERENCE = Role(
    "references",
    "--ref-field",
    (
        ("references",),
        ("reference", "refs", "ref", "target", "targets", "labels"),
        ("label", "answers.text"),
        ("captions", "caption"),
    ),
    is_several=True,
)
LOG_PROBS = Role(
    "log-probabilities", "--logprobs-field", (("logprobs",), ("log_probs", "token_logprobs", "outputs.0.logprobs"))
)


def lookup(value: Any, path: str, is_table: bool = False) -> Any:
    """The value at a dotted path, in any case. A name that meets a list is looked up in each item.

    In a table, the path may go into a printed list or object. Raises KeyError.
    """
    if type(value) is dict and path in value:
        return value[path]
    return _follow(value, re.sub(r"\[(-?\d+)\]", r".\1", path).split("."), is_table)


def _follow(value: Any, steps: list[str], is_table: bool) -> Any:
    if not steps:
        return value
    if is_table and isinstance(value, str):
        value = parse_cell(value)
    if isinstance(value, list):
        if not re.fullmatch(r"-?[0-9]{1,9}", steps[0]):
            return [_follow(item, steps, is_table) for item in value]
        if -len(value) <= int(steps[0]) < len(value):
            return _follow(value[int(steps[0])], steps[1:], is_table)
    elif isinstance(value, dict):
        keys = {column_key(str(key)): key for key in reversed(value)}
        for size in range(len(steps), 0, -1):  # A key may have dots of its own.
            name = ".".join(steps[:size])
            if (key := name if name in value else keys.get(column_key(name))) is not None:
                return _follow(value[key], steps[size:], is_table)
    raise KeyError(".".join(steps))


def has(record: Any, path: str, is_table: bool = False) -> bool:
    try:
        lookup(record, path, is_table)
    except (KeyError, ValueError):
        return False
    return True


def paths_of(record: Mapping[Any, Any], depth: int) -> Iterator[tuple[str, Any]]:
    """Each value with its dotted path, going this many levels into objects."""
    for key, value in record.items():
        if depth and isinstance(value, dict):
            yield from ((f"{key}.{path}", inner) for path, inner in paths_of(value, depth - 1))
        else:
            yield str(key), value


def numbered_fields(record: Mapping[Any, Any], name: str, any_plural: bool = False) -> list[str]:
    """The paths that are `name` with or without a number, in the record's order."""
    stem = re.escape(column_key(name).removesuffix("s")) + "s?" if any_plural else re.escape(column_key(name))
    paths = (path for path, _ in paths_of(record, name.count(".") + 1))
    return [path for path in paths if re.fullmatch(stem + NUMBERED, column_key(path))]


def list_fields(record: Any) -> str:
    names = list(record)[:20] if isinstance(record, Mapping) else []
    return f"The fields are: {', '.join(map(show, names)) or 'none'}."


def no_such_field(record: Any, name: str) -> ValueError:
    return ValueError(f"there is no field {name!r}. {list_fields(record)}")


def guess_field(record: dict[Any, Any], role: Role, is_table: bool = False) -> str | None:
    """The record's field with a common name for `role`, if it has one. Raises ValueError if two are as likely."""
    keys = [column_key(str(key)) for key in record]
    stems = {re.sub(f"{NUMBERED}$", "", key, count=1) for key in keys} if role.is_several else set()
    paths = [name for name in role.names if "." in name and has(record, name, is_table)]
    # The usual names win as they are spelled, then in any case. Only then do rarer and numbered ones count.
    for tiers, present in ((role.tiers[:2], record), (role.tiers[:2], keys), (role.tiers, {*keys, *stems, *paths})):
        for tier in tiers:
            found = [name for name in tier if name in present]
            if len({name.removesuffix("s") if role.is_several else name for name in found}) > 1:
                raise ValueError(
                    f"name the field that holds the {role.noun} with {role.option}, since both `{found[0]}` and "
                    f"`{found[-1]}` could. {list_fields(record)}"
                )
            if found:
                return found[0]
    return None


def choose_field(record: dict[Any, Any], role: Role, is_table: bool = False) -> str:
    """`guess_field`, or else the record's only field, unless its name says that it holds something else."""
    if (name := guess_field(record, role, is_table)) is not None:
        return name
    usual = {name for each in (PREDICTION, REFERENCE) for tier in each.tiers[:2] for name in tier}
    names = [name for name in record if column_key(str(name)) != PANDAS_INDEX]
    if len(names) == 1 and names[0] not in usual and not is_id_field(str(names[0])):
        return names[0]
    # An object that is itself a reference, such as SQuAD's `answers`.
    if role == REFERENCE and len(gold := record.keys() & {"text", "answer"}) == 1:
        name, others = gold.pop(), [str(name) for name in names if not is_id_field(str(name))]
        is_alone = {*others} <= {name, "answer_start"}
        if is_alone or (numbered_fields(record, "answer") == [name] and not guess_field(record, PREDICTION)):
            return name
    raise ValueError(f"name the field that holds the {role.noun} with {role.option}. {list_fields(record)}")


def reference_fields(record: dict[Any, Any], name: str, is_guessed: bool) -> list[str]:
    """The paths of a record's references: `name` and its numbered fields, or the names between its commas."""
    return numbered_fields(record, name, is_guessed) or [part.strip() for part in name.split(",")]


def is_id_field(path: str) -> bool:
    """Whether the name is such as `id`, `image_id`, `docIdx`, `uuid` or `file_name`."""
    key = column_key(re.sub("(?<=[a-z])(?=[A-Z])", "_", path.rpartition(".")[2]))
    return key == PANDAS_INDEX or bool(_ID_FIELD.fullmatch(key))


_ID_FIELD = re.compile(
    r"""(?x) (.*_)? (id|idx|index|uid|uuid|guid|key) | id_.* | (q|doc|seg|sent|img|image|utt|sample|row)id
    | (row|line|seg|segment|sentence|sample|example|item)(_(no|num|number))? | utt | no | \#
    | (.*_)?(file|filename|filepath|path) | file_name | image"""
)
