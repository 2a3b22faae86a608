"""The one way to open records: JSON Lines, JSON arrays, COCO's annotations, CSV, TSV and Parquet."""

from collections.abc import Sequence

from tgmetrics_gpu.files.errors import reading
from tgmetrics_gpu.files.json_records import open_json
from tgmetrics_gpu.files.parquet import Parquet
from tgmetrics_gpu.files.records import Records
from tgmetrics_gpu.files.tables import Table, TableRecords

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (*JSON_LINES_SUFFIXES, ".json")
TABLE_SUFFIXES = (".csv", ".tsv")
PARQUET_SUFFIXES = (".parquet", ".pq")


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().removesuffix(".gz").endswith(suffixes)


def is_parquet(name: str) -> bool:
    with reading(name), open(name, "rb") as file:
        return name.lower().endswith(PARQUET_SUFFIXES) or file.read(5) == b"PAR1\x15"


def open_records(name: str, encoding: str | None, is_json: bool, needed: Sequence[str], flags: str) -> Records:
    """Parquet by its contents, or else JSON or a table.

    `needed` finds a table's header, as in `Table`. If that fails, the message points to `flags`.
    """
    if is_parquet(name):
        return Parquet(name)
    if is_json:
        return open_json(name, encoding, has_suffix(name, JSON_LINES_SUFFIXES))
    return TableRecords(Table(name, needed, encoding, f" Name other columns with {flags}."))
