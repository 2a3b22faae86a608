"""A reward's `extract`: finding the answer in a completion's text."""

import re
from typing import Any

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.inputs import Reader

# After so many completions without any answer, the expression or function itself is suspected.
_PATIENCE = 256


class Extractor:
    """Turns a completion's text into the prediction for a metric with this `reader`."""

    def __init__(self, extract: Any, reader: Reader | None) -> None:
        if isinstance(extract, str):
            try:
                extract = re.compile(extract)
            except re.error as error:
                raise ValueError(f"`extract` is not a valid regular expression: {error}.") from None
        if not (callable(extract) or (isinstance(extract, re.Pattern) and isinstance(extract.pattern, str))):
            raise TypeError(f"`extract` must be a regular expression or a function, got {_checks.show(extract)}.")
        marker = None if reader is None else reader.answer_after
        if isinstance(marker, int):
            raise ValueError("`extract` works on text, but the metric's `answer_after` is a token id. Pass its text.")
        self.extract, self.marker = extract, marker
        self.tried, self.has_found = 0, False
        self.tokenizer: Any = None if reader is None else reader.tokenizer

        # Decoding drops special tokens, so those that the marker or the expression spells out must be kept.
        added = getattr(self.tokenizer, "added_tokens_decoder", {})
        special = {id: token.content for id, token in added.items() if token.special}
        sought = (marker or "") + " " + (extract.pattern.replace("\\", "") if isinstance(extract, re.Pattern) else "")
        self.dropped = {id for id, token in special.items() if token not in sought}
        self.needs_special_tokens = bool(special) and (marker is not None or len(self.dropped) < len(special))

    def decode(self, ids: Any) -> str:
        """A completion's text, with the special tokens that are looked for."""
        kept = [id for id in map(int, ids) if id not in self.dropped]
        return self.tokenizer.decode(kept, clean_up_tokenization_spaces=False)

    def __call__(self, text: str) -> str:
        if self.marker is None:
            return self._find(text)
        _, marker, after = text.rpartition(self.marker)
        # The metric looks for the marker too, and counts the predictions that lack it.
        return marker + self._find(after) if marker else ""

    def is_wrapped(self, reference: str) -> bool:
        """Whether a reference has the text that the expression expects around an answer, as in `#### 7`."""
        match = self.extract.search(reference) if isinstance(self.extract, re.Pattern) else None
        return match is not None and match[0].strip() != _answer(match).strip()

    def _find(self, text: str) -> str:
        if isinstance(self.extract, re.Pattern):
            matches = list(self.extract.finditer(text))
            answer = _answer(matches[-1]) if matches else None
        elif not isinstance(answer := self.extract(text), str | None):
            raise TypeError(f"`extract` must return a string or None, got {_checks.show(answer)}.")
        self.tried, self.has_found = self.tried + 1, self.has_found or bool(answer)
        if self.tried == _PATIENCE and not self.has_found:
            warn(
                f"`extract` has found no answer in the first {_PATIENCE} completions, so all counted as empty. "
                "Try it on one of them. For answers of several lines, start an expression with `(?s)`."
            )
        return answer or ""


def _answer(match: re.Match[str]) -> str:
    """The first group that took part in the match, or all of the match if the expression has no group."""
    return next((group for group in match.groups() or [match[0]] if group is not None), "")
