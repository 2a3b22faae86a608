"""A file or a pipe, and its text and lines, plain or gzipped."""

import codecs
import contextlib
import gzip
import hashlib
import itertools
import json
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator

from tgmetrics_gpu.files.unsupported import binary_format

Path = str | os.PathLike[str]
Lines = Iterator[list[str]]
"""A file's lines without their endings, in blocks of bounded size."""

MAX_LINE = 2**24
"""The most characters in a line."""
HEAD_LINES = 200
"""How many lines are used to recognise a format. fairseq logs many settings before the first sentence."""
# Past this many bytes, a gzip file may expand only by this factor. Real text expands by about ten.
_ALWAYS_EXPANDED, _MAX_EXPANSION = 2**25, 200
_CHUNK = 2**18
_WITH_MARK = ("utf-8-sig", "utf-16", "utf-32")
_ADVICE = "Save it as UTF-8, or name its encoding with --encoding."


class FileError(ValueError):
    """A file cannot be used. The message names it, and the line where there is one."""


@contextlib.contextmanager
def explaining(failure: str) -> Iterator[None]:
    """Turn an OSError into a FileError that gives `failure` and its cause."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{failure}: {error.strerror or error}.") from None


class File:
    """An input. A pipe, or standard input as `-`, is copied to a temporary file, so that it reads like any other.

    `encoding` is for text with no byte order mark.
    """

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.name = self.path = os.fspath(path)
        self.encoding, self.is_pipe = encoding, is_pipe(self.name)
        if self.is_pipe:
            with explaining(f"{self.name} cannot be copied to a temporary file"):
                self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 (It lasts as long as this object.)
                with contextlib.nullcontext(sys.stdin.buffer) if self.name == "-" else open(path, "rb") as pipe:
                    shutil.copyfileobj(pipe, self._copy)
                self._copy.flush()
            self.path = self._copy.name
        self._version = self._stat()
        self.last_character = "\n"
        """That of the text, once `lines` has reached it."""

    def reading(self) -> contextlib.AbstractContextManager:
        return explaining(f"{self.name} cannot be read")

    def _stat(self) -> tuple[int, int]:
        with self.reading():
            found = os.stat(self.path)
        if stat.S_ISCHR(found.st_mode) or stat.S_ISBLK(found.st_mode):
            raise FileError(f"{self.name} is a device. For standard input, pass -.")
        return found.st_size, found.st_mtime_ns

    def check_unchanged(self) -> None:
        if self._stat() != self._version:
            raise FileError(f"{self.name} changed during the sweep. Run the sweep again.")

    def has_suffix(self, *suffixes: str) -> bool:
        return self.name.lower().removesuffix(".gz").endswith(suffixes)

    def checksum(self) -> str:
        digest = hashlib.sha256()
        with self.reading(), open(self.path, "rb") as file:
            while chunk := file.read(_CHUNK):
                digest.update(chunk)
        self.check_unchanged()
        return digest.hexdigest()

    def _chunks(self) -> Iterator[bytes]:
        with self.reading(), open(self.path, "rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            held: list[bytes] = []
            try:
                while chunk := stream.read(_CHUNK):
                    held.append(chunk)  # What expands too far is held back, so that no time is spent on parsing it.
                    if stream.tell() <= _MAX_EXPANSION * file.tell():
                        yield from held
                        held = []
                    elif stream.tell() > _ALWAYS_EXPANDED:
                        raise FileError(f"{self.name} expands past the limit of {_MAX_EXPANSION} times. Unpack it.")
                yield from held
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise FileError(f"{self.name} is a truncated or damaged gzip file ({error}).") from None

    def text(self) -> Iterator[str]:
        """The text in pieces."""
        chunks, line = self._chunks(), 1
        head = next(chunks, b"")
        if description := binary_format(head):
            raise FileError(f"{self.name} is {description}")
        found = json.detect_encoding(head)
        # Without a mark, that guess rests on the first four bytes. In the wrong byte order, text has no line end.
        is_sure = found in _WITH_MARK or (self.encoding is None and "\n" in head.decode(found, "ignore"))
        codec = found if is_sure else self.encoding or "utf-8"
        try:
            for text in codecs.iterdecode(itertools.chain([head], chunks), codec):
                if self.encoding is None and "\0" in text:
                    line += text.count("\n", 0, text.index("\0"))
                    raise UnicodeError("a zero byte, so the file is binary, damaged or in an unknown encoding")
                yield text
                line += text.count("\n")
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            bad = error.object[error.start : error.end].hex(" ").upper()
            raise FileError(f"{self.name}, line {line}: the bytes {bad} are not {codec.upper()}. {_ADVICE}") from None
        except UnicodeError as error:
            raise FileError(f"{self.name}, line {line}: {error}. {_ADVICE}") from None

    def lines(self, pieces: Iterable[str] | None = None) -> Lines:
        """A line ends at LF or CRLF, or at CR in a file that has no LF; never at U+2028 or a form feed.

        `pieces` are those of `text`, if reading has begun.
        """
        end, rest, count = None, "", 0
        for piece in self.text() if pieces is None else pieces:
            text = (rest + piece).replace("\r\n", "\n") if "\r" in piece else rest + piece
            end = end or ("\n" if "\n" in piece else "\r" if len(text) > MAX_LINE else None)
            # Splitting only where a line has ended keeps a long line from being searched again for each piece.
            can_split = end is not None and (end in piece or len(text) > MAX_LINE)
            *lines, rest = text.split(end) if can_split else [text]
            if len(lines[0] if lines else rest) > MAX_LINE:
                raise FileError(f"{self.name}, line {count + 1}: it is past the limit of {MAX_LINE:,} characters.")
            if lines:
                yield [line.rstrip("\r") for line in lines] if "\r" in text else lines
            count += len(lines)
        # Windows' `copy` appends Ctrl-Z as an end-of-file marker.
        if rest := rest.removesuffix("\x1a"):
            self.last_character = rest[-1]
            yield [rest.rstrip("\r")] if end else rest.removesuffix("\r").split("\r")


def is_pipe(name: str) -> bool:
    with contextlib.suppress(OSError):
        return name == "-" or stat.S_ISFIFO(os.stat(name).st_mode)
    return False


def with_head(lines: Lines) -> tuple[list[str], Lines]:
    """The first `HEAD_LINES` lines, or fewer if they are very long, and all the lines."""
    first: list[str] = []
    while len(first) < HEAD_LINES and sum(map(len, first)) < MAX_LINE and (block := next(lines, None)):
        first += block
    return first[:HEAD_LINES], itertools.chain([first] if first else [], lines)
