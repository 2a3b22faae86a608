"""Records in JSON: a value on each line, or one document in the layout of a data set or an evaluation tool."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tgmetrics_gpu.files.fields import Request
from tgmetrics_gpu.files.records import PANDAS_INDEX, VALUE, Block, Records, blocks_of
from tgmetrics_gpu.files.text import File, FileError, Lines, explaining

MAX_DOCUMENT = 2**28
"""The most characters in a file that is one JSON document, which is parsed whole."""
_WRAPPERS = ("results", "data", "rows", "records", "items", "samples", "examples", "instances", "details")


def parse_json(text: str, name: str, line: int | None = None) -> Any:
    """Parse a whole file, or one line of it, whose number is `line`. Raises FileError."""
    try:
        # Concatenated files can have a byte order mark at the start of any line.
        return json.loads(text.removeprefix("\ufeff"), strict=False)
    except json.JSONDecodeError as error:
        line = line or error.lineno
        problem = f"not JSON ({error.msg}: column {error.colno}). It must be one document, or a value on each line."
    except RecursionError:
        problem = "its lists and objects are nested too deeply, past the limit of Python's parser."
    except ValueError:
        problem = "it has a number with too many digits."
    raise FileError(f"{name}{f', line {line}' if line else ''}: {problem}")


def value_of(line: str) -> Any:
    """The line's value, or None if it is not JSON."""
    with contextlib.suppress(FileError):
        return parse_json(line, "")


def read_json_lines(name: str, lines: Lines) -> Iterator[Block]:
    done = 0
    for block in lines:
        numbers: Any = range(done + 1, done + len(block) + 1)
        done += len(block)
        if not all(map(str.strip, block)):
            numbers, block = list(itertools.compress(numbers, map(str.strip, block))), list(filter(str.strip, block))
        values = []
        with contextlib.suppress(ValueError, RecursionError):  # As one list they parse in half the time.
            values = json.loads("[{}]".format("\n,".join(block)))
        if len(values) != len(block):
            values = [parse_json(line, name, number) for number, line in zip(numbers, block, strict=True)]
        if values:
            yield Block.of(numbers, values)


def read_json(file: File, start: str, pieces: Iterable[str], request: Request) -> Records:
    """`.json` is used for both JSON Lines and one document, so `start`, the first of the text's `pieces`, decides."""
    first, second, *_ = *(line.strip() for line in re.split(r"[\r\n]\s*", start.lstrip(), maxsplit=2)), "", ""
    if second:
        is_lines = value_of(first) is not None or (first[0] == "{" and isinstance(value_of(second), dict))
    else:
        is_lines = file.has_suffix(".jsonl", ".ndjson") and not re.match(r"\[\s*\{", first)
    if is_lines or not first.startswith(("[", "{")):
        return Records(file.name, "records", "line", read_json_lines(file.name, file.lines(pieces)))
    kept, size = [], 0
    for piece in pieces:
        kept.append(piece)
        if (size := size + len(piece)) > MAX_DOCUMENT:
            raise FileError(f"{file.name} is past the limit of {MAX_DOCUMENT:,} characters. Save it as JSON Lines.")
    document = parse_json("".join(kept).removesuffix("\x1a"), file.name)
    with explaining(file.name):
        if _is_list_of(dict, images := isinstance(document, dict) and document.get("annotations"), "image_id"):
            return Records(file.name, "coco", "image", blocks_of(_captions(images), 1), "image_id")
        is_one_row = request.has_ids and _is_list_of(int, document)
        rows, key = ([document], None) if is_one_row else _rows(document, request.is_field)
    return Records(file.name, "records", "record", blocks_of(rows, 1), key)


def _is_list_of(kind: Any, value: Any, field: str | None = None) -> bool:
    first: Any = value[0] if isinstance(value, list) and value else None
    return isinstance(first, kind) and (field is None or field in first)


def _captions(annotations: Any) -> list[dict[str, Any]]:
    """COCO's annotations as a record for each image."""
    captions: dict[Any, list[Any]] = {}
    for number, each in enumerate(annotations, 1):
        if not (isinstance(each, dict) and isinstance(each.get("image_id"), int | float | str) and "caption" in each):
            raise ValueError(f"annotation {number} lacks the `image_id` or the `caption` of COCO's captions")
        captions.setdefault(each["image_id"], []).append(each["caption"])
    return [{"image_id": image, "caption": texts} for image, texts in captions.items()]


def _rows(document: Any, is_field: Callable[[str], bool]) -> tuple[list[Any], str | None]:
    """A document's records, and the field that identifies them if its layout has one."""
    if isinstance(document, list):
        return document, None
    if _is_list_of(dict, document.get("data"), "paragraphs"):  # SQuAD
        parts = (paragraph for article in document["data"] for paragraph in article["paragraphs"])
        return [question for paragraph in parts for question in paragraph["qas"]], "id"
    if _is_list_of(str, document.get("columns")) and _is_list_of(list, data := document.get("data")):  # pandas' "split"
        rows = [dict(zip(document["columns"], row, strict=True)) for row in data]
        index = document.get("index", range(len(rows)))
        return [row | {PANDAS_INDEX: id} for row, id in zip(rows, index, strict=True)], None
    named = [value for name, value in document.items() if is_field(name)]
    if not all(isinstance(value, list | dict) for value in named):
        return [document], None
    if len(named) > 1 or (named and isinstance(named[0], list) and not _is_list_of(dict, named[0])):
        return _from_columns(document, named)
    inner = named or [value for name, value in document.items() if name in _WRAPPERS and isinstance(value, list | dict)]
    lists = [value for value in document.values() if _is_list_of(dict, value)]
    if len(inner := inner or lists) == 1:
        return _rows(inner[0], is_field)
    # Otherwise each key is an id, as in SQuAD's and OpenCompass's predictions.
    return [{**(row if type(row) is dict else {VALUE: row}), "id": id} for id, row in document.items()], "id"


def _from_columns(document: dict[str, Any], named: list[Any]) -> tuple[list[Any], str | None]:
    """Each field is a list with a value for each row, or an object by id, as pandas writes it."""
    shapes = [value.keys() if isinstance(value, dict) else range(len(value)) for value in named]
    if any(shape != shapes[0] for shape in shapes):
        raise ValueError(f"its fields must have the same rows, got {' and '.join(str(len(each)) for each in named)}.")
    if isinstance(named[0], list):
        columns = {name: each for name, each in document.items() if type(each) is list and len(each) == len(named[0])}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], None
    by_id = {name: value for name, value in document.items() if type(value) is dict and value.keys() == shapes[0]}
    return [{"id": id} | {name: value[id] for name, value in by_id.items()} for id in shapes[0]], "id"
