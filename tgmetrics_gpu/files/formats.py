"""Telling a file's format, and opening it with that format's reader."""

import functools
import itertools
import re
from collections.abc import Collection

from tgmetrics_gpu.files import fields, tensors, transcripts
from tgmetrics_gpu.files.fields import Request
from tgmetrics_gpu.files.json_records import read_json, read_json_lines, value_of
from tgmetrics_gpu.files.records import Block, Records, field_key, read_parquet
from tgmetrics_gpu.files.tables import Table
from tgmetrics_gpu.files.text import File, FileError, with_head
from tgmetrics_gpu.files.unsupported import markup_format


def open_records(file: File, request: Request) -> Records:
    """The file's name tells its format. A pipe has none, so its first line does."""
    role, field = next(iter(request.fields.items()))
    if file.name.lower().endswith(tensors.SUFFIXES):
        return tensors.read_tensor(file, functools.partial(_choose_tensor, file.name, request), role.is_several)
    with file.reading(), open(file.path, "rb") as stream:
        if file.name.lower().endswith((".parquet", ".pq")) or stream.read(5) == b"PAR1\x15":
            return Records(file.name, "records", "record", read_parquet(file, request.may_need, request.keeps_others))
    start = next(pieces := file.text(), "")
    pieces = itertools.chain([start], pieces)
    # A role of the caller's own, such as ratings, can only be in records, whatever their file is called.
    own = request.other_patterns
    is_unnamed, is_table = bool(own) or (file.is_pipe and not request.as_is), file.has_suffix(".csv", ".tsv")
    looks_like_json = is_unnamed and not is_table and re.match(r'\s*(\{\s*"|\[\s*[{"])', start)
    if file.has_suffix(".json", ".jsonl", ".ndjson") or looks_like_json:
        return read_json(file, start, pieces, request.is_field, request.has_ids)
    head, lines = with_head(file.lines(pieces))
    cells = re.split("[,;|\t]", (first := "".join(head[:1]))[:1000].replace('"', ""))
    if is_table or own or (is_unnamed and cells[1:] and any(map(request.is_field, cells)) and " " not in first):
        return Records(file.name, "table", "line", Table(file, lines, [role.pattern(field), *own], request))
    # Predictions may be JSON themselves, so only these keys show that the lines are records.
    if isinstance(record := value_of(first), dict) and record.keys() & {field, "hypothesis", "references"}:
        return Records(file.name, "records", "line", read_json_lines(file.name, lines))
    if description := markup_format(file.name, head):
        raise FileError(f"{file.name} is {description}")
    return transcripts.read_lines(file.name, lines, transcripts.find_layout(file, head, request))


def _choose_tensor(file: str, request: Request, names: Collection[str]) -> str:
    role, field = next(iter(request.fields.items()))
    try:
        chosen = fields.choose_fields(Block([0], names, lambda _: [None]), role, field)[0]
    except ValueError as error:
        raise FileError(f"{file}: {error}") from None
    for name in (name for name in names if field_key(str(name)) == field_key(chosen)):
        return name
    raise FileError(f"{file}: {fields.no_field(chosen, names)}")
