"""METEOR (Banerjee and Lavie 2005), as nltk computes it."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, get_args

import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, TextScorer, evaluate_function, register
from tgmetrics_gpu.inputs import WORDS, Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.kernels.constants import EOS_WORD
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.alignment import Stages
from tgmetrics_gpu.ops.rows import Pairs, Rows
from tgmetrics_gpu.ops.words import Split
from tgmetrics_gpu.text import lexicon, porter
from tgmetrics_gpu.text.wordnet import WordNet, find_wordnet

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


def _one_reference_each(pairs: Pairs) -> Pairs:
    """Flatten to `[B * R, 1]`, so that chunk sizes count the copy of a prediction for each of its references."""
    refs, num_refs = pairs.refs, pairs.shape[1]
    if num_refs == 1:
        return pairs
    starts, lengths = refs.starts.reshape(-1, 1), refs.lengths.reshape(-1, 1)
    bounds = None if refs.bounds is None else refs.bounds.reshape(-1, 1)
    return Pairs(pairs.preds.repeat(num_refs), Rows(refs.tokens, starts, lengths, refs.width, bounds))


@register("meteor")
class MeteorScorer(TextScorer):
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
        super().__init__(Reader(inputs, WordRule("13a", True), needs_text=needs_text, with_chars=with_chars))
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

    def _synonyms(self, wordnet: WordNet, split: Split, positions: Tensor) -> Rows:
        words, inverse = split.words[positions].unique(return_inverse=True)
        examples = torch.empty_like(words).scatter_(0, inverse, positions)
        # The EOS has no characters. It is looked up as the empty word, which has no synonyms.
        decoded = iter(split.decode(examples[words != EOS_WORD]))
        stem = porter.stem if "stem" in self.stages else str
        texts = ["" if word == EOS_WORD else stem(next(decoded)) for word in words.tolist()]
        rows = wordnet.synonym_ids(texts).to(positions.device)
        return Rows(rows.tokens, rows.starts[inverse], rows.lengths[inverse], rows.width)

    def statistics(self, batch: Batch) -> Tensor:
        pairs, stages = batch.pairs, self.stages if batch.words else ("exact",)
        tokens = [(pairs.preds.tokens, pairs.refs.tokens)] if "exact" in stages else []
        if "stem" in stages:
            pred_stems, ref_stems = (lexicon.stems(0).translate(side.split) for side in batch.words)
            tokens.append((pred_stems, ref_stems))
        synonyms = None
        if "synonym" in stages:
            synonyms = partial(self._synonyms, find_wordnet(self.wordnet), batch.words[0].split)
        aligned = ops.align(self.backend, _one_reference_each(pairs), Stages(tuple(tokens), synonyms))
        matches, chunks = aligned.view(*pairs.shape, 2).unbind(2)

        ref_lengths, pred_lengths = fixed.real(pairs.refs.lengths), fixed.real(pairs.preds.lengths[:, None])
        lengths = self.alpha * ref_lengths + (1 - self.alpha) * pred_lengths
        scores = fixed.ratio(matches, lengths) * (1 - self.gamma * fixed.ratio(chunks, matches) ** self.beta)
        return fixed.split(fixed.quantize(scores.amax(1, keepdim=True)))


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
