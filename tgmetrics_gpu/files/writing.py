"""Writing files atomically, and CSV and JSON in which users' text stays text."""

import contextlib
import csv
import importlib.util
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
# What would steer a terminal or reorder the text around it. Tabs and line ends are ordinary in a quoted cell.
_CONTROLS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
_NOT_FINITE = {"Infinity": "1e999", "NaN": "null"}
_OUTPUTS = {"plot": ("png", "svg", "pdf"), "report": ("html",), "per-row file": ("jsonl", "csv", "parquet")}


def output_format(output: str, path: Any) -> str:
    """The format that `path` implies for a kind of output. Raises unless the file can be written."""
    what, formats = f"The {output}", _OUTPUTS[output]
    if (kind := os.path.splitext(path)[1][1:].lower()) not in formats:
        raise ValueError(f"{what}'s name must end in .{', .'.join(formats)}, got {os.fspath(path)}.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise ValueError(f"{what} cannot be written, because there is no folder {folder}.")
    if os.path.isdir(path):
        raise ValueError(f"{what} cannot be written, because {os.fspath(path)} is a folder.")
    package, extra = {"parquet": ("pyarrow", "parquet"), "html": ("jinja2", "report")}.get(kind, ("matplotlib", "plot"))
    if kind not in ("jsonl", "csv") and importlib.util.find_spec(package) is None:
        raise ImportError(f"{what} needs `pip install {package}` (the `{extra}` extra).")
    return kind


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """Yield a temporary file, which replaces `path` only once it is complete and synced to disk."""
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), path) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def to_json(value: Any) -> str:
    """JSON that any parser takes. It has no word for infinity, but parsers read 1e999 as that."""
    text = json.dumps(value)
    if any(word in text for word in _NOT_FINITE):
        return re.sub(r'"[^"\\]*(?:\\.[^"\\]*)*"|Infinity|NaN', lambda found: _NOT_FINITE.get(found[0], found[0]), text)
    return text


def _cell(value: Any) -> Any:
    value = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
    if not isinstance(value, str):
        return value
    text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], value)
    # An apostrophe keeps a spreadsheet from running a cell as a formula.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")) else text


def write_csv(file: IO[str], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """`columns` are the program's own names. A value that is None or absent leaves its cell empty."""
    file.write(",".join(columns) + "\n")
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no formula inside a name.
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
