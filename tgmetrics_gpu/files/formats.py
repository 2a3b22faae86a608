"""Telling a file's format, and opening it with that format's reader. One that is not read is refused by its name."""

import itertools
import re

from tgmetrics_gpu.files import binary, transcripts
from tgmetrics_gpu.files.fields import Request
from tgmetrics_gpu.files.json_records import read_json, read_json_lines, value_of
from tgmetrics_gpu.files.records import Records
from tgmetrics_gpu.files.tables import Table
from tgmetrics_gpu.files.text import File, FileError

# How many lines are used to recognise a format. fairseq logs many settings before the first sentence.
_HEAD_LINES = 200
_AS_CSV = "Save the sheet as CSV."
_UNPACK = "Give the text itself, plain or compressed with gzip."
_AS_LINES = "Save the text with one segment on each line."
_AS_TRANSCRIPTS = "Save a line for each utterance, as sclite's trn or Kaldi's `text`."
_BINARY = {
    rb"PK\x03\x04": f"a zip archive or a workbook, not text. {_AS_CSV} Unpack an archive.",
    rb"\xd0\xcf\x11\xe0": f"an Excel workbook or another Office document, not text. {_AS_CSV}",
    rb"\xfd7zXZ\0": f"compressed with xz, not text. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with zstd, not text. {_UNPACK}",
    rb"BZh\d1AY&SY": f"compressed with bzip2, not text. {_UNPACK}",
    rb"ARROW1\0|\xff\xff\xff\xff..\0\0": "an Arrow file, not text. Save it as Parquet.",
    rb"\x80[\x02-\x05][\x95\]}(c]": "a pickle, which is never loaded. Save it as JSON Lines.",
    rb"%PDF-\d\.\d[\r\n]": f"a PDF document, not text. {_AS_LINES}",
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself. Run `git lfs pull`.",
}
# NIST's formats begin with any comments, and then a recording and its channel.
_NIST = r"\A(\n;;.*|\n(?=\n))*\n\S+\s+(\d|[A-Z])\s+"
# A prediction may be markup itself, so these match only whole documents. Each line is given with "\n" in front.
_MARKUP = {
    r"\n[SHDT]-\d+\t": ("a log of fairseq-generate", "Extract the text: grep ^D- LOG | sort -V | cut -f3"),
    r"(?i)\A\s*<(tstset|refset|srcset)\b": ("in WMT's SGML format", _AS_LINES),
    r"\A\s*(<\?xml[^\n>]*>\s*\n|(<\?xml[^\n>]*>)?<(mteval>|dataset\s+id=))": ("XML, such as WMT's", _AS_LINES),
    r"(?i)\n[ \t]*<seg\s+id\s*=": ("in WMT's SGML or XML format", _AS_LINES),
    r"(?i)\A\s*<!doctype html>[ \t]*\n": ("an HTML page", _AS_LINES),
    r"\A\n\{\\rtf1": ("an RTF document", _AS_LINES),
    r"\n[\d:]{5,8}[.,]\d{3} --> \d": ("a subtitle file (SRT or WebVTT)", _AS_LINES),
    _NIST + r"\d+\.\d+\s+\d+\.\d+\s+\S+([ \t]+[\d.]+)?[ \t]*(\n|$)": ("in NIST's ctm format", _AS_TRANSCRIPTS),
    _NIST + r"\S+\s+\d+\.\d+\s+\d+\.\d+\s": ("in NIST's stm format", _AS_TRANSCRIPTS),
}


def open_records(file: File, request: Request) -> Records:
    """The file's name tells its format. A pipe has none, so its first line does."""
    if file.has_suffix(".npy", ".safetensors", ".pt", ".pth"):
        return Records(file.name, "tensor", "row", binary.read_tensor(file, request))
    magic = next(file.chunks(32), b"")
    if file.has_suffix(".parquet", ".pq") or magic.startswith(b"PAR1\x15"):
        return Records(file.name, "records", "record", binary.read_parquet(file, request))
    if kind := next((kind for pattern, kind in _BINARY.items() if re.match(pattern, magic, re.DOTALL)), None):
        raise FileError(f"{file.name} is {kind}")
    start = next(pieces := file.text(), "")
    pieces, field = itertools.chain([start], pieces), request.fields[request.role]
    # A role of the caller's own, such as ratings, can only be in records, whatever their file is called.
    own = request.other_patterns
    is_unnamed, is_table = bool(own) or (file.is_pipe and not request.as_is), file.has_suffix(".csv", ".tsv")
    looks_like_json = is_unnamed and not is_table and re.match(r'\s*(\{\s*"|\[\s*[{"])', start)
    if file.has_suffix(".json", ".jsonl", ".ndjson") or looks_like_json:
        return read_json(file, start, pieces, request)
    block = next(lines := file.lines(pieces), [])
    head, lines, first = block[:_HEAD_LINES], itertools.chain([block] if block else [], lines), "".join(block[:1])
    # Predictions may be JSON themselves, so only these keys show that the lines are records.
    if isinstance(record := value_of(first), dict) and record.keys() & {field, "hypothesis", "references"}:
        return Records(file.name, "records", "line", read_json_lines(file.name, lines))
    cells = re.split("[,;|\t]", first[:1000].replace('"', ""))
    is_header = (cells[1:] or cells == [field]) and any(map(request.is_field, cells)) and " " not in first
    if is_table or own or (is_unnamed and is_header):
        try:
            return Records(file.name, "table", "line", Table(file, lines, [request.role.pattern(field), *own], request))
        except FileError:
            _refuse_markup(file, head)
            raise
    _refuse_markup(file, head)
    return transcripts.read_lines(file.name, lines, transcripts.find_layout(file, head, request))


def _refuse_markup(file: File, head: list[str]) -> None:
    """Raise if a file's name or first lines show that its texts are wrapped in markup, times or a log."""
    if file.has_suffix(".ctm", ".stm"):
        raise FileError(f"{file.name} is in NIST's stm or ctm format, which is not read. {_AS_TRANSCRIPTS}")
    text = "".join(f"\n{line[:200]}" for line in head)
    for pattern, (kind, advice) in _MARKUP.items():
        if (re.match if r"\A" in pattern else re.search)(pattern, text):
            raise FileError(f"{file.name} is {kind}, which is not read. {advice}")
