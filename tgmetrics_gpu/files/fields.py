"""The one rule by which the fields that hold predictions, references and ids are found."""

import functools
import re
from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any, NamedTuple

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.records import MISSING, PANDAS_INDEX, VALUE, Block, field_key

NUMBERED = r"([_.]?\d+|_[a-e])?"
"""What may follow the name of one of several fields, as in `ref1` or `rating_b`."""
HARNESS_FIELD = "filtered_resps"
"""The predictions of lm-evaluation-harness."""
PROMPT_FIELDS = ("prompt", "origin_prompt", "input", "instruction", "question", "query", "problem", "source", "src")
INPUT_FIELDS = (*PROMPT_FIELDS, "context", "text", "article", "document", "title", "name", "url")
"""Fields that hold a model's input. They identify a row as an id does, but two files may word them differently."""

_BATCH_OUTPUT = tuple(
    f"response.body.{path}" for path in ("choices.0.message.content", "choices.0.text", "output.-1.content.0.text")
)
_ID_FIELD = re.compile(
    r"""(?x) (.*_)? (id|idx|index|uid|uuid|guid|key) | id_.* | (q|doc|seg|sent|img|image|utt|sample|row)id
    | (row|line|seg|segment|sentence|sample|example|item)(_(no|num|number))? | utt | no | \#
    | (.*_)?(file|filename|filepath|path) | file_name | image"""
)
NO_TEXT = re.compile(r"(?i)[-+\d.,e\s\[\]{}]*|true|false|none|null|nan")


class Role(NamedTuple):
    """What a field holds."""

    noun: str
    option: str
    """The command-line flag that selects the field."""
    tiers: tuple[tuple[str, ...], ...] = ()
    """Its common names, in tiers of falling priority. A record with two names of one tier is ambiguous."""
    is_several: bool = False
    """Whether it may be spread over numbered fields."""
    doubtful: tuple[str, ...] = ()
    """The names that may hold something else. They are ambiguous beside a field that matches `rivals`."""
    rivals: str = ""

    @functools.lru_cache(64)  # noqa: B019 (Roles are constants.)
    def pattern(self, given: str | None) -> str:
        """A regular expression for the `field_key` of the top-level field that holds this role, or contains it."""
        if given is not None:
            paths = [field_key(name) for name in (given, *given.split(","))]
        else:  # A column named `response` is seldom one of batch output.
            paths = [name for tier in self.tiers for name in tier if name not in _BATCH_OUTPUT]
        names = dict.fromkeys(name for path in paths for name in (path, path.partition(".")[0]))
        return f"({'|'.join(map(re.escape, names))}){NUMBERED if self.is_several else ''}"


PREDICTION = Role(
    "prediction",
    "--field",
    (
        ("hypothesis",),
        ("prediction", "predictions", "pred", "preds", "output", "completion", "generated_text", "sequences"),
        ("hyp", "candidate", "predict", "pred_text", "prediction_text", HARNESS_FIELD, "outputs.0.text"),
        ("outputs", "caption", "hypotheses", *_BATCH_OUTPUT),
    ),
    doubtful=("output", "outputs", "completion", "sequences", "candidate", "caption"),
    rivals=r"(?!(.*_)?(gold|ref|reference|target|label|expected|true|truth|correct)s?(?![a-z]))(.*_)?"
    r"(response|generation|generated|gen|answer|reply|output|prediction|predicted|predict|pred|completion|hypothesis"
    r"|hyp|hypo|candidate|translation|decoded|mt)s?(?![a-z]).*",
)
REFERENCE = Role(
    "references",
    "--ref-field",
    (
        ("references",),
        ("reference", "refs", "ref", "target", "targets", "labels"),
        ("label", "answers"),
        ("captions", "caption"),
        ("gold", "answer", *_BATCH_OUTPUT),
    ),
    is_several=True,
    doubtful=("label", "answer"),
    rivals=rf"(gold|golden|expected|true|correct|ground|target)(_?(answer|truth|text|output)s?)?|answer{NUMBERED}",
)
LOG_PROBS = Role(
    "log-probabilities", "--logprobs-field", (("logprobs",), ("log_probs", "token_logprobs", "outputs.0.logprobs"))
)


def _words(name: Any) -> str:
    """The `field_key` with the words of `camelCase` apart."""
    return field_key(re.sub("(?<=[a-z])(?=[A-Z])", "_", str(name)))


def is_id_field(path: str) -> bool:
    """Whether the name is such as `id`, `image_id`, `docIdx`, `uuid` or `file_name`."""
    key = _words(path.rpartition(".")[2])
    return key == PANDAS_INDEX or bool(_ID_FIELD.fullmatch(key))


class Request(NamedTuple):
    """What to take from a file."""

    fields: Mapping[Role, str | None]
    """Each role that is needed, with its field if the user named one. A role of the caller's own gets raw values."""
    id_field: str | None = None
    group_field: str | None = None
    keeps_others: bool = False
    """Whether fields besides ids and prompts are kept, since any may show that two files' rows are in other orders."""
    has_ids: bool = False
    """Whether the user has said that there are token ids, as by naming a tokenizer."""
    has_numbers: bool = False
    """Whether a list of integers among references is several answers."""
    as_is: bool = False
    lists_are_text: bool = False
    """Whether the predictions are printed lists, so that references of that form stay text too."""
    known_ids: Container[str] = ()
    """The ids of references that are transcripts."""

    @property
    def role(self) -> Role:
        """The first of the roles, which a file without fields holds."""
        return next(iter(self.fields))

    @property
    def other_patterns(self) -> list[str]:
        """The `Role.pattern` of each role of the caller's own."""
        return [role.pattern(given) for role, given in self.fields.items() if not role.tiers]

    def is_field(self, name: str) -> bool:
        """Whether a top-level field is named like predictions, references or another role."""
        roles = {PREDICTION: None, REFERENCE: None, LOG_PROBS: None, **self.fields}
        return bool(re.fullmatch("|".join(role.pattern(given) for role, given in roles.items()), field_key(name)))

    def may_need(self, name: str) -> bool:
        """Whether the field is asked for, or bears on which fields are chosen or how rows are paired."""
        asked = [field_key(each).partition(".")[0] for each in (self.id_field, self.group_field) if each]
        others = "|".join([PREDICTION.rivals, REFERENCE.rivals, "text|error|filter|token_ids"])
        is_label = field_key(name) in (*asked, *PROMPT_FIELDS) or is_id_field(name)
        return is_label or self.is_field(name) or bool(re.fullmatch(others, _words(name)))


def no_field(path: str, names: Iterable[Any]) -> ValueError:
    return ValueError(f"there is no field {path!r}. {list_fields(names)}")


def list_fields(names: Iterable[Any]) -> str:
    return f"The fields are: {', '.join(map(show, [name for name in names if name != VALUE][:20])) or 'none'}."


def _numbered(paths: Iterable[Any], pattern: str) -> list[str]:
    return [str(path) for path in paths if re.fullmatch(pattern + NUMBERED, field_key(str(path)))]


def choose_fields(block: Block, role: Role, given: str | None, taken: Collection[str] = ()) -> list[str]:
    """The paths that hold `role`: those that the user has `given`, or else a guess that is not among `taken`.

    Raises ValueError if there is no likely field, or if two are as likely.
    """
    if VALUE in block.names and (given is None or not isinstance(block.column(VALUE)[0], list) or not block.has(given)):
        if VALUE in taken:
            raise ValueError("it has no fields.")
        return [VALUE]
    if given is not None:
        if not role.is_several or block.has(given):
            return [given]
        paths = _numbered(block.paths(), re.escape(field_key(given))) or [part.strip() for part in given.split(",")]
        if "," in given and (absent := [path for path in paths if not block.has(path)]):
            raise no_field(absent[0], block.names)
        return paths
    roots = {key for path in taken for key in (field_key(path), field_key(path).partition(".")[0])}
    names = [str(name) for name in block.names if field_key(str(name)) not in roots]
    found = [_last_resort(role, names, is_alone=not taken)]
    for tier in role.tiers:
        if named := {paths[0]: paths for name in tier if (paths := _named(block, role, names, name))}:
            found = list(named.values())
            break
    chosen = found[0][: None if role.is_several else 1]
    ask = f"name the field that holds the {role.noun} with {role.option}"
    if not chosen:
        raise ValueError(f"{ask}{', or pass --ref' * (role == REFERENCE and bool(taken))}. {list_fields(block.names)}")
    if others := [path for paths in found for path in paths][len(chosen) :] or _rivals(block, role, names, chosen):
        both = f" To read both, pass {role.option} {chosen[0]},{others[0]}." * role.is_several
        raise ValueError(f"{ask}, since both {chosen[0]!r} and {others[0]!r} could.{both} {list_fields(block.names)}")
    return chosen


def _named(block: Block, role: Role, names: list[str], name: str) -> list[str]:
    """The paths that one of a role's common names stands for."""
    root = name.partition(".")[0]
    if root != name:
        return [name] if any(field_key(each).startswith(root) for each in names) and block.has(name) else []
    if role.is_several and not name.startswith("answer"):  # `answer_a` is more often an option than a reference.
        return _numbered(names, name)
    return [each for each in names if field_key(each) == name]


def _rivals(block: Block, role: Role, names: list[str], chosen: list[str]) -> list[str]:
    """The other fields that could have been meant, by their names and their values."""
    others = [name for name in names if name not in chosen]
    numbered = [name for name in others if role.is_several and re.fullmatch(r"ref(erence)?[_.]?\d+", field_key(name))]
    if numbered or field_key(chosen[0]) not in role.doubtful:
        return numbered
    is_text = isinstance(block.values(chosen[0])[0], str)

    def could_be_meant(value: Any) -> bool:
        if block.is_table and isinstance(value, str):
            return not NO_TEXT.fullmatch(value)
        is_numbers = isinstance(value, list) and all(isinstance(item, int | float | None) for item in value)
        return isinstance(value, str | list | dict) and bool(value) and not (is_numbers and is_text)

    rivals = role.rivals + "|text" * (role == REFERENCE and "audio_filepath" in block.names)  # As in NeMo's manifests.
    named_so = (name for name in others if re.fullmatch(rivals, _words(name)))
    return [name for name in named_so if any(map(could_be_meant, block.values(name)))]


def _last_resort(role: Role, names: list[str], is_alone: bool) -> list[str]:
    """`text` in NeMo's manifests or beside nothing but ids; or a record's only field, if its name allows that."""
    keys = {field_key(name): name for name in names if not is_id_field(name) and name != "answer_start"}
    if "text" in keys and role == REFERENCE and "audio_filepath" in names:
        return [keys["text"]]
    usual = {name for each in (PREDICTION, REFERENCE) for tier in each.tiers[:2] for name in tier}
    has_ids = any(is_id_field(name) and field_key(name) != PANDAS_INDEX for name in names)
    is_clear = is_alone and len(keys) == 1 and not keys.keys() & usual and ("text" in keys or not has_ids)
    return list(keys.values()) if is_clear else []


def failure_of(block: Block, at: int) -> str | None:
    """Why a record of OpenAI's batch output has no response, if it is one."""
    request = block.values("custom_id")[at]
    errors = (block.values(path)[at] for path in ("error", "response.body.error"))
    if request is MISSING or not (error := next((each for each in errors if each and each is not MISSING), None)):
        return None
    reason = str(error.get("message") or error if isinstance(error, dict) else error)[:200]
    return f"the request {show(request)} failed ({reason}). Run it again, or leave its row out on both sides."
