"""A temporary file for values that would not all fit in memory."""

import pickle
import tempfile
from typing import Any


class Spool:
    """Only this process can reach the file, which is gone once it is closed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._size = 0

    def put(self, value: Any) -> int:
        """Store the value, and return its offset. No `put` may follow a `get`."""
        offset = self._size
        self._size += self._file.write(pickle.dumps(value))
        return offset

    def get(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)

    def close(self) -> None:
        self._file.close()
