"""Exact match and token F1 (Rajpurkar et al. 2016, 2018), as the official SQuAD 2.0 script computes them."""

from collections.abc import Mapping
from typing import Any, overload

import torch
from torch import Tensor
from typing_extensions import Unpack

from tgmetrics_gpu import _checks
from tgmetrics_gpu._options import lists_options
from tgmetrics_gpu.core import FunctionOptions, PairScorer, Result, Scores, evaluate_function, register
from tgmetrics_gpu.core.scorer import NoOptions
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.inputs.layout import Strings
from tgmetrics_gpu.inputs.tensors import from_column
from tgmetrics_gpu.ops.squad import SQUAD


def _answer_texts(index: int, row: Any) -> Any:
    """A row of a data set's `answers`, as a dict of lists or a list of dicts, without the places of the answers."""
    if isinstance(row := from_column(row), list | tuple) and row and isinstance(row[0], Mapping):
        return [_answer_texts(index, answer) for answer in row]
    if isinstance(row, Mapping) and "text" not in row:
        raise ValueError(f"`target[{index}]` must have its answers under 'text', got {_checks.show(list(row))}.")
    return row["text"] if isinstance(row, Mapping) else row


@register("squad")
class SquadScorer(PairScorer):
    """Statistics: the best exact match and the best F1, in fixed point."""

    name, keys = "squad", ("exact_match", "f1")
    spec, size = SQUAD, SQUAD.size

    def __init__(self, inputs: InputOptions, own: NoOptions) -> None:
        super().__init__(Reader(inputs, WordRule("squad", False, by_script=True), short_references=True))
        # Release 0.1 took -12 for 12, and `A` for no answer. Its sums do not show whether any row had such an answer.
        self.revision = int(self.reader.rule.by_script)

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Batch:
        if not isinstance(target, Tensor | Strings) and isinstance(rows := from_column(target), list | tuple):
            target = [row if type(row) is str else _answer_texts(index, row) for index, row in enumerate(rows)]
        return super().read(preds, target, options, default_device)


@overload
def squad(preds: Texts, target: Texts, *, output: None = None, **options: Unpack[FunctionOptions]) -> Scores: ...
@overload
def squad(preds: Texts, target: Texts, *, output: str, **options: Unpack[FunctionOptions]) -> Tensor: ...
@lists_options
def squad(preds: Texts, target: Texts, *, output: str | None = None, **options: Unpack[FunctionOptions]) -> Result:
    """Exact match and token F1 from 0 to 1, equal to the official SQuAD 2.0 script's divided by 100.

    Case, ASCII punctuation and the articles are ignored; `tokenize="none"` keeps them. Bare ids are compared as they
    are.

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
