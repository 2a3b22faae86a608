"""The text of a file, and its lines."""

import codecs
import contextlib
import functools
import gzip
import itertools
import os
import zlib
from collections.abc import Generator

from tgmetrics_gpu.files.errors import FileError, Path, reading
from tgmetrics_gpu.files.unread import refuse_binary

MAX_LINE = 2**24
"""The maximum length of a line, in characters."""

_CHUNK = 2**16
_SAMPLE = 2**10
# Other encodings are never guessed, since a wrong guess would change scores in silence.
_WITH_MARK = ("utf-8-sig", "utf-16", "utf-32")
_UNICODE = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", *_WITH_MARK)
_ADVICE = "Save it as UTF-8, or name its encoding with --encoding."


class LongLineError(FileError):
    """A line has over `MAX_LINE` characters."""


def _chunks(name: str) -> Generator[bytes, None, None]:
    with reading(name), open(name, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            yield from iter(lambda: stream.read(_CHUNK), b"")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FileError(f"{name} is a truncated or damaged gzip file ({error}).") from None


@functools.lru_cache(maxsize=256)  # A sweep opens each file several times.
def _unicode_form(sample: bytes) -> str:
    import chardet

    found = chardet.detect(sample, include_encodings=_UNICODE, no_match_encoding=None, compat_names=False)
    return found["encoding"] or "utf-8"


def read_text(path: Path, encoding: str | None = None) -> Generator[str, None, None]:
    """Stream the text, plain or gzipped, in pieces. `encoding` is for files with no byte order mark.

    Raises:
        FileError: The file cannot be read or decoded.
    """
    name, line = os.fspath(path), 1
    with contextlib.closing(_chunks(name)) as chunks:
        head = next(chunks, b"")
        refuse_binary(name, head)
        found = _unicode_form(head[:_SAMPLE])
        codec = found if encoding is None or found in _WITH_MARK else encoding
        try:
            for text in codecs.iterdecode(itertools.chain([head], chunks), codec):
                if encoding is None and "\0" in text:
                    line += text.count("\n", 0, text.index("\0"))
                    raise UnicodeError("a zero byte, so the file is binary, damaged or in an unknown encoding")
                yield text
                line += text.count("\n")
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            bad = error.object[error.start : error.end].hex(" ").upper()
            raise FileError(f"{name}, line {line}: the bytes {bad} are not {codec.upper()}. {_ADVICE}") from None
        except UnicodeError as error:
            raise FileError(f"{name}, line {line}: {error}. {_ADVICE}") from None


def read_lines(path: Path, encoding: str | None = None) -> Generator[str, None, None]:
    """Stream the lines of `read_text` without their line endings, blank ones included.

    A line ends at LF or CRLF, or at CR in a file that has no LF; never at U+2028 or a form feed.
    """
    end, rest, count = None, "", 0
    for piece in read_text(path, encoding):
        rest += piece
        # With no LF in `MAX_LINE` characters, lines must end in CR.
        end = end or ("\n" if "\n" in piece else "\r" if len(rest) > MAX_LINE else None)
        text = rest
        *lines, rest = text.split(end) if end and (end in piece or len(text) > MAX_LINE) else [text]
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
