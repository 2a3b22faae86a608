"""The primitives that metrics are made of. Integer results are the same on every back end.

Each contract stands beside its PyTorch version. The functions here settle the cases with no tokens, so
that no back end meets one, and hand the rest to `dispatch`.
"""

import contextlib

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BLEU, COUNTERS, LCS, LONG_TEXT, SHORT_KEYS, SHORT_WIDTH, UNION
from tgmetrics_gpu.ops import union
from tgmetrics_gpu.ops.alignment import Stages
from tgmetrics_gpu.ops.backends import dispatch
from tgmetrics_gpu.ops.cosine import Embeddings
from tgmetrics_gpu.ops.ngrams import NgramCounts, NgramWeights
from tgmetrics_gpu.ops.overlap import Counts, Recipe
from tgmetrics_gpu.ops.pack import PackRule, RawRows
from tgmetrics_gpu.ops.padded import PaddedIds
from tgmetrics_gpu.ops.probes import FLOATS
from tgmetrics_gpu.ops.rows import Pairs, Rows
from tgmetrics_gpu.ops.spelling import Spellings
from tgmetrics_gpu.ops.words import RuleTables, Split, Text


def _zeros(device: torch.device, *shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int64, device=device)


def pack_rows(raw: RawRows, rule: PackRule, backend: str) -> tuple[Rows, Tensor]:
    device = raw.ids.device
    if not raw.ids.numel():
        nothing = _zeros(device, *raw.shape)
        return Rows(_zeros(device, 0), nothing, nothing, 0), nothing.to(torch.uint8)
    return dispatch("pack", backend, device, raw.width, raw, rule)


def match_ngrams(pairs: Pairs, first: int, last: int, per_reference: bool, backend: str) -> Tensor:
    batch, slots = pairs.shape
    if pairs.blank or first > min(pairs.preds.width, pairs.refs.width):
        return _zeros(pairs.device, batch, slots if per_reference else 1, last - first + 1)
    width = max(pairs.preds.width, pairs.refs.width)
    return dispatch("match_ngrams", backend, pairs.device, width, pairs, first, last, per_reference)


def weigh_ngrams(pairs: Pairs, last: int, table: NgramWeights, clip: bool, backend: str) -> Tensor:
    """If one side of the batch has no tokens, the other's norms are left at 0 too."""
    batch, slots = pairs.shape
    if pairs.blank:
        return _zeros(pairs.device, batch, 1 + 2 * slots, last, 2)
    width = max(pairs.preds.width, pairs.refs.width)
    return dispatch("weigh_ngrams", backend, pairs.device, width, pairs, last, table, clip)


def count_ngrams(refs: Rows, last: int, backend: str) -> NgramCounts:
    device = refs.tokens.device
    if not (refs.width and refs.lengths.numel()):
        return NgramCounts(_zeros(device, 0), _zeros(device, 0), _zeros(device, 0))
    return dispatch("count_ngrams", backend, device, 0, refs, last)


def lcs_lengths(pairs: Pairs, backend: str) -> Tensor:
    if pairs.blank:
        return _zeros(pairs.device, *pairs.shape)
    return dispatch("lcs", backend, pairs.device, pairs.preds.width, pairs)


def inform_ngrams(pairs: Pairs, last: int, table: NgramWeights, root: int, backend: str) -> Tensor:
    if pairs.blank:
        return _zeros(pairs.device, pairs.shape[0], last)
    return dispatch("inform_ngrams", backend, pairs.device, 0, pairs, last, table, root)


def union_hits(pairs: Pairs, pred_sentences: Tensor, ref_sentences: Tensor, backend: str) -> Tensor:
    if pairs.blank:
        return _zeros(pairs.device, *pairs.shape)
    if pairs.preds.width * pairs.refs.width > union.MAX_CELLS:
        raise ValueError(
            f"ROUGE-Lsum takes rows whose widths multiply to at most {union.MAX_CELLS:,}, "
            f"got {pairs.preds.width:,} and {pairs.refs.width:,} tokens."
        )
    return dispatch("union_hits", backend, pairs.device, 0, pairs, pred_sentences, ref_sentences)


def _count_overlap(pairs: Pairs, sentences: list[Tensor], recipe: Recipe, backend: str) -> Counts:
    return Counts(
        pairs.preds.lengths,
        pairs.refs.lengths,
        match_ngrams(pairs, recipe.first, recipe.last, recipe.mode != BLEU, backend) if recipe.last else None,
        lcs_lengths(pairs, backend) if LCS in recipe.orders else None,
        union_hits(pairs, sentences[0], sentences[1], backend) if UNION in recipe.orders else None,
    )


def overlap_statistics(pairs: Pairs, sentences: list[Tensor], recipe: Recipe, backend: str) -> Tensor:
    """BLEU's or ROUGE's `[B, size]` statistics. Only a recipe with UNION needs each side's `sentences`."""
    if not pairs.shape[0]:
        return _zeros(pairs.device, 0, recipe.size)
    counts = _count_overlap(pairs, sentences, recipe, backend)
    return dispatch("finish_overlap", backend, pairs.device, 0, counts, recipe)


def score_padded(ids: PaddedIds, rule: PackRule, recipe: Recipe, out: Tensor, backend: str) -> None:
    """As `padded.py` describes, for a recipe without UNION."""
    if (width := ids.width) <= SHORT_WIDTH and max(len(recipe.orders), recipe.last) <= SHORT_KEYS:
        dispatch("score_short", backend, out.device, width, ids, rule, recipe, out)
    else:
        pairs, notes = ids.packed(rule, lambda raw, own_rule: pack_rows(raw, own_rule, backend))
        counts = _count_overlap(pairs, [], recipe, backend)
        dispatch("finish_padded", backend, out.device, 0, counts, notes, recipe, out)


def add_up(sums: Tensor, flags: Tensor, statistics: Tensor, backend: str) -> Tensor:
    if statistics.shape != (flags.shape[0], sums.shape[0] - COUNTERS):  # A kernel would write past the sums.
        raise ValueError(f"{list(statistics.shape)} statistics do not fit {len(flags)} rows and {len(sums)} sums.")
    return dispatch("add_up", backend, sums.device, 0, sums, flags, statistics) if flags.shape[0] else sums


def align(pairs: Pairs, stages: Stages, backend: str) -> Tensor:
    if pairs.blank:
        return _zeros(pairs.device, *pairs.shape, 2)
    return dispatch("align", backend, pairs.device, 0, pairs, stages)


def measure_spelling(rows: Rows, table: Spellings, backend: str) -> Tensor:
    if not len(rows.tokens):
        return _zeros(rows.tokens.device, rows.lengths.numel())
    return dispatch("measure_spelling", backend, rows.tokens.device, 0, rows, table)


def spell(rows: Rows, table: Spellings, offsets: Tensor, total: int, backend: str) -> Tensor:
    if not len(rows.tokens):
        return _zeros(offsets.device, total).to(torch.uint8)
    return dispatch("spell", backend, offsets.device, 0, rows, table, offsets, total)


def split_words(text: Text, rule: RuleTables, spelled: bool, backend: str) -> Split:
    if not len(text.data):
        nothing = _zeros(text.data.device, 0)
        return Split(nothing, nothing, nothing, nothing.bool(), nothing.int(), nothing.view(0, 2))
    return dispatch("split_words", backend, text.data.device, 0, text, rule, spelled)


def number_sentences(split: Split, punctuation: bool, backend: str) -> Tensor:
    if not len(split.words):
        return split.words
    return dispatch("number_sentences", backend, split.words.device, 0, split, punctuation)


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager:
    """A training loop's mixed precision must not change a score."""
    if torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def token_losses(logits: Tensor, target: Tensor, backend: str) -> Tensor:
    if not target.numel():
        return torch.zeros_like(target, dtype=torch.float32)
    # float32 would lose the digits that a user of float64 asked for.
    backend, kind = ("torch", 0) if logits.dtype == torch.float64 else (backend, FLOATS.index(logits.dtype))
    return dispatch("token_losses", backend, logits.device, kind, logits, target)


def tally_losses(losses: Tensor, target: Tensor, counted: Tensor, vocabulary: int, backend: str) -> Tensor:
    if not losses.numel():
        return _zeros(losses.device, losses.shape[0], 7)
    return dispatch("tally_losses", backend, losses.device, 0, losses, target, counted, vocabulary)


def best_cosines(preds: Embeddings, refs: Embeddings, backend: str) -> tuple[Tensor, Tensor]:
    vectors, shape = preds.vectors, refs.lengths.shape
    if not (shape.numel() and preds.width and refs.width):
        rows, columns = (
            vectors.new_full((*shape, side.width), -torch.inf, dtype=torch.float32) for side in (preds, refs)
        )
        return rows, columns
    backend, kind = ("torch", 0) if vectors.dtype == torch.float64 else (backend, FLOATS.index(vectors.dtype))
    kind += 3 * (kind > 0 and min(preds.width, refs.width) > LONG_TEXT)
    with without_autocast(vectors.device):
        return dispatch("best_cosines", backend, vectors.device, kind, preds, refs)
