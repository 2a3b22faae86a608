"""Telling a reasoning model's answer from its thought."""

import functools
import itertools
import re
from collections.abc import Iterable

from tgmetrics_gpu.kernels.constants import ANY_LETTER, BEGINS_PROMPT, CLOSES, ERASES, MAX_TEXT_BYTES, OPENS
from tgmetrics_gpu.ops.words.search import Mark, Search, search_of
from tgmetrics_gpu.text.texts import cut

# Each format's tag that opens a thought, and then those after which the answer begins.
_FORMATS = (
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "thought", "reasoning", "seed:think")),
    ("[THINK]", "[/THINK]"),  # Mistral
    ("\u25c1think\u25b7", "\u25c1/think\u25b7"),  # Kimi
    ("<|begin_of_thought|>", "<|end_of_thought|>", "<|begin_of_solution|>"),  # OpenThoughts
    ("<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>"),  # Cohere
    ("<|channel>thought", "<channel|>"),  # Gemma 4
    ("<|content_thinking|>", "<|message_model|>", "<|content_text|>"),  # Inkling
    ("<|channel|>analysis", "<|start|>assistant", "<|channel|>final"),  # gpt-oss
    # Muse writes `to=self` and `to=user`. A tag that begins with a rare character is quicker to look for.
    ("=self<|message|>", "=user<|message|>"),
)
# What these formats put around the answer.
_WRAPPERS = ("<|end_of_solution|>", "<|END_RESPONSE|>", "<|end_message|>", "<|message|>", "<|return|>")
OPENING_TAGS = tuple(tags[0] for tags in _FORMATS)
CLOSING_TAGS = tuple(tag for tags in _FORMATS for tag in tags[1:])
TAGS = (*OPENING_TAGS, *CLOSING_TAGS)

_LONG_TEXT, _BEGINNING = 512, 16

_THOUGHT_MARKS = (
    *(Mark(OPENS, tag.encode()) for tag in OPENING_TAGS),
    *(Mark(CLOSES, tag.encode()) for tag in CLOSING_TAGS),
    *(Mark(ERASES, tag.encode()) for tag in _WRAPPERS),
    # What is left of gpt-oss's and Muse's tags when their special tokens are skipped. The thought follows `analysis`
    # without a space, unlike in a sentence that begins with that word.
    Mark(OPENS, b"analysis" + bytes([ANY_LETTER]), at_start=True),
    Mark(CLOSES, b"assistantfinal", prefix=b"analysis"),
    *(Mark(OPENS, start, at_start=True) for start in (b" to=self", b"to=self")),
    *(Mark(CLOSES, b"assistant to=user", prefix=start) for start in (b" to=self", b"to=self")),
)


def search_for(marker: str | bool, is_prediction: bool, prompts: Iterable[str] = ()) -> Search:
    """What cuts one side's texts down to their answers.

    Args:
        marker: The text that the answer follows; True for the known formats of a thought; or False for no cut.
        is_prediction: A prediction without a named marker has no answer, whereas a reference stays whole.
        prompts: How a prompt can begin. A text that begins so is flagged.
    """
    is_named = isinstance(marker, str)
    marks = (Mark(CLOSES, marker.encode()),) if isinstance(marker, str) else _THOUGHT_MARKS if marker else ()
    starts = (Mark(BEGINS_PROMPT, prompt.encode(), at_start=True) for prompt in prompts)
    return search_of((*marks, *starts), is_named and is_prediction)


@functools.cache
def _up_to_closing(search: Search) -> list[re.Pattern[str]]:
    """An expression for the closing marks of each first character, with which `re` runs backwards at speed."""
    closing = sorted(mark.text.decode() for mark in search.marks if mark.role == CLOSES and not mark.prefix)
    groups = itertools.groupby(closing, lambda text: text[0])
    rests = {first: "|".join(re.escape(text[1:]) for text in texts) for first, texts in groups}
    return [re.compile(f"(?s).*{re.escape(first)}(?={rest})") for first, rest in rests.items()]


def from_last_closing(text: str, search: Search) -> str:
    """The text from a closing mark on, which is found from the end. Empty if it has none."""
    for pattern in _up_to_closing(search):
        if found := pattern.match(text):
            return text[found.end() - 1 :]
    return ""


def answers_in(strings: list[str], search: Search) -> tuple[list[str], list[int]]:
    """`texts.cut`, which reads no more of a long thought than its beginning. That can matter to some marks."""
    tails = (_LONG_TEXT < len(text) <= MAX_TEXT_BYTES // 4 and from_last_closing(text, search) for text in strings)
    kept = [
        text[: min(_BEGINNING, len(text) - len(tail))] + tail if tail else text
        for text, tail in zip(strings, tails, strict=True)
    ]
    return cut(kept, search)


def _spells_part_of(token: bytes, mark: Mark) -> bool:
    """A special token of one character, such as ESM's `|`, is in a known tag only by chance."""
    return token in mark.text and (len(token) > 1 or mark not in _THOUGHT_MARKS)


def with_special_tokens(search: Search, special_tokens: dict[int, str]) -> tuple[Search, tuple[int, ...]]:
    """The search for decoded ids, and which of these special tokens must be decoded so that its marks are found.

    The search erases them again where they are not part of a mark.
    """
    sought = [mark for mark in search.marks if mark.role != ERASES]
    kept = {id: token.encode() for id, token in sorted(special_tokens.items())}
    kept = {id: token for id, token in kept.items() if any(_spells_part_of(token, mark) for mark in sought)}
    cut_anyway = {mark.text for mark in search.marks if mark.role != BEGINS_PROMPT}
    erased = (Mark(ERASES, token) for token in kept.values() if token not in cut_anyway)
    return search_of((*search.marks, *erased), search.needs_closing), tuple(kept)
