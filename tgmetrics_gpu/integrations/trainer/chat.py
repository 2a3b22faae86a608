"""Finding the assistant's turns among a conversation's token ids.

Packing discards a data set's messages, and other sets are tokenized before the trainer sees them. So the turns are
found by the tokens that the chat template writes around them.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tgmetrics_gpu.text.answers import CLOSING_TAGS, OPENING_TAGS, TAGS, search_for
from tgmetrics_gpu.text.texts import cut

_QUESTION, _ANSWER = "Which", "Whatever"
_CALL_ID = "abcdefghi"  # Mistral's templates need nine characters.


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
    """The footer's token that ends the turn, if that is an added token, such as `<|im_end|>`."""
    header_skips_thought: bool
    """Whether the header closes a thought, or the like, which the generation prompt leaves to the model."""
    question_marker: str
    """The text that opens every turn of the user, without white space."""
    closing: list[int]
    """What ends a conversation after the question, or after the tool's result."""
    asking: list[int]
    """What stands in its place when the generation prompt is added."""

    def turns(self, ids: list[int], tokenizer: Any) -> Iterator[tuple[int, int]]:
        """For each turn of the assistant, from the last: where its marker starts, and where its answer does.

        gpt-oss and others write a thought and its answer as two messages. The two are one turn.
        """
        first, size = self.marker[0], len(self.marker)
        markers = [at for at, token in enumerate(ids) if token == first and ids[at : at + size] == self.marker]
        while markers:
            at = markers.pop()
            before = tokenizer.decode(ids[markers[-1] + size : at]).removeprefix(" to") if markers else ""
            if before.startswith(OPENING_TAGS) and not any(tag in before for tag in CLOSING_TAGS):
                continue
            written = _shared(ids[at : at + len(self.header)], self.header)
            prompted = _shared(ids[at : at + len(self.generation_prompt)], self.generation_prompt)
            yield at, at + max(prompted, written if written >= self.header_length else 0)


def chat_formats(tokenizer: Any, template: str, options: dict[str, Any]) -> list[ChatFormat]:
    """The format of an answer to the user; and to a tool's result, if the template writes that in another way.

    Templates differ in whether they take a message's content as parts, and a call's arguments as JSON.
    """
    question = {"role": "user", "content": _QUESTION}
    result = {"role": "tool", "name": "f", "tool_call_id": _CALL_ID, "content": _QUESTION}
    conversations: list[list[dict[str, Any]]] = [[question, {"role": "assistant", "content": "Yes"}, question]]
    for arguments in ({"a": "b"}, '{"a": "b"}'):
        call = {"type": "function", "id": _CALL_ID, "function": {"name": "f", "arguments": arguments}}
        calling = {"role": "assistant", "content": "", "tool_calls": [call]}
        conversations.append([{"role": "user", "content": "Hi"}, calling, result])
    formats: dict[str, ChatFormat] = {}
    for messages in ([*each, {"role": "assistant", "content": _ANSWER}] for each in conversations):
        as_parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]
        if found := _format(tokenizer, template, options, messages) or _format(tokenizer, template, options, as_parts):
            formats.setdefault(str((found.marker, found.closing)), found)
    return list(formats.values())


def _format(tokenizer: Any, template: str, options: dict[str, Any], messages: list[Any]) -> ChatFormat | None:
    """Find the format by rendering a short conversation. None if the template does not mark its last answer."""
    from jinja2 import TemplateError

    options = {"chat_template": template, **options, "tokenize": False}
    try:
        asked, prompted, answered = (
            tokenizer.apply_chat_template(some, add_generation_prompt=add, **options)
            for some, add in ((messages[:-1], False), (messages[:-1], True), (messages, False))
        )
    except (TemplateError, TypeError):  # The template does not take such messages.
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
    closing = ids_after_question(asked)
    closed = _shared(closing, header)
    visible = [at for at in shared if not is_blank(header[at])]
    opening = before.partition(_QUESTION)[0]
    added = tokenizer.added_tokens_decoder.get(header[visible[-1]]) if visible else None
    is_enough = added is not None and str(added) not in opening
    visible = [at for at in visible if at >= closed] or visible[-1 if is_enough else 0 :]
    if not visible:
        return None
    # The marker also stops before a thought's tag, which only some turns have.
    first = visible[0]
    before_tag = itertools.takewhile(lambda at: not tokenizer.decode(header[at:]).startswith(TAGS), visible[1:])
    last = max(before_tag, default=first)
    ended = ids_after_question(opened + _ANSWER + footer_text)
    footer = ended[_shared(ended, with_answer) :]
    # A tag that closes the answer's text may close a thought too, so a token after it ends the turn.
    ends = [token for token in footer if not is_blank(token)]
    unerased = [token for token in ends if any(cut([tokenizer.decode([token])], search_for(True, False))[0])]
    end = next(iter(unerased + ends), None)
    end = end if end in tokenizer.added_tokens_decoder else None
    header_length = max(at for at, token in enumerate(header) if not is_blank(token)) + 1 - first
    marker = header[first : last + 1]
    beyond_prompt = tokenizer.decode(header[len(shared) :])
    skips_thought = any(tag in beyond_prompt for tag in CLOSING_TAGS)
    question_marker = "".join(before[len(before) - _shared(opening[::-1], before[::-1]) :].split())
    return ChatFormat(
        marker,
        prompt[first:],
        header[first:],
        header_length,
        footer,
        end,
        skips_thought,
        question_marker,
        closing,
        prompt,
    )


def _shared(first: Sequence[Any], second: Sequence[Any]) -> int:
    """The length of the common prefix."""
    shorter = min(len(first), len(second))
    return next((at for at in range(shorter) if first[at] != second[at]), shorter)
