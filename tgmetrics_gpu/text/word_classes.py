"""The four classes of words in a question (Nema and Khapra 2018), and how English words get theirs."""

import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu._checks import is_integer, show
from tgmetrics_gpu.kernels.constants import BY_RULE, CONTENT, DROPPED, ENTITY, FUNCTION, QUESTION, TAG, TAG_BITS
from tgmetrics_gpu.text.lexicon import Lexicon
from tgmetrics_gpu.text.words import word_ids

CLASSES = ("entity", "content", "question", "function")

QUESTION_WORDS = ("what", "which", "why", "who", "whom", "whose", "where", "when", "how")
# The classic English stop list of 127 words, without its question words.
_STOP_LIST = """
    a about above after again against all am an and any are as at be because been before being below between both but
    by can did do does doing don down during each few for from further had has have having he her here hers herself him
    himself his i if in into is it its itself just me more most my myself no nor not now of off on once only or other
    our ours ourselves out over own s same she should so some such t than that the their theirs them themselves then
    there these they this those through to too under until up very was we were while will with you your yours yourself
    yourselves
"""
STOP_WORDS = frozenset(_STOP_LIST.split())


class Trait(enum.IntFlag):
    PUNCTUATION = enum.auto()
    CAPITALISED = enum.auto()
    STOP = enum.auto()
    QUESTION = enum.auto()
    PLAIN_CASE = enum.auto()
    """All lower case, but perhaps for the first letter."""
    ASKS_FOR_KIND = enum.auto()
    LOWER_CASE = enum.auto()


def traits_of(word: str) -> int:
    lower = word.lower()
    facts = (
        not any(map(str.isalnum, word)),
        word[0].isupper(),
        lower in STOP_WORDS,
        lower in QUESTION_WORDS,
        word[1:] == lower[1:],
        lower in ("what", "which"),
        word == lower,
    )
    return sum(fact << bit for bit, fact in enumerate(facts))


def has(traits: Tensor, trait: Trait) -> Tensor:
    return traits & trait.value == trait.value


def classify(traits: Tensor, is_first: Tensor | bool) -> Tensor:
    """A word takes the first class that fits: question word, entity (capitalised, and not first), function, content."""
    classes = torch.full_like(traits, CONTENT).masked_fill_(has(traits, Trait.STOP), FUNCTION)
    classes.masked_fill_(has(traits, Trait.CAPITALISED) & (is_first == 0), ENTITY)
    classes.masked_fill_(has(traits, Trait.QUESTION), QUESTION)
    return classes.masked_fill_(has(traits, Trait.PUNCTUATION), DROPPED)


def _integers(values: list[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int64, device="cpu")


def _traits(words: list[str]) -> Tensor:
    return _integers(list(map(traits_of, words)))


def _by_rule(words: list[str]) -> Tensor:
    """For `ops.tag_words`: each word's lower-case id, its class as a first word, and its class elsewhere, in bits."""
    traits, lower_case = _traits(words), word_ids([word.lower() for word in words])
    return (lower_case << TAG_BITS | classify(traits, True) & TAG) << TAG_BITS | classify(traits, False) & TAG


TRAITS, ENGLISH_RULE = Lexicon(_traits), Lexicon(_by_rule)


def class_number(value: Any, word: str) -> int:
    if isinstance(value, str) and value in CLASSES:
        return CLASSES.index(value)
    if value is None or (is_integer(value) and DROPPED <= value <= FUNCTION):
        return BY_RULE if value is None else int(value)
    raise ValueError(
        f"`token_classes` must give one of {CLASSES}, its number, -1 or None, got {show(value)} for {word!r}."
    )


def check_all_listed(unlisted_rows: int) -> None:
    if unlisted_rows:
        raise ValueError(
            f"{unlisted_rows:,} rows had an id past the end of `token_classes`. It needs a class for every id."
        )


def _ask(tagger: Callable[[str], Any], words: list[str]) -> Tensor:
    """The class that `tagger` gives each word."""
    return _integers([class_number(tagger(word), word) for word in words])


def custom_classes(tagger: Mapping[str, Any] | Callable[[str], Any]) -> Lexicon:
    return Lexicon(functools.partial(_ask, dict(tagger).get if isinstance(tagger, Mapping) else tagger))
