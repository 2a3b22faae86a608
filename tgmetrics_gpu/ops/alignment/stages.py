"""METEOR's alignment, as nltk makes it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY, LIST_LENGTH_BITS, SEED
from tgmetrics_gpu.ops.ngrams.match import key_in, mix
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows, in_chunks, zeros

# The most synonyms that are looked up at once.
_SYNONYMS_AT_ONCE = 2**20


class Stages(NamedTuple):
    """METEOR's matching stages: exact, stem and synonym. Each matches only tokens that are still unmatched."""

    equal: tuple[tuple[Tensor, Tensor], ...]
    """Up to two stages that match equal tokens. Each has its own token buffers for predictions and references."""
    synonyms: tuple[Tensor, Tensor] | None
    """The last stage, on the references' tokens of the one before: each prediction token's list, and all lists.

    The first is laid out like the tokens, and holds `start << LIST_LENGTH_BITS | length`.
    """


def _probe(_: None) -> probes.Cases:
    rng = np.random.default_rng(40)
    pairs = Pairs(probes.random_rows(rng, [70, 0, 9], 8), probes.random_rows(rng, [[69, 5], [2, 0], [0, 40]], 8))
    equal = tuple((pairs.preds.tokens & bits, pairs.refs.tokens & bits) for bits in (-1, ~256))
    lists = probes.random_rows(rng, [*rng.integers(0, 9, len(pairs.preds.tokens) - 1), 70], 8)
    synonyms = lists.starts << LIST_LENGTH_BITS | lists.lengths, lists.tokens
    return [(pairs, Stages(*each)) for each in ((equal, synonyms), ((), synonyms), (equal[:1], None))]


@primitive(
    empty=lambda pairs, _: zeros(pairs.device, *pairs.shape, 2) if pairs.blank else None,
    triton=lambda pairs, stages: launcher("alignment.stages.align")(pairs.preds[:4], pairs.refs[:4], *stages),
    probe=_probe,
    chunked=False,
)
def align(pairs: Pairs, stages: Stages) -> Tensor:
    """`[B, R, 2]`: the matches, and the chunks of them that are adjacent in both texts.

    The prediction is visited from the right, and takes the rightmost token that it can.
    """
    return in_chunks(lambda chunk: _align(chunk, stages), _one_reference_each(pairs)).view(*pairs.shape, 2)


def _one_reference_each(pairs: Pairs) -> Pairs:
    """Flatten to `[B * R, 1]`, so that even one prediction's references can be cut into chunks."""
    refs = pairs.refs
    starts, lengths = refs.starts.reshape(-1, 1), refs.lengths.reshape(-1, 1)
    bounds = None if refs.bounds is None else refs.bounds.reshape(-1, 1)
    return Pairs(pairs.preds.repeat(pairs.shape[1]), Rows(refs.tokens, starts, lengths, refs.width, bounds))


def _align(pairs: Pairs, stages: Stages) -> Tensor:
    """For pairs of one reference each. Only synonyms read anything back."""
    equal, synonyms = stages

    def by_pair(tokens: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Both sides as `[B, width]`, right to left."""
        preds, refs = (rows.padded().flip(-1) for rows in pairs.with_tokens(*tokens))
        return preds, refs.flatten(0, 1)

    pred_free, ref_free = (
        torch.arange(rows.width, 0, -1, device=pairs.device) <= rows.lengths.unsqueeze(-1) for rows in pairs
    )
    ref_free = ref_free.flatten(0, 1)
    partner = torch.full_like(pred_free, -2, dtype=torch.int64)
    ref_tokens = by_pair((pairs.preds.tokens, pairs.refs.tokens))[1] if not equal else None
    for tokens in equal:
        pred_tokens, ref_tokens = by_pair(tokens)
        found = _pair_equal(pred_tokens, pred_free, ref_tokens, ref_free)
        partner, pred_free = partner.maximum(found), pred_free & (found < 0)
        taken = torch.zeros_like(ref_tokens).scatter_add_(1, found.clamp(min=0), (found >= 0).long())
        ref_free = ref_free & (taken == 0)
    if synonyms is not None and ref_tokens is not None:
        pair, column = (pred_free & ref_free.any(1, keepdim=True)).nonzero().unbind(1)
        if len(pair):
            places = by_pair((synonyms[0], pairs.refs.tokens))[0][pair, column]
            accepted = Rows(synonyms[1], places >> LIST_LENGTH_BITS, places & (2**LIST_LENGTH_BITS - 1), 0)
            partner[pair, column] = _pair_synonyms(pair, accepted, ref_tokens, ref_free)

    matches = (partner >= 0).sum(1)
    return torch.stack([matches, matches - (partner.diff(dim=1) == 1).sum(1)], 1)


def _pair_equal(preds: Tensor, pred_free: Tensor, refs: Tensor, ref_free: Tensor) -> Tensor:
    """The k-th free occurrence of a token takes the k-th on the other side. Returns each one's partner, or -2."""
    pred_keys, pred_order = torch.where(pred_free, mix(preds + SEED), LAST_KEY).sort(stable=True)
    ref_keys, ref_order = torch.where(ref_free, mix(refs + SEED), LAST_KEY).sort(stable=True)
    rank = torch.arange(preds.shape[1], device=preds.device) - torch.searchsorted(pred_keys, pred_keys)
    at = torch.searchsorted(ref_keys, pred_keys) + rank
    inside = at.clamp(max=refs.shape[1] - 1)
    hit = (at == inside) & (ref_keys.gather(1, inside) == pred_keys) & (pred_keys != LAST_KEY)
    return torch.empty_like(at).scatter_(1, pred_order, torch.where(hit, ref_order.gather(1, inside), -2))


def _pair_synonyms(pair: Tensor, accepted: Rows, refs: Tensor, ref_free: Tensor) -> Tensor:
    """The matched reference column, or -2, for each query: an unmatched prediction token, in the order of matching.

    `pair` is the index of each query's (prediction, reference) pair, and `accepted` has its synonyms.
    """
    # A pool is the free occurrences of one token in one reference. It is used up from the front.
    ref_pair, ref_column = ref_free.nonzero().unbind(1)
    ref_tokens = refs[ref_pair, ref_column]
    keys, order = key_in(ref_pair, ref_tokens).sort(stable=True)
    pools, sizes = keys.unique_consecutive(return_counts=True)
    ends = sizes.cumsum(0)
    front, stop, columns = (part.cpu().numpy().data for part in (ends - sizes, ends, ref_column[order]))

    # Each match depends on those before it, so the host takes them one by one.
    result = torch.full_like(pair, -2, device="cpu")
    partner, last_query, last_pool = result.numpy().data, -1, -1
    for query, pool in _candidates(pair, _filter_rows(accepted, ref_tokens), pools):
        if front[pool] == stop[pool] or (query == last_query and partner[query] <= columns[front[pool]]):
            continue
        if query == last_query:
            front[last_pool] -= 1
        partner[query], last_query, last_pool = columns[front[pool]], query, pool
        front[pool] += 1
    return result.to(pair.device)


def _filter_rows(rows: Rows, tokens: Tensor) -> Rows:
    """The rows with only the tokens that are in `tokens`."""
    kept = torch.isin(rows.tokens, tokens)
    counts = rows.marks(kept)
    lengths = counts.per_row()
    return Rows(rows.tokens[kept], counts.before[rows.starts], lengths, int(lengths.max()))


def _candidates(pair: Tensor, accepted: Rows, pools: Tensor) -> Iterator[tuple[int, int]]:
    """Each query in order, with each pool that holds one of its synonyms."""
    step = max(_SYNONYMS_AT_ONCE // max(accepted.width, 1), 1)
    for start in range(0, len(pair), step):
        chunk = accepted.span(start, start + step).compact()
        query = torch.repeat_interleave(chunk.lengths) + start
        wanted = key_in(pair[query], chunk.tokens)
        pool = torch.searchsorted(pools, wanted).clamp_(max=len(pools) - 1)
        possible = pools[pool] == wanted
        yield from zip(query[possible].tolist(), pool[possible].tolist(), strict=True)
