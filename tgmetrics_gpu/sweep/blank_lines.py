"""Warnings about blank lines at the end of a text file, which may be rows, stray newlines, or a sign of a shift."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tgmetrics_gpu.files.fields import REFERENCE
from tgmetrics_gpu.sweep.references import HEAD_ROWS, References
from tgmetrics_gpu.sweep.source import FileInfo, Source


def blank_line_warnings(source: Source, info: FileInfo, references: References) -> Iterator[tuple[str, str]]:
    """Each warning, after the name of the file that it concerns."""
    if not references.files:
        return
    rows = references.rows
    if (blank := rows - info.trimmed_rows) > 0:
        counted = "line counts as an empty prediction" if blank == 1 else "lines count as empty predictions"
        yield source.path, f"{blank} blank last {counted}, to reach the number of references, {rows}."
    # Blank lines past the last row are usually stray. But a line break inside a text pushes an empty last row there.
    for file, found in [(source, info), *references.files]:
        others = [other for other, _ in references.files] if file is source else [source]
        if found.trimmed_rows == rows < found.rows and _may_be_shifted(file, others, rows, found.rows - rows):
            message = (
                f"it has {found.rows} lines for {rows} rows, and its blank last lines are left out. If a text in it "
                "has a line break, the rows after that are mispaired: save it as JSON Lines."
            )
            yield file.path, message


def _last_trigrams(sources: Sequence[Source], rows: int) -> list[set[str]]:
    """The character trigrams that the sources have in each of their last rows, from the last one backwards."""
    columns = []
    for source in sources:
        (found,) = source.read([(max(rows - HEAD_ROWS, 0), rows)])
        columns.append(found if source.role == REFERENCE else [[row] for row in found])
    texts = [" ".join(map(str, itertools.chain(*row))).lower() for row in zip(*columns, strict=True)]
    return [{text[at : at + 3] for at in range(len(text))} for text in reversed(texts)]


def _may_be_shifted(file: Source, others: Sequence[Source], rows: int, surplus: int) -> bool:
    """Whether some last rows of `file` resemble earlier rows of the `others` at least as much as their own."""
    own, theirs = _last_trigrams([file], rows), _last_trigrams(others, rows)

    def overlap(shift: int) -> np.ndarray:
        pairs = zip(own, theirs[shift:], strict=False)
        return np.cumsum([len(one & other) / max(len(one | other), 1) for one, other in pairs])

    shifts = range(1, min(surplus + 1, len(own)))
    return any((overlap(shift) >= overlap(0)[:-shift]).any() for shift in shifts)
