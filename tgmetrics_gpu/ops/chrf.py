"""chrF's statistics and its formula.

The statistics are those of a row's best reference: the matches, the prediction's n-grams and the reference's, each for
the orders of characters and then of words.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops import fixed, probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.formulas import no_scores
from tgmetrics_gpu.ops.sums import RowsOrNothing, no_rows, only_scored, probe_finish, store_or_add


class Matches(NamedTuple):
    """Of characters, or of words."""

    matches: Tensor
    """`[B, R, orders]`."""
    lengths: Tensor
    ref_lengths: Tensor

    def counts(self) -> Tensor:
        """`[B, R, 3, orders]`."""
        shorter = torch.arange(self.matches.shape[2], device=self.matches.device)
        in_ref = (self.ref_lengths.unsqueeze(2) - shorter).clamp_(min=0)
        # sacrebleu forgets the prediction's n-grams of an order that the reference is too short for.
        in_pred = (self.lengths[:, None, None] - shorter).clamp_(min=0) * (in_ref > 0)
        return torch.stack([self.matches, in_pred, in_ref], 2)


def chrf_formula(sums: Tensor, beta: float) -> Tensor:
    matches, in_pred, in_ref = sums.chunk(3, -1)
    orders = ((in_pred > 0) & (in_ref > 0)).sum(-1, keepdim=True)
    by_order = (fixed.ratio(matches, total).split(1, -1) for total in (in_pred, in_ref))
    precision, recall = (fixed.ratio(sum(parts[1:], parts[0]), orders) for parts in by_order)
    return fixed.ratio((1 + beta**2) * precision * recall, beta**2 * precision + recall)


def _random_matches(orders: int) -> Matches:
    rng = np.random.default_rng(orders)
    lengths, ref_lengths = rng.integers(0, 6, 40), rng.integers(0, 6, (40, 3))
    most = np.minimum(lengths[:, None], ref_lengths)[..., None] - np.arange(orders)
    return Matches(*map(torch.from_numpy, (rng.integers(0, most.clip(0) + 1), lengths, ref_lengths)))


def _finish_probe(_: None) -> probes.Cases:
    chars, words = _random_matches(3), _random_matches(2)
    return probe_finish(9, 40, chars, None, 2.0) + probe_finish(15, 40, chars, words, 0.3)


def _empty(flags: Tensor, chars: Matches, words: Matches | None, _: float, sums: Tensor | None) -> RowsOrNothing | None:
    if len(flags):
        return None
    return no_rows(flags, 3 * sum(part.matches.shape[2] for part in (chars, words) if part), sums)


@primitive(empty=_empty, triton=launcher("chrf.finish"), probe=_finish_probe)
def finish_chrf(
    flags: Tensor, chars: Matches, words: Matches | None, beta: float, sums: Tensor | None
) -> RowsOrNothing:
    """Each row's statistics. Of references with equal scores, the first is the best."""
    counts = torch.cat([part.counts() for part in (chars, words) if part], 3).flatten(2)
    if counts.shape[1] > 1:
        # Scaled as in sacrebleu, so that the same reference wins where scores are all but tied.
        scores = (100 * chrf_formula(counts, beta)).masked_fill_(chars.ref_lengths.unsqueeze(2) == 0, -1)
        counts = counts.gather(1, scores.argmax(1, keepdim=True).expand(-1, -1, counts.shape[2]))
    return store_or_add(flags, only_scored(counts[:, 0], flags), sums)


@primitive(
    empty=no_scores, triton=launcher("chrf.scores"), probe=lambda _: [(_random_matches(3).counts().view(-1, 9), 2.0)]
)
def chrf_scores(statistics: Tensor, beta: float) -> Tensor:
    return chrf_formula(statistics, beta).float().view(1, -1)
