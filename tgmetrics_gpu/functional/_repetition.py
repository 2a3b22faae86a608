"""The share of repeated n-grams, which TRL's repetition penalty takes off a reward."""

from typing import Annotated, Any

from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, PairScorer, evaluate_function, register
from tgmetrics_gpu.inputs import InputOptions, Reader, Texts
from tgmetrics_gpu.kernels.constants import MAX_ORDER
from tgmetrics_gpu.ops.per_pair import PairSpec
from tgmetrics_gpu.ops.repetition import REPETITION


class RepetitionOptions(TypedDict, total=False):
    n_gram: Annotated[int, Default(3)]


class _Arguments(RepetitionOptions, FunctionOptions): ...


@register("repetition")
class RepetitionScorer(PairScorer):
    """Statistics: the share of repeats, in fixed point."""

    name, own_options, size = "repetition", RepetitionOptions, REPETITION.size
    higher_is_better, needs_references = False, False

    def __init__(self, inputs: InputOptions, own: RepetitionOptions) -> None:
        super().__init__(Reader(inputs, needs_references=False))
        self.n_gram = _checks.integer("n_gram", own["n_gram"], least=1, most=MAX_ORDER)

    def own_settings(self) -> dict[str, Any]:
        return {"n_gram": self.n_gram}

    @property
    def spec(self) -> PairSpec:  # type: ignore[override]
        return REPETITION._replace(order=self.n_gram)


@lists_options
def repetition(preds: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """The share of a prediction's n-grams that repeat an earlier one, from 0 to 1: minus TRL's repetition penalty.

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
