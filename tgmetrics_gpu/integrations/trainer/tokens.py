"""Decoding a trainer's ids for people and for metrics of strings."""

import copy
import functools
import itertools
from typing import Any

from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.integrations import thoughts
from tgmetrics_gpu.integrations.trainer import models
from tgmetrics_gpu.text.answers import OPENING_TAGS

# The most tokens that an opening tag and the white space after it can take.
_TAG_TOKENS = 32


class Tokens:
    """`readers` are those of this library's text metrics."""

    def __init__(self, readers: list[Reader], trainer: Any) -> None:
        # An encoder-decoder may write with another tokenizer than it reads, which only the metrics have.
        found = [each.tokenizer for each in readers]
        found.insert(0 if models.is_causal_lm(trainer.model) else len(found), models.tokenizer_of(trainer))
        self.tokenizer: Any = next((each for each in found if each is not None), None)
        self.markers = tuple(each.answer_after for each in readers if isinstance(each.answer_after, str))
        self.has_marker = bool(self.markers) or any(type(each.answer_after) is int for each in readers)
        self.blank = next((each.blank[0] for each in readers if each.blank), None)

    @functools.cached_property
    def reader(self) -> Reader:
        """A reader with the default settings."""
        return Reader({"tokenizer": self.tokenizer} | ({} if self.blank is None else {"ctc_blank_id": self.blank}))  # type: ignore[arg-type]

    @functools.cached_property
    def encoder(self) -> Any:
        return copy.deepcopy(self.tokenizer)  # Encoding resets a fast tokenizer's truncation and padding.

    def opening(self, prompt: list[int]) -> list[int]:
        """The prompt's last tokens, if they open a thought or are a metric's `answer_after`."""

        def opens(length: int) -> bool:
            return bool(thoughts.opening_tag(thoughts.decode(prompt[-length:], self.tokenizer), self.markers))

        if self.tokenizer is None or not opens(_TAG_TOKENS):
            return []
        return prompt[-next(filter(opens, itertools.count(1))) :]

    def think(self, prompt: list[int]) -> bool:
        """Whether a thought is to be expected after this prompt."""
        return self.has_marker or bool(self.opening(prompt))

    def open_thought(self, written: list[int]) -> bool:
        """Whether the model has opened a thought by itself."""
        (text,) = self.decode([written])
        return any(tag in text for tag in OPENING_TAGS)

    def longest(self, lengths: list[int], references: dict[int, Any] | None) -> int:
        """The greatest of these lengths, and of the references' in tokens."""
        texts = (text for row in (references or {}).values() for text in row or ())
        return max([0, *lengths, *(len(self.encoder.encode(text)) for text in texts)])

    def decode(self, rows: list[list[int]], are_predictions: bool = False) -> list[Any]:
        """Each row's text, without special tokens other than a thought's tags. Without a tokenizer, its ids."""
        if rows and are_predictions and (blank := self.reader.blank):
            rows = [[id for id, _ in itertools.groupby(row) if id not in blank] for row in rows]
        if not rows or (vocabulary := self.reader.vocabulary()) is None:
            return rows
        decoder = vocabulary.tokenizer
        markers: list[str | bool] = [True, *self.markers]
        tags = {id for marker in markers for id in vocabulary.search_for(marker, True, False)[1]}
        dropped, size = set(decoder.special_ids()) - tags, None if decoder.fast else len(self.tokenizer)

        def text(row: list[int]) -> str:
            known = [id for id in row if id >= 0 and (size is None or id < size)]
            if tags.isdisjoint(known):
                return decoder.decode(known)
            return thoughts.decode([id for id in known if id not in dropped], self.tokenizer)

        return list(map(text, rows))
