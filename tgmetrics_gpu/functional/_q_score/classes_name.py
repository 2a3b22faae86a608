"""The name by which a signature tells one dict or function of word classes from another."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from tgmetrics_gpu.text.word_classes import BY_RULE, class_number

_SAMPLE = ("Who", "what", "is", "the", "of", "Paris", "NASA", "directed", "river", "1997", "?")


def _class_from(tagger: Callable[[str], Any], word: str) -> int:
    try:
        return class_number(tagger(word), word)
    except Exception:  # A user's function need not know words that are not in the user's texts.
        return BY_RULE


def _words_in(constants: Any) -> set[str]:
    """The strings among a function's constants, which may be nested."""
    if isinstance(constants, tuple | frozenset):
        return set().union(*map(_words_in, constants))
    return {constants} if isinstance(constants, str) else set()


def custom_classes_name(classes: Mapping[str, Any] | Callable[[str], Any]) -> str:
    """A dict is known by all its entries. A function is known by its name, and by the classes that it gives to a few
    common words and to those in its own code.
    """
    if isinstance(owner := getattr(classes, "__self__", None), Mapping):  # Such as `classes.get`.
        label, tagger, words = "custom", classes, {word for word in owner if isinstance(word, str)}
    elif isinstance(classes, Mapping):
        label, tagger, words = "custom", classes.get, {word for word in classes if isinstance(word, str)}
    else:
        function = classes.func if isinstance(classes, functools.partial) else classes
        label, tagger = f"{getattr(function, '__name__', type(function).__name__)}()", classes
        constants = getattr(getattr(function, "__code__", None), "co_consts", ())
        words = {*_SAMPLE, *(word for word in _words_in(constants) if word.split() == [word])}
    numbers = [(str(word), _class_from(tagger, word)) for word in sorted(words)]  # type: ignore[arg-type]
    listed = [(word, number) for word, number in numbers if number != BY_RULE]
    return f"{label}[{hashlib.sha256(ascii(listed).encode()).hexdigest()[:8]}]"
