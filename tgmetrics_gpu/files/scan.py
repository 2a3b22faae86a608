"""The one pass over a file, which keeps its rows and all that a check may ask about them."""

import copy
import hashlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files import fields
from tgmetrics_gpu.files.columns import Column, Spool
from tgmetrics_gpu.files.fields import HARNESS_FIELD, LOG_PROBS, PREDICTION, REFERENCE, Request, Role
from tgmetrics_gpu.files.formats import open_records
from tgmetrics_gpu.files.records import MISSING, VALUE, Block, Records, field_key
from tgmetrics_gpu.files.text import File, FileError
from tgmetrics_gpu.files.values import ID_TENSOR, TEXT, Rows

# How many of a file's first fields are kept whatever their names, if the request `keeps_others`.
_OTHER_FIELDS = 32


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def as_lists(references: Any) -> list[Any]:
    return [[row] if type(row) is str else row for row in references]


def scan_file(file: File, request: Request) -> "Scan":
    scan, role = Scan(open_records(file, request), request), request.role
    file.check_unchanged()
    if scan.format == "text":
        scan.whole_digest = lambda: digest_of(TEXT, file.checksum(), file.encoding)
    elif scan.format == "tensor":
        scan.whole_digest = lambda: digest_of(ID_TENSOR, file.checksum(), role.noun, request.fields[role])
    return scan


class Scan:
    """A file's rows by their role, and its ids, groups and inputs as `labels`. Its methods raise FileError."""

    def __init__(self, records: Records, request: Request) -> None:
        self.name, self.format, self.unit, blocks, self.key = records
        if LOG_PROBS in request.fields and self.format in ("text", "transcripts", "tensor"):
            raise FileError(f"{self.name} has no fields. Perplexity needs records with log-probabilities in each.")
        self._spool, seen = Spool(self.name), set[Any]()
        self.numbers = Column(self._spool)
        self.data = {role: Rows(role, request, Column(self._spool)) for role in request.fields}
        self.labels: dict[str, Column] = {}
        self.paths: list[str] = []
        """The fields of its first records."""
        self.filled = 0
        """The number of rows without a text file's blank last lines, which may be empty rows or stray newlines."""
        self.whole_digest: Any = None
        self.memo: dict[Any, Any] = {}
        for block in blocks:
            start = len(self)
            self.numbers.add(block.numbers, 0)
            if not start or not seen.issuperset(block.names):
                self._choose_fields(block, request, start)
                seen.update(block.names)
            if not start:
                self._find_labels(block, request)
            self._add(block, start)
        for rows in self.data.values():
            rows.sizes, rows.kind = np.asarray(rows.sizes), rows.kind or TEXT

    def _find_labels(self, block: Block, request: Request) -> None:
        self.paths = block.paths()
        # OpenAI's batch output comes in any order, and NeMo's manifests name their audio.
        keys = ["audio_filepath", *["custom_id"] * ("response" in block.names)]
        self.key = self.key or next((key for key in keys if key in block.names), None)
        inputs = fields.INPUT_FIELDS if request.keeps_others else fields.PROMPT_FIELDS
        wanted = (*inputs, *["filter"] * (HARNESS_FIELD in block.names))
        paths = [path for path in self.paths if fields.is_id_field(path) or field_key(path) in wanted]
        scored = (VALUE, *(path for role, rows in self.data.items() if role != REFERENCE for path in rows.paths))
        if request.keeps_others and request.id_field is None:
            paths += [path for path in self.paths[:_OTHER_FIELDS] if path not in scored]
        self._label_paths = {field_key(path): path for path in (*paths, request.id_field, request.group_field) if path}
        self.labels = {key: Column(self._spool) for key in self._label_paths}

    def _choose_fields(self, block: Block, request: Request, start: int) -> None:
        """Fields that the user named go first. Where later records bring new fields, the choice must hold."""
        taken: list[str] = []
        for role, given in sorted(request.fields.items(), key=lambda item: item[1] is None):
            rows = self.data[role]
            try:
                paths = fields.choose_fields(block, role, given, taken)
            except ValueError as error:
                if role == REFERENCE and (VALUE in taken or (taken and len(block.names) == 1)):
                    raise FileError(f"{self.name} has no references of its own. Name them with --ref.") from None
                raise self.error(start, fields.failure_of(block, 0) or error) from None
            if rows.paths and {*paths}.isdisjoint(rows.paths):
                problem = f"records from here on have {paths[0]!r}, and earlier ones {rows.paths[0]!r}."
                raise self.error(start, f"{problem} Mend the file, or pass {role.option}.")
            rows.paths = list(dict.fromkeys(rows.paths + paths))
            taken += rows.paths

    def _add(self, block: Block, start: int) -> None:
        for role, rows in self.data.items():
            try:
                rows.add(block, self.data.get(PREDICTION) if role == REFERENCE else None)
            except FileError:
                raise
            except ValueError as error:
                raise self.error(row := len(rows.sizes), fields.failure_of(block, row - start) or error) from None
        for key, path in self._label_paths.items():
            values = block.values(path)
            if {list, dict} & (kinds := {*map(type, values)}):  # These are no labels, and may be large or deep.
                values = [type(value)() if type(value) in (list, dict) else value for value in values]
            self.labels[key].add(values, sum(map(len, map(str, values))) if str in kinds else 0)
        texts = reversed(block.column(VALUE) if self.format == "text" else [])
        if (blank := len(list(itertools.takewhile(lambda text: not text.strip(), texts)))) < len(block.numbers):
            self.filled = len(self) - blank

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.numbers.rows(row, row + 1)[0]}"

    def error(self, row: int, problem: object) -> FileError:
        return FileError(f"{self.place(row)}: {problem}")

    def has(self, field: str) -> bool:
        return any(value is not MISSING for value in self.labels.get(field_key(field), ()))

    def labels_of(self, field: str, is_required: bool = False) -> Iterator[Any]:
        """Each row's id or label, so that 7 equals the 7.0 that pandas may make of it. None where it has none."""
        if VALUE in self.paths and not self.has(field):
            raise FileError(f"{self.name} has no fields, so it has no {field!r}.")
        for row, value in enumerate(self.labels.get(field_key(field), [MISSING] * len(self))):
            label = value.strip() or None if type(value) is str and self.format == "table" else value
            if self.format == "table" and type(label) is str and re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", label):
                label = int(label.removesuffix(".0"))
            if label is MISSING or isinstance(label, list | dict | None) or label != label:
                if is_required:
                    wrong = f"{field!r} must be a text or a number, got {show(value)}."
                    raise self.error(row, fields.no_field(field, self.paths) if label is MISSING else wrong)
                label = None
            label = int(label) if isinstance(label, float) and label.is_integer() else label
            yield label if isinstance(label, str | int | float | None) else str(label)

    def places(self, field: str) -> dict[str, int]:
        """The row of each id, as text. Rows of one id may differ by the harness's filter, or by NeMo's offset."""
        if field not in self.memo:
            ids, places = list(map(str, self.labels_of(field, is_required=True))), dict[str, int]()
            if field == "audio_filepath" and self.has("offset") and len({*ids}) < len(ids):
                ids = [f"{id} at {offset or 0}" for id, offset in zip(ids, self.labels_of("offset"), strict=True)]
            for row, id in enumerate(map("{} {}".format, self.filters(), ids) if self.filters() else ids):
                if places.setdefault(id, row) != row:
                    raise FileError(f"{self.name} has more than one row with the `{field}` {show(id)}.")
            self.memo[field] = places
        return self.memo[field]

    def filters(self) -> list[str]:
        """Each row's filter, if lm-evaluation-harness has written the rows of several."""
        filters = list(map(str, self.labels.get("filter", ()))) if HARNESS_FIELD in self.paths else []
        return filters if len({*filters}) > 1 else []

    def digest(self, role: Role) -> str:
        """A hash of the rows, or of the whole file if it has no fields. The keys of saved results depend on it."""
        digest = hashlib.sha256()
        for block in () if self.whole_digest else self.data[role].column.blocks():
            digest.update("".join(map(ascii, as_lists(block) if role == REFERENCE else block)).encode())
        return self.whole_digest() if self.whole_digest else digest.hexdigest()

    def take(self, rows: list[int]) -> "Scan":
        """A copy with the rows that have these indices."""
        if np.array_equal(order := np.array(rows), np.arange(len(self))):
            return self
        taken = copy.copy(self)
        taken.numbers, taken.filled, taken.memo = self.numbers.take(order), len(order), {}
        taken.labels = {key: column.take(order) for key, column in self.labels.items()}
        taken.data = {role: copy.copy(each) for role, each in self.data.items()}
        for each in taken.data.values():
            each.column, each.sizes = each.column.take(order), each.sizes[order]
        return taken
