"""Warnings about files that can be scored but are probably misread, such as JSON taken for plain text."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from os.path import realpath
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu._warnings import ScoreWarning
from tgmetrics_gpu.files.fields import PREDICTION, REFERENCE
from tgmetrics_gpu.files.tables import column_key
from tgmetrics_gpu.sweep.blank_lines import blank_line_warnings
from tgmetrics_gpu.sweep.references import HEAD_ROWS, References
from tgmetrics_gpu.sweep.source import FileInfo, Source, Span
from tgmetrics_gpu.sweep.sources import TextSource

_COLUMNS = (
    "the lines hold tabs, and all their columns are scored as one text. Give the file a header and end its name in "
    ".tsv, or save each text's column to its own file."
)
# So many first lines must begin with distinct names, the same in both files, to be taken for Kaldi's format.
_UTTERANCE_ROWS = 8
_HEADER = "the first line looks like a table's header, but is scored as text. End a table's name in .csv or .tsv."
_PRINTED = (
    "the references look like printed lists or objects, and each is scored as one text. Save lists as JSON lists, or "
    "name the field within an object, as in --ref-field answers.text."
)
_TOKENIZER_MARKER = re.compile(
    r"""
    <(?:pad|/?s|[be]os|unk|mask|cls|sep|eod|(?:start|end)_of_turn|extra_id_\d+|mask_\d|0x[0-9A-F]{2})>
    | <[|\uff5c][\w.\u2581]+[|\uff5c]>                # Chat models' tokens, and Whisper's timestamps.
    | \[(?:PAD|CLS|SEP|UNK|MASK|/?INST|unused\d+)\]
    | <n> | \[X_SEP\]                                 # Pegasus's and ProphetNet's line breaks.
    | ^(?:__[a-z]{2,3}__|[a-z]{3}_[A-Z][a-z]{3}\b|[a-z]{2}_XX\b)  # The language of a translation.
    | \u2581 | @@(?=[ ]) | </w> | (?<=\w[ ])\#\#(?=[^\W\d])  # Where subwords join.
    | \u0120(?=\w+[ ]?\u0120\w+[ ]?\u0120)             # Byte-level BPE's space. One alone is a Maltese letter.
    """,
    re.VERBOSE | re.MULTILINE,
)


class FileWarning(NamedTuple):
    path: str
    message: str
    category: type[Warning] = ScoreWarning


class _Head(NamedTuple):
    """The first rows of a file, each as a list of its texts."""

    source: Source
    rows: Sequence[Any]

    def strings(self) -> list[str]:
        return [text for row in self.rows for text in row if isinstance(text, str) and text.strip()]


def find_file_warnings(
    source: Source, info: FileInfo, references: References, spans: Sequence[Span], answer_after: object
) -> Iterator[FileWarning]:
    """`spans` are the batches in which the predictions can be read."""
    (first_rows,) = source.read([(0, min(HEAD_ROWS, spans[0][1]))])
    pred_head = _Head(source, [[row] for row in first_rows])
    ref_heads = [_Head(file, rows) for (file, _), rows in zip(references.files, references.heads, strict=True)]

    for file, found in references.files:
        yield from (FileWarning(file.path, message) for message in found.warnings)
    for head in [pred_head, *ref_heads]:
        yield from (FileWarning(head.source.path, message) for message in _table_warnings(head))
    messages = (
        *_field_warnings(pred_head, info, ref_heads, references, spans),
        *_marker_warnings(pred_head, ref_heads, answer_after),
        *_utterance_id_warnings(pred_head, ref_heads[:1]),
    )
    for head in ref_heads:
        if _are_printed(head) and not _are_printed(pred_head):
            yield FileWarning(head.source.path, _PRINTED)
    yield from (FileWarning(source.path, message) for message in messages)
    yield from itertools.starmap(FileWarning, blank_line_warnings(source, info, references))


def _table_warnings(head: _Head) -> Iterator[str]:
    lines = head.strings() if isinstance(head.source, TextSource) else []
    first = lines[0][:1000].replace('"', "") if lines else ""
    names = re.split("[,;|]", first) if re.fullmatch(r"[\w.]*([,;|][\w.]+)+", first) else []
    if 2 * sum("\t" in line.strip() for line in lines) > len(lines):
        yield _COLUMNS
    elif {*map(column_key, names)} & {*PREDICTION.names, *REFERENCE.names}:
        yield _HEADER


def _are_printed(head: _Head) -> bool:
    """Whether most texts begin and end like `['a']` or `{"a": 1}`."""
    texts = head.strings()
    return 2 * sum(bool(re.fullmatch(r"""(?s)[\[{]["'].*[\]}]""", text)) for text in texts) > len(texts)


def _utterance_id_warnings(pred_head: _Head, ref_heads: Sequence[_Head]) -> Iterator[str]:
    """Kaldi's files begin each line with the name of its utterance."""
    heads = [head for head in (pred_head, *ref_heads) if isinstance(head.source, TextSource)]
    if len(heads) == 2:
        names, others = ([text.split(None, 1)[0] for text in head.strings()[:_UTTERANCE_ROWS]] for head in heads)
        are_names = len({*names}) == _UTTERANCE_ROWS and all(re.search("[0-9]", name) for name in names)
        if are_names and names == others and "\t" not in pred_head.strings()[0]:
            yield f"each line begins with a name such as {show(names[0])}, which is scored as a word. Cut those off."


def _marker_warnings(pred_head: _Head, ref_heads: Sequence[_Head], answer_after: object) -> Iterator[str]:
    def markers_in(texts: Iterable[str]) -> set[str]:
        return set(_TOKENIZER_MARKER.findall("\n".join(texts)))

    scored = pred_head.strings()
    if isinstance(answer_after, str):
        scored = [text.rpartition(answer_after)[2] for text in scored if answer_after in text]
    references = (text for head in ref_heads for text in head.strings())
    if (found := markers_in(scored)) and (found := found - markers_in(references)):
        yield (
            f"the predictions hold {', '.join(map(show, sorted(found)))}, which is scored as text. "
            "Decode with `skip_special_tokens=True`, join subwords, and replace any other marker by a space."
        )


def _field_warnings(
    pred_head: _Head, info: FileInfo, ref_heads: Sequence[_Head], references: References, spans: Sequence[Span]
) -> Iterator[str]:
    """Warn if the scored field or file may not be the predictions."""
    source, field = pred_head.source, pred_head.source.field
    taken = {column_key(head.source.field).partition(".")[0] for head in ref_heads if head.source.field}
    if others := ", ".join(show(name) for name in info.other_fields if column_key(name) not in taken):
        yield f"the field {show(field)} is scored, and not {others}. Name the right one with --field, or --ref-field."

    # Compare the first rows before reading the whole file: they nearly always differ.
    firsts = zip(pred_head.rows, *(head.rows for head in ref_heads), strict=False)
    if not all(_is_among(row[0], itertools.chain(*others)) for row, *others in firsts):
        return
    # Scoring a text file against itself is a deliberate sanity check.
    if isinstance(source, TextSource) and any(realpath(source.path) == realpath(h.source.path) for h in ref_heads):
        return
    if _equals_references(source, references, spans):
        what, advice = ("the prediction", "file") if field is None else (f"the field {show(field)}", "--field")
        yield f"{what} equals a reference on every row. Is this the right {advice}?"


def _equals_references(source: Source, references: References, spans: Sequence[Span]) -> bool:
    with contextlib.closing(source.read(spans)) as batches, contextlib.closing(references.read(spans)) as targets:
        return all(all(map(_is_among, preds, target)) for preds, target in zip(batches, targets, strict=True))


def _is_among(prediction: Any, references: Iterable[Any]) -> bool:
    return _normalize(prediction) in map(_normalize, references)


def _normalize(text: Any) -> str | list[int]:
    if isinstance(text, str):
        return text.strip()
    return [token for token in (text.tolist() if isinstance(text, np.ndarray) else text) if token >= 0]
