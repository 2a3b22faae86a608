"""The option `extract`: finding the answer in a text."""

import functools
import itertools
import re
from collections.abc import Mapping
from typing import Any

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError, warn
from tgmetrics_gpu.inputs.layout import PREDS, TARGET
from tgmetrics_gpu.inputs.reader import Reader
from tgmetrics_gpu.ops.words.search import NO_SEARCH, Search
from tgmetrics_gpu.text.answers import TAGS
from tgmetrics_gpu.text.normalizer import Normalizer
from tgmetrics_gpu.text.texts import cut

# If this many completions at the start have no answer, warn that `extract` itself may be wrong.
_PATIENCE = 256
_READING = ("tokenizer", "pad_id", "eos_id", "ignore_ids", "ctc_blank_id", "answer_after", "backend")
_NUMBER = re.compile(r"[-+]?[\d.,/]+")


class Extractor:
    """Finds the answer in a text, for a metric with this `reader`."""

    def __init__(self, extract: Any, reader: Reader | None) -> None:
        if isinstance(extract, str):
            try:
                extract = re.compile(extract)
            except re.error as error:
                raise ValueError(f"`extract` is not a valid regular expression: {error}.") from None
        if not (callable(extract) or (isinstance(extract, re.Pattern) and isinstance(extract.pattern, str))):
            raise TypeError(f"`extract` must be a regular expression or a function, got {_checks.show(extract)}.")
        if reader is not None and type(reader.answer_after) is int:
            raise ValueError("`extract` works on text, but the metric's `answer_after` is a token id. Pass its text.")
        self.extract, self.tried, self.has_found = extract, 0, False

    @property
    def spelled(self) -> str:
        """The expression without its escapes, which shows the tags and special tokens that it looks for."""
        return self.extract.pattern.replace("\\", "") if isinstance(self.extract, re.Pattern) else ""

    @property
    def looks_at_thoughts(self) -> bool:
        """An expression that spells out a thought's tag needs to see the thought."""
        return any(tag in self.spelled for tag in TAGS)

    def __call__(self, text: str) -> str:
        """The answer in a completion, or the empty string."""
        answer = self._find(text)
        self.tried, self.has_found = self.tried + 1, self.has_found or bool(answer)
        if self.tried == _PATIENCE and not self.has_found:
            warn(
                f"`extract` has found no answer in the first {_PATIENCE} completions, so all counted as empty. "
                "Try it on one of them."
            )
        return answer

    def in_reference(self, where: str, reference: Any, search: Search) -> str:
        """The answer in a reference, as in GSM8K's `#### 7`, or else all of it. `search` cuts its thought."""
        if not isinstance(reference, str):
            raise ScoreError(
                f"`{where}` holds integers, which this metric reads as token ids, but `extract` works on text. "
                "Write the references as strings."
            )
        (text,), _ = cut([reference], search)
        # A part of a number, such as the 5 that `(\d+)` finds in 3.5, is another number.
        return reference if _NUMBER.fullmatch(text.strip()) else self._find(text) or reference

    def _find(self, text: str) -> str:
        if isinstance(self.extract, re.Pattern):
            match = _last_match(self.extract, text)
            return "" if match is None else text[slice(*_answer_span(match))].strip()
        if not isinstance(answer := self.extract(text), str | None):
            raise TypeError(f"`extract` must return a string or None, got {_checks.show(answer)}.")
        return answer or ""


class AnswerFinder:
    """Gives the answers in a batch as strings: decoded, without thoughts, and after any `extract` among `options`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = {name: options[name] for name in _READING if name in options}
        self._extractor = None if options.get("extract") is None else Extractor(options["extract"], None)
        if self._extractor and self._extractor.looks_at_thoughts and options.get("answer_after") is None:
            self._options["answer_after"] = False
        # "basic" would make a plain word of `<pad>`, which is still no part of the text.
        self._normalize = "nfc" if options.get("normalize") == "basic" else options.get("normalize")

    @functools.cached_property
    def reader(self) -> Reader:
        reader = Reader(self._options, needs_text="`extract`" if self._extractor else None)  # type: ignore[arg-type]
        reader.takes_answers = True
        return reader

    def __call__(self, preds: Any, target: Any) -> tuple[list[str], list[list[str]] | None]:
        batch = self.reader.read(preds, preds if target is None else target, {}, torch.device("cpu"))
        texts, references = batch.strings()
        if extractor := self._extractor:
            texts = [text and extractor(text) for text in texts]
            references = [[extractor.in_reference("target", text, NO_SEARCH) for text in row] for row in references]
        return texts, None if target is None else references

    def as_scored(self, rows: list[list[str]], are_references: bool) -> list[list[str]]:
        """The answers in each row of strings, also normalised."""
        texts, _ = cut(list(itertools.chain(*rows)), self.reader.search(TARGET.name if are_references else PREDS.name))
        if extractor := self._extractor:
            texts = [extractor.in_reference("", t, NO_SEARCH) if are_references else extractor._find(t) for t in texts]
        answers = map(str.strip, texts if self._normalize is None else map(Normalizer(self._normalize), texts))
        return [list(itertools.islice(answers, len(row))) for row in rows]


def _last_match(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """A dot matches a line break only where the expression cannot match otherwise, and something ends the answer.

    So `<answer>(.*?)</answer>` goes on to its closing tag, and `Answer: (.*)` ends at its line.
    """
    last = next(reversed(list(pattern.finditer(text))), None)
    over_lines, position = re.compile(pattern.pattern, pattern.flags | re.DOTALL), last.end() if last else 0
    while position < len(text) and (match := over_lines.search(text, position)):
        start, end = _answer_span(match)
        if not match.start() < match.end() or end == len(text):
            break
        # An opening tag within the answer starts a later one.
        last, position = match, start if start > match.start() else match.end()
    return last


def _answer_span(match: re.Match[str]) -> tuple[int, int]:
    """The span of the first group that took part in the match, or of the whole match if there are no groups."""
    spans = map(match.span, range(1, match.re.groups + 1) or [0])
    return next((span for span in spans if span[0] >= 0), (match.start(), match.start()))
