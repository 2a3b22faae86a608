"""The one error that readers raise."""

import contextlib
import os
from collections.abc import Iterator

Path = str | os.PathLike[str]


class FileError(ValueError):
    """A file cannot be used. The message names it, and the line where there is one."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an OSError into a FileError that names `path`."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{os.fspath(path)} cannot be read: {error.strerror or error}.") from None
