"""From both sides' tokens to the statistics of BLEU and ROUGE."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import AVG, BEST, COCO, COUNTERS, LCS, POOLED, UNION
from tgmetrics_gpu.ops import fixed, probes
from tgmetrics_gpu.ops.backends import resolve
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.flags import Selection, merge_flags, probe_selection
from tgmetrics_gpu.ops.lcs import lcs
from tgmetrics_gpu.ops.ngrams import match_ngrams
from tgmetrics_gpu.ops.rows import FlaggedRows, Pairs, Rows, zeros
from tgmetrics_gpu.ops.sums import RowsOrNothing, no_rows, only_scored, store_or_add
from tgmetrics_gpu.ops.union import union_hits


class OverlapSpec(NamedTuple):
    """Which statistics to make.

    BLEU's are the prediction's length, the nearest reference's, then matches and n-grams by order. ROUGE's are
    each key's precision, recall and F in fixed point; and with UNION, whether the prediction has several sentences,
    whether a reference has, and 1. All are 0 for a row with no reference.
    """

    metric: Literal["bleu", "rouge"]
    orders: tuple[int, ...]
    """Each key's n-gram order, or LCS or UNION. For BLEU, 1 to n."""
    first: int
    last: int
    """With `first`, the range of the n-gram orders. 0 if there are none."""
    size: int
    accumulate: int = BEST
    squared_beta: float = 1.0

    @classmethod
    def bleu(cls, n_gram: int) -> "OverlapSpec":
        return cls("bleu", tuple(range(1, n_gram + 1)), 1, n_gram, 2 + 2 * n_gram)

    @classmethod
    def rouge(cls, orders: Sequence[int], accumulate: int, beta: float) -> "OverlapSpec":
        ngrams = [order for order in orders if order > 0] or [0]
        size = 6 * len(orders) + 3 * (UNION in orders)
        return cls("rouge", tuple(orders), min(ngrams), max(ngrams), size, accumulate, beta**2)


class Counts(NamedTuple):
    """What the statistics are computed from, as int64. A part that the spec does not ask for is None."""

    lengths: Tensor
    ref_lengths: Tensor
    matches: Tensor | None
    """`[B, R, orders]`, or for BLEU `[B, 1, orders]`."""
    lcs: Tensor | None
    union: Tensor | None
    sentences: Pairs | None
    """With `union`: rows of each token's sentence number."""


@primitive(
    empty=lambda pairs, first, last: zeros(pairs.device, *pairs.shape, last - first + 2) if pairs.blank else None,
    probe=lambda _: [(probes.random_pairs(70), 2, 3)],
)
def match_with_lcs(pairs: Pairs, first: int, last: int) -> Tensor:
    """`match_ngrams` for each reference, with `lcs` as a last column. On the CPU, the two then hash the tokens once."""
    return torch.cat([match_ngrams.twin(pairs, first, last, True), lcs.twin(pairs).unsqueeze(2)], 2)


def score_tokens(
    backend: str,
    sides: Sequence[FlaggedRows],
    selection: Selection,
    spec: OverlapSpec,
    sums: Tensor | None,
    compared: Pairs | None = None,
    sentences: Pairs | None = None,
) -> RowsOrNothing:
    """`finish_overlap` of the predictions and references. Only a spec with UNION needs their `sentences`.

    `compared` stands in for their tokens, as stems do. The `sides` still decide whether a row has a reference.
    """
    (preds, pred_flags), (refs, ref_flags) = sides
    pairs = compared or Pairs(preds, refs)
    matches: Tensor | None
    common: Tensor | None
    if spec.last and LCS in spec.orders and resolve(backend, pairs.device) == "numba":
        both = match_with_lcs(backend, pairs, spec.first, spec.last)
        matches, common = both[..., :-1], both[..., -1]
    else:
        matches = match_ngrams(backend, pairs, spec.first, spec.last, spec.metric == "rouge") if spec.last else None
        common = lcs(backend, pairs) if LCS in spec.orders else None
    union = union_hits(backend, pairs, sentences.preds.tokens, sentences.refs.tokens) if sentences else None
    counts = Counts(pairs.preds.lengths, pairs.refs.lengths, matches, common, union, sentences)
    return finish_overlap(backend, counts, (pred_flags, ref_flags, refs.lengths), selection, spec, sums)


def _empty(counts: Counts, _: tuple, __: Selection, spec: OverlapSpec, sums: Tensor | None) -> RowsOrNothing | None:
    return None if counts.lengths.shape[0] else no_rows(counts.lengths, spec.size, sums)


def probe_specs(metric: str, *orders: int) -> list[tuple[OverlapSpec, Tensor | None]]:
    """A spec for each way to combine references, alternately without and with `sums`."""
    rouges = [OverlapSpec.rouge(orders, accumulate, 1.2) for accumulate in (BEST, AVG, POOLED, COCO)]
    specs = enumerate(rouges if metric == "rouge" else [OverlapSpec.bleu(3)] * 2)
    return [(spec, torch.arange(COUNTERS + spec.size) if at % 2 else None) for at, spec in specs]


def _probe(key: tuple) -> probes.Cases:
    rng, (metric, mask_dtype) = np.random.default_rng(0), key
    lengths, ref_lengths = rng.integers(0, 40, 12), rng.integers(0, 40, (12, 3)) * (rng.random((12, 3)) < 0.7)
    lengths[0] = ref_lengths[1] = 0
    most = np.minimum(lengths[:, None], ref_lengths)[..., None] - np.array([0, 1, 2, 0, 0])
    hits = torch.from_numpy(rng.integers(0, most.clip(0) + 1))
    sentences = Pairs(*(probes.random_rows(rng, each.tolist()) for each in (lengths, ref_lengths)))
    sizes, flags = [rows.lengths for rows in sentences], merge_flags.probe(None)[0][:2]
    if metric == "bleu":
        counts, flags = Counts(sizes[0], sizes[1], hits[:, :1, :3], None, None, None), (*flags, sizes[1])
    else:  # Row 1 has lost all tokens of its references, as if they were separators.
        counts = Counts(sizes[0], sizes[1], hits[..., 1:3], hits[..., 3], hits[..., 4], sentences)
        flags = *flags, sizes[1].index_fill(0, torch.tensor(1), 1)
    return [(counts, flags, probe_selection(mask_dtype, 6), *each) for each in probe_specs(metric, 3, LCS, 2, UNION)]


@primitive(
    empty=_empty,
    triton=launcher("overlap.finish"),
    key=lambda counts, flags, selection, spec, sums: (spec.metric, probes.dtype_of(selection.mask)),
    probe=_probe,
    sample_keys=[(metric, dtype) for metric in ("bleu", "rouge") for dtype in (None, torch.bool)],
)
def finish_overlap(
    counts: Counts, flags: tuple[Tensor, ...], selection: Selection, spec: OverlapSpec, sums: Tensor | None
) -> RowsOrNothing:
    """Each row's flags and the statistics of `spec`. `flags` are the first three arguments of `merge_flags`."""
    row_flags = merge_flags.twin(*flags, selection)  # type: ignore[call-arg,arg-type]
    statistics = _bleu(counts, spec) if spec.metric == "bleu" else _rouge(counts, spec)
    if counts.sentences:
        in_pred, in_refs = map(_has_several, counts.sentences)
        statistics = torch.cat([statistics, torch.stack([in_pred, in_refs.any(1), torch.ones_like(in_pred)], 1)], 1)
    return store_or_add(row_flags, only_scored(statistics, row_flags), sums)


def _has_several(sentences: Rows) -> Tensor:
    numbers, starts, lengths = sentences[:3]
    if not len(numbers):
        return lengths > 1
    first, last = (numbers[at.clamp(0, len(numbers) - 1)] for at in (starts, starts + lengths - 1))
    return (lengths > 1) & (first != last)


def _bleu(counts: Counts, spec: OverlapSpec) -> Tensor:
    assert counts.matches is not None
    length, nearest = counts.lengths.unsqueeze(1), counts.ref_lengths
    if nearest.shape[1] > 1:
        # Distance first, then length, so that the shorter wins a tie. Absent references come last.
        ranking = ((nearest - length).abs() << 32 | nearest).masked_fill_(nearest == 0, 2**62)
        nearest = ranking.amin(1, keepdim=True) & (2**32 - 1)
    length = length * (nearest > 0)
    ngrams = (length - torch.arange(spec.last, device=length.device)).clamp_(min=0)
    return torch.cat([length, nearest, counts.matches[:, 0], ngrams], 1)


def _by_key(counts: Counts, spec: OverlapSpec) -> tuple[Tensor, Tensor, Tensor]:
    """By key, row and reference: the matches, and the numbers of n-grams in the prediction and in the reference."""
    sources = {LCS: counts.lcs, UNION: counts.union}
    if counts.matches is not None:
        sources |= dict(enumerate(counts.matches.unbind(2), spec.first))
    in_pred, in_ref = (
        torch.stack([lengths - max(order - 1, 0) for order in spec.orders]).clamp_(min=0)
        for lengths in (counts.lengths.unsqueeze(1), counts.ref_lengths)
    )
    return torch.stack([sources[order] for order in spec.orders]), in_pred, in_ref  # type: ignore[misc]


def _rouge(counts: Counts, spec: OverlapSpec) -> Tensor:
    hits, in_pred, in_ref = _by_key(counts, spec)
    present = counts.ref_lengths > 0
    if spec.accumulate == POOLED:
        in_pred = in_pred * present.sum(1, keepdim=True)
        hits, in_ref = hits.sum(2, keepdim=True), in_ref.sum(2, keepdim=True)
    hits = fixed.real(hits)
    precision, recall = hits / in_pred.clamp(min=1), hits / in_ref.clamp(min=1)
    if spec.accumulate == COCO:
        precision, recall = precision.amax(2, keepdim=True), recall.amax(2, keepdim=True)

    # In rouge_score's order of operations, so that the same reference wins where F is nearly tied.
    f = fixed.ratio((1 + spec.squared_beta) * precision * recall, recall + spec.squared_beta * precision)
    triples = torch.stack([precision, recall, f], 1)
    if spec.accumulate == BEST and present.shape[1] > 1:
        # An absent reference has F of 0, and then so have precision and recall.
        triples = triples.gather(3, f.argmax(2)[:, None, :, None].expand(-1, 3, -1, 1))
    values = fixed.quantize(triples).sum(3)
    if spec.accumulate == AVG:
        values = fixed.mean_of(values, present.sum(1))
    return fixed.split(values.flatten(0, 1).T)
