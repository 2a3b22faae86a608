"""The union of sentences' longest common subsequences, which ROUGE-Lsum counts."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY, MAX_WIDTH, SEED
from tgmetrics_gpu.ops.alignment.lcs import GROUPS, groups_for
from tgmetrics_gpu.ops.ngrams.match import SortedKeys, mix
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, zeros

# The twin's backtrace needs a byte for each pair of tokens. These limit one pair of rows, and one chunk of such pairs.
MAX_CELLS, _CELLS_AT_ONCE = 2**30, 2**26


def _empty(pairs: Pairs, *_: Tensor) -> Tensor | None:
    if pairs.blank:
        return zeros(pairs.device, *pairs.shape)
    if not pairs.is_loose and pairs.preds.width * pairs.refs.width > MAX_CELLS:
        raise ValueError(
            f"ROUGE-Lsum takes rows whose widths multiply to at most {MAX_CELLS:,}, "
            f"got {pairs.preds.width:,} and {pairs.refs.width:,} tokens."
        )
    return None


def _groups(pairs: Pairs) -> int:
    return groups_for(pairs.refs, pairs.refs.lengths.numel())


def _probe(key: tuple[int]) -> probes.Cases:
    """The long reference has sentences that cross words, and one that crosses from one group of lanes to the next."""
    (groups,), rng, cases = key, np.random.default_rng(40), []
    long = Pairs(probes.random_rows(rng, [24], 6), probes.random_rows(rng, [[1100]], 6))
    for pairs, odds in ((probes.random_pairs(40), (0.2, 0.2)), (long, (0.1, 0.008))):
        breaks = (rng.random(len(rows.tokens)) < chance for rows, chance in zip(pairs, odds, strict=True))
        pairs = Pairs(pairs.preds, pairs.refs._replace(width=1100, usual_width=200 * groups))
        cases.append((pairs, *(torch.from_numpy(each.cumsum()) for each in breaks)))
    return cases


@primitive(
    empty=_empty,
    triton=lambda pairs, *sentences: launcher("alignment.union.union_hits")(pairs, *sentences, groups=_groups(pairs)),
    key=lambda pairs, *_: (_groups(pairs),),
    sizes=GROUPS,
    probe=_probe,
    sample_keys=[(groups,) for groups in GROUPS],
)
def union_hits(pairs: Pairs, pred_sentences: Tensor, ref_sentences: Tensor) -> Tensor:
    """`[B, R]`: the reference's tokens that lie on an LCS of their sentence with any of the prediction's.

    A token counts at most as often as the prediction has it. Each side's `sentences` give a sentence number for each
    position of its token buffer, and never decrease along a row. Of several LCSs, the one found by backtracking from
    the end counts: equal tokens match, and otherwise the reference's is skipped unless that would shorten the LCS.
    """
    sentences, references = pairs.with_tokens(pred_sentences, ref_sentences), pairs.shape[1]
    pred = pairs.preds.padded(), sentences.preds.padded(), pairs.preds.lengths
    ref = pairs.refs.padded(), sentences.refs.padded(), pairs.refs.lengths
    by_pair = [part.repeat_interleave(references, 0) for part in pred] + [part.flatten(0, 1) for part in ref]
    step = max(_CELLS_AT_ONCE // (pairs.preds.width * pairs.refs.width), 1)
    chunks = zip(*(part.split(step) for part in by_pair), strict=True)
    return torch.cat([_hits(*chunk) for chunk in chunks]).view(pairs.shape)


def _live_and_begins(sentences: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Which columns hold a token, and which start a sentence. Each padding column is a sentence of its own."""
    column = torch.arange(sentences.shape[1], device=sentences.device)
    live = column < lengths.unsqueeze(1)
    return live, (sentences != sentences.roll(1, 1)) | (column == 0) | ~live


def _hits(
    pred: Tensor, pred_sentences: Tensor, pred_lengths: Tensor, ref: Tensor, ref_sentences: Tensor, ref_lengths: Tensor
) -> Tensor:
    """All of a prediction's sentences advance together, one reference token a step."""
    pred_live, pred_begins = _live_and_begins(pred_sentences, pred_lengths)
    ref_live, ref_begins = _live_and_begins(ref_sentences, ref_lengths)
    column = torch.arange(pred.shape[1], device=pred.device)
    # Each sentence's lengths start from a floor above all earlier ones, so that one running maximum serves all.
    floor = pred_begins.cumsum(1) * (MAX_WIDTH + 1)

    # One allocation each. Table rows allocated one by one would fragment the heap to several times their size.
    # `stops` is where the backtrace stops moving left, and `on_lcs` which reference tokens it matched.
    stops, on_lcs = pred_live.new_empty(ref.shape[1], *pred.shape), ref_live.new_empty(ref.shape[::-1])
    line = floor
    for token, begins, stop in zip(ref.split(1, 1), ref_begins.split(1, 1), stops, strict=True):
        above, equal = torch.where(begins, floor, line), pred == token
        line = torch.where(equal, torch.where(pred_begins, floor, above.roll(1, 1)) + 1, above).cummax(1).values
        torch.logical_or(equal, line == above, out=stop)

    # Each position carries the cursor of its sentence, which begins at the sentence's end.
    first = torch.where(pred_begins, column, 0).cummax(1).values
    last = torch.where(pred_begins.roll(-1, 1), column, len(column)).flip(1).cummin(1).values.flip(1)
    cursor, steps = last, zip(ref.split(1, 1), ref_begins.roll(-1, 1).split(1, 1), stops, on_lcs, strict=True)
    for token, ends, stop, token_on_lcs in reversed(list(steps)):
        cursor = torch.where(ends, last, cursor)
        alive = pred_live & (cursor >= first)
        landing = torch.where(stop, column, 0).cummax(1).values.gather(1, cursor.clamp(min=0))
        hit = alive & (pred.gather(1, landing) == token)
        cursor = torch.where(alive, landing - hit.long(), cursor)
        torch.any(hit, 1, out=token_on_lcs)

    lcs_keys, pred_keys = (
        SortedKeys(torch.where(live, mix(tokens + SEED), LAST_KEY).sort().values, live.sum(1, keepdim=True))
        for tokens, live in ((ref, ref_live & on_lcs.T), (pred, pred_live))
    )
    rank, valid = lcs_keys.ranks()
    return (valid & (rank < pred_keys.occurrences(lcs_keys.keys))).sum(1)
