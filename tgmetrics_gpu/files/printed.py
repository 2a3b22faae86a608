"""Lists and objects in the cells of a table, as JSON, Python or NumPy prints them."""

import ast
import io
import json
import re
import tokenize
from collections.abc import Iterator
from typing import Any

from tgmetrics_gpu._checks import show

_MISSING = ("null", "nan", "NaN")
# The tokens around a NumPy scalar, such as `np.str_('a')`.
_WRAPPING = re.compile(r"np|[.()]|str_|u?int\d+|float\d+")
# What stands around an array in an object, as the datasets package prints one: `{'a': array([1], dtype=int32)}`.
_AROUND_ARRAY = re.compile(r"(?<=': )array(?=\(\[)|(?<=\]),\s+dtype=\w+(?=\)[,}])")
_MEANT_AS_LIST = re.compile(r"(?s)[\"'].*[\"']|[\d\s.,+-]*")
_LIST_START = re.compile(r"""\s*\[\s*(["'\[\]{]|-?[.\d]|np\.|None|null|nan)""")
_VALUES = (tokenize.STRING, tokenize.NUMBER, tokenize.NAME)


def _as_python(text: str) -> Iterator[str]:
    """The tokens, with the commas that NumPy leaves out. Python would join `['a' 'b']` into one string."""
    if text.startswith("{"):
        text = _AROUND_ARRAY.sub("", text)
    value_end = None
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if not token.string.strip() or _WRAPPING.fullmatch(token.string):
            continue
        if token.type == tokenize.ERRORTOKEN or token.string == "...":
            raise SyntaxError(token.string)
        if value_end not in (None, token.start) and token.string not in ",:]}":
            yield ","
        yield "None" if token.string in _MISSING else "1e999" if token.string == "inf" else token.string
        value_end = token.end if token.type in _VALUES or token.string in "]}" else None


def _literal(text: str) -> Any:
    """JSON and Python escape characters differently, so each has its own parser."""
    try:
        return json.loads(text)
    except ValueError:
        return ast.literal_eval(" ".join(_as_python(text)))


def parse_cell(cell: str) -> Any:
    """The list or object printed in a cell, or else the cell itself. Raises ValueError for a malformed list."""
    text = cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    try:
        return _literal(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError):
        if text[0] == "[" and _MEANT_AS_LIST.fullmatch(text[1:-1].strip()):
            raise ValueError(f"{show(cell)} looks like a list, but cannot be read as one. Write it as JSON.") from None
        return cell


def looks_like_list(text: Any) -> bool:
    """Whether it is a string that prints a list of strings, numbers, lists or objects."""
    return type(text) is str and bool(_LIST_START.match(text)) and text.rstrip().endswith("]")
