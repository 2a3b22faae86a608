"""The lines of a text file."""

import contextlib
import itertools
import os
from collections.abc import Generator

from tgmetrics_gpu.files.errors import FileError, Path
from tgmetrics_gpu.files.text import read_text

MAX_LINE = 2**24
"""The maximum length of a line, in characters."""


class LongLineError(FileError):
    """A line has over `MAX_LINE` characters."""


def read_lines(path: Path, encoding: str | None = None) -> Generator[str, None, None]:
    """Stream the lines of `read_text` without their line endings, blank ones included.

    A line ends at LF or CRLF, or at CR in a file that has no LF; never at U+2028 or a form feed.
    """
    end, rest, count = None, "", 0
    for piece in read_text(path, encoding):
        text = rest + piece
        if end is None and "\n" in piece:
            end = "\n"
        elif end is None and len(text) > MAX_LINE:
            end = "\r"
        # Splitting only where a line has ended keeps a long line from being searched again for each piece.
        can_split = end is not None and (end in piece or len(text) > MAX_LINE)
        *lines, rest = text.split(end) if can_split else [text]
        if len(lines[0] if lines else rest) > MAX_LINE:
            raise LongLineError(
                f"{os.fspath(path)}, line {count + 1}: it is longer than the limit of {MAX_LINE:,} characters. "
                "Is this one text a line?"
            )
        yield from [line.rstrip("\r") for line in lines] if lines and "\r" in text else lines
        count += len(lines)
    # Windows' `copy` appends Ctrl-Z as an end-of-file marker.
    if rest := rest.removesuffix("\x1a"):
        yield from [rest.rstrip("\r")] if end else rest.removesuffix("\r").split("\r")


def first_lines(path: Path, encoding: str | None, count: int) -> list[str]:
    with contextlib.closing(read_lines(path, encoding)) as lines:
        return list(itertools.islice(lines, count))
