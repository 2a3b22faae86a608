"""Odd texts, and damage to files."""

from hypothesis import settings
from hypothesis import strategies as st

from tgmetrics_gpu.files import FileError


def more(times):
    """For a test whose examples are cheap: this many times the profile's number."""
    return settings(max_examples=int(times * settings().max_examples))


# `st.characters` would first spend a second on its tables.
CODE_POINTS = st.one_of(st.integers(0, 0x3100), st.integers(0, 0x10FFFF)).map(chr)
ENCODABLE = CODE_POINTS.filter(lambda char: char != "\0" and not "\ud800" <= char <= "\udfff")


def joined(pieces, others=None, longest=8):
    """Strings of the pieces, in which a quarter come from the strategy `others`."""
    piece = st.sampled_from(pieces)
    if others is not None:
        piece = st.integers(0, 3).flatmap(lambda kind, own=piece: others if kind == 3 else own)
    return st.lists(piece, max_size=longest).map("".join)


def places(data):
    """Spread over the whole of it, where `st.integers` would favour the start."""
    return st.integers(0, 2**16).map(lambda number: number * 7919 % max(len(data), 1))


@st.composite
def damaged(draw, data, pieces=(b"\0", b"\xff" * 4, b"9", b"-", b"\n")):
    """The bytes after a few flipped bits, cuts, deletions, insertions or overwritten stretches."""
    for _ in range(draw(st.sampled_from([1, 1, 1, 2, 4]))):
        at = draw(places(data))
        kind = draw(st.sampled_from(["flip", "overwrite", "flip", "insert", "delete", "cut", "zero"]))
        if kind == "flip" and data:
            data = data[:at] + bytes([data[at] ^ 1 << draw(st.integers(0, 7))]) + data[at + 1 :]
        elif kind in ("overwrite", "insert"):
            new = draw(st.sampled_from(pieces) | st.binary(min_size=1, max_size=4))
            data = data[:at] + new + data[at + len(new) * (kind == "overwrite") :]
        elif kind == "cut":
            data = data[:at]
        else:
            rest = data[at + draw(st.integers(1, 40)) :]
            data = data[:at] + bytes((len(data) - at - len(rest)) * (kind == "zero")) + rest
    return data


def or_refused(read, path, kind=FileError):
    """What is read, or None after an error of this kind that names the file."""
    try:
        return read()
    except kind as error:
        message = str(error)
    assert str(path) in message
    return None
