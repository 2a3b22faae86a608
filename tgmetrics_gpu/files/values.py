"""Turning the values of fields into rows to score."""

import array
import contextlib
import itertools
import math
import re
from typing import Any

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.columns import Column
from tgmetrics_gpu.files.fields import HARNESS_FIELD, LOG_PROBS, PREDICTION, REFERENCE, Request, Role, no_field
from tgmetrics_gpu.files.gold import GOLD_KEYS, gold_texts
from tgmetrics_gpu.files.printed import looks_like_list, parse_cell
from tgmetrics_gpu.files.records import MISSING, Block, field_key

TEXT, ID_LISTS, ID_TENSOR = "text", "lists of ids", "a tensor of ids"
# About the characters of a token, so that rows of text and rows of ids have comparable sizes.
_ID_SIZE = 4
# Trainers pad with this, and no token has exactly this log-probability.
_PADDING = -100
_ONE_STRING = re.compile(r"""(?s)\s*\[\s*('([^'\\]|\\.)*'|"([^"\\]|\\.)*")\s*\]\s*""")


class Rows:
    """A file's predictions, references or log-probabilities. A row of references is one string, or a list."""

    def __init__(self, role: Role, request: Request, column: Column) -> None:
        self.role, self.request, self.column = role, request, column
        self.paths: list[str] = []
        self.sizes: Any = array.array("i")
        """Each row's size in characters. Its length is also the index of a row that `add` refuses."""
        self.kind: str | None = None
        self.parses_lists = False
        """Whether a string that prints a list stands for that list."""
        self.holds_lists = False
        """Whether most rows are strings that print a list, and stay text."""
        self._is_boolean = role in (PREDICTION, REFERENCE)

    def add(self, block: Block, predictions: "Rows | None") -> None:
        """Raises ValueError. `predictions` are those of the same file, which have been added already."""
        columns = [block.values(path) for path in self.paths]
        # A column of booleans holds answers. Among texts, a boolean more likely marks a failure.
        self._is_boolean = self._is_boolean and all(type(cell) is bool for cell in itertools.chain(*columns))
        if self._is_boolean:
            columns = [list(map(str, column)) for column in columns]
        rows, *others = columns
        if isinstance(rows, np.ndarray):
            self.kind = ID_TENSOR
            self.sizes.extend([min(math.prod(rows.shape[1:]) * _ID_SIZE, 2**30)] * len(rows))
            return self.column.add(rows, rows.nbytes)
        if is_first := not len(self.column):
            self.parses_lists = self._has_printed_lists(block, rows) and not (predictions and predictions.holds_lists)
        if (sizes := self._plain_sizes(block, columns)) is not None:
            rows = list(map(list, zip(*columns, strict=True))) if others else rows
            self.kind = self.kind or (TEXT if any(sizes) else None)
            self.sizes.fromlist(sizes)
        else:
            beside = predictions.column.rows(len(self.column), len(predictions.column)) if predictions else None
            if self.role == LOG_PROBS:
                beside = block.values(re.sub(r"log_?probs$", "token_ids", self.paths[0]))
            cells = zip(beside or itertools.repeat(None), *columns, strict=False)
            rows = [self._counted(self._row(block, *each)) for each in cells]
        self.holds_lists |= is_first and 2 * sum(map(looks_like_list, rows[:64])) > len(rows[:64])
        # A number in a list takes far more memory than the characters that it counts for.
        self.column.add(rows, sum(self.sizes[len(self.column) :]) * (1 if self.kind == TEXT else 10))

    def _has_printed_lists(self, block: Block, cells: list[Any]) -> bool:
        """Judged by the first cells. Otherwise `[1]` is a text like any other."""
        cells = [cell for cell in cells[:256] if type(cell) is str and cell.strip()]
        are_all = block.is_table and bool(cells) and all(map(looks_like_list, cells))
        if self.role == PREDICTION:
            are_ids = self.request.has_ids and not any("'" in cell or '"' in cell for cell in cells)
            return are_all and (are_ids or all(map(_ONE_STRING.fullmatch, cells)))
        # lm-evaluation-harness saves every `target` as a string, even a list of answers.
        is_named_so = field_key(self.paths[0]).endswith("s") if block.is_table else HARNESS_FIELD in block.names
        return (are_all or is_named_so) and not self.request.lists_are_text

    def _plain_sizes(self, block: Block, columns: list[Any]) -> list[int] | None:
        """The sizes of rows that need no change, as is usual: strings, or lists of references that are strings."""
        if self.role not in (PREDICTION, REFERENCE) or self.kind == ID_LISTS:
            return None
        kinds = set(map(type, itertools.chain(*columns)))
        if kinds == {str}:
            starts = {cell[:1] for cell in itertools.chain(*columns)} if block.is_table else {"["}
            texts = map("".join, zip(*columns, strict=True)) if columns[1:] else columns[0]
            may_change = any(start.strip() in ("", "{") or (start in "[(" and self.parses_lists) for start in starts)
            return None if may_change else list(map(len, texts))
        with contextlib.suppress(TypeError):
            if kinds == {list} and self.role == REFERENCE and not columns[1:]:
                return list(map(len, map("".join, columns[0])))
        return None

    def _row(self, block: Block, beside: Any, *cells: Any) -> Any:
        """`beside` is the row's prediction, or the token ids of its log-probabilities."""
        given = [cell for cell in cells if cell is not MISSING]
        if block.is_table and self.role.is_several:  # Columns of one name have been made a list.
            given = [each for cell in given for each in (cell if type(cell) is list else [cell])]
        if not self.role.tiers:
            return given
        if not given:
            raise no_field(self.paths[0], block.names)
        given = [self._unprinted(cell, block.is_table, beside) if type(cell) is str else cell for cell in given]
        if self.role == REFERENCE:
            return [text for value in given for text in _as_references(value, self.request.has_numbers)]
        if self.role == PREDICTION:
            return _as_prediction(given[0])
        return _as_log_probs(given[0], parse_cell(beside) if block.is_table and type(beside) is str else beside)

    def _unprinted(self, cell: str, is_table: bool, prediction: Any) -> Any:
        """What a string stands for."""
        if is_table and not cell.strip():
            return [] if self.role != PREDICTION or (self.parses_lists and self.request.has_ids) else ""
        if self.role != REFERENCE:
            return parse_cell(cell) if self.parses_lists or (is_table and self.role == LOG_PROBS) else cell
        if is_table and re.match(r"""\{('|"text": \[)""", cell) and isinstance(printed := parse_cell(cell), dict):
            return printed if printed.keys() & GOLD_KEYS else cell
        takes_numbers = is_table and (self.request.has_ids or self.request.has_numbers)
        is_list = self.parses_lists and looks_like_list(cell) and not looks_like_list(prediction)
        return parse_cell(cell) if is_list and (takes_numbers or re.search(r"""['"]|^\[\]""", cell)) else cell

    def _counted(self, row: Any) -> Any:
        """Note the row's size and kind."""
        texts = [text for text in (row if self.role == REFERENCE else [row]) if text]
        for kind in (TEXT if type(text) is str else ID_LISTS for text in texts):
            if self.kind not in (None, kind):
                raise ValueError("the file mixes text and token ids. Use one kind.")
            self.kind = kind
        self.sizes.append(sum(map(len, texts)) * (1 if self.kind == TEXT else _ID_SIZE))
        return row


def _is_ids(value: Any) -> bool:
    return type(value) is list and set(map(type, value)) <= {int}


def _is_text(value: Any) -> bool:
    return type(value) is str or _is_ids(value)


def _wrong(noun: str, wanted: str, value: Any) -> ValueError:
    hint = " A dotted path, such as `a.0.b`, goes into lists and objects." * isinstance(value, list | dict)
    return ValueError(f"the {noun} must be {wanted}, got {show(value)}.{hint}")


def _as_prediction(value: Any) -> Any:
    if _is_text(value) or (type(value) is list and len(value) == 1 and _is_text(value[0])):
        return value if _is_text(value) else value[0]
    if type(value) in (int, float) and value == value:
        return gold_texts(value)[0]
    raise _wrong("prediction", 'a string ("" if it is missing), a number or a list of token ids', value)


def _as_references(value: Any, has_numbers: bool) -> list[Any]:
    texts = [value] if value and _is_ids(value) and not has_numbers else gold_texts(value)
    if not all(map(_is_text, texts)):
        wanted = "strings, numbers, lists of token ids, or objects with one of `target`, `text` and `answer`"
        raise _wrong("references", wanted, value)
    return texts


def _as_log_probs(value: Any, ids: Any) -> list[Any]:
    if isinstance(value, dict):  # As OpenAI's API gives them.
        value = value.get("content", value.get("token_logprobs", value))
    if type(value) is not list or not (kinds := set(map(type, value))) <= {float, int, dict, type(None)}:
        raise _wrong("log-probabilities", "a list with a number for each token", value)
    if int in kinds and any(type(entry) is int and abs(entry) > 1e308 for entry in value):
        raise ValueError("a log-probability is past the limit of a float, 1e308.")
    entries = [None if entry == _PADDING else entry for entry in value] if _PADDING in value else value
    if dict not in kinds or not _is_ids(ids):
        return entries
    if len(ids) != len(entries):
        raise ValueError(f"it has {len(entries)} log-probabilities, but {len(ids)} `token_ids`.")
    return list(map(_of_token, entries, ids))


def _of_token(entry: Any, id: int) -> Any:
    """vLLM saves the top tokens of each place by their ids. This is the entry of the one that was generated."""
    if type(entry) is dict and entry and not entry.keys() & {"logprob", id, str(id)}:
        raise ValueError(f"the log-probabilities lack the token {id}, which `token_ids` has in that place.")
    return entry.get(id, entry.get(str(id), entry)) if type(entry) is dict else entry
