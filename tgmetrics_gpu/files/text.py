"""The text of a file, plain or gzipped."""

import codecs
import contextlib
import gzip
import itertools
import json
import os
import zlib
from collections.abc import Generator

from tgmetrics_gpu.files.errors import FileError, Path, reading
from tgmetrics_gpu.files.unsupported import refuse_binary

_CHUNK = 2**16
_WITH_MARK = ("utf-8-sig", "utf-16", "utf-32")
_ADVICE = "Save it as UTF-8, or name its encoding with --encoding."


def _chunks(name: str) -> Generator[bytes, None, None]:
    with reading(name), open(name, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            yield from iter(lambda: stream.read(_CHUNK), b"")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FileError(f"{name} is a truncated or damaged gzip file ({error}).") from None


def read_text(path: Path, encoding: str | None = None) -> Generator[str, None, None]:
    """Stream the text, plain or gzipped, in pieces. `encoding` is for files with no byte order mark.

    Raises:
        FileError: The file cannot be read or decoded.
    """
    name, line = os.fspath(path), 1
    with contextlib.closing(_chunks(name)) as chunks:
        head = next(chunks, b"")
        refuse_binary(name, head)
        found = json.detect_encoding(head)
        # Without a mark, that guess rests on the first four bytes. In the wrong byte order, text has no line end.
        is_sure = found in _WITH_MARK or (encoding is None and "\n" in head.decode(found, "ignore"))
        codec = found if is_sure else encoding or "utf-8"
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
