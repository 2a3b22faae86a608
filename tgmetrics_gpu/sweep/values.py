"""Turning the value of a field into a row to score, an id or a label."""

import re
from typing import Any

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, Role, has, lookup
from tgmetrics_gpu.files.gold import gold_texts

TEXT, ID_LISTS, ID_TENSOR, NUMBERS = "text", "lists of ids", "a tensor of ids", "log-probabilities"
# Trainers pad with this, and no token has exactly this log-probability.
_PADDING = -100


def as_label(value: Any, is_table: bool) -> Any:
    """Normalize an id or a label, so that 7 equals the 7.0 that pandas may make of it."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if is_table and isinstance(value, str):
        whole = re.fullmatch(r"(0|-?[1-9][0-9]{0,17})(\.0)?", value := value.strip())
        return int(whole[1]) if whole else value
    return value


def _is_ids(value: Any) -> bool:
    return type(value) is list and set(map(type, value)) <= {int}


def _is_text(value: Any) -> bool:
    return type(value) is str or _is_ids(value)


def as_row(value: Any, role: Role) -> Any:
    """A prediction as a string or a list of ids; references or log-probabilities as a list. Raises ValueError."""
    if role == PREDICTION:
        return _as_prediction(value)
    return _as_log_probs(value) if role == LOG_PROBS else _as_references(value)


def _path_hint(value: Any) -> str:
    if isinstance(value, dict) and list(value)[:2] == ["0", "1"]:
        return ' Save a data frame with `orient="records"`.'
    inner = value[0] if type(value) is list and value else value
    if isinstance(inner, dict) or (inner is not value and _is_text(inner)):
        return " A dotted path, such as `a.0.b`, goes into lists and objects."
    return ""


def _as_prediction(value: Any) -> Any:
    if _is_text(value):
        return value
    if type(value) is list and len(value) == 1 and _is_text(value[0]):
        return value[0]
    hint = ' For a missing one, write "".' if value is None or value != value else _path_hint(value)
    raise ValueError(f"the prediction must be a string or a list of token ids, got {show(value)}.{hint}")


def _as_references(value: Any) -> list[Any]:
    texts = [value] if value and _is_ids(value) else gold_texts(value)
    if all(map(_is_text, texts)):
        return texts
    raise ValueError(
        "the references must be a string, a number, a list of token ids, an object with one of `target`, `text` and "
        f"`answer`, or a list of those, got {show(value)}.{_path_hint(value)}"
    )


def _as_log_probs(value: Any) -> list[Any]:
    if isinstance(value, dict):  # As OpenAI's API gives them.
        value = value.get("content", value.get("token_logprobs", value))
    if type(value) is list and all(type(entry) in (float, int, dict, type(None)) for entry in value):
        return [None if entry == _PADDING else entry for entry in value] if _PADDING in value else value
    raise ValueError(f"the log-probabilities must be a list with a number for each token, got {show(value)}.")


def of_chosen_tokens(entries: list[Any], record: Any, field: str, is_table: bool) -> list[Any]:
    """vLLM saves the top tokens of each position by id. Keep the generated one, from the record's `token_ids`."""
    ids_field = re.sub(r"log_?probs$", "token_ids", field)
    if not any(type(entry) is dict for entry in entries) or ids_field == field or not has(record, ids_field, is_table):
        return entries
    ids = lookup(record, ids_field, is_table)
    if not _is_ids(ids):
        return entries
    if len(ids) != len(entries):
        raise ValueError(f"`{field}` has {len(entries)} tokens, but `{ids_field}` has {len(ids)}.")
    for place, (id, entry) in enumerate(zip(ids, entries, strict=True)):
        if type(entry) is dict and entry and not entry.keys() & {"logprob", id, str(id)}:
            raise ValueError(f"`{field}` lacks the token {id} at place {place}, which `{ids_field}` has there.")
    return [
        entry.get(id, entry.get(str(id), entry)) if type(entry) is dict else entry
        for id, entry in zip(ids, entries, strict=True)
    ]
