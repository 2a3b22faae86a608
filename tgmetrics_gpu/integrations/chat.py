"""Finding the assistant's turns among a conversation's token ids.

Packing discards a data set's messages, and other sets are tokenized before the trainer sees them. So the turns are
found by the tokens that the chat template writes around them.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tgmetrics_gpu.text.answers import CLOSING_TAGS, TAGS

_QUESTION, _ANSWER = "Which", "Whatever"


class ChatFormat(NamedTuple):
    """What a chat template writes around the last answer. The first three fields start at the same token."""

    marker: list[int]
    """What opens every turn of the assistant, such as `<|im_start|>assistant`."""
    generation_prompt: list[int]
    """What the model is given to answer after. It may open a thought."""
    header: list[int]
    """What stands before an answer that is written out. It may hold an empty thought."""
    header_length: int
    """The header's tokens without any white space at its end, which may merge with the answer."""
    footer: list[int]
    end_of_turn: int | None
    """The footer's first token other than white space, if that is an added token, such as `<|im_end|>`."""
    opens_every_turn: bool
    """Whether the marker's first token opens the user's turns too, as `<|im_start|>` does."""
    header_skips_thought: bool
    """Whether the header closes a thought, or the like, which the generation prompt leaves to the model."""

    def turns(self, ids: list[int], end_ids: frozenset[int]) -> Iterator[tuple[int, int]]:
        """For each turn of the assistant, from the last: where its marker starts, and where its answer does.

        gpt-oss writes a thought and its answer as two messages, with no stop token between. The two are one turn.
        """
        first, size = self.marker[0], len(self.marker)
        markers = [at for at, token in enumerate(ids) if token == first and ids[at : at + size] == self.marker]
        breaks = end_ids | {first}
        while markers:
            at = markers.pop()
            if self.opens_every_turn and markers and breaks.isdisjoint(ids[markers[-1] + size : at]):
                continue
            written = _shared(ids[at : at + len(self.header)], self.header)
            prompted = _shared(ids[at : at + len(self.generation_prompt)], self.generation_prompt)
            yield at, at + max(prompted, written if written >= self.header_length else 0)


def chat_format(tokenizer: Any, template: str | None = None) -> ChatFormat | None:
    """Find the format by rendering a short conversation. None without a template that marks the assistant's turns."""
    if not (template or getattr(tokenizer, "chat_template", None)):
        return None
    from jinja2 import TemplateError

    tokenizer = copy.deepcopy(tokenizer)  # Encoding resets a fast tokenizer's truncation and padding.
    question, answer = {"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _ANSWER}
    try:
        asked, prompted, answered = (
            tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False, add_generation_prompt=add)
            for messages, add in (([question], False), ([question], True), ([question, answer], False))
        )
    except (TemplateError, TypeError):  # The template does not take plain text messages.
        return None
    if _ANSWER not in answered or not all(_QUESTION in text for text in (asked, prompted, answered)):
        return None

    # From here on, each text is what follows the question.
    opened, _, footer_text = answered.rpartition(_ANSWER)
    before, _, opened = opened.rpartition(_QUESTION)
    asked, prompted = (text.rpartition(_QUESTION)[2] for text in (asked, prompted))

    def ids_after_question(text: str) -> list[int]:
        """Encoded in context, since the first token of a text differs under SentencePiece."""
        start, whole = (tokenizer.encode(before + _QUESTION + end, add_special_tokens=False) for end in ("", text))
        return whole[_shared(start, whole) :]

    def is_blank(token: int) -> bool:
        return not tokenizer.decode([token]).strip()

    with_answer = ids_after_question(opened + _ANSWER)
    length = _shared(ids_after_question(opened), with_answer)
    header = with_answer[:length] + list(itertools.takewhile(is_blank, with_answer[length:]))
    prompt = header if prompted == asked else ids_after_question(prompted)
    # What closes the question is no part of the marker, since a tool's result is closed in another way; unless nothing
    # else opens the answer, as with `[/INST]`. Nor is white space at its ends, which merges with the text beside it.
    shared = range(_shared(header, prompt))
    closed = _shared(ids_after_question(asked), header)
    visible = [at for at in shared if not is_blank(header[at])]
    visible = [at for at in visible if at >= closed] or visible
    if not visible:
        return None
    # The marker also stops before a thought's tag, which only some turns have.
    first = visible[0]
    before_tag = itertools.takewhile(lambda at: not tokenizer.decode(header[at:]).startswith(TAGS), visible[1:])
    last = max(before_tag, default=first)
    ended = ids_after_question(opened + _ANSWER + footer_text)
    footer = ended[_shared(ended, with_answer) :]
    end = next((token for token in footer if not is_blank(token)), None)
    end = end if end in tokenizer.added_tokens_decoder else None
    header_length = max(at for at, token in enumerate(header) if not is_blank(token)) + 1 - first
    marker = header[first : last + 1]
    opens_every_turn = marker[0] in tokenizer.added_tokens_decoder and tokenizer.decode(marker[:1]) in before
    beyond_prompt = tokenizer.decode(header[len(shared) :])
    skips_thought = any(tag in beyond_prompt for tag in CLOSING_TAGS)
    return ChatFormat(
        marker, prompt[first:], header[first:], header_length, footer, end, opens_every_turn, skips_thought
    )


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the common prefix."""
    shorter = min(len(first), len(second))
    return next((at for at in range(shorter) if first[at] != second[at]), shorter)
