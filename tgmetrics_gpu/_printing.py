"""Showing names and messages that came from a user's files."""

import contextlib
import os
import unicodedata
from collections.abc import Sequence
from typing import Any, TextIO

_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")
_NOT_IN_XML = "\ufffe\uffff"


def printable(text: str) -> str:
    """The text with escapes for what would steer a terminal, break a line or spoil an SVG."""
    hidden = {char for char in set(text) if unicodedata.category(char) in _HIDDEN or char in _NOT_IN_XML}
    return text.translate({ord(char): ascii(char)[1:-1] for char in hidden})


def table_lines(header: Sequence[str], rows: Sequence[Sequence[str]], ruled: bool = False, **layout: Any) -> list[str]:
    """Aligned columns of text, with a line under the header if `ruled`. `layout` is passed to `tabulate`."""
    from tabulate import SEPARATING_LINE, tabulate

    cells = [list(map(printable, row)) for row in (header, *rows)]
    # The header is passed as a row, since tabulate would widen every column for it.
    text = tabulate([cells[0], *[SEPARATING_LINE] * ruled, *cells[1:]], disable_numparse=True, **layout)
    return [line.rstrip() for line in text.splitlines()[1:-1]]


def discard(stream: TextIO) -> None:
    """Send a stream that has failed to the null device, or Python's flush at exit would fail again."""
    with contextlib.suppress(OSError, ValueError), open(os.devnull, "w") as null:
        os.dup2(null.fileno(), stream.fileno())


class BestEffortStream:
    """Standard error, for messages that must not cost the results if it is full, broken or closed."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _try(self, method: str, *arguments: Any) -> Any:
        if self._stream is not None:
            try:
                return getattr(self._stream, method)(*arguments)
            except (OSError, ValueError):
                discard(self._stream)
        return None

    def write(self, text: str) -> int:
        self._try("write", text)
        return len(text)

    def flush(self) -> None:
        self._try("flush")

    def isatty(self) -> bool:
        return bool(self._try("isatty"))
