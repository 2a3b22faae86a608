"""The errors behind an error rate: each row's alignment, lines to read it by, and the most common errors."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from typing_extensions import Unpack
from wcwidth import wcswidth

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import lists_options
from tgmetrics_gpu.core.evaluate import report_sums, total
from tgmetrics_gpu.functional._error_rates import CharErrorScorer, ErrorRateScorer, alignments
from tgmetrics_gpu.inputs import WORDS, Batch, BatchOptions, Texts
from tgmetrics_gpu.kernels.constants import EOS_WORD, SCORED
from tgmetrics_gpu.ops.runtime.transfers import to_device

Operation = tuple[str, Any, Any]
"""`(operation, reference word, predicted word)`."""
_MARKS = {"equal": "", "substitute": "S", "delete": "D", "insert": "I"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _Characters(list[Operation]):
    """A row of characters, which are shown with no spaces between them."""


def _separator(row: Sequence[Operation]) -> str:
    return "" if isinstance(row, _Characters) else " "


def _spellings(batch: Batch) -> dict[int, str]:
    """Each word of the batch by its id."""
    words = {EOS_WORD: "<eos>"}
    for split in batch.splits():
        positions = split.rows().slots()
        ids, firsts = np.unique(split.words[positions].cpu().numpy(), return_index=True)
        words.update(zip(ids.tolist(), split.decode(positions[to_device(firsts, positions.device)]), strict=True))
    return words


@outside_compile
@lists_options
def align(metric: Any, preds: Texts, target: Texts, **options: Unpack[BatchOptions]) -> list[list[Operation]]:
    """Each row's list of `(operation, reference word, predicted word)`, equal to jiwer's. It needs RapidFuzz.

    The operation is `equal`, `substitute`, `delete` or `insert`, and an absent word is None. Words are as the metric
    compares them: normalised strings, characters for CER, or bare ids. A row that is not scored has an empty list.

    Args:
        metric: A `WordErrorRate` or a `CharErrorRate`. Its state is neither read nor changed.
        preds: As for its `update`, like `target` and the options.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> align(tg.WordErrorRate(), ["a cat"], ["the cat sat"])
        [[('substitute', 'the', 'a'), ('equal', 'cat', 'cat'), ('delete', 'sat', None)]]
    """
    if not isinstance(scorer := getattr(metric, "scorer", metric), ErrorRateScorer):
        raise TypeError(f"`metric` must be `tg.WordErrorRate()` or `tg.CharErrorRate()`, got {_checks.show(metric)}.")
    batch = scorer.reader.read(preds, target, options, torch.get_default_device())
    flags = ops.merge_flags(scorer.backend, batch.flags()).cpu()
    report_sums(scorer, total(flags, flags.new_zeros(len(flags), scorer.size)).tolist(), needs_data=False)
    spellings = _spellings(batch) if batch.unit == WORDS and len(flags) else {}
    rows = []
    for flag, (*sides, opcodes) in zip(flags.tolist(), alignments(batch.pairs), strict=True):
        ref, pred = ([spellings.get(token, token) for token in side] for side in sides)
        row: list[Operation] = _Characters() if isinstance(scorer, CharErrorScorer) and spellings else []
        for tag, ref_start, ref_stop, start, stop in opcodes if flag >> SCORED & 1 else ():
            operation = "substitute" if tag == "replace" else tag
            row += [(operation, *words) for words in itertools.zip_longest(ref[ref_start:ref_stop], pred[start:stop])]
        rows.append(row)
    return rows


def _check_row(row: Sequence[Operation], advice: str) -> None:
    for step in row:
        if not (isinstance(step, tuple | list) and len(step) == 3 and isinstance(step[0], str) and step[0] in _MARKS):
            raise TypeError(f"Expected (operation, reference word, predicted word), got {_checks.show(step)}. {advice}")


def format_alignment(row: Sequence[Operation]) -> str:
    """One row of `align` as jiwer shows it: the reference, the prediction, and a letter under each error.

    Wide letters, such as Chinese ones, take two columns. Control characters are escaped.

    Example:
        >>> print(format_alignment([("equal", "a", "a"), ("delete", "big", None), ("substitute", "cat", "cats")]))
        REF: a big  cat
        HYP: a *** cats
                 D    S
    """
    _check_row(row, "Pass one row of the result of `align`.")
    lines: tuple[list[str], ...] = [], [], []
    for operation, *words in row:
        cells = [
            None if word is None else _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(word)) for word in words
        ]
        width = max(1, *(wcswidth(cell or "") for cell in cells))
        for line, cell in zip(lines, [*cells, _MARKS[operation]], strict=True):
            line.append("*" * width if cell is None else " " * (width - wcswidth(cell)) + cell)
    titles = "REF: ", "HYP: ", "     "
    return "\n".join(title + _separator(row).join(line) for title, line in zip(titles, lines, strict=True))


def common_errors(rows: Iterable[Sequence[Operation]], n: int | None = 10) -> dict[str, list[tuple[Any, int]]]:
    """The `n` most frequent `substitutions`, `deletions` and `insertions` in the rows of `align`, or all for None.

    Each is a list of `(text, count)`, and a substitution's text is `(reference, prediction)`. As in jiwer, neighbouring
    errors of one kind count together, as one phrase.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> common_errors(align(tg.WordErrorRate(), ["a cat", "a dog ran far away"], ["the cat", "the dog ran"]))
        {'substitutions': [(('the', 'a'), 2)], 'deletions': [], 'insertions': [('far away', 1)]}
    """
    n = None if n is None else _checks.integer("n", n, least=0)
    counts: dict[str, Counter] = {operation: Counter() for operation in ("substitute", "delete", "insert")}
    for row in rows:
        _check_row(row, "Pass a list of rows, as `align` returns it.")
        for operation, run in itertools.groupby(row, lambda step: step[0]):
            if operation != "equal":
                _, *sides = zip(*run, strict=True)
                texts = tuple(_separator(row).join(map(str, side)) for side in sides if side[0] is not None)
                counts[operation][texts if operation == "substitute" else texts[0]] += 1
    kinds = zip(("substitutions", "deletions", "insertions"), counts.values(), strict=True)
    return {kind: counter.most_common(n) for kind, counter in kinds}
