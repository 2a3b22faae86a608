"""From match counts to the statistics of BLEU and ROUGE: the contract, and the PyTorch version."""

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import AVG, BEST, BLEU, COCO, LCS, POOLED, UNION
from tgmetrics_gpu.ops import fixed


class Recipe(NamedTuple):
    """Which statistics to make.

    BLEU's are the prediction's length, the nearest reference's, then matches and n-grams by order. ROUGE's are
    each key's precision, recall and F in fixed point. All are 0 for a row with no reference.
    """

    mode: int
    """BLEU, or how ROUGE accumulates references."""
    orders: tuple[int, ...]
    """Each key's n-gram order, or LCS or UNION. For BLEU, 1 to n."""
    squared_beta: float
    first: int
    last: int
    """With `first`, the range of the n-gram orders. 0 if there are none."""
    size: int

    @classmethod
    def of(cls, mode: int, orders: Sequence[int], beta: float = 1.0) -> "Recipe":
        ngrams = [order for order in orders if order > 0] or [0]
        size = 2 + 2 * len(orders) if mode == BLEU else 6 * len(orders)
        return cls(mode, tuple(orders), beta**2, min(ngrams), max(ngrams), size)


@functools.lru_cache(maxsize=1024)
def plan_of(recipe: Recipe, device: torch.device) -> Tensor:
    """The recipe as kernels read it. Cached, so that updates copy nothing to the device."""
    (beta_bits,) = struct.unpack("q", struct.pack("d", recipe.squared_beta))
    head = recipe.mode, beta_bits, len(recipe.orders), recipe.last, int(LCS in recipe.orders)
    return torch.tensor(head + recipe.orders, dtype=torch.int64, device=device)


class Counts(NamedTuple):
    """int64. A part that the recipe does not ask for is None."""

    lengths: Tensor
    ref_lengths: Tensor
    matches: Tensor | None
    """`[B, R, orders]`, or for BLEU `[B, 1, orders]`."""
    lcs: Tensor | None
    union: Tensor | None

    def to(self, device: torch.device) -> "Counts":
        return Counts(*(part if part is None else part.to(device) for part in self))  # type: ignore[arg-type]


def finish_overlap(counts: Counts, recipe: Recipe) -> Tensor:
    """`[B, size]` statistics."""
    return _bleu(counts, recipe) if recipe.mode == BLEU else _rouge(counts, recipe)


def _bleu(counts: Counts, recipe: Recipe) -> Tensor:
    assert counts.matches is not None
    length, nearest = counts.lengths.unsqueeze(1), counts.ref_lengths
    if nearest.shape[1] > 1:
        # Distance first, then length, so that the shorter wins a tie. Absent references come last.
        ranking = ((nearest - length).abs() << 32 | nearest).masked_fill_(nearest == 0, 2**62)
        nearest = ranking.amin(1, keepdim=True) & (2**32 - 1)
    length = length * (nearest > 0)
    ngrams = (length - torch.arange(recipe.last, device=length.device)).clamp_(min=0)
    return torch.cat([length, nearest, counts.matches[:, 0], ngrams], 1)


def _by_key(counts: Counts, recipe: Recipe) -> tuple[Tensor, Tensor, Tensor]:
    """By key, row and reference: the matches, and what the prediction and the reference have to match."""
    sources = {LCS: counts.lcs, UNION: counts.union}
    if counts.matches is not None:
        sources |= dict(enumerate(counts.matches.unbind(2), recipe.first))
    in_pred, in_ref = (
        torch.stack([lengths - max(order - 1, 0) for order in recipe.orders]).clamp_(min=0)
        for lengths in (counts.lengths.unsqueeze(1), counts.ref_lengths)
    )
    return torch.stack([sources[order] for order in recipe.orders]), in_pred, in_ref  # type: ignore[misc]


def _rouge(counts: Counts, recipe: Recipe) -> Tensor:
    hits, in_pred, in_ref = _by_key(counts, recipe)
    present = counts.ref_lengths > 0
    if recipe.mode == POOLED:
        in_pred = in_pred * present.sum(1, keepdim=True)
        hits, in_ref = hits.sum(2, keepdim=True), in_ref.sum(2, keepdim=True)
    hits = fixed.real(hits)
    precision, recall = hits / in_pred.clamp(min=1), hits / in_ref.clamp(min=1)
    if recipe.mode == COCO:
        precision, recall = precision.amax(2, keepdim=True), recall.amax(2, keepdim=True)

    # In rouge_score's order of operations, so that the same reference wins where F is all but tied.
    f = fixed.ratio((1 + recipe.squared_beta) * precision * recall, recall + recipe.squared_beta * precision)
    triples = torch.stack([precision, recall, f], 1)
    if recipe.mode == BEST and present.shape[1] > 1:
        # An absent reference has F of 0, and then so have precision and recall.
        triples = triples.gather(3, f.argmax(2)[:, None, :, None].expand(-1, 3, -1, 1))
    values = fixed.quantize(triples).sum(3)
    if recipe.mode == AVG:
        values = fixed.mean_of(values, present.sum(1))
    return fixed.split(values.flatten(0, 1).T)
