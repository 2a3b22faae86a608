"""The text of a file, plain or gzipped."""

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

_CHUNK = 2**16
_SAMPLE = 2**12
_WITH_MARK = ("utf-8-sig", "utf-16", "utf-32")
# Other encodings are never guessed, since a wrong guess would change scores in silence.
_UNICODE = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", *_WITH_MARK)
_ADVICE = "Save it as UTF-8, or name its encoding with --encoding."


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
