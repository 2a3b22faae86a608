"""Blank lines at the end of a text file, which are usually stray, but may be a sign that its rows have shifted."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tgmetrics_gpu.files.fields import REFERENCE
from tgmetrics_gpu.sweep.references import HEAD_ROWS, References
from tgmetrics_gpu.sweep.source import FileInfo, Source

# Texts with so few trigrams, such as short answers, often equal another row's by chance.
_SHORT = 16
# Unrelated sentences share less than this fraction of their trigrams.
_MARGIN = 0.3


def find_shifts(source: Source, info: FileInfo, references: References) -> Iterator[tuple[str, str]]:
    """Yield `(path, message)` for each file whose rows seem to have shifted against the other files'."""
    rows = references.rows
    # A line break inside a text pushes an empty last row past the end, so that the number of rows seems right.
    for file, found in [(source, info), *references.files]:
        others = [other for other, _ in references.files] if file is source else [source]
        if others and found.trimmed_rows == rows < found.rows and _is_shifted(file, others, rows, found.rows - rows):
            message = (
                f"it has {found.rows} lines for {rows} rows, and its last texts resemble earlier rows more than their "
                "own. If a text has a line break, save the file as JSON Lines."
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


def _is_shifted(file: Source, others: Sequence[Source], rows: int, surplus: int) -> bool:
    """Whether some last rows of `file` resemble earlier rows of the `others` far more than their own."""
    own, theirs = _last_trigrams([file], rows), _last_trigrams(others, rows)

    def overlap(shift: int) -> np.ndarray:
        pairs = zip(own, theirs[shift:], strict=False)
        return np.cumsum([len(one & other) / len(one | other) if len(one) > _SHORT else 0 for one, other in pairs])

    shifts = range(1, min(surplus + 1, len(own)))
    return any((overlap(shift) > 2 * overlap(0)[:-shift] + _MARGIN).any() for shift in shifts)
