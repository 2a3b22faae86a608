"""Decoding a completion whose text has lost the special tokens that show where its answer is."""

import functools
from collections.abc import Iterator
from typing import Any

from tgmetrics_gpu.text.answers import OPENING_TAGS, from_last_closing
from tgmetrics_gpu.text.vocabulary import Vocabulary

# The most tokens in a known tag that begins with a special one.
_MARK_TOKENS = 4
# How many ids are searched for a tag at a time; and how many special tokens an answer may hold and still be found soon.
_WINDOW, _SPARE_TOKENS = 64, 32


class SpecialTokens:
    """A tokenizer's special `ids`, of which `tags` are part of the marks of this `search`."""

    def __init__(self, vocabulary: Vocabulary, tokenizer: Any, marker: str | bool) -> None:
        self.search, tags = vocabulary.search_for(marker, True, False)
        self.ids, self.tags = set(vocabulary.tokenizer.special_ids()), set(tags)
        # Where it gives the same text, the Rust tokenizer spares transformers' look at each id, which takes longer.
        plain = vocabulary.tokenizer.fast if vocabulary.tokenizer.has_plain_decode else tokenizer
        self.decode = functools.partial(plain.decode, skip_special_tokens=False)
        self.spelling = functools.cache(lambda id: self.decode([id]))

    def with_tags(self, ids: list[int], text: str, spelled: str, needs_tags: bool) -> str | None:
        """Decode the answer's ids, keeping the special tokens that are tags or stand in `spelled`.

        None if `text`, which is what the ids decode to without special tokens, will do.
        """
        found = self.ids.intersection(ids := self._deciding_ids(ids, text))
        tags, sought = found & self.tags, {id for id in found if spelled and self.spelling(id) in spelled}
        if not (sought or (tags and needs_tags)):
            return None
        dropped = found - tags - sought
        return self.decode([id for id in ids if id not in dropped] if dropped else ids)

    def _deciding_ids(self, ids: list[int], text: str) -> list[int]:
        """A part of `ids` with the same answer, or lack of one. It is found from the end, past any long thought."""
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
            end = ids[-len(answer.encode(errors="replace")) - _SPARE_TOKENS :]
            return end if self.ids.isdisjoint(end) or sum(map(self.ids.__contains__, end)) <= _SPARE_TOKENS else ids
        return part

    def _tags_from_the_end(self, ids: list[int]) -> Iterator[int]:
        for stop in range(len(ids) if self.tags else 0, 0, -_WINDOW):
            if not self.tags.isdisjoint(ids[(start := max(stop - _WINDOW, 0)) : stop]):
                yield from (at for at in range(stop - 1, start - 1, -1) if ids[at] in self.tags)
