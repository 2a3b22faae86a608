"""Warnings about files whose score is right, but deserves a second look."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from os.path import realpath
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu._warnings import ScoreWarning
from tgmetrics_gpu.sweep.file_sources import TextSource
from tgmetrics_gpu.sweep.misreadings import MARKER_ADVICE, Head, leftover_markers
from tgmetrics_gpu.sweep.references import References
from tgmetrics_gpu.sweep.source import FileInfo, Source, Span


class FileWarning(NamedTuple):
    path: str
    message: str
    category: type[Warning] = ScoreWarning


def find_file_warnings(
    head: Head, info: FileInfo, ref_heads: Sequence[Head], references: References, spans: Sequence[Span]
) -> Iterator[str]:
    """The warnings about a system. `spans` are the batches in which its predictions can be read."""
    source, field = head.source, head.source.field
    if (blank := references.rows - info.trimmed_rows) > 0 and ref_heads:
        counted = "line counts as an empty prediction" if blank == 1 else "lines count as empty predictions"
        yield f"{blank} blank last {counted}, to reach the number of references, {references.rows}."
    if markers := leftover_markers(head, ref_heads):
        yield f"some predictions hold {', '.join(map(show, markers))}, which is scored as text. {MARKER_ADVICE}"

    # Compare the first rows before reading the whole file: they nearly always differ.
    firsts = zip(head.rows, *(each.rows for each in ref_heads), strict=False)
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
