"""Formats that are not read, so that each is refused by its name and never scored as text."""

import re
from collections.abc import Sequence

_AS_CSV = "Save the sheet as CSV."
_UNPACK = "Give the text itself, plain or compressed with gzip."
_AS_LINES = "Save the text with one segment on each line."
_AS_TRANSCRIPTS = "Save a line for each utterance, as sclite's trn or Kaldi's `text`."
_COMMENTS = r"\A(\n;;.*|\n(?=\n))*"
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
# A prediction may be markup itself, so these match only whole documents. Each line is given with "\n" in front.
_MARKUP = {
    r"\n[SHDT]-\d+\t": "a log of fairseq-generate. Extract the text: grep ^D- LOG | sort -V | cut -f3",
    r"(?i)\A\s*<(tstset|refset|srcset)\b": f"in WMT's SGML format, which is not read. {_AS_LINES}",
    r"\A\s*(<\?xml[^\n>]*>\s*\n|(<\?xml[^\n>]*>)?<(mteval>|dataset\s+id=))": (
        f"XML, such as WMT's, which is not read. {_AS_LINES}"
    ),
    r"(?i)\n[ \t]*<seg\s+id\s*=": f"in WMT's SGML or XML format, which is not read. {_AS_LINES}",
    r"(?i)\A\s*<!doctype html>[ \t]*\n": f"an HTML page. {_AS_LINES}",
    r"\A\n\{\\rtf1": f"an RTF document. {_AS_LINES}",
    r"\n[\d:]{5,8}[.,]\d{3} --> \d": f"a subtitle file (SRT or WebVTT), which is not read. {_AS_LINES}",
    _COMMENTS + r"\n\S+\s+(\d|[A-Z])\s+\d+\.\d+\s+\d+\.\d+\s+\S+([ \t]+[\d.]+)?[ \t]*(\n|$)": (
        f"in NIST's ctm format, which is not read. {_AS_TRANSCRIPTS}"
    ),
    _COMMENTS + r"\n\S+\s+(\d|[A-Z])\s+\S+\s+\d+\.\d+\s+\d+\.\d+\s": (
        f"in NIST's stm format, which is not read. {_AS_TRANSCRIPTS}"
    ),
}


def binary_format(head: bytes) -> str | None:
    """What a file is, if its first bytes are those of a known format that is not text."""
    return next((name for pattern, name in _BINARY.items() if re.match(pattern, head, re.DOTALL)), None)


def markup_format(name: str, head: Sequence[str]) -> str | None:
    """What a file is, if its name or first lines show that its texts are wrapped in markup, times or a log."""
    if found := re.search(r"\.([cs]tm)(\.gz)?$", name.lower()):
        return f"in NIST's {found[1]} format, which is not read. {_AS_TRANSCRIPTS}"
    text = "".join(f"\n{line[:200]}" for line in head)
    found_in = (kind for each, kind in _MARKUP.items() if (re.match if r"\A" in each else re.search)(each, text))
    return next(found_in, None)
