"""What a metric cannot see of a thought by itself: whether the prompt has opened it, and at which token it ends."""

import bisect
import functools
from collections.abc import Iterator
from typing import Any

from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.text.answers import CLOSING_TAGS, OPENING_TAGS, from_last_closing
from tgmetrics_gpu.text.vocabulary import Vocabulary

# The most tokens that an opening tag and the white space after it can take.
_TAG_TOKENS = 32
# The most in a known tag that begins with a special token; and how many ids are searched for one at a time.
_MARK_TOKENS, _WINDOW = 4, 64


def cuts_known_formats(reader: Reader) -> bool:
    """Whether a metric cuts thoughts at known tags such as `</think>`, and not at the user's `answer_after`."""
    return reader.answer_after is None and reader.needs_references


def opening_tag(prompt: str, markers: tuple[str, ...] = ()) -> str:
    """The tag with which a prompt ends, if that opens a thought or is one of `markers`, or else the empty string."""
    prompt = prompt.rstrip().removesuffix("<|message|>") if "<|channel|>" in prompt else prompt.rstrip()
    tags = OPENING_TAGS + markers
    return next(filter(prompt.endswith, tags)) if prompt.endswith(tags) else ""


def opening_ids(prompt: list[int], tokenizer: Any, markers: tuple[str, ...]) -> list[int]:
    """The tokens of a prompt's `opening_tag`."""
    if tokenizer is None or not opening_tag(decode(prompt[-_TAG_TOKENS:], tokenizer), markers):
        return []
    endings = (prompt[-length:] for length in range(1, _TAG_TOKENS + 1))
    return next(ending for ending in endings if opening_tag(decode(ending, tokenizer), markers))


def answer_start(ids: list[int], marker: str | int | None, tokenizer: Any) -> int:
    """How many tokens there are up to the end of the last marker, or by default of the last known closing tag."""
    if isinstance(marker, int):
        return len(ids) - ids[::-1].index(marker) if marker in ids else 0

    def tags_before(end: int) -> int:
        return sum(map(decode(ids[:end], tokenizer).count, CLOSING_TAGS if marker is None else [marker]))

    tags = tags_before(len(ids))
    return tags and bisect.bisect_left(range(len(ids)), tags, key=tags_before)


class SpecialTokens:
    """A tokenizer's special `ids`, of which `tags` are part of the marks of this `search`."""

    def __init__(self, vocabulary: Vocabulary, tokenizer: Any, marker: str | bool) -> None:
        self.search, tags = vocabulary.search_for(marker, True, False)
        self.ids, self.tags = set(vocabulary.tokenizer.special_ids()), set(tags)
        # Where it gives the same text, the Rust tokenizer spares transformers' look at each id, which takes longer.
        plain = vocabulary.tokenizer.fast if vocabulary.tokenizer.has_plain_decode else tokenizer
        self.decode = functools.partial(decode, tokenizer=plain)
        self.spelling = functools.cache(lambda id: self.decode([id]))

    def deciding_ids(self, ids: list[int], text: str) -> list[int]:
        """A part of `ids` with the same answer, or lack of one. It is found from the end, past any long thought.

        `text` is what the ids decode to without special tokens.
        """
        part = ids
        for at in self._tags_from_the_end(ids):
            tag = self.spelling(ids[at])
            if from_last_closing(tag, self.search) or from_last_closing(
                tag := self.decode(ids[at : at + _MARK_TOKENS]), self.search
            ):
                return ids[at:]
            if tag.startswith(OPENING_TAGS) and not self.search.needs_closing:
                part = ids[at : at + _MARK_TOKENS]
                break
        if answer := from_last_closing(text, self.search):  # The tag is ordinary text, of a byte or more a token.
            end = ids[-len(answer.encode(errors="replace")) - _TAG_TOKENS :]
            return end if self.ids.isdisjoint(end) or sum(map(self.ids.__contains__, end)) <= _TAG_TOKENS else ids
        return part

    def _tags_from_the_end(self, ids: list[int]) -> Iterator[int]:
        for stop in range(len(ids) if self.tags else 0, 0, -_WINDOW):
            if not self.tags.isdisjoint(ids[(start := max(stop - _WINDOW, 0)) : stop]):
                yield from (at for at in range(stop - 1, start - 1, -1) if ids[at] in self.tags)


def decode(ids: list[int], tokenizer: Any) -> str:
    """Decode with the special tokens, since a thought's tags are often special tokens."""
    return tokenizer.decode(ids, skip_special_tokens=False)
