"""Lists and objects in the cells of a table, as JSON, Python or NumPy prints them."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from tgmetrics_gpu._checks import show

_NAMES = {"null": "None", "nan": "None", "NaN": "None", "inf": "1e999", "-inf": "-1e999"}
# A token is the group. What NumPy puts around a value is skipped: `np.str_('a')`, or `array([1], dtype=int32)`.
_TOKEN = re.compile(
    r"""(?x) np\.\w+\( | array\( | ,\s+dtype=\w+ | [()]
    | ( '[^'\\]*(?:\\.[^'\\]*)*' | "[^"\\]*(?:\\.[^"\\]*)*" | [\w.+-]+ | \S )"""
)
_MEANT_AS_LIST = re.compile(r"(?s)[\"'].*[\"']|[\d\s.,+-]*")
_LIST_START = re.compile(r"""\s*\[\s*(["'\[\]{]|-?[.\d]|np\.|None|null|nan)""")
TUPLE_OF_TEXTS = re.compile(r"""(?s)\s*\(["'](?=.*["'],( ["']|\))).*["'],?\)\s*""")


def _as_python(text: str) -> Iterator[str]:
    """The tokens, with the commas that NumPy leaves out. Python would join `['a' 'b']` into one string."""
    value_end = None
    for found in (found for found in _TOKEN.finditer(text) if found[1]):
        if (token := found[1]) in ("'", '"', "..."):
            raise SyntaxError(token)
        if value_end not in (None, found.start()) and token not in ",:]}":
            yield ","
        yield _NAMES.get(token, token)
        value_end = None if token in "[{,:" else found.end()


def parse_cell(cell: str) -> Any:
    """The list or object printed in a cell, or else the cell itself. Raises ValueError for a malformed list."""
    text = f"[{cell.strip()[1:-1]}]" if TUPLE_OF_TEXTS.fullmatch(cell) else cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    with contextlib.suppress(ValueError, RecursionError):  # JSON and Python escape characters differently.
        return json.loads(text)
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(" ".join(_as_python(text)))
    if text[0] == "[" and _MEANT_AS_LIST.fullmatch(text[1:-1].strip()):
        raise ValueError(f"{show(cell)} looks like a list, but cannot be read as one. Write it as JSON.")
    return cell


def looks_like_list(text: Any) -> bool:
    """Whether it is a string that prints a list of strings, numbers, lists or objects, or a tuple of strings."""
    if type(text) is not str:
        return False
    return bool((_LIST_START.match(text) and text.rstrip().endswith("]")) or TUPLE_OF_TEXTS.fullmatch(text))
