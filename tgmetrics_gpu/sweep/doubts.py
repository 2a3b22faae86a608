"""Signs that a file which can be scored is not read as it was meant."""

import contextlib
from collections.abc import Iterator
from os.path import realpath
from typing import Any

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.sweep.references import References
from tgmetrics_gpu.sweep.sources import RecordSource, Source, Survey

_AS_TEXT = "the lines look like JSON, but are scored as plain text. If they are records, end the file's name in .jsonl."


def find_doubts(source: Source, survey: Survey, references: References) -> Iterator[tuple[str, str]]:
    """Each with the path of the file that it is about."""
    for file, found in [(source, survey), *references.files]:
        if found.like_json:
            yield file.path, _AS_TEXT

    field = source.field
    if isinstance(source, RecordSource):
        field = source.chosen_field()
        taken = {file.field for file, _ in references.files}
        if rivals := ", ".join(show(name) for name in source.rivals() if name not in taken):
            yield source.path, f"the field {show(field)} is scored, and not {rivals}. Name the right one with --field."

    # A text file that is named as its own reference is a check, and no mistake.
    is_check = type(source) is Source and any(
        realpath(source.path) == realpath(file.path) for file, _ in references.files
    )
    if not is_check and _equals_references(source, references):
        what, advice = ("the prediction", "file") if field is None else (f"the field {show(field)}", "--field")
        yield source.path, f"{what} equals a reference on every row. Is this the right {advice}?"

    if (blank := references.rows - survey.filled) > 0:
        counted = "line counts as an empty prediction" if blank == 1 else "lines count as empty predictions"
        yield source.path, f"{blank} blank last {counted}, to reach the number of references, {references.rows}."


def _equals_references(source: Source, references: References) -> bool:
    # The first row nearly always settles it, so it is read alone.
    for spans in ([(0, 1)], references.spans):
        with contextlib.closing(source.read(spans)) as own, contextlib.closing(references.read(spans)) as theirs:
            for preds, target in zip(own, theirs, strict=True):
                if not all(_plain(pred) in map(_plain, row) for pred, row in zip(preds, target, strict=True)):
                    return False
    return True


def _plain(text: Any) -> str | list[int]:
    if isinstance(text, str):
        return text.strip()
    return [token for token in (text.tolist() if isinstance(text, np.ndarray) else text) if token >= 0]
