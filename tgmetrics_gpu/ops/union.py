"""ROUGE-Lsum's union of longest common subsequences."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY, MAX_WIDTH, SEED
from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.dispatch import primitive
from tgmetrics_gpu.ops.ngrams import SortedKeys, mix
from tgmetrics_gpu.ops.rows import Pairs, zeros

# The backtrace needs a byte for each pair of tokens. The first is the most for one pair of rows.
MAX_CELLS, _CELLS_AT_ONCE = 2**30, 2**26


def _empty(pairs: Pairs, *_: Tensor) -> Tensor | None:
    if pairs.blank:
        return zeros(pairs.device, *pairs.shape)
    if pairs.preds.width * pairs.refs.width > MAX_CELLS:
        raise ValueError(
            f"ROUGE-Lsum takes rows whose widths multiply to at most {MAX_CELLS:,}, "
            f"got {pairs.preds.width:,} and {pairs.refs.width:,} tokens."
        )
    return None


def _probe(_: None) -> probes.Cases:
    pairs, rng = probes.random_pairs(40), np.random.default_rng(40)
    return [(pairs, *(torch.from_numpy((rng.random(len(rows.tokens)) < 0.2).cumsum()) for rows in pairs))]


@primitive(empty=_empty, probe=_probe)
def union_hits(pairs: Pairs, pred_sentences: Tensor, ref_sentences: Tensor) -> Tensor:
    """`[B, R]`: the reference's tokens that lie on an LCS of their sentence with any of the prediction's.

    A token counts at most as often as the prediction has it. The sentences number each slot of a side's
    tokens, and do not fall along a row. Of several LCSs, the one counts that is found from the end: equal
    tokens match, and else the reference's is passed over unless that would shorten the LCS.
    """
    sentences, references = pairs.with_tokens(pred_sentences, ref_sentences), pairs.shape[1]
    pred = pairs.preds.padded(), sentences.preds.padded(), pairs.preds.lengths
    ref = pairs.refs.padded(), sentences.refs.padded(), pairs.refs.lengths
    by_pair = [part.repeat_interleave(references, 0) for part in pred] + [part.flatten(0, 1) for part in ref]
    step = max(_CELLS_AT_ONCE // (pairs.preds.width * pairs.refs.width), 1)
    chunks = zip(*(part.split(step) for part in by_pair), strict=True)
    return torch.cat([_hits(*chunk) for chunk in chunks]).view(pairs.shape)


def _live_and_openings(sentences: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Padding is taken as sentences of its own."""
    column = torch.arange(sentences.shape[1], device=sentences.device)
    live = column < lengths.unsqueeze(1)
    return live, (sentences != sentences.roll(1, 1)) | (column == 0) | ~live


def _hits(
    pred: Tensor, pred_sentences: Tensor, pred_lengths: Tensor, ref: Tensor, ref_sentences: Tensor, ref_lengths: Tensor
) -> Tensor:
    """All of a prediction's sentences advance together, one reference token a step."""
    pred_live, pred_opens = _live_and_openings(pred_sentences, pred_lengths)
    ref_live, ref_opens = _live_and_openings(ref_sentences, ref_lengths)
    column = torch.arange(pred.shape[1], device=pred.device)
    # Each sentence's lengths start from a floor above all earlier ones, so that one running maximum serves all.
    floor = pred_opens.cumsum(1) * (MAX_WIDTH + 1)

    # One block each. Lines that were kept one by one would fragment the heap to several times their size.
    stops, marks = pred_live.new_empty(ref.shape[1], *pred.shape), ref_live.new_empty(ref.shape[::-1])
    line = floor
    for token, opens, stop in zip(ref.split(1, 1), ref_opens.split(1, 1), stops, strict=True):
        above, equal = torch.where(opens, floor, line), pred == token
        line = torch.where(equal, torch.where(pred_opens, floor, above.roll(1, 1)) + 1, above).cummax(1).values
        torch.logical_or(equal, line == above, out=stop)

    # Each position carries the cursor of its sentence, which begins at the sentence's end.
    first = torch.where(pred_opens, column, 0).cummax(1).values
    last = torch.where(pred_opens.roll(-1, 1), column, len(column)).flip(1).cummin(1).values.flip(1)
    cursor, steps = last, zip(ref.split(1, 1), ref_opens.roll(-1, 1).split(1, 1), stops, marks, strict=True)
    for token, closes, stop, mark in reversed(list(steps)):
        cursor = torch.where(closes, last, cursor)
        alive = pred_live & (cursor >= first)
        landing = torch.where(stop, column, 0).cummax(1).values.gather(1, cursor.clamp(min=0))
        hit = alive & (pred.gather(1, landing) == token)
        cursor = torch.where(alive, landing - hit.long(), cursor)
        torch.any(hit, 1, out=mark)

    marked, wanted = (
        SortedKeys(torch.where(live, mix(tokens + SEED), LAST_KEY).sort().values, live.sum(1, keepdim=True))
        for tokens, live in ((ref, ref_live & marks.T), (pred, pred_live))
    )
    rank, valid = marked.ranks()
    return (valid & (rank < wanted.occurrences(marked.keys))).sum(1)
