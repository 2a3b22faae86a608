"""METEOR (Banerjee and Lavie 2005), as nltk computes it."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, FusedScorer, evaluate_function, register
from tgmetrics_gpu.inputs import WORDS, Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.ops.alignment import Stages
from tgmetrics_gpu.ops.meteor import MeteorFormula
from tgmetrics_gpu.ops.sums import RowsOrNothing
from tgmetrics_gpu.text import lexicon
from tgmetrics_gpu.text.wordnet import find_wordnet

_Stage = Literal["exact", "stem", "synonym"]
_STAGES = get_args(_Stage)


class MeteorOptions(TypedDict, total=False):
    alpha: Annotated[float, Default(0.9)]
    beta: Annotated[float, Default(3.0)]
    gamma: Annotated[float, Default(0.5)]
    stages: Annotated[_Stage | Sequence[_Stage] | None, Default(None)]
    wordnet: Annotated[str | os.PathLike[str] | None, Default(None)]


class _Arguments(MeteorOptions, FunctionOptions): ...


def _check_stages(stages: Any) -> tuple[str, ...]:
    given = (stages,) if isinstance(stages, str) else stages
    if not (isinstance(given, list | tuple) and given and list(given) == [name for name in _STAGES if name in given]):
        raise ValueError(f"`stages` must be one or more of {_STAGES}, in that order, got {_checks.show(stages)}.")
    return tuple(given)


@register("meteor")
class MeteorScorer(FusedScorer):
    """Statistics: the score, in fixed point."""

    name, own_options, size = "meteor", MeteorOptions, 2

    def __init__(self, inputs: InputOptions, own: MeteorOptions) -> None:
        stages, wordnet = own["stages"], own["wordnet"]
        self.alpha = _checks.real("alpha", own["alpha"], positive=False, most=1)
        self.beta = _checks.real("beta", own["beta"], positive=False)
        self.gamma = _checks.real("gamma", own["gamma"], positive=False, most=1)
        self.stages, self.wordnet = _STAGES if stages is None else _check_stages(stages), wordnet
        with_chars = self.stages != ("exact",)
        needs_text = f"The stage {self.stages[-1]!r}" if with_chars and stages is not None else None
        super().__init__(
            Reader(inputs, WordRule("13a", True, by_script=True), needs_text=needs_text, with_chars=with_chars)
        )
        if self.likely_unit == WORDS or wordnet is not None:
            self.settings_in(WORDS)  # So that what is missing is reported now.

    def own_settings(self) -> dict[str, Any]:
        folder = {} if self.wordnet is None else {"wordnet": find_wordnet(self.wordnet).version}
        return {"alpha": self.alpha, "beta": self.beta, "gamma": self.gamma, "stages": self.stages, **folder}

    def settings_in(self, unit: str) -> dict[str, Any]:
        settings = super().settings_in(unit)
        if unit != WORDS:
            return {**settings, "stages": "exact"}
        return {**settings, "wordnet": find_wordnet(self.wordnet).version} if "synonym" in self.stages else settings

    def _stages(self, batch: Batch) -> Stages:
        tokens = batch.pairs.preds.tokens, batch.pairs.refs.tokens
        if batch.unit != WORDS or self.stages == ("exact",):
            return Stages((tokens,), None)
        splits, stems = batch.splits(), "stem" in self.stages
        requests = [(lexicon.stems(0), split) for split in splits if stems]
        if "synonym" in self.stages:
            requests.append((lexicon.synonyms(find_wordnet(self.wordnet), stems), splits[0]))
        found = lexicon.look_up(self.backend, requests)
        equal = [tokens] if "exact" in self.stages else []
        if stems:
            equal.append((found[0].values, found[1].values))
        return Stages(tuple(equal), found[-1] if "synonym" in self.stages else None)

    def score(self, batch: Batch, sums: Tensor | None) -> RowsOrNothing:
        batch = batch.without_waiting()
        pairs, formula = batch.pairs, MeteorFormula(self.alpha, self.beta, self.gamma)
        counts = ops.align(self.backend, pairs, self._stages(batch)), pairs.preds.lengths, pairs.refs.lengths
        return ops.finish_meteor(self.backend, batch.flags(), *counts, formula, sums)


@lists_options
def meteor(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """METEOR from 0 to 1, equal to the plain mean of nltk's `meteor_score` on the same words.

    Args:
        preds, target: Token ids or strings, as in `bleu`. An empty prediction scores 0. The best reference counts.
        alpha: The weight of recall in the harmonic mean.
        beta: The power of the share of chunks, in the penalty.
        gamma: The largest penalty.
        stages: Of `exact`, `stem` and `synonym`. By default all three on words, and `exact` on ids.
        wordnet: The folder of WordNet's database. By default nltk's data, or the system's.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> meteor([[1, 2, 1]], [[1, 2]], stages="exact")
        tensor(0.4762)
    """
    return evaluate_function(meteor, MeteorScorer, preds, target, options)
