"""Signs in a file's records that its rows are not what they are taken for. Each becomes a warning."""

import re
from collections.abc import Iterator
from typing import Any

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, Role

_IGNORED = -100
_NUMBERED_REFERENCE = re.compile(r"(?i)(ref|reference|target)[_.]?\d+")


class Doubts:
    """Sees each record with the row that was taken from it."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self._rows = self._empty = self._with_prompt = self._repeats = self._ends_in_zeros = self._ends_ignored = 0
        self._lengths: set[int] = set()
        self._last: Any = None

    def add(self, record: Any, row: Any) -> None:
        self._rows += 1
        self._empty += not row
        if self.role == LOG_PROBS:
            self._lengths.add(len(row))
            self._ends_in_zeros += row[-2:] == [0, 0]
            self._ends_ignored += row[-1:] == [_IGNORED]
        elif self.role == PREDICTION and isinstance(record, dict):
            if isinstance(row, str) and isinstance(prompt := record.get("prompt"), str) and prompt:
                self._with_prompt += row.startswith(prompt) and row != prompt
            if (id := record.get("id")) is not None:
                self._repeats += (id, row) == self._last
                self._last = id, row

    def warnings(self, field: str | None) -> Iterator[str]:
        if self.role == PREDICTION and field is not None and 1 < self._rows == self._empty:
            yield f"the field {show(field)} is empty in every row. Is this the right --field?"
        if 2 * self._with_prompt > self._rows:
            yield "the predictions begin with their `prompt`, which is scored too. Save only the new text."
        if 4 * self._repeats > self._rows:
            yield (
                "rows repeat the `id` and the prediction of the row before, and each counts by itself. "
                "For several references, put them in one row as a list."
            )
        if self.role == LOG_PROBS and 0 < self._empty < self._rows:
            yield f"{count_rows(self._empty)} of {self._rows:,} had no log-probabilities, and did not count."
        if self._ends_ignored or (len(self._lengths) == 1 and 1 < self._rows <= 2 * self._ends_in_zeros):
            yield "the log-probabilities look padded with 0 or -100, which is counted. Cut it off, or write null."


def other_references(names: list[str], taken: list[str]) -> Iterator[str]:
    """Warn of fields such as `ref2` that are not among those that were `taken` for the references."""
    if others := [name for name in names if _NUMBERED_REFERENCE.fullmatch(name) and name not in taken]:
        advice = f"For them all, pass --ref-field {','.join([*taken, *others])}."
        yield f"only the field{'s' * (len(taken) > 1)} {', '.join(map(repr, taken))} gave the references. {advice}"
