"""From matches in each class of words, and a base metric's statistics, to the Q-score's statistics.

Those are answerability, the base score and their mix in fixed point; and whether an id was UNLISTED.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import EXP, UNLISTED
from tgmetrics_gpu.ops import fixed, probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.formulas import BleuFormula, bleu_formula, bleu_scores, no_scores
from tgmetrics_gpu.ops.sums import RowsOrNothing, no_rows, only_scored, probe_finish, store_or_add

SIZE = 7


class QFormula(NamedTuple):
    weights: tuple[float, ...]
    delta: float
    bleu: BleuFormula | None
    """If the base is not BLEU, its score is the last of its fixed-point values."""

    def base_scores(self, statistics: Tensor) -> Tensor:
        return (fixed.join(statistics) if self.bleu is None else bleu_formula(statistics, self.bleu))[:, -1]

    def statistics(self, parts: Tensor, base_scores: Tensor, unlisted: Tensor) -> Tensor:
        answerable = answerability(parts, self.weights)
        values = torch.stack([answerable, base_scores, self.delta * answerable + (1 - self.delta) * base_scores], 1)
        return torch.cat([fixed.split(fixed.quantize(values)), unlisted[:, None]], 1)


def class_parts(counts: Tensor) -> tuple[Tensor, Tensor]:
    """From `match_classes`: precision and recall in each class, `[B, R, 2, 4]`, and the rows with an UNLISTED id.

    A class that is empty on both sides scores 1. A text with no word in any class scores 0.
    """
    matches, totals = counts[..., :UNLISTED].split([1, 2], 2)
    parts = fixed.ratio(matches.expand_as(totals), totals).masked_fill_(~totals.any(2, keepdim=True), 1)
    return parts * totals.any(3, keepdim=True).all(2, keepdim=True), counts[..., UNLISTED].flatten(1).any(1)


def answerability(parts: Tensor, weights: Sequence[float]) -> Tensor:
    """`[B]`: the harmonic mean of weighted precision and recall, with the best reference."""
    terms = [part * weight for part, weight in zip(parts.unbind(3), weights, strict=True)]
    precision, recall = sum(terms[1:], terms[0]).unbind(2)
    return fixed.ratio(2 * precision * recall, precision + recall).amax(1)


def _probe(_: None) -> probes.Cases:
    rng, bleu, weights = np.random.default_rng(0), bleu_scores.probe(None)[0][0], (0.41, 0.36, 0.2, 0.03)
    totals = rng.integers(0, 4, (len(bleu), 2, 2, 5)) * (rng.random((len(bleu), 2, 2, 5)) < [0.4, 0.4, 0.4, 0.4, 0.05])
    counts = torch.from_numpy(np.concatenate([rng.integers(0, totals.min(2, keepdims=True) + 1), totals], 2))
    rouge = torch.from_numpy(rng.integers(0, 2**16, (len(bleu), 6)))
    on_bleu, on_rouge = (QFormula(weights, 0.66, base) for base in (BleuFormula((0.25,) * 4, EXP, 0.0, True), None))
    return probe_finish(SIZE, len(bleu), counts, bleu, on_bleu) + probe_finish(SIZE, len(bleu), counts, rouge, on_rouge)


@primitive(
    empty=lambda flags, *rest: None if len(flags) else no_rows(flags, SIZE, rest[-1]),
    triton=launcher("q_score.finish"),
    probe=_probe,
)
def finish_q_score(
    flags: Tensor, counts: Tensor, base: Tensor, formula: QFormula, sums: Tensor | None
) -> RowsOrNothing:
    """`counts` are those of `match_classes`, and `base` the statistics of the base metric."""
    parts, unlisted = class_parts(counts)
    return store_or_add(flags, only_scored(formula.statistics(parts, formula.base_scores(base), unlisted), flags), sums)


def q_formula(sums: Tensor, rows: Tensor) -> Tensor:
    return (fixed.join(sums[..., :-1]) / rows.clamp(min=1)).masked_fill(sums[..., -1:] > 0, torch.nan)


def _scores_probe(counted: bool) -> probes.Cases:
    statistics = torch.from_numpy(np.random.default_rng(0).integers(0, [2**16] * 6 + [2], (70, SIZE)))
    return [(statistics, torch.tensor([7]) if counted else None)]


@primitive(
    empty=lambda statistics, _: no_scores(statistics, results=3),
    triton=lambda statistics, count: launcher("formulas.mean")(statistics, 3, count, has_faults=True),
    key=lambda statistics, count: count is not None,
    probe=_scores_probe,
    sample_keys=[False, True],
    tolerance=1e-9,
)
def q_scores(statistics: Tensor, count: Tensor | None) -> Tensor:
    """Like `mean_scores`, but NaN where an id was UNLISTED."""
    return q_formula(statistics, statistics.new_ones(1) if count is None else count).float().T.contiguous()
