"""Records in JSON: a value on each line, one list, or COCO's annotations."""

import contextlib
import itertools
import json
from collections.abc import Collection, Generator, Iterable
from typing import Any

from tgmetrics_gpu.files.errors import FileError
from tgmetrics_gpu.files.lines import LongLineError, read_lines
from tgmetrics_gpu.files.records import InMemory, Numbered, Records
from tgmetrics_gpu.files.text import read_text

COCO_ID = "image_id"


class JsonLines(Records):
    """A value on each line that is not blank."""

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        for number, line in itertools.islice(self.lines(), start, None):
            yield number, parse_json(line, self.name, number)

    def lines(self) -> Generator[tuple[int, str], None, None]:
        return ((number, line) for number, line in enumerate(read_lines(self.name, self.encoding), 1) if line.strip())


class JsonArray(Records):
    """One JSON list, which is parsed whole."""

    unit = "record"

    def __init__(self, name: str, encoding: str | None, is_one_line: bool) -> None:
        super().__init__(name, encoding)
        self.is_one_line = is_one_line

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        value = _parse_document(self.name, self.encoding)
        yield from enumerate(value[start:] if isinstance(value, list) else [value][start:], start + 1)


class CocoAnnotations(InMemory):
    """A record for each image, with the list of its captions."""

    unit = "image"

    @classmethod
    def grouped(cls, name: str, annotations: Iterable[Any]) -> "CocoAnnotations":
        captions: dict[Any, list[Any]] = {}
        for number, each in enumerate(annotations, 1):
            if not (isinstance(each, dict) and isinstance(each.get(COCO_ID), int | float | str) and "caption" in each):
                raise FileError(f"{name}, annotation {number}: COCO's captions each have `{COCO_ID}` and `caption`.")
            captions.setdefault(each[COCO_ID], []).append(each["caption"])
        return cls(name, [{COCO_ID: image, "caption": texts} for image, texts in captions.items()])


def parse_json(text: str, name: str, line: int | None = None) -> Any:
    """Parse a whole file, or one line of it, whose number is `line`. Raises FileError."""
    try:
        # Concatenated files can have a byte order mark at the start of any line.
        return json.loads(text.removeprefix("\ufeff"), strict=False)
    except json.JSONDecodeError as error:
        line = line or error.lineno
        problem = (
            f"not JSON ({error.msg}: column {error.colno}). The file must be one list, or a whole value on each line."
        )
    except RecursionError:
        problem = "its lists and objects are nested too deeply."
    except ValueError:
        problem = "it has a number with too many digits."
    raise FileError(f"{name}{f', line {line}' if line else ''}: {problem}")


def _parse_document(name: str, encoding: str | None) -> Any:
    return parse_json("".join(read_text(name, encoding)).removesuffix("\x1a"), name)


def _is_value(line: str) -> bool:
    with contextlib.suppress(FileError):
        parse_json(line, "")
        return True
    return False


def open_json(name: str, encoding: str | None, is_named_lines: bool) -> Records:
    """The contents tell JSON Lines from one document, since `.json` is used for both."""
    by_line = JsonLines(name, encoding)
    try:
        with contextlib.closing(by_line.lines()) as lines:
            head = [line.strip() for _, line in itertools.islice(lines, 2)]
    except LongLineError:
        if is_named_lines:
            raise
        head = ["["]
    if not head or not head[0].startswith(("[", "{")):
        return by_line
    if len(head) == 2 and (_is_value(head[0]) or (head[0][0] == "{" and _is_value(head[1]))):
        return by_line

    value = _parse_document(name, encoding)
    if _is_coco(value):
        return CocoAnnotations.grouped(name, value["annotations"])
    if len(head) == 1 and not _holds_rows(value, is_named_lines):
        return by_line
    return JsonArray(name, encoding, len(head) == 1)


def _is_coco(value: Any) -> bool:
    annotations = value.get("annotations") if isinstance(value, dict) else None
    first = annotations[0] if isinstance(annotations, list) and annotations else None
    return isinstance(first, dict) and COCO_ID in first


def _holds_rows(value: Any, is_named_lines: bool) -> bool:
    """Whether a file's only line is a list of rows, and not one row, such as a list of token ids."""
    if not isinstance(value, list) or all(isinstance(item, int | float) for item in value):
        return False
    return isinstance(value[0], dict) or not is_named_lines
