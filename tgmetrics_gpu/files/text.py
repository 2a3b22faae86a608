"""A file or a pipe, and its text and lines, plain or gzipped."""

import codecs
import contextlib
import gzip
import hashlib
import itertools
import json
import os
import pathlib
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator

Path = str | os.PathLike[str]
Lines = Iterator[list[str]]
"""A file's lines without their endings, in blocks of bounded size."""

MAX_LINE = 2**24
"""The most characters in a line."""
# Past this many bytes, a compressed file may expand only by this factor. Real text expands by about ten.
_ALWAYS_EXPANDED, MAX_EXPANSION = 2**25, 200
_CHUNK = 2**18
_ADVICE = "Save it as UTF-8, or name its encoding with --encoding."


class FileError(ValueError):
    """A file cannot be used. The message names it, and the line where there is one."""


@contextlib.contextmanager
def explaining(name: object, failure: str = "cannot be read") -> Iterator[None]:
    """Turn any other error into a FileError with the name, the `failure` and its cause. Bad files fail in many ways."""
    try:
        yield
    except FileError:
        raise
    except ModuleNotFoundError as error:
        raise FileError(f"{name} needs `pip install {str(error.name).partition('.')[0]}`.") from None
    except Exception as error:
        cause = "it does not fit in memory" if isinstance(error, MemoryError) else getattr(error, "strerror", None)
        end = ". " if isinstance(error, RuntimeError) else "\n"  # PyTorch goes on for a paragraph.
        cause = cause or str(error).partition("\n")[0].partition(end)[0].rstrip(".") or type(error).__name__
        raise FileError(f"{name} {failure}: {cause}.") from None


def is_pipe(name: str) -> bool:
    return name == "-" or (os.path.exists(name) and pathlib.Path(name).is_fifo())


class File:
    """An input. A pipe, or standard input as `-`, is copied to a temporary file, so that it reads like any other."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.name = self.path = os.fspath(path)
        self.encoding, self.is_pipe = encoding, is_pipe(self.name)
        if self.is_pipe:
            with explaining(self.name, "cannot be copied to a temporary file"):
                self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 (It lasts as long as this object.)
                with contextlib.nullcontext(sys.stdin.buffer) if self.name == "-" else open(path, "rb") as pipe:
                    shutil.copyfileobj(pipe, self._copy)
                self._copy.flush()
            self.path = self._copy.name
        self._version = self._stat()
        if not (os.path.isfile(self.path) or os.path.isdir(self.path)):
            raise FileError(f"{self.name} is a device. For standard input, pass -.")
        self.last_character = "\n"
        """That of the text, once `lines` has reached it."""

    def _stat(self) -> tuple[int, int]:
        with explaining(self.name):
            return os.path.getsize(self.path), os.stat(self.path).st_mtime_ns

    def check_unchanged(self) -> None:
        if self._stat() != self._version:
            raise FileError(f"{self.name} changed during the sweep. Run the sweep again.")

    def has_suffix(self, *suffixes: str) -> bool:
        return self.name.lower().removesuffix(".gz").endswith(suffixes)

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks(_CHUNK, unpack=False):
            digest.update(chunk)
        self.check_unchanged()
        return digest.hexdigest()

    def chunks(self, size: int, unpack: bool = True) -> Iterator[bytes]:
        with explaining(self.name), open(self.path, "rb") as file:
            stream = gzip.GzipFile(fileobj=file) if unpack and file.peek(2)[:2] == b"\x1f\x8b" else file
            held: list[bytes] = []
            with explaining(self.name, "cannot be read" if stream is file else "is a truncated or damaged gzip file"):
                while chunk := stream.read(size):
                    held.append(chunk)  # What expands too far is held back, so that no time is spent on parsing it.
                    if stream.tell() <= MAX_EXPANSION * file.tell():
                        yield from held
                        held = []
                    elif stream.tell() > _ALWAYS_EXPANDED:
                        raise FileError(f"{self.name} expands past the limit of {MAX_EXPANSION} times. Unpack it.")
            yield from held

    def text(self) -> Iterator[str]:
        """The text in pieces. A byte order mark goes before the file's `encoding`."""
        chunks, line = self.chunks(_CHUNK), 1
        found = json.detect_encoding(head := next(chunks, b""))
        # `encoding` is given once for all files, but the references are often UTF-8. Text in another encoding is
        # almost never valid UTF-8 unless it is plain ASCII, so a file that is valid UTF-8 is read as that.
        with contextlib.suppress(UnicodeDecodeError):
            if self.encoding and not codecs.getincrementaldecoder("utf-8")().decode(head).isascii():
                self.encoding = None
        # Without a mark, that guess rests on the first four bytes. In the wrong byte order, text has no line end.
        is_marked = found in ("utf-8-sig", "utf-16", "utf-32")
        codec = found if is_marked else self.encoding or (found if "\n" in head.decode(found, "ignore") else "utf-8")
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
            *lines, rest = text.split(end) if end and end in text else [text]  # Searching is faster than splitting.
            if len(lines[0] if lines else rest) > MAX_LINE:
                raise FileError(f"{self.name}, line {count + 1}: it is past the limit of {MAX_LINE:,} characters.")
            if lines:
                yield [line.rstrip("\r") for line in lines] if "\r" in text else lines
            count += len(lines)
        # Windows' `copy` appends Ctrl-Z as an end-of-file marker.
        if rest := rest.removesuffix("\x1a"):
            self.last_character = rest[-1]
            yield [rest.rstrip("\r")] if end else rest.removesuffix("\r").split("\r")
