"""One field of a file of records."""

import contextlib
import functools
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import Any

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files import FileError, fields
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, REFERENCE, Role, lookup
from tgmetrics_gpu.files.gold import GOLD_KEYS
from tgmetrics_gpu.files.printed import is_meant_as_list, parse_cell, parse_list
from tgmetrics_gpu.files.records import InMemory, Records
from tgmetrics_gpu.files.tables import column_key
from tgmetrics_gpu.sweep.source import FileInfo, Source, Span, checksum
from tgmetrics_gpu.sweep.summary import Summary, id_name, is_named_like_prediction
from tgmetrics_gpu.sweep.values import as_label, as_row, of_chosen_tokens

# lm-evaluation-harness writes every row once for each of its filters.
_FILTERED, FILTER = "filtered_resps", "filter"
# Common names for predictions, which some data sets use for their gold answers instead.
_MAY_BE_GOLD = ("output", "outputs", "completion", "sequences", "candidate", "caption")
_NUMBERED_REFERENCE = re.compile(r"(?i)(ref|reference)[_.]?\d+")


class RecordSource(Source):
    """Without a `field`, it is guessed from the first record, and all other records must agree with the guess."""

    def __init__(self, records: Records, role: Role, field: str | None) -> None:
        super().__init__(records.name, role, field)
        self.records, self.is_table, self.is_guessed = records, records.is_table, field is None
        self._first_number, first = records.first() or (0, None)
        first_fields = first if isinstance(first, dict) else {}
        self._names = list(map(str, first_fields))
        self._id_fields = [path for path, _ in fields.paths_of(first_fields, 1) if id_name(path)]
        if field is None and isinstance(first, dict):
            self.field = self._choose(first)
        self._last_keys: tuple[Any, ...] | None = None
        self._paths: list[str] = []

    def _choose(self, first: dict[str, Any]) -> str:
        try:
            return fields.choose_field(first, self.role, self.is_table)
        except ValueError as error:
            raise self.records.error(self._first_number, error) from None

    def scan(self) -> tuple[FileInfo, np.ndarray]:
        file_hash = None if isinstance(self.records, InMemory) else checksum(self.path)
        summary = Summary(self.role, self.field, self.is_table)
        may_be_wrong = self.role == PREDICTION and self.is_guessed and self.field in _MAY_BE_GOLD
        rivals = [name for name in self._names if may_be_wrong and is_named_like_prediction(name)]
        for number, record, row in self._rows(0, [*self._id_fields, *rivals]):
            try:
                summary.add_row(record, row)
            except ValueError as error:
                raise self.records.error(number, error) from None
            if isinstance(record, dict):
                summary.add_ids(record)
                if may_be_wrong:
                    summary.add_rivals(record, row)
        mixes_filters = self.field == _FILTERED and self.has_field(FILTER) and len(set(self.column(FILTER, False))) > 1
        return summary.info(file_hash)._replace(mixes_filters=mixes_filters), np.asarray(summary.sizes)

    def read(self, spans: Sequence[Span]) -> Generator[Any, None, None]:
        start = spans[0][0] if spans else 0
        with contextlib.closing(self._rows(start)) as found:
            yield from self._slices((row for _, _, row in found), spans, start)

    def rows_with_ids(self, field: str) -> Iterator[tuple[Any, Any]]:
        for number, record, row in self._rows(0, [field]):
            yield self._label_of(record, field, number, True), row

    def has_field(self, field: str) -> bool:
        with contextlib.closing(self.records.read(0, self._columns([field]))) as records:
            return any(fields.has(record, field, self.is_table) for _, record in records)

    def column(self, field: str, required: bool = True) -> list[Any]:
        records = self.records.read(0, self._columns([field]))
        return [self._label_of(record, field, number, required) for number, record in records]

    def _label_of(self, record: Any, field: str, number: int, required: bool) -> Any:
        try:
            value = as_label(lookup(record, field, self.is_table), self.is_table)
        except (KeyError, ValueError):
            if required:
                raise self.records.error(number, fields.no_such_field(self._whole(record), field)) from None
            return None
        if isinstance(value, list | dict | None) or value != value or (self.is_table and value == ""):
            if required:
                raise self.records.error(number, f"{field!r} must be a text or a number, got {show(value)}.")
            return None
        return value if isinstance(value, str | int | float) else str(value)

    def _whole(self, record: Any) -> Any:
        """The record with all its field names, for messages. Parquet's records have only the columns that were read."""
        return dict.fromkeys(self._names) if self.records.skips_columns else record

    def _columns(self, paths: Collection[str]) -> list[str]:
        """The top-level fields that these paths may begin with."""
        roots = {column_key(part).partition(".")[0] for path in paths for part in (path, *path.split(","))}
        return [name for name in self._names if column_key(name).startswith(tuple(roots))]

    def _rows(self, start: int, others: Collection[str] = ()) -> Generator[tuple[int, Any, Any], None, None]:
        """Each record's number, the record with at least the fields `others`, and its row."""
        own = (self.field or "").removesuffix("s"), re.sub(r"log_?probs$", "token_ids", self.field or "")
        has_lists = self._has_lists
        with contextlib.closing(self.records.read(start, self._columns([*own, *others]))) as records:
            for number, record in records:
                try:
                    row = self._row(record, number, has_lists)
                except FileError:
                    raise
                except ValueError as error:
                    raise self.records.error(number, error) from None
                yield number, record, row

    def _row(self, record: Any, number: int, has_lists: bool) -> Any:
        if self.field is None:
            return as_row(record, self.role)
        values = self._values(record, number)
        if self.is_table:
            values = [self._parsed(cell, has_lists) for cell in values]
        elif self.role == REFERENCE and _FILTERED in self._names:
            values = list(map(_answers_of_harness, values))
        if len(values) > 1:
            return [text for value in values for text in as_row(value, self.role)]
        row = as_row(values[0], self.role)
        return of_chosen_tokens(row, record, self.field, self.is_table) if self.role == LOG_PROBS else row

    def _values(self, record: Any, number: int) -> list[Any]:
        if (keys := tuple(record) if isinstance(record, dict) else ()) != self._last_keys:
            self._paths, self._last_keys = self._find_paths(record if keys else {}, number), keys
        try:
            return [lookup(record, path, self.is_table) for path in self._paths]
        except KeyError:
            missing = next(path for path in self._paths if not fields.has(record, path, self.is_table))
            raise fields.no_such_field(self._whole(record), missing) from None

    def _find_paths(self, record: dict[str, Any], number: int) -> list[str]:
        """The paths that hold the row, in every record that has the same fields as this one."""
        assert self.field is not None
        guess = fields.guess_field(record, self.role, self.is_table) if self.is_guessed else None
        if guess not in (None, self.field) and (
            self.field not in self.role.names or self.role.names.index(guess) < self.role.names.index(self.field)
        ):
            problem = f"there is no field {guess!r}, which {self.records.unit} {number} has."
            raise self.records.error(self._first_number, f"{problem} Mend it, or pass {self.role.option}.")
        if not self.role.is_several:
            return [self.field]
        paths = fields.reference_fields(record, self.field, self.is_guessed)
        if not self.is_guessed:
            return [self.field] if self.field in record else paths
        if others := [name for name in self._names if _NUMBERED_REFERENCE.fullmatch(name) and name not in paths]:
            raise ValueError(
                f"`{others[0]}` may hold references too. Name them with --ref-field {','.join([*paths, *others])}, "
                f"or --ref-field {','.join(paths)}."
            )
        return paths

    @functools.cached_property
    def _has_lists(self) -> bool:
        """Whether a table has a printed list in every cell of the column. Otherwise `[1]` is a text like any other."""
        if not self.is_table:
            return False
        with contextlib.closing(self.records.read()) as records, contextlib.suppress(ValueError):
            values = (value for number, record in records for value in self._values(record, number))
            cells = (cell.strip() for cell in values if isinstance(cell, str) and cell.strip())
            first = next(cells, "")
            return is_meant_as_list(first) and all(cell[0] + cell[-1] == "[]" for cell in cells)
        return False

    def _parsed(self, cell: Any, has_lists: bool) -> Any:
        if not isinstance(cell, str):
            return cell
        if not cell.strip():
            return [] if has_lists or self.role != PREDICTION else ""
        if self.role == LOG_PROBS:
            return parse_cell(cell)
        if self.role == REFERENCE and cell.startswith("{'") and isinstance(printed := parse_cell(cell), dict):
            return printed if printed.keys() & GOLD_KEYS else cell
        may_be_texts = self.role == REFERENCE and cell.count('"') + cell.count("'") > 1
        return parse_list(cell) if has_lists or may_be_texts else cell


def _answers_of_harness(target: Any) -> Any:
    """lm-evaluation-harness saves every `target` as a string, even a list of answers."""
    with contextlib.suppress(ValueError):
        answers = parse_list(target) if isinstance(target, str) else None
        if isinstance(answers, list) and set(map(type, answers)) == {str}:
            return answers
    return target
