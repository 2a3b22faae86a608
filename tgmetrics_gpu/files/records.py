"""What every reader gives: a file's records in blocks, from which a field is taken as a whole column."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tgmetrics_gpu.files.printed import parse_cell

MISSING = ...
"""The value of a field in a record that lacks it."""
VALUE = "(value)"
"""The field that holds a row which has no fields, such as a line of text."""
PANDAS_INDEX = "_index_level_0_"
"""The `field_key` of an index with no name: `__index_level_0__` in Parquet, and in CSV blank or `Unnamed: 0`."""
MAX_NESTING = 32
"""How deep a path goes into lists within lists."""
BLOCK_ROWS = 1024


@functools.lru_cache(maxsize=2**16)
def field_key(name: str) -> str:
    """Normalize a name: lower case, runs of spaces, hyphens and underscores as one underscore, and `[0]` as `.0`."""
    name = re.sub(r"\[(-?\d+)\]", r".\1", name.strip().strip("\ufeff").lower())
    return PANDAS_INDEX if name == "unnamed: 0" else re.sub(r"[\s_-]+", "_", name)


class Block(NamedTuple):
    """Some consecutive records."""

    numbers: Sequence[int]
    """Each one's line or position, for messages."""
    names: Collection[Any]
    """The top-level fields that any of them has."""
    column: Callable[[Any], Any]
    """Gives each record's value of one of the `names`."""
    is_table: bool = False
    """Whether every value is text, so that a list or an object stands in its printed form."""

    @classmethod
    def of(cls, numbers: Sequence[int], records: Sequence[Any]) -> "Block":
        """From dicts, or from bare values."""
        kinds = set(map(type, records))
        if dict not in kinds:
            return cls(numbers, [VALUE], lambda _: records)
        dicts = records if len(kinds) == 1 else [each if type(each) is dict else {} for each in records]
        names = dict.fromkeys(dicts[0])
        if set().union(*dicts) != names.keys():
            names = dict.fromkeys(itertools.chain.from_iterable(dicts))
        return cls(numbers, names, lambda name: [record.get(name, MISSING) for record in dicts])

    def values(self, path: str) -> Any:
        """Each record's value at a dotted path, in any case. A name that meets a list is looked up in each item."""
        steps = re.sub(r"\[(-?\d+)\]", r".\1", path).split(".")
        name, rest = _first_step(self.names, steps) or ((VALUE, steps) if VALUE in self.names else (None, []))
        if name is None:
            return [MISSING] * len(self.numbers)
        return [_follow(value, rest, self.is_table) for value in self.column(name)] if rest else self.column(name)

    def has(self, path: str) -> bool:
        return any(value is not MISSING for value in self.values(path))

    def paths(self) -> list[str]:
        """The fields, with those inside the first record's objects in place of the objects."""
        firsts = {str(name): None if self.is_table else self.column(name)[0] for name in self.names}
        inner = {name: [f"{name}.{key}" for key in value] for name, value in firsts.items() if type(value) is dict}
        return [path for name in firsts for path in inner.get(name, [name])]


def _first_step(names: Collection[Any], steps: list[str]) -> tuple[Any, list[str]] | None:
    """The name with which a path begins, and the path's other steps. A name may have dots of its own."""
    for size in range(len(steps), 0, -1):
        if (name := ".".join(steps[:size])) in names:
            return name, steps[size:]
    keys = {field_key(".".join(steps[:size])): steps[size:] for size in range(1, len(steps) + 1)}
    return next(((name, keys[key]) for name in names if (key := field_key(str(name))) in keys), None)


def _follow(value: Any, steps: list[str], is_table: bool, depth: int = 0) -> Any:
    if not steps or depth > MAX_NESTING:
        return value
    if is_table and isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = parse_cell(value)
    if isinstance(value, dict) and (found := _first_step(value, steps)):
        return _follow(value[found[0]], found[1], is_table)
    if isinstance(value, list) and not re.fullmatch(r"-?[0-9]{1,9}", steps[0]):
        items = [_follow(item, steps, is_table, depth + 1) for item in value]
        return MISSING if MISSING in items else items
    if isinstance(value, list) and -len(value) <= int(steps[0]) < len(value):
        return _follow(value[int(steps[0])], steps[1:], is_table)
    return MISSING


class Records(NamedTuple):
    """A file that is being read. Its blocks can be taken once."""

    name: str
    format: str
    """`text`, `transcripts`, `table`, `tensor`, `coco`, or else `records`."""
    unit: str
    """What the blocks' `numbers` count, such as `line`."""
    blocks: Iterable[Block]
    key: str | None = None
    """The field by which the format identifies a row, if it has one."""


def blocks_of(rows: Iterable[Any], number: int) -> Iterator[Block]:
    """`number` is that of the first row."""
    remaining = iter(rows)
    while part := list(itertools.islice(remaining, BLOCK_ROWS)):
        yield Block.of(range(number, number := number + len(part)), part)
