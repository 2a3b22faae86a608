"""Warnings about files that can be scored but are probably misread, such as JSON taken for plain text."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from os.path import realpath
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.sweep.fields import PREDICTION
from tgmetrics_gpu.sweep.references import References
from tgmetrics_gpu.sweep.sources import FileInfo, RecordSource, Source

# Only this many rows are inspected, since a formatting mistake shows in most rows of a file.
_FIRST_ROWS = 64

_AS_TEXT = "the lines look like JSON, but are scored as plain text. If they are records, end the file's name in .jsonl."
_COLUMNS = "the lines hold tabs, and all their columns are scored as one text. Save each text's column to its own file."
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

FileWarning = tuple[str, str]
"""A file's path, and the message."""


class _Head(NamedTuple):
    """The first rows of a file, each as a list of its texts."""

    source: Source
    rows: Sequence[Any]

    @classmethod
    def read(cls, source: Source, count: int) -> "_Head":
        (rows,) = source.read([(0, count)])
        return cls(source, [[row] for row in rows] if source.role == PREDICTION else rows)

    def strings(self) -> list[str]:
        return [text for row in self.rows for text in row if isinstance(text, str) and text.strip()]


def find_file_warnings(source: Source, info: FileInfo, references: References) -> Iterator[FileWarning]:
    count = min(_FIRST_ROWS, references.spans[0][1])
    pred_head, ref_heads = _Head.read(source, count), [_Head.read(file, count) for file, _ in references.files]

    for file, found in [(source, info), *references.files]:
        if found.looks_like_json:
            yield file.path, _AS_TEXT
    for head in [pred_head, *ref_heads]:
        if _has_columns(head):
            yield head.source.path, _COLUMNS
    for message in (*_field_warnings(pred_head, ref_heads, references), *_marker_warnings(pred_head, ref_heads)):
        yield source.path, message
    if (blank := references.rows - info.trimmed_rows) > 0:
        counted = "line counts as an empty prediction" if blank == 1 else "lines count as empty predictions"
        yield source.path, f"{blank} blank last {counted}, to reach the number of references, {references.rows}."


def _is_plain_text(source: Source) -> bool:
    return type(source) is Source


def _has_columns(head: _Head) -> bool:
    lines = head.strings() if _is_plain_text(head.source) else []
    return 2 * sum("\t" in line.strip() for line in lines) > len(lines)


def _marker_warnings(pred_head: _Head, ref_heads: Sequence[_Head]) -> Iterator[str]:
    def markers_in(*heads: _Head) -> set[str]:
        return set(_TOKENIZER_MARKER.findall("\n".join(text for head in heads for text in head.strings())))

    if (found := markers_in(pred_head)) and (found := found - markers_in(*ref_heads)):
        yield (
            f"the predictions hold {', '.join(map(show, sorted(found)))}, which is scored as text. "
            "Decode with `skip_special_tokens=True`, join subwords, and replace any other marker by a space."
        )


def _field_warnings(pred_head: _Head, ref_heads: Sequence[_Head], references: References) -> Iterator[str]:
    """Warn if the scored field or file may not be the predictions."""
    source, field = pred_head.source, pred_head.source.field
    if isinstance(source, RecordSource):
        field = source.chosen_field()
        taken = {head.source.field for head in ref_heads}
        if candidates := ", ".join(show(name) for name in source.other_candidates() if name not in taken):
            yield f"the field {show(field)} is scored, and not {candidates}. Name the right one with --field."

    # Scoring a text file against itself is a deliberate sanity check.
    if _is_plain_text(source) and any(realpath(source.path) == realpath(head.source.path) for head in ref_heads):
        return
    # Compare the first rows before reading the whole file: they nearly always differ.
    firsts = zip(pred_head.rows, *(head.rows for head in ref_heads), strict=True)
    head_matches = all(_is_among(row[0], itertools.chain(*others)) for row, *others in firsts)
    if head_matches and _equals_references(source, references):
        what, advice = ("the prediction", "file") if field is None else (f"the field {show(field)}", "--field")
        yield f"{what} equals a reference on every row. Is this the right {advice}?"


def _equals_references(source: Source, references: References) -> bool:
    spans = references.spans
    with contextlib.closing(source.read(spans)) as batches, contextlib.closing(references.read(spans)) as targets:
        return all(all(map(_is_among, preds, target)) for preds, target in zip(batches, targets, strict=True))


def _is_among(prediction: Any, references: Iterable[Any]) -> bool:
    return _normalize(prediction) in map(_normalize, references)


def _normalize(text: Any) -> str | list[int]:
    if isinstance(text, str):
        return text.strip()
    return [token for token in (text.tolist() if isinstance(text, np.ndarray) else text) if token >= 0]
