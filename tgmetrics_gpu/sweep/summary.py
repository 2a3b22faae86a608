"""What the first pass over a file of records notes: the rows' sizes, hash and ids, and signs of a wrong field."""

import array
import collections
import functools
import hashlib
import re
from collections.abc import Iterator
from typing import Any

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, REFERENCE, Role, is_id_field, paths_of
from tgmetrics_gpu.files.tables import column_key
from tgmetrics_gpu.sweep.source import ID_SIZE, FileInfo, row_bytes
from tgmetrics_gpu.sweep.values import ID_LISTS, NUMBERS, TEXT, as_label

INPUT_FIELDS = (
    *("prompt", "source", "src", "question", "input", "instruction", "problem", "query", "context"),
    *("text", "article", "document", "title", "name", "url"),
)
"""Fields that hold a model's input. They identify a row as an id does, but two files may word them differently."""

_LIKE_PREDICTION = re.compile(
    r"(?<![a-z])(response|generation|generated|gen|answer|reply|output|prediction|predicted|predict|pred|completion"
    r"|hypothesis|hyp|hypo|candidate|translation|decoded|mt)s?(?![a-z])"
)
_LIKE_REFERENCE = re.compile(r"(?<![a-z])(gold|ref|reference|target|label|expected|true|truth|correct)s?(?![a-z])")
_NOT_TEXT_CELL = re.compile(r"(?i)[-+\d.,eE\s\[\]{}]*|true|false|none|null|nan")


@functools.lru_cache(maxsize=4096)
def is_named_like_prediction(name: str) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_LIKE_PREDICTION.search(words)) and not _LIKE_REFERENCE.search(words)


def _could_be_prediction(value: Any, prediction: Any, is_table: bool) -> bool:
    """Whether another field's value is of the same kind as the prediction, and so could have been meant."""
    if not (value and isinstance(value, str | list | dict)):
        return False
    if is_table and isinstance(value, str) and isinstance(prediction, str):
        return not _NOT_TEXT_CELL.fullmatch(value)
    is_numbers = isinstance(value, list) and all(isinstance(item, int | float | None) for item in value)
    return not (is_numbers and isinstance(prediction, str))


@functools.lru_cache(maxsize=4096)
def id_name(path: str) -> str | None:
    """The normalized name of a field that could identify a row, or else None."""
    return column_key(path) if is_id_field(path) or column_key(path) in INPUT_FIELDS else None


class Summary:
    def __init__(self, role: Role, field: str | None, is_table: bool) -> None:
        self.role, self.field, self.is_table = role, field, is_table
        self.sizes = array.array("i")
        self._kind = NUMBERS if role == LOG_PROBS else None
        self._contents = hashlib.sha256()
        self._id_lengths: collections.Counter[int] = collections.Counter()
        self._ids: dict[str, Any] = collections.defaultdict(hashlib.sha256)
        self._rivals: dict[str, None] = {}
        self._empty = self._with_prompt = self._ends_in_zeros = 0
        self._log_prob_lengths: set[int] = set()

    def add_row(self, record: Any, row: Any) -> None:
        """Add the row that was taken from a record. Raises ValueError if the file mixes text and token ids."""
        texts = [text for text in (row if self.role == REFERENCE else [row]) if text]
        if self._kind != NUMBERS:
            for text in texts:
                kind = TEXT if isinstance(text, str) else ID_LISTS
                if self._kind not in (None, kind):
                    raise ValueError("the file mixes text and token ids. Use one kind.")
                self._kind = kind
        if self._kind == ID_LISTS:
            self._id_lengths.update(map(len, texts))
        self._contents.update(row_bytes(row))
        self.sizes.append(sum(map(len, texts)) * (1 if self._kind == TEXT else ID_SIZE))
        self._empty += not row
        if self.role == LOG_PROBS:
            self._log_prob_lengths.add(len(row))
            self._ends_in_zeros += row[-2:] == [0, 0]
        elif self.role == PREDICTION and isinstance(record, dict) and isinstance(row, str):
            prompt = record.get("prompt")
            if isinstance(prompt, str) and prompt and row.startswith(prompt) and row != prompt:
                self._with_prompt += not any(str(record.get(name, "")).startswith(prompt) for name in REFERENCE.names)

    def add_ids(self, record: dict[str, Any]) -> None:
        """Hash the id-like fields of the row that was added last."""
        for path, value in paths_of(record, 1):
            if (name := id_name(path)) and type(value) in (str, int, float):
                line = f"{len(self.sizes)} {as_label(value, self.is_table)}\n"
                self._ids[name].update(line.encode(errors="replace"))

    def add_rivals(self, record: dict[str, Any], row: Any) -> None:
        """Note the fields other than `field` whose name and value could be those of the prediction."""
        own = column_key(str(self.field)).partition(".")[0]
        for name, value in record.items():
            is_named_so = is_named_like_prediction(str(name)) and column_key(str(name)) != own
            if is_named_so and _could_be_prediction(value, row, self.is_table):
                self._rivals[name] = None

    def info(self, checksum: str | None) -> FileInfo:
        return FileInfo(
            rows=len(self.sizes),
            trimmed_rows=len(self.sizes),
            kind=self._kind or TEXT,
            checksum=checksum,
            digest=self._contents.hexdigest(),
            id_digests=tuple((name, digest.hexdigest()) for name, digest in self._ids.items()),
            padded=len(self._id_lengths) == 1 and self._id_lengths.total() > 1,
            other_fields=tuple(self._rivals),
            misreadings=tuple(self._misreadings(len(self.sizes))),
            warnings=tuple(self._warnings(len(self.sizes))),
        )

    def _misreadings(self, rows: int) -> Iterator[str]:
        if 2 * self._with_prompt > rows:
            yield "the predictions begin with their `prompt`, which would be scored too. Save only the new text."
        if len(self._log_prob_lengths) == 1 and 1 < rows <= 2 * self._ends_in_zeros:
            yield "the log-probabilities look padded with 0, which would be counted. Cut it off, or write null."

    def _warnings(self, rows: int) -> Iterator[str]:
        if self.role == PREDICTION and self.field is not None and 1 < rows == self._empty:
            yield f"the field {show(self.field)} is empty in every row. Is this the right --field?"
        if self.role == LOG_PROBS and 0 < self._empty < rows:
            yield f"{count_rows(self._empty)} of {rows:,} had no log-probabilities, and did not count."
