"""Exact match and token F1 (Rajpurkar et al. 2016, 2018), as the official SQuAD 2.0 script computes them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor
from typing_extensions import Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import lists_options
from tgmetrics_gpu._recording import reads_lists
from tgmetrics_gpu.core import FunctionOptions, Result, Scores, evaluate_function
from tgmetrics_gpu.core.counting import Counting, CountingScorer
from tgmetrics_gpu.core.scorer import NoOptions
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.inputs.layout import Strings
from tgmetrics_gpu.inputs.tensors import from_column
from tgmetrics_gpu.ops.rowwise.rows import NoSettings, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Cube,
    Matrix,
    Output,
    Row,
    Step,
    Vector,
    fixed_share,
    maximum,
    minimum,
    read,
    real,
    to_fixed,
    where,
    write_fixed,
    zero,
)
from tgmetrics_gpu.ops.runtime.rows import Pairs


def _answer_texts(index: int, row: Any) -> Any:
    """A row of a data set's `answers`, as a dict of lists or a list of dicts, without the places of the answers."""
    if isinstance(row := from_column(row), list | tuple) and row and isinstance(row[0], Mapping):
        return [_answer_texts(index, answer) for answer in row]
    if isinstance(row, Mapping) and "text" not in row:
        raise ValueError(f"`target[{index}]` must have its answers under 'text', got {_checks.show(list(row))}.")
    return row["text"] if isinstance(row, Mapping) else row


class SquadCounts(NamedTuple):
    matches: Cube
    """`[B, R, 2]`: the tokens that the two share, and whether they are equal and not empty."""
    lengths: Vector
    ref_lengths: Matrix
    references: int


@Step
def _count(backend: str, pairs: Pairs, options: tuple) -> SquadCounts:
    matches = ops.match_with_equality(backend, pairs)
    return SquadCounts(matches, pairs.preds.lengths, pairs.refs.lengths, pairs.refs.lengths.shape[1])


@statistics_step
def _statistics(out: Output, row: Row, counts: SquadCounts, settings: NoSettings) -> None:
    """The best exact match and the best F1, in fixed point."""
    length, answers, equal, f1 = read(counts.lengths, row), zero(row), zero(row), zero(row)
    for reference in range(counts.references):
        ref_length = read(counts.ref_lengths, row, reference)
        answers += minimum(ref_length, 1)
        equal = maximum(equal, read(counts.matches, row, reference, 1))
        f1 = maximum(f1, fixed_share(2 * read(counts.matches, row, reference, 0), length + ref_length))
    # A question without a reference answer is unanswerable, so an empty prediction is right.
    exact_match = to_fixed(real(where(answers + length == 0, 1, equal)))
    write_fixed(out, 0, 2, exact_match)
    write_fixed(out, 1, 2, maximum(f1, exact_match))


@reads_lists
def _as_texts(target: Any) -> Any:
    if not isinstance(target, Tensor | Strings) and isinstance(rows := from_column(target), list | tuple):
        return [row if type(row) is str else _answer_texts(index, row) for index, row in enumerate(rows)]
    return target


class _AnswersReader(Reader):
    takes_answers = scores_empty_references = True

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Batch:
        return super().read(preds, _as_texts(target), options, default_device)


class SquadScorer(CountingScorer):
    name, keys, size = "squad", ("exact_match", "f1"), 4
    counting = Counting(_count, (), _statistics, NoSettings())

    def __init__(self, inputs: InputOptions, own: NoOptions) -> None:
        super().__init__(_AnswersReader(inputs, WordRule("squad", False, by_script=True)))
        # Release 0.1 read -12 as 12, and `A` as no answer. Its sums do not show whether any row had such an answer.
        self.revision = int(self.reader.rule.by_script)


@overload
def squad(preds: Texts, target: Texts, *, output: None = None, **options: Unpack[FunctionOptions]) -> Scores: ...
@overload
def squad(preds: Texts, target: Texts, *, output: str, **options: Unpack[FunctionOptions]) -> Tensor: ...
@lists_options
def squad(preds: Texts, target: Texts, *, output: str | None = None, **options: Unpack[FunctionOptions]) -> Result:
    """Exact match and token F1 from 0 to 1, equal to the official SQuAD 2.0 script's divided by 100.

    Exact match compares the sequences of words, and F1 their bags. Case, ASCII punctuation and English articles are
    ignored; `tokenize="none"` keeps them. Bare ids are compared as they are.

    The default departs from the script in two ways, which `tokenize="squad"` turns off. A minus that begins a number
    stays, as does a period or slash between digits, so `-12`, `1.2` and `1/2` do not match `12`. And only a blank text
    is empty, so the option `A` needs the answer `A`. Other symbols still vanish: for maths, use `answer_match`.

    Args:
        preds: Token ids or strings, as in `bleu`.
        target: Each row's answer or answers, or a data set's `answers` column. Each result takes its own best answer.
            A row in which none has a word is unanswerable: a prediction scores 1 if it has no word either, and else 0.
        output: Return only this entry of the result.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Returns:
        A dict with `exact_match` and `f1`, or the one tensor named by `output`.

    Example:
        >>> squad(["The Eiffel Tower, Paris."], [{"text": ["eiffel tower"], "answer_start": [4]}])
        {'exact_match': tensor(0.), 'f1': tensor(0.8000)}
    """
    return evaluate_function(squad, SquadScorer, preds, target, options, output)
