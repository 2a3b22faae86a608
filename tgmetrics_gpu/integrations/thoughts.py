"""What a metric cannot see of a thought by itself: whether the prompt has opened it, and at which token it ends."""

import bisect
from typing import Any

from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.text.answers import CLOSING_TAGS, OPENING_TAGS


def cuts_known_formats(reader: Reader) -> bool:
    """Whether a metric cuts thoughts at known tags such as `</think>`, and not at the user's `answer_after`."""
    return reader.answer_after is None and reader.needs_references


def opening_tag(prompt: str, markers: tuple[str, ...] = ()) -> str:
    """The tag with which a prompt ends, if that opens a thought or is one of `markers`, or else the empty string."""
    prompt = prompt.rstrip().removesuffix("<|message|>") if "<|channel|>" in prompt else prompt.rstrip()
    tags = OPENING_TAGS + markers
    return next(filter(prompt.endswith, tags)) if prompt.endswith(tags) else ""


def answer_start(ids: list[int], marker: str | int | None, tokenizer: Any) -> int:
    """How many tokens there are up to the end of the last marker, or by default of the last known closing tag."""
    if isinstance(marker, int):
        return len(ids) - ids[::-1].index(marker) if marker in ids else 0

    def tags_before(end: int) -> int:
        return sum(map(decode(ids[:end], tokenizer).count, CLOSING_TAGS if marker is None else [marker]))

    tags = tags_before(len(ids))
    return tags and bisect.bisect_left(range(len(ids)), tags, key=tags_before)


def decode(ids: list[int], tokenizer: Any) -> str:
    """Decode with the special tokens, since a thought's tags are often special tokens."""
    return tokenizer.decode(ids, skip_special_tokens=False)
