"""Fast routes of `pairwise`, for the metrics that count matches. Each text is decoded and split once.

A route returns the `[S, K, R]` scores, and each side's tokens with their flags.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.core.formulas import Totals
from tgmetrics_gpu.core.scorer import apply_formula
from tgmetrics_gpu.functional import _chrf, _error_rates, _rouge
from tgmetrics_gpu.functional._bleu import BleuScorer
from tgmetrics_gpu.functional._chrf import ChrfScorer
from tgmetrics_gpu.functional._error_rates import ErrorRateScorer
from tgmetrics_gpu.functional._rouge import RougeScorer
from tgmetrics_gpu.inputs import Batch
from tgmetrics_gpu.ops.rowwise.pairs import PairMatches
from tgmetrics_gpu.ops.rowwise.rows import NoSettings
from tgmetrics_gpu.ops.rowwise.steps import Step
from tgmetrics_gpu.ops.runtime.backends import resolve
from tgmetrics_gpu.ops.runtime.pools import Pools, check_pairs, in_slices
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows

Scored = tuple[Tensor, Sequence[FlaggedRows]]

# For each pair: its reference's start and length, three counts of an alignment, the one that is kept, and the score.
_ALIGNMENT_BYTES = 48


def _pools(batch: Batch, sources: int) -> Pools:
    return Pools.of([side.rows for side in batch.tokens()], sources)


def _by_pair(pools: Pools, matches: Tensor) -> PairMatches:
    """From `[S, K, R]` counts, with any orders in front."""
    lengths = (side.lengths.view(-1) for side in (pools.candidates, pools.references))
    return PairMatches._make([matches.view(-1, math.prod(pools.shape)), *lengths, *pools.shape[1:]])


def _score_pairs(backend: str, step: Step, counts: Any, settings: Any, shape: tuple[int, ...]) -> Tensor:
    return ops.row_scores(backend, counts, settings, step, (1, math.prod(shape)), None).view(shape)


def bleu_of_counts(scorer: BleuScorer, matches: Tensor, lengths: Tensor, ref_lengths: Tensor) -> Tensor:
    """Each text's own BLEU, from `[..., n_gram]` matches and two lengths that broadcast to `[..., 1]`."""
    ngrams = (lengths - torch.arange(scorer.n_gram, device=lengths.device)).clamp_(min=0)
    shape = matches.shape[:-1]
    statistics = torch.cat([part.expand(*shape, -1) for part in (lengths, ref_lengths, matches, ngrams)], -1)
    statistics = statistics.view(-1, scorer.size)
    return apply_formula(scorer, Totals(statistics, statistics[:, 0]), per_sample=True).view(shape)


def bleu_pairs(scorer: BleuScorer, batch: Batch, shape: tuple[int, ...], output: None) -> Scored:
    check_pairs(shape, 4 + 4 * scorer.n_gram + 8 * scorer.size)
    matches = ops.match_all_pairs(scorer.backend, pools := _pools(batch, shape[0]), 1, scorer.n_gram)
    lengths, ref_lengths = pools.candidates.lengths, pools.references.lengths

    def score(rows: slice) -> Tensor:
        by_pair = matches[:, :, rows].permute(1, 2, 3, 0)
        return bleu_of_counts(scorer, by_pair, lengths[:, rows, None, None], ref_lengths[:, None, :, None])

    is_fused = resolve(scorer.backend, batch.device) == "triton"
    return score(slice(None)) if is_fused else in_slices(score, shape), batch.tokens()


def chrf_pairs(scorer: ChrfScorer, batch: Batch, shape: tuple[int, ...], output: None) -> Scored:
    check_pairs(shape, 4 + 4 * (scorer.char_order + scorer.word_order))
    pools, backend = _pools(batch, shape[0]), scorer.backend
    chars = words = _by_pair(pools, ops.match_all_pairs(backend, pools, 1, scorer.char_order))
    if scorer.word_order:
        pools = Pools.of(scorer.words(batch), shape[0])
        words = _by_pair(pools, ops.match_all_pairs(backend, pools, 1, scorer.word_order))
    counts = _chrf.ChrfPairs(chars, words)
    return _score_pairs(backend, _chrf.pair_score, counts, scorer.step_settings, shape), batch.tokens()


def rouge_pairs(scorer: RougeScorer, batch: Batch, shape: tuple[int, ...], output: str) -> Scored:
    """For any key but rougeLsum."""
    key, part = divmod(scorer.keys.index(output), 3)
    order = scorer.orders.get(scorer.rouge_keys[key])
    check_pairs(shape, 8 if order else _ALIGNMENT_BYTES)
    pools = Pools.of(scorer.compared(batch)[0], shape[0])
    backend, settings = scorer.backend, _rouge.RougePairSettings(order or 1, part, scorer.beta**2)
    shared = ops.match_all_pairs(backend, pools, order, order) if order else ops.align_all_pairs(backend, pools, False)
    return _score_pairs(backend, _rouge.pair_score, _by_pair(pools, shared), settings, shape), batch.tokens()


def error_rate_pairs(scorer: ErrorRateScorer, batch: Batch, shape: tuple[int, ...], output: None) -> Scored:
    check_pairs(shape, _ALIGNMENT_BYTES)
    pools = _pools(batch, shape[0])
    edits = _by_pair(pools, ops.align_all_pairs(scorer.backend, pools, True))
    return _score_pairs(scorer.backend, _error_rates.pair_score, edits, NoSettings(), shape), batch.tokens()
