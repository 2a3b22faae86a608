"""Columns of rows that wait in a temporary file, so that an input is parsed once and memory stays flat."""

import bisect
import functools
import io
import itertools
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tgmetrics_gpu.files.text import explaining

# About how many bytes of rows a process keeps in memory, for all the files that it is working on.
_IN_MEMORY = 2**25
_BLOCK_BYTES, _VALUE_BYTES = 2**18, 64
_spools: "weakref.WeakSet[Spool]" = weakref.WeakSet()


class Spool:
    """Keeps values: in memory while there is room, and then in a temporary file that only this process can reach."""

    def __init__(self, name: str) -> None:
        self.name, self.held, self._size = name, 0, 0
        self._file: Any = None
        _spools.add(self)

    def keep(self, value: Any, size: int) -> Callable[[], Any]:
        """Returns a function that gives the value back. It takes about `size` bytes."""
        if sum(spool.held for spool in list(_spools)) + size <= _IN_MEMORY:
            self.held += size
            return lambda: value
        pickler = pickle.Pickler(data := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.fast = True  # Rows have no cycles, and remembering each string would take most of the time.
        pickler.dump(value)
        return functools.partial(self.load, self._size, self.write(data.getvalue()))

    def write(self, data: bytes) -> int:
        """Append to the file, and return its new size."""
        with explaining(self.name, "needs a temporary file, which cannot be written in the folder of TMPDIR"):
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self._size)
            while data:
                data = data[self._file.write(data) :]
        self._size = self._file.tell()
        return self._size

    def load(self, start: int, stop: int) -> Any:
        self._file.seek(start)
        return pickle.loads(self._file.read(stop - start))


class Column:
    """A value for each row. Its blocks are all lists, or all arrays of one width."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._ends, self._size = spool, [0], 0
        self._blocks: list[Callable[[], Any]] = []
        self._fetch = functools.lru_cache(1)(lambda block: block())  # The next rows are often in the same block.

    def add(self, block: Any, size: int) -> None:
        """`size` is about the bytes of its texts or ids."""
        self._size += (size := size + _VALUE_BYTES * len(block))
        self._blocks.append(self._spool.keep(block, size))
        self._ends.append(len(self) + len(block))

    def __len__(self) -> int:
        return self._ends[-1]

    def blocks(self) -> Iterable[Any]:
        return map(self._fetch, self._blocks)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.blocks())

    def rows(self, start: int, stop: int) -> Any:
        ends, stop = self._ends, min(stop, len(self))
        indices = range(bisect.bisect_right(ends, start) - 1, bisect.bisect_left(ends, stop))
        parts = [self._fetch(self._blocks[at])[max(start - ends[at], 0) : stop - ends[at]] for at in indices]
        if parts and isinstance(parts[0], np.ndarray):
            return np.concatenate(parts).astype(np.int64, order="C")
        return list(itertools.chain.from_iterable(parts))

    def take(self, order: np.ndarray) -> "Column":
        """The rows with these indices. Unless they are few, each is written by itself, to be fetched in any order."""
        taken, single, sizes = Column(self._spool), Spool(self._spool.name), [np.zeros(1, np.int64)]
        if self._size <= _IN_MEMORY // 4:
            taken.add(list(map(list(self).__getitem__, order.tolist())), self._size)
            return taken
        for block in self.blocks():
            pickles = list(map(pickle.dumps, block))
            sizes.append(np.fromiter(map(len, pickles), np.int64))
            single.write(b"".join(pickles))
        offsets = np.concatenate(sizes).cumsum()
        places = np.stack([offsets[order], offsets[order + 1]], 1)
        blocks = np.diff(places)[:, 0].cumsum() // _BLOCK_BYTES
        for part in np.split(places, np.flatnonzero(np.diff(blocks)) + 1):
            taken.add(list(itertools.starmap(single.load, part.tolist())), _BLOCK_BYTES)
        return taken
