"""METEOR (Banerjee and Lavie 2005), as nltk computes it."""

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.functional.evaluate import evaluate_text
from tgmetrics_gpu.functional.scorer import TextScorer
from tgmetrics_gpu.inputs import Batch, InputOptions, Options, Reader, WordRule, lexicon, porter
from tgmetrics_gpu.inputs.units import WORDS
from tgmetrics_gpu.inputs.wordnet import WordNet, find_wordnet
from tgmetrics_gpu.inputs.words import EOS_WORD
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.alignment import Stages
from tgmetrics_gpu.ops.rows import Pairs, Rows
from tgmetrics_gpu.ops.words import Split

if TYPE_CHECKING:
    from typing_extensions import Unpack

_STAGES = ("exact", "stem", "synonym")


def _check_stages(stages: Any) -> tuple[str, ...]:
    given = (stages,) if isinstance(stages, str) else stages
    if not (
        isinstance(given, list | tuple) and given and tuple(given) == tuple(name for name in _STAGES if name in given)
    ):
        raise ValueError(f"`stages` must be one or more of {_STAGES}, in that order, got {_checks.show(stages)}.")
    return tuple(given)


def _one_reference_each(pairs: Pairs) -> Pairs:
    """`[B * R, 1]`. Alignment copies a prediction for each reference, and pieces must be cut with that in view."""
    refs, slots = pairs.refs, pairs.shape[1]
    if slots == 1:
        return pairs
    starts, lengths = refs.starts.reshape(-1, 1), refs.lengths.reshape(-1, 1)
    bounds = None if refs.bounds is None else refs.bounds.reshape(-1, 1)
    return Pairs(pairs.preds.repeat(slots), Rows(refs.tokens, starts, lengths, refs.width, bounds))


class MeteorScorer(TextScorer):
    """Statistics: the score, in fixed point."""

    name = "meteor"
    size = 2

    def __init__(
        self, options: InputOptions, alpha: float, beta: float, gamma: float, stages: Sequence[str] | None, wordnet: Any
    ) -> None:
        self.alpha = _checks.real("alpha", alpha, positive=False, most=1)
        self.beta = _checks.real("beta", beta, positive=False)
        self.gamma = _checks.real("gamma", gamma, positive=False, most=1)
        self.stages, self.wordnet = _STAGES if stages is None else _check_stages(stages), wordnet
        spelled = self.stages != ("exact",)
        needs_text = f"The stage {self.stages[-1]!r}" if spelled and stages is not None else None
        super().__init__(Reader(options, WordRule("13a", True), needs_text=needs_text, spelled=spelled))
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

    def _synonyms(self, wordnet: WordNet, split: Split, slots: Tensor) -> Rows:
        words, inverse = split.words[slots].unique(return_inverse=True)
        examples = torch.empty_like(words).scatter_(0, inverse, slots)
        # The EOS has no spelling. It gets that of the empty word, which has no synonyms.
        spelled = iter(split.spell(examples[words != EOS_WORD]))
        stem = porter.stem if "stem" in self.stages else str
        texts = ["" if word == EOS_WORD else stem(next(spelled)) for word in words.tolist()]
        rows = wordnet.synonym_ids(texts).to(slots.device)
        return Rows(rows.tokens, rows.starts[inverse], rows.lengths[inverse], rows.width)

    def statistics(self, batch: Batch) -> Tensor:
        pairs, stages = batch.pairs, self.stages if batch.words else ("exact",)
        tokens = [(pairs.preds.tokens, pairs.refs.tokens)] if "exact" in stages else []
        if "stem" in stages:
            pred_stems, ref_stems = (lexicon.stems(0).translate(side.split) for side in batch.words)
            tokens.append((pred_stems, ref_stems))
        synonyms = (
            partial(self._synonyms, find_wordnet(self.wordnet), batch.words[0].split) if "synonym" in stages else None
        )
        aligned = ops.align(_one_reference_each(pairs), Stages(tuple(tokens), synonyms), self.backend)
        matches, chunks = aligned.view(*pairs.shape, 2).unbind(2)

        lengths = self.alpha * fixed.real(pairs.refs.lengths) + (1 - self.alpha) * fixed.real(
            pairs.preds.lengths[:, None]
        )
        scores = fixed.ratio(matches, lengths) * (1 - self.gamma * fixed.ratio(chunks, matches) ** self.beta)
        return fixed.split(fixed.quantize(scores.amax(1, keepdim=True)))


def meteor(
    preds: Any,
    target: Any,
    *,
    alpha: float = 0.9,
    beta: float = 3.0,
    gamma: float = 0.5,
    stages: Sequence[str] | None = None,
    wordnet: str | os.PathLike[str] | None = None,
    reduction: str = "corpus",
    **options: "Unpack[Options]",
) -> Tensor:
    """METEOR from 0 to 1, equal to the plain mean of nltk's `meteor_score` on the same words.

    Args:
        preds: `[B, L]` token ids, or a list of rows or strings. An empty one scores 0.
        target: The same, with one or several references for each prediction. The best one counts.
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
    settings = (alpha, beta, gamma, stages, wordnet)
    return evaluate_text(meteor, MeteorScorer, settings, preds, target, options, reduction)
