"""Signs in a file's first rows that it would be misread: its texts hold line ids, a tokenizer's markers or JSON."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files.fields import PREDICTION, REFERENCE, Role, is_id_field
from tgmetrics_gpu.files.tables import column_key
from tgmetrics_gpu.sweep.file_sources import TextSource
from tgmetrics_gpu.sweep.source import Source

_COLUMNS = {*PREDICTION.names, *REFERENCE.names}
_JSON_START = re.compile(r'\s*(\{\s*"[^"]*"\s*:|\[+\s*("|-?[0-9]+\s*,))')
_PRINTED = re.compile(r"""(?s)[\[{]["'].*[\]}]$""")
_NAME = r"([a-zA-Z][\w.-]{0,99}\d[\w.-]{0,99}|\d+(?:[-_][^\W_]{1,99}){2,9})"
# Kaldi puts an utterance's id at the start of a line, and sclite at its end.
_LINE_ID = re.compile(rf"^{_NAME}\s|\({_NAME}\)\s*$", re.ASCII)
# In a shorter file, every line may have an id-like word by chance.
_LEAST_NAMED_LINES = 8
_UNKNOWN_TOKENS = ("<unk>", "[UNK]", "\u2047")
_TOKENIZER_MARKER = re.compile(
    r"""
    <(?:pad|/?s|[be]os|unk|mask|cls|sep|eod|(?:start|end)_of_turn|extra_id_\d+|mask_\d|0x[0-9A-F]{2})>
    | <[|\uff5c][\w.\u2581]+[|\uff5c]>                # Chat models' tokens, and Whisper's timestamps.
    | \[(?:PAD|CLS|SEP|UNK|MASK|/?INST|unused\d+)\] | \u2047  # The last is SentencePiece's unknown token.
    | <n> | \[X_SEP\]                                 # Pegasus's and ProphetNet's line breaks.
    | ^(?:__[a-z]{2,3}__|[a-z]{3}_[A-Z][a-z]{3}\b|[a-z]{2}_XX\b)  # The language of a translation.
    | \u2581 | @@(?=[ ]) | </w> | (?<=\w[ ])\#\#(?=[^\W\d])  # Where subwords join.
    | \u0120(?=\w+[ ]?\u0120\w+[ ]?\u0120)             # Byte-level BPE's space. One alone is a Maltese letter.
    """,
    re.VERBOSE | re.MULTILINE,
)
MARKER_ADVICE = "Decode with `skip_special_tokens=True`, join subwords, and replace any other marker by a space."

AsScored = Callable[[list[str], Role], list[str]]
"""Turns predictions or references into the text that a metric scores: without thoughts, and normalised."""


class Head(NamedTuple):
    """The first rows of a file."""

    source: Source
    rows: Sequence[Any]
    """Each row as a list of its texts, as they were read."""
    texts: list[str]
    """Their strings that are not blank, as they are scored."""

    @classmethod
    def of(cls, source: Source, rows: Sequence[Any], as_scored: AsScored) -> "Head":
        texts = as_scored([text for row in rows for text in row if isinstance(text, str)], source.role)
        return cls(source, rows, [text for text in texts if text.strip()])

    def mostly(self, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(text)) for text in self.texts) > len(self.texts)


def find_misreadings(system: Head, references: Sequence[Head]) -> Iterator[tuple[str, str]]:
    """Yield `(path, message)` for each reason why the score would be wrong."""
    for head in (system, *references):
        others = references if head is system else [system]
        problems = itertools.chain(_of_lines(head, others), _of_unicode_forms(head, others))
        yield from ((head.source.path, problem) for problem in problems)
    yield from ((system.source.path, problem) for problem in _of_predictions(system, references))
    for head in references:
        if head.mostly(_PRINTED.match) and not system.mostly(_PRINTED.match):
            advice = "Save lists as JSON lists, or name the field within an object, as in --ref-field answers.text."
            yield head.source.path, f"the references look like printed lists or objects. {advice}"


def leftover_markers(system: Head, references: Sequence[Head]) -> Counter[str]:
    """The tokenizer's markers that the references lack, each with the number of predictions that hold it."""
    found = Counter(marker for text in system.texts for marker in set(_TOKENIZER_MARKER.findall(text)))
    shared = _TOKENIZER_MARKER.findall("\n".join(text for head in references for text in head.texts)) if found else []
    return Counter({marker: count for marker, count in sorted(found.items()) if marker not in shared})


def _of_predictions(system: Head, references: Sequence[Head]) -> Iterator[str]:
    for marker, count in leftover_markers(system, references).items():
        # A model may write a marker now and then, and the unknown token often. Those are its own errors.
        if count * (2 if marker in _UNKNOWN_TOKENS else 10) > len(system.texts):
            yield f"the predictions hold {show(marker)}, which would be scored as text. {MARKER_ADVICE}"
    if references and all(isinstance(row[0], str) for row in system.rows):
        pairs = enumerate(itertools.pairwise(zip(system.rows, references[0].rows, strict=False)))
        repeats = [row for row, (one, other) in pairs if one[0] == other[0] and str(one[1]) != str(other[1])]
        if 4 * len(repeats) > len(system.rows) and system.source.has_field("id"):
            ids = system.source.column("id", required=False)
            if 4 * sum(ids[row] == ids[row + 1] is not None for row in repeats) > len(system.rows):
                yield "rows repeat an `id` and its prediction with another reference. Put those in one row as a list."


def _of_lines(head: Head, others: Sequence[Head]) -> Iterator[str]:
    """Signs that a text file has another format."""
    if not isinstance(head.source, TextSource) or not head.texts:
        return
    first = head.texts[0][:1000]
    if head.mostly(_JSON_START.match):
        # A task's answers may be JSON, and then both sides are.
        keys = re.findall(r'"([^"]*)"\s*:', first)
        is_record = not keys or any(key in (*_COLUMNS, "text") or is_id_field(key) for key in keys)
        if is_record or not all(other.mostly(_JSON_START.match) for other in others):
            yield "the lines look like JSON. If they are records, end the file's name in .jsonl."
    if head.mostly(lambda line: "\t" in line.strip()):
        yield "the lines hold tabs. Give the file a header and end its name in .tsv, or save each column by itself."
    header = first.replace('"', "")
    if re.fullmatch(r"[\w.]*([,;|][\w.]+)+", header) and _COLUMNS & {*map(column_key, re.split("[,;|]", header))}:
        yield "the first line looks like a table's header. End a table's name in .csv or .tsv."
    if (name := _first_line_id(head.texts)) is not None:
        yield (
            f"the lines have ids such as {show(name)}, which would be scored as words. "
            "Cut them off, or save records and pass --id-field."
        )


def _first_line_id(lines: Sequence[str]) -> str | None:
    """The first line's number or name, if nearly every line has one of its own."""
    if len(lines) < _LEAST_NAMED_LINES:
        return None
    for start in (0, 1):
        if all(line.startswith(f"{number} ") for number, line in enumerate(lines, start)):
            return str(start)
    names = dict.fromkeys(found[1] or found[2] for line in lines if (found := _LINE_ID.search(line)))
    return next(iter(names)) if 10 * len(names) > 9 * len(lines) else None


def _decomposed_lead(head: Head) -> int:
    """How many more texts spell a letter and its accent as two characters than as one."""
    is_in = unicodedata.is_normalized
    return sum(is_in("NFD", text) - is_in("NFC", text) for text in head.texts)


def _of_unicode_forms(head: Head, others: Sequence[Head]) -> Iterator[str]:
    if 10 * _decomposed_lead(head) > len(head.texts):
        for other in (other for other in others if _decomposed_lead(other) < 0):
            yield (
                f"its letters and accents are separate characters (NFD), and those of {other.source.path} are composed "
                "(NFC), so equal words would differ. Save both as NFC, or from Python pass `normalize`."
            )
