"""What a pass over all of a file's records shows about them: reasons to refuse the file, and warnings."""

from collections.abc import Iterator
from typing import Any

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, REFERENCE, Role


class Doubts:
    """Sees each record with the row that was taken from it."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self._rows = self._empty = self._with_prompt = self._ends_in_zeros = 0
        self._lengths: set[int] = set()

    def add(self, record: Any, row: Any) -> None:
        self._rows += 1
        self._empty += not row
        if self.role == LOG_PROBS:
            self._lengths.add(len(row))
            self._ends_in_zeros += row[-2:] == [0, 0]
        elif self.role == PREDICTION and isinstance(record, dict) and isinstance(row, str):
            prompt = record.get("prompt")
            if isinstance(prompt, str) and prompt and row.startswith(prompt) and row != prompt:
                self._with_prompt += not any(str(record.get(name, "")).startswith(prompt) for name in REFERENCE.names)

    def misreadings(self) -> Iterator[str]:
        if 2 * self._with_prompt > self._rows:
            yield "the predictions begin with their `prompt`, which would be scored too. Save only the new text."
        if len(self._lengths) == 1 and 1 < self._rows <= 2 * self._ends_in_zeros:
            yield "the log-probabilities look padded with 0, which would be counted. Cut it off, or write null."

    def warnings(self, field: str | None) -> Iterator[str]:
        if self.role == PREDICTION and field is not None and 1 < self._rows == self._empty:
            yield f"the field {show(field)} is empty in every row. Is this the right --field?"
        if self.role == LOG_PROBS and 0 < self._empty < self._rows:
            yield f"{count_rows(self._empty)} of {self._rows:,} had no log-probabilities, and did not count."
