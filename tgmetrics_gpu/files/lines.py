"""The lines of a text file, whatever its compression, encoding and line ends."""

import codecs
import gzip
import itertools
import os
import zlib
from collections.abc import Generator, Iterator

from tgmetrics_gpu.files.errors import FileError, Path, reading

MAX_LINE = 2**24
"""The maximum length of a line, in characters."""

_CHUNK = 2**16
# UTF-32's little-endian byte order mark begins with UTF-16's, so it comes first.
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xfd7zXZ\0": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"version https://git-lfs": "a Git LFS pointer",
}
_ADVICE = "Save it as UTF-8, or name its encoding."


def read_lines(path: Path, encoding: str | None = None) -> Generator[str, None, None]:
    """Stream the lines without their line endings, blank ones included.

    gzip, UTF-8, UTF-16 and UTF-32 are detected from the contents. `encoding` is for files with no byte order
    mark. A line ends at LF or CRLF, or at CR in a file that has no LF; never at U+2028 or a form feed.

    Raises:
        FileError: The file cannot be read or decoded, or has a line of over `MAX_LINE` characters.
    """
    name, count = os.fspath(path), 0
    try:
        for lines in _split(_decode(name, _chunks(name), encoding)):
            yield from lines
            count += len(lines)
    except _LineError as error:
        raise FileError(f"{name}, line {count + 1}: {error}") from None


class _LineError(Exception):
    """An error in the next line to be yielded. `read_lines` adds the path and line number."""


def _chunks(name: str) -> Iterator[bytes]:
    with reading(name), open(name, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            yield from iter(lambda: stream.read(_CHUNK), b"")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FileError(f"{name} is a truncated or damaged gzip file ({error}).") from None


def _detect_encoding(head: bytes, given: str | None) -> str:
    for encoding in ("utf-8", *_WIDE):
        if head.startswith("\ufeff".encode(encoding)):
            return encoding
    if given is not None or b"\0" not in head:
        return given or "utf-8"

    # Zero bytes suggest UTF-16 or UTF-32. The right one decodes with no NULs, and with the spaces and newlines intact.
    least = sum(map(head.count, b" \n")) / 4
    if "\ufffd" in codecs.getincrementaldecoder("utf-8")("replace").decode(head):
        # Bytes 0x20 and 0x0A also occur inside Chinese characters, so ask for fewer. One match may be a stray zero.
        least = min(least, 1)
    best, most = "utf-8", (0, 0)
    for encoding in _WIDE:
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeDecodeError:
            continue
        # Newlines outrank spaces, because U+2000 decodes as a space in the wrong byte order.
        found = text.count("\n"), text.count(" ")
        if "\0" not in text and sum(found) > least and found > most:
            best, most = encoding, found
    return best


def _decode(name: str, chunks: Iterator[bytes], given: str | None) -> Iterator[str]:
    """Decode chunk by chunk. The text before an error is yielded first, so that the error's line number is known."""
    head = next(chunks, b"")
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise FileError(f"{name} is {kind}, not text. Give the text itself, plain or compressed with gzip.")
    encoding = _detect_encoding(head, given)
    decoder = codecs.getincrementaldecoder(encoding)()
    for index, chunk in enumerate(itertools.chain([head], chunks, [b""])):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            yield error.object[: error.start].decode(encoding, "replace")
            found = error.object[error.start : error.end].hex(" ").upper()
            raise _LineError(f"the bytes {found} are not {encoding.upper()}. {_ADVICE}") from None
        except UnicodeError as error:
            raise _LineError(f"{error}. {_ADVICE}") from None
        if given is None and "\0" in text:
            yield text[: text.index("\0")]
            raise _LineError(f"a zero byte, so the file is binary, damaged or in an unknown encoding. {_ADVICE}")
        yield text if index else text.removeprefix("\ufeff")


def _split(pieces: Iterator[str]) -> Iterator[list[str]]:
    """For each chunk of text, yield the lines that end in it."""
    end = None
    partial_line: list[str] = []
    size = 0
    for piece in pieces:
        if end is None and "\n" in piece:
            end = "\n"
        elif end is None and size + len(piece) > MAX_LINE:
            # No LF within `MAX_LINE` characters, so assume that lines end in CR.
            end, piece, partial_line, size = "\r", "".join([*partial_line, piece]), [], 0
        *lines, rest = piece.split(end or "\n")
        if size + len(lines[0] if lines else rest) > MAX_LINE:
            raise _LineError(f"it is longer than the limit of {MAX_LINE:,} characters. Is this one text a line?")
        if lines:
            lines[0], partial_line, size = "".join([*partial_line, lines[0]]), [], 0
            yield [line.rstrip("\r") for line in lines] if "\r" in piece or "\r" in lines[0] else lines
        partial_line.append(rest)
        size += len(rest)

    # Windows' `copy` appends Ctrl-Z as an end-of-file marker.
    rest = "".join(partial_line).removesuffix("\x1a")
    if rest:
        yield [rest.rstrip("\r")] if end else rest.removesuffix("\r").split("\r")
