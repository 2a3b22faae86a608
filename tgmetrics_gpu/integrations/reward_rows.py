"""Reading what TRL hands to a reward: completions, and the cells of a data set's column."""

from collections.abc import Mapping
from typing import Any

from tgmetrics_gpu import _checks

# Where TRL puts a thought that it has parsed out of a message's content.
_THOUGHT_FIELDS = ("reasoning_content", "thinking")


def references(where: str, cell: Any, is_squad: bool) -> list[Any] | None:
    """The references in one cell, each a string or a list of ids. Empty ones are left out. None if it has no value.

    Args:
        is_squad: Whether every dict with a `text` holds answers, and not only one with an `answer_start` too.
    """
    if type(cell) is str:
        return [cell] if cell else []
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if cell is None or (isinstance(cell, float) and cell != cell):
        return None

    def is_answers(item: Any) -> bool:
        return isinstance(item, Mapping) and "text" in item and (is_squad or "answer_start" in item)

    if is_answers(cell):
        return references(f"{where}['text']", cell["text"], is_squad)
    several = isinstance(cell, list | tuple)
    if several and all(map(_checks.is_integer, cell)):
        return [cell] if cell else []
    if several and not all(isinstance(item, Mapping) and not is_answers(item) for item in cell):
        parts = [references(f"{where}[{i}]", item, is_squad) for i, item in enumerate(cell)]
        return None if all(part is None for part in parts) else [found for part in parts for found in part or ()]
    if not (several or isinstance(cell, str | Mapping)):
        raise TypeError(
            f"`{where}` must be a string, messages, token ids, a list of those, or None, got {_checks.show(cell)}."
        )
    return [text] if (text := content(where, cell)) else []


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


def has_separate_thought(where: str, value: Any) -> bool:
    """Whether a completion's thought has a field of its own, so that its content is the answer alone."""
    return not isinstance(value, str) and any(
        _last_answer(where, value).get(field) is not None for field in _THOUGHT_FIELDS
    )


def _last_answer(where: str, value: Any) -> Mapping[str, Any]:
    messages = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(message, Mapping) and "role" in message for message in messages):
        raise TypeError(f"`{where}` must be a string, or messages with a role and content, got {_checks.show(value)}.")
    answers = [message for message in messages if message["role"] == "assistant"]
    if messages and not answers:
        raise ValueError(f"`{where}` must have a message whose role is 'assistant', got {_checks.show(value)}.")
    return answers[-1] if answers else {}
