"""Turning what TRL hands to a reward into the predictions for its metric."""

from typing import Any, NamedTuple

from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.inputs.extraction import Extractor
from tgmetrics_gpu.integrations import thoughts
from tgmetrics_gpu.integrations.reward import rows
from tgmetrics_gpu.ops.words.search import NO_SEARCH
from tgmetrics_gpu.text.answers import CLOSING_TAGS, OPENING_TAGS, answers_in
from tgmetrics_gpu.text.special_tokens import SpecialTokens


class Completion(NamedTuple):
    where: str
    value: Any
    """A string, or messages. Its text lacks the special tokens."""
    ids: Any
    """The completion's token ids, or None if TRL gave none."""
    prompt: Any

    @property
    def has_several_messages(self) -> bool:
        return isinstance(self.value, list | tuple) and len(self.value) > 1


class CompletionReader:
    """Reads one batch, for a metric with this `reader`. `trainer` is the one that calls the reward, or None."""

    def __init__(self, reader: Reader, extractor: Extractor | None, trainer: Any) -> None:
        self.reader, self.extractor = reader, extractor
        self.marker = reader.answer_after if isinstance(reader.answer_after, str) else ""
        self.cuts_known = thoughts.cuts_known_formats(reader) and not (extractor and extractor.looks_at_thoughts)
        cuts = self.marker or self.cuts_known
        self.search, self.search_of_references = (
            reader.search(side) if cuts else NO_SEARCH for side in ("preds", "target")
        )
        vocabulary = reader.vocabulary()
        self.special = vocabulary and SpecialTokens(vocabulary, reader.tokenizer, cuts)
        self.renderer: Any = getattr(trainer, "processing_class", reader.tokenizer)
        self.template = getattr(trainer, "chat_template", None) or getattr(self.renderer, "chat_template", None)
        self.template_options = getattr(trainer, "chat_template_kwargs", None)
        self.may_open = isinstance(self.template, str) and any(tag in self.template for tag in OPENING_TAGS)

    def scores_ids(self, reference: Any, has_ids: bool) -> bool:
        """Whether the completions' ids are scored, and not their text. `reference` is any one of the batch's."""
        reader = self.reader
        if self.extractor or isinstance(reference, list | tuple):
            return not self.extractor
        if reader.tokenizer is not None:
            return reader.keep_eos  # Only the ids show whether a completion ended or was cut off.
        # A metric of the predictions alone counts ids, as TRL's repetition penalty does, unless it asks for words.
        counts_ids = has_ids and not (reader.needs_references or reader.needs_text)
        return counts_ids or (reference is None and type(reader.answer_after) is int)

    def as_given(self, completions: Any, ids: Any, prompts: Any) -> list[Any] | None:
        """The predictions for references that are strings, if `text` or `ids` would leave them all as they are."""
        has_ids = ids is not None and len(ids) == len(completions)
        if self.extractor or type(self.reader.answer_after) is int or (self.special and has_ids):
            return None
        if self.scores_ids("", has_ids):
            return list(ids) if has_ids else None
        if self.cuts_known and prompts is not None:
            are_texts = set(map(type, prompts)) == {str}
            if (
                any(map(thoughts.opening_tag, set(prompts)))
                if are_texts
                else self.may_open or str in map(type, prompts)
            ):
                return None
        return rows.plain_texts(completions)

    def text(self, completion: Completion) -> str:
        """A text in which the metric finds the answer, or sees that there is none."""
        thought = rows.separate_thought(completion.where, completion.value)
        decoded = self._with_special_tokens(completion, thought is not None)
        text = rows.content(completion.where, completion.value) if decoded is None else decoded
        if thought is None:
            text = self._opening(completion, text) + text if self.cuts_known else text
        elif decoded is None and self.marker:
            text = self.marker + text
        elif decoded is None and not self.reader.needs_references:
            text = f"{thought}\n{text}"
        if decoded is None and self.extractor is None:
            return text

        (answer,), (has_no_answer,) = answers_in(
            [text], self.special.search if self.special and decoded is not None else self.search
        )
        if has_no_answer:
            return "" if self.marker else OPENING_TAGS[0]
        return self.marker + (self.extractor(answer) if self.extractor else answer)

    def _opening(self, completion: Completion, text: str) -> str:
        """The tag with which the prompt opens a thought, or the empty string."""
        if isinstance(completion.prompt, str):
            return thoughts.opening_tag(completion.prompt)
        if not (self.may_open and completion.prompt) or any(tag in text for tag in CLOSING_TAGS):
            return ""
        ids, options = [] if completion.ids is None else self._last_message(completion), self.template_options
        if options is None:
            # The trainer may have turned thinking off. A completion that ends without closing a thought suggests so.
            options = {"enable_thinking": False} if ids and ids[-1] in self.reader.eos else {}
        prompt = self.renderer.apply_chat_template(
            completion.prompt, chat_template=self.template, tokenize=False, add_generation_prompt=True, **options
        )
        # TRL may have parsed a closing tag away, or skipped it as a special token.
        written = thoughts.decode(ids, self.renderer) if (tag := thoughts.opening_tag(prompt)) else ""
        return "" if any(closing in written for closing in CLOSING_TAGS) else tag

    def ids(self, completion: Completion) -> Any:
        """The token ids in which the metric finds the answer."""
        reader = self.reader
        has_marker = bool(self.marker) or type(reader.answer_after) is int
        if not (reader.needs_references or has_marker):
            return completion.ids
        if completion.has_several_messages and not has_marker:
            raise ScoreError(
                f"The ids of `{completion.where}` hold several messages, and do not show where the last one's answer "
                "begins. Pass the references as strings, and leave `keep_eos` off."
            )
        # If the prompt opened a thought that never ends, the ids hold no tag. Only the text shows that it is no answer.
        if self.cuts_known and self.special and not answers_in([self.text(completion)], self.search)[0][0]:
            return [id for id in completion.ids[-1:] if id in reader.eos]
        return self._last_message(completion)

    def _last_message(self, completion: Completion) -> list[int]:
        """The ids of the last message. With tool calls there are several, each of which ends in an EOS."""
        ids = completion.ids if type(completion.ids) is list else list(map(int, completion.ids))
        ends = completion.has_several_messages and [at for at, id in enumerate(ids[:-1], 1) if id in self.reader.eos]
        return ids[ends[-1] :] if ends else ids

    def _with_special_tokens(self, completion: Completion, is_parsed: bool) -> str | None:
        """Decode the ids, keeping special tokens that are tags or that `extract` seeks. None if TRL's text will do."""
        if not self.special or completion.ids is None:
            return None
        text, spelled = (
            rows.content(completion.where, completion.value),
            self.extractor.spelled if self.extractor else "",
        )
        return self.special.with_tags(self._last_message(completion), text, spelled, bool(self.marker) or not is_parsed)
