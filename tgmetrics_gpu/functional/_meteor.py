"""METEOR (Banerjee and Lavie 2005), as nltk computes it."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, get_args

from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, OptionTypes, evaluate_function
from tgmetrics_gpu.core.scorer import StepScorer
from tgmetrics_gpu.inputs import WORDS, Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.ops.alignment.stages import Stages, Synonyms, Tokens
from tgmetrics_gpu.ops.rowwise.batch import Counted
from tgmetrics_gpu.ops.rowwise.rows import statistics_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Cube,
    Matrix,
    Output,
    Row,
    Vector,
    exp,
    log,
    maximum,
    ratio,
    read,
    real,
    to_fixed,
    write_fixed,
    zero,
)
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


class MeteorCounts(NamedTuple):
    aligned: Cube
    """`[B, R, 2]`: the matches and the chunks."""
    lengths: Vector
    ref_lengths: Matrix
    references: int


class MeteorSettings(NamedTuple):
    alpha: float = 0.9
    gamma: float = 0.4
    products: int = 2
    rest_of_beta: float = 0.0
    """`beta` is `products + rest_of_beta`. A beta of 1, 2 or 3 uses multiplication, which all devices round alike."""


@statistics_step
def _statistics(out: Output, row: Row, counts: MeteorCounts, settings: MeteorSettings) -> None:
    """The score with the best reference, in fixed point."""
    length, best = real(read(counts.lengths, row)), real(zero(row))
    for reference in range(counts.references):
        matches, chunks = read(counts.aligned, row, reference, 0), read(counts.aligned, row, reference, 1)
        ref_length = real(read(counts.ref_lengths, row, reference))
        f_mean = ratio(matches, ref_length * settings.alpha + length * (1 - settings.alpha))
        fragmentation = ratio(maximum(chunks, 1), maximum(matches, 1))
        power = exp(log(fragmentation) * settings.rest_of_beta)
        for _ in range(settings.products):
            power *= fragmentation
        best = maximum(best, f_mean * (1 - power * settings.gamma))
    write_fixed(out, 0, 1, to_fixed(best))


class MeteorScorer(StepScorer[Reader]):
    name, options, size = "meteor", OptionTypes(MeteorOptions), 2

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
        if self.reader.likely_unit == WORDS or wordnet is not None:
            self.settings(WORDS)  # So that what is missing is reported now.

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        stages = self.stages if unit in (None, WORDS) else "exact"
        has_wordnet = self.wordnet is not None or (unit == WORDS and "synonym" in self.stages)
        wordnet = {"wordnet": find_wordnet(self.wordnet).version} if has_wordnet else {}
        return {"alpha": self.alpha, "beta": self.beta, "gamma": self.gamma, "stages": stages, **wordnet}

    def _stages(self, batch: Batch) -> Stages:
        tokens = Tokens(batch.pairs.preds.tokens, batch.pairs.refs.tokens)
        if batch.unit != WORDS or self.stages == ("exact",):
            return Stages((tokens,), None)
        splits, stems = batch.splits(), "stem" in self.stages
        synonyms = [lexicon.synonyms(find_wordnet(self.wordnet), stems)] if "synonym" in self.stages else []
        found = lexicon.with_stems(self.backend, splits * stems, 0, *zip(synonyms, splits, strict=False))
        equal = [tokens] if "exact" in self.stages else []
        if stems:
            equal.append(Tokens(found[0].values, found[1].values))
        return Stages(tuple(equal), Synonyms(*found[-1]) if "synonym" in self.stages else None)

    def counted(self, batch: Batch) -> Counted:
        pairs, products = batch.pairs, int(self.beta) if self.beta in (1, 2, 3) else 0
        aligned = ops.align(self.backend, pairs, self._stages(batch))
        counts = MeteorCounts(aligned, pairs.preds.lengths, pairs.refs.lengths, pairs.shape[1])
        settings = MeteorSettings(self.alpha, self.gamma, products, self.beta - products)
        return Counted(counts, settings, _statistics, batch.flags())


@lists_options
def meteor(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """METEOR from 0 to 1, equal to the plain mean of nltk's `meteor_score` on the same words.

    Stems are those of the Porter stemmer of nltk 3.9, which need not be installed. With `lowercase=False` they keep
    their capitals, where nltk's would lose them.

    Synonyms need WordNet, which is never downloaded for you. Run `python -m nltk.downloader wordnet` or `apt install
    wordnet-base`. It is looked for in `$WNSEARCHDIR`, the environment's `share/wordnet`, nltk's data folders and
    `/usr/share/wordnet`.

    Args:
        preds, target: Token ids or strings, as in `bleu`. An empty prediction scores 0. The best reference counts.
        alpha: The weight of recall in the harmonic mean.
        beta: The power of the share of chunks, in the penalty.
        gamma: The largest penalty.
        stages: Of `exact`, `stem` and `synonym`. By default all three on words, and `exact` on ids.
        wordnet: The folder of WordNet's database, or nltk's `wordnet.zip`.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> meteor([[1, 2, 1]], [[1, 2]], stages="exact")
        tensor(0.4762)
    """
    return evaluate_function(meteor, MeteorScorer, preds, target, options)
