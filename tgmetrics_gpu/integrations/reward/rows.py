"""Reading what TRL hands to a reward: completions, and the cells of a data set's column."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.files.gold import GOLD_KEYS
from tgmetrics_gpu.files.printed import parse_cell
from tgmetrics_gpu.inputs import Reader

# Where TRL puts a thought that it has parsed out of a message's content.
_THOUGHT_FIELDS = ("reasoning_content", "thinking")
# A longer list of integers is more likely to be token ids than answers.
_MOST_NUMBERS = 10
QUOTED_IN_BRACKETS = re.compile(r"""(?s)\[\s*["'].*["']\s*\]\s*""")


def with_label_names(rows: Any, column: str, cell: Any) -> Any:
    """A cell of a data set, with the name in place of each index of a `ClassLabel`. A negative index is None."""
    feature = (getattr(rows, "features", None) or {}).get(column) if hasattr(rows, "column_names") else None
    if (names := getattr(getattr(feature, "feature", feature), "names", None)) is None:
        return cell
    if isinstance(cell, list):
        return [with_label_names(rows, column, item) for item in cell]
    return (names[cell] if cell >= 0 else None) if _checks.is_integer(cell) else cell


def refuse_printed_list(where: str, cell: Any) -> None:
    """A string such as `["a", "b"]` may stand for several references, or be the one that the model is to write."""
    if isinstance(cell, str) and QUOTED_IN_BRACKETS.fullmatch(cell) and isinstance(parse_cell(cell), list):
        raise ScoreError(
            f"`{where}` is a string that prints a list, {_checks.show(cell)}. If it holds several references, make it "
            "a list, as `json.loads` does. If the model is to write this very text, pass it in a list of one string."
        )


def references(where: str, cell: Any, reader: Reader, in_dict: bool = False) -> list[Any] | None:
    """The references in one cell, each a string or a list of ids. Empty ones are left out. None if it has no value.

    Args:
        reader: The metric's reader, whose options say whether a list of integers holds token ids.
        in_dict: Whether `cell` is a field of a dict, where integers are always answers.
    """
    if isinstance(cell, str):
        return [str(cell)] if cell else []
    if isinstance(cell, numbers.Number):
        return None if cell != cell else _spellings(cell, reader)
    if hasattr(cell, "tolist"):
        return references(where, cell.tolist(), reader, in_dict)
    if cell is None:
        return None
    if isinstance(cell, Mapping) and "role" not in cell:
        return _from_dict(where, cell, reader)
    if not isinstance(cell, Mapping | list | tuple):
        raise TypeError(
            f"`{where}` must be a string, a number, a dict, messages, token ids, a list of those, or None, "
            f"got {_checks.show(cell)}."
        )
    if isinstance(cell, Mapping) or all(isinstance(item, Mapping) and "role" in item for item in cell):
        return [text] if (text := content(where, cell)) else []
    if not in_dict and all(map(_checks.is_integer, cell)) and _are_ids(where, cell, reader):
        return [cell]
    parts = [references(f"{where}[{i}]", item, reader, in_dict) for i, item in enumerate(cell)]
    return None if all(part is None for part in parts) else [found for part in parts for found in part or ()]


def _spellings(number: Any, reader: Reader) -> list[str]:
    """A number as text. A column with a gap turns 42 into 42.0, so short-answer metrics accept both spellings."""
    if isinstance(number, bool) and reader.takes_answers:
        return [str(number), "Yes" if number else "No"]
    if not isinstance(number, float | np.floating):
        return [str(number)]
    trims = "-0" if reader.takes_answers else "-"
    return list(dict.fromkeys(np.format_float_positional(number, trim=trim) for trim in trims))  # type: ignore[arg-type]


def _from_dict(where: str, cell: Mapping[str, Any], reader: Reader) -> list[Any] | None:
    names = [name for name in GOLD_KEYS if name in cell]
    if not names:
        raise TypeError(f"`{where}` must have 'target', 'text', 'answer' or a message's 'role', got {list(cell)}.")
    fields = [references(f"{where}[{name!r}]", cell[name], reader, in_dict=True) for name in names]
    found = [field for field in fields if field is not None]
    if any(field != found[0] for field in found):
        raise ScoreError(f"The fields {names} of `{where}` differ. Keep only the one that holds the reference.")
    return found[0] if found else None


def _are_ids(where: str, integers: Any, reader: Reader) -> bool:
    """Whether a list of integers is one reference's token ids, and not several numbers that are answers."""
    if reader.eos or reader.tokenizer is not None:
        return True
    if reader.pad or reader.needs_ids or type(reader.answer_after) is int or len(integers) > _MOST_NUMBERS:
        raise ScoreError(
            f"`{where}` holds integers. If they are token ids, give the metric `eos_id` or `tokenizer`, or else a "
            "completion's EOS would count as a word. If they are answers, write them as strings."
        )
    return False


def content(where: str, value: Any) -> str:
    """The string itself, or a conversation's last assistant message. Tool calls and their results are ignored."""
    if isinstance(value, str):
        return value
    found = _last_answer(where, value).get("content")
    if isinstance(found, list | tuple) and all(isinstance(part, Mapping) for part in found):
        return "".join(part["text"] for part in found if part.get("type") == "text")
    if not isinstance(found, str | None):
        raise TypeError(f"The content of `{where}` must be a string or a list of parts, got {_checks.show(found)}.")
    return found or ""


def plain_texts(values: Any) -> list[str] | None:
    """The `content` of each, if all are strings, or lone messages of the assistant that hold nothing else."""
    if (kinds := set(map(type, values))) == {list}:
        lone = (value[0] for value in values if len(value) == 1 and type(value[0]) is dict)
        texts = [message.get("content") for message in lone if len(message) == 2 and message.get("role") == "assistant"]
        return texts if len(texts) == len(values) and set(map(type, texts)) == {str} else None  # type: ignore[return-value]
    return list(values) if kinds == {str} else None


def separate_thought(where: str, value: Any) -> str | None:
    """A completion's thought, if it has a field of its own, so that the content is the answer alone."""
    message = {} if isinstance(value, str) else _last_answer(where, value)
    return next((message[field] for field in _THOUGHT_FIELDS if message.get(field) is not None), None)


def _last_answer(where: str, value: Any) -> Mapping[str, Any]:
    messages = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(message, Mapping) and "role" in message for message in messages):
        raise TypeError(f"`{where}` must be a string, or messages with a role and content, got {_checks.show(value)}.")
    answers = [message for message in messages if message["role"] == "assistant"]
    if messages and not answers:
        raise ValueError(f"`{where}` must have a message whose role is 'assistant', got {_checks.show(value)}.")
    return answers[-1] if answers else {}
