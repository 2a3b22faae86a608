"""The routes of the metrics that count matches. Each text is decoded and split once.

A route returns the `[S, K, R]` scores, and each side's tokens with their flags.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.functional._bleu import BleuScorer
from tgmetrics_gpu.functional._chrf import ChrfScorer
from tgmetrics_gpu.functional._error_rates import ErrorRateScorer
from tgmetrics_gpu.functional._rouge import RougeScorer
from tgmetrics_gpu.inputs import Batch
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.backends import resolve
from tgmetrics_gpu.ops.pair_scores import FFormula, PairMatches
from tgmetrics_gpu.ops.pools import Pools, check_pairs, in_slices
from tgmetrics_gpu.ops.rows import FlaggedRows

Scored = tuple[Tensor, Sequence[FlaggedRows]]

# For each pair: its reference's start and length, three counts of an alignment, the one that is kept, and the score.
_ALIGNMENT_BYTES = 48


def _pools(batch: Batch, sources: int) -> Pools:
    return Pools.of([side.rows for side in batch.tokens()], sources)


def _matches(backend: str, pools: Pools, first: int, last: int) -> PairMatches:
    matches = ops.match_all_pairs(backend, pools, first, last)
    return PairMatches(matches, pools.candidates.lengths, pools.references.lengths, first)


def bleu_of_counts(scorer: BleuScorer, matches: Tensor, lengths: Tensor, ref_lengths: Tensor) -> Tensor:
    """Each text's own BLEU, from `[..., n_gram]` matches and two lengths that broadcast to `[..., 1]`."""
    ngrams = (lengths - torch.arange(scorer.n_gram, device=lengths.device)).clamp_(min=0)
    shape = matches.shape[:-1]
    statistics = torch.cat([part.expand(*shape, -1) for part in (lengths, ref_lengths, matches, ngrams)], -1)
    return scorer.fused_formula(statistics.view(-1, scorer.size), None).view(shape)


def bleu_pairs(scorer: BleuScorer, batch: Batch, shape: tuple[int, ...], output: None) -> Scored:
    check_pairs(shape, 4 + 4 * scorer.n_gram + 8 * scorer.size)
    matches, lengths, ref_lengths, _ = _matches(scorer.backend, _pools(batch, shape[0]), 1, scorer.n_gram)

    def score(rows: slice) -> Tensor:
        by_pair = matches[:, :, rows].permute(1, 2, 3, 0)
        return bleu_of_counts(scorer, by_pair, lengths[:, rows, None, None], ref_lengths[:, None, :, None])

    is_fused = resolve(scorer.backend, batch.device) == "triton"
    return score(slice(None)) if is_fused else in_slices(score, shape), batch.tokens()


def chrf_pairs(scorer: ChrfScorer, batch: Batch, shape: tuple[int, ...], output: None) -> Scored:
    check_pairs(shape, 4 + 4 * (scorer.char_order + scorer.word_order))
    chars, words = _matches(scorer.backend, _pools(batch, shape[0]), 1, scorer.char_order), None
    if scorer.word_order:
        words = _matches(scorer.backend, Pools.of(scorer.words(batch), shape[0]), 1, scorer.word_order)
    return ops.pair_f_scores(scorer.backend, chars, words, FFormula(scorer.beta**2)), batch.tokens()


def rouge_pairs(scorer: RougeScorer, batch: Batch, shape: tuple[int, ...], output: str) -> Scored:
    """For any key but rougeLsum."""
    key, part = divmod(scorer.keys.index(output), 3)
    order = scorer.orders.get(scorer.rouge_keys[key])
    check_pairs(shape, 8 if order else _ALIGNMENT_BYTES)
    pools = Pools.of(scorer.compared(batch)[0], shape[0])
    if order:
        counts = _matches(scorer.backend, pools, order, order)
    else:
        common = ops.align_all_pairs(scorer.backend, pools, False)
        counts = PairMatches(common.unsqueeze(0), pools.candidates.lengths, pools.references.lengths)
    return ops.pair_f_scores(scorer.backend, counts, None, FFormula(scorer.beta**2, part, True)), batch.tokens()


def error_rate_pairs(scorer: ErrorRateScorer, batch: Batch, shape: tuple[int, ...], output: None) -> Scored:
    check_pairs(shape, _ALIGNMENT_BYTES)
    pools = _pools(batch, shape[0])
    edits = fixed.real(ops.align_all_pairs(scorer.backend, pools, True))
    return edits.div_(pools.references.lengths.clamp(min=1).unsqueeze(1)).float(), batch.tokens()
