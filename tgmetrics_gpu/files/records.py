"""JSON Lines."""

import itertools
import json
import os
import re
from collections.abc import Generator
from typing import Any

from tgmetrics_gpu.files.errors import FileError, Path
from tgmetrics_gpu.files.lines import read_lines

MAX_NESTING = 100
"""The maximum nesting depth of lists and objects."""

_ESCAPE = re.compile(r"\\.", re.S)
_NOT_BRACKETS = re.compile(r"[^\[\]{}]+")


def read_records(path: Path, encoding: str | None = None) -> Generator[tuple[int, Any], None, None]:
    """The 1-based line number and the JSON value of each line that is not blank. Raises FileError."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            yield number, parse_record(line, path, number)


def parse_record(line: str, path: Path, number: int) -> Any:
    if line.count("[") + line.count("{") > MAX_NESTING and _too_deep(line):
        problem = f"its lists and objects are nested deeper than the limit of {MAX_NESTING}."
    else:
        try:
            # Concatenated files can have a byte order mark at the start of any line.
            return json.loads(line.removeprefix("\ufeff"), strict=False)
        except json.JSONDecodeError as error:
            problem = f"not JSON ({error.msg}: column {error.colno}). JSON Lines has one whole value on each line."
        except ValueError:
            problem = "it has a number with too many digits."
    raise FileError(f"{os.fspath(path)}, line {number}: {problem}")


def _too_deep(line: str) -> bool:
    outside_strings = "".join(_ESCAPE.sub("", line).split('"')[::2])
    steps = (1 if bracket in "[{" else -1 for bracket in _NOT_BRACKETS.sub("", outside_strings))
    return any(depth > MAX_NESTING for depth in itertools.accumulate(steps))
