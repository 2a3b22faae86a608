"""The share of repeated n-grams, which TRL's repetition penalty takes off a reward."""

from typing import Annotated, Any, NamedTuple

from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, OptionTypes, evaluate_function
from tgmetrics_gpu.core.counting import Counting, CountingScorer
from tgmetrics_gpu.inputs import InputOptions, Reader, Texts
from tgmetrics_gpu.kernels.constants import MAX_ORDER
from tgmetrics_gpu.ops.rowwise.rows import NoSettings, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import Output, Row, Step, Vector, fixed_share, ngrams_in, read, write_fixed
from tgmetrics_gpu.ops.runtime.rows import Pairs


class RepetitionOptions(TypedDict, total=False):
    n_gram: Annotated[int, Default(3)]


class _Arguments(RepetitionOptions, FunctionOptions): ...


class RepetitionCounts(NamedTuple):
    repeats: Vector
    lengths: Vector
    order: int


@Step
def _count(backend: str, pairs: Pairs, options: tuple[int]) -> RepetitionCounts:
    return RepetitionCounts(ops.repeated_ngrams(backend, pairs, options[0]), pairs.preds.lengths, options[0])


@statistics_step
def _statistics(out: Output, row: Row, counts: RepetitionCounts, settings: NoSettings) -> None:
    """The share of repeats, in fixed point."""
    write_fixed(out, 0, 1, fixed_share(read(counts.repeats, row), ngrams_in(read(counts.lengths, row), counts.order)))


class _PredictionsReader(Reader):
    needs_references, scores_empty_references = False, True


class RepetitionScorer(CountingScorer):
    name, options, size = "repetition", OptionTypes(RepetitionOptions), 2
    higher_is_better = False

    def __init__(self, inputs: InputOptions, own: RepetitionOptions) -> None:
        super().__init__(_PredictionsReader(inputs))
        self.n_gram = _checks.integer("n_gram", own["n_gram"], least=1, most=MAX_ORDER)
        self.counting = Counting(_count, (self.n_gram,), _statistics, NoSettings())

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        return {"n_gram": self.n_gram}


@lists_options
def repetition(preds: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """The share of a prediction's n-grams that repeat an earlier one, from 0 to 1: minus TRL's repetition penalty.

    The predictions choose the word rule. A thought counts too, unless `answer_after` names its end.

    Args:
        preds: Token ids or strings, as in `bleu`. One with fewer than `n_gram` tokens scores 0.
        n_gram: The order of the n-grams.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> repetition([[1, 2, 3, 1, 2, 3, 1, 2, 3]])
        tensor(0.5714)
    """
    return evaluate_function(repetition, RepetitionScorer, preds, None, options)
