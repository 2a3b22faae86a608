"""References that are not strings: numbers, and the objects in which data sets keep their answers."""

import decimal
from typing import Any

GOLD_KEYS = ("target", "text", "answer")
"""The keys under which an object keeps its references, as in verl and SQuAD."""


def gold_texts(value: Any) -> list[Any]:
    """The references in a value, with numbers as text. Other types are left for the caller to refuse."""
    golds = (gold for item in _items(value) for gold in _items(_unwrapped(item)))
    return [_as_text(gold) for gold in golds if gold is not None and gold == gold]  # pandas writes NaN for None.


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _unwrapped(item: Any) -> Any:
    """An object's references. If its keys disagree it is kept whole: beside `answer`, `text` may be the question."""
    if isinstance(item, dict) and item.keys() & GOLD_KEYS:
        first, *others = [item[key] for key in GOLD_KEYS if item.get(key) is not None] or [None]
        if all(other == first for other in others):
            return first
    return [item]


def _as_text(gold: Any) -> Any:
    if type(gold) not in (int, float, decimal.Decimal):
        return gold
    # pandas makes 42.0 of 42 in a column that has a gap or a fraction.
    return format(decimal.Decimal(str(gold)), "f").removesuffix(".0")
