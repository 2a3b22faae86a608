"""Matching tokens one to one, in stages. This is the alignment that nltk makes for METEOR."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY, LIST_LENGTH_BITS, SEED
from tgmetrics_gpu.ops.ngrams.match import key_in, matcher, mix
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows, in_chunks, zeros
from tgmetrics_gpu.ops.runtime.transfers import to_device

# The most synonyms that are looked up at once.
_SYNONYMS_AT_ONCE = 2**20


class Tokens(NamedTuple):
    """What one stage compares, such as stems. Each is laid out like its side's token buffer."""

    preds: Tensor
    refs: Tensor


class Synonyms(NamedTuple):
    places: Tensor
    """For each prediction token, where its list is: `start << LIST_LENGTH_BITS | length`."""
    lists: Tensor


class Stages(NamedTuple):
    """Each stage matches only tokens that are still unmatched."""

    equal: tuple[Tokens, ...]
    """Up to two stages that match equal tokens."""
    synonyms: Synonyms | None
    """The last stage. It looks for the synonyms among the reference tokens of the stage before."""


def _probe(pairs: Pairs) -> probes.Cases:
    rng = np.random.default_rng(40)
    pairs = pairs.with_tokens(
        *(rows.tokens ^ torch.from_numpy(rng.integers(0, 8, len(rows.tokens)) << 8) for rows in pairs)
    )
    equal = tuple(Tokens(pairs.preds.tokens & bits, pairs.refs.tokens & bits) for bits in (-1, ~256))
    sizes = rng.integers(0, 9, len(pairs.preds.tokens))
    sizes[20:-20], sizes[-1] = 0, 70  # Synonyms match one at a time, so few tokens have any.
    lists = probes.random_rows(rng, sizes.tolist(), 8)
    synonyms = Synonyms(lists.starts << LIST_LENGTH_BITS | lists.lengths, lists.tokens)
    return [(pairs, Stages(*each)) for each in ((equal, synonyms), ((), synonyms), (equal[:1], None))]


@primitive(
    empty=lambda pairs, _: zeros(pairs.device, *pairs.shape, 2) if pairs.blank else None,
    **matcher("alignment.stages.align", _probe),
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

    def by_pair(rows: Rows, tokens: Tensor) -> Tensor:
        """`[B, width]`, right to left."""
        return rows._replace(tokens=tokens).padded().flip(-1).view(-1, rows.width)

    pred_free, ref_free = (
        torch.arange(rows.width, 0, -1, device=pairs.device) <= rows.lengths.view(-1, 1) for rows in pairs
    )
    partner = torch.full_like(pred_free, -2, dtype=torch.int64)
    ref_tokens = None if equal else by_pair(pairs.refs, pairs.refs.tokens)
    for tokens in equal:
        pred_tokens, ref_tokens = map(by_pair, pairs, tokens)
        found = _pair_equal(pred_tokens, pred_free, ref_tokens, ref_free)
        partner, pred_free = partner.maximum(found), pred_free & (found < 0)
        taken = torch.zeros_like(ref_tokens).scatter_add_(1, found.clamp(min=0), (found >= 0).long())
        ref_free = ref_free & (taken == 0)
    if synonyms is not None and ref_tokens is not None:
        pair, column = (pred_free & ref_free.any(1, keepdim=True)).nonzero().unbind(1)
        if len(pair):
            places = by_pair(pairs.preds, synonyms.places)[pair, column]
            accepted = Rows(synonyms.lists, places >> LIST_LENGTH_BITS, places & (2**LIST_LENGTH_BITS - 1), 0)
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
    # A queue is the free occurrences of one token in one reference. It is used up from the front.
    ref_pair, ref_column = ref_free.nonzero().unbind(1)
    ref_tokens = refs[ref_pair, ref_column]
    keys, order = key_in(ref_pair, ref_tokens).sort(stable=True)
    queues, sizes = keys.unique_consecutive(return_counts=True)
    ends = sizes.cumsum(0)
    front, stop, columns = (part.cpu().numpy().data for part in (ends - sizes, ends, ref_column[order]))

    # Each match depends on those before it, so the host takes them one by one.
    result = torch.full_like(pair, -2, device="cpu")
    partner, last_query, last_queue = result.numpy().data, -1, -1
    for query, queue in _candidates(pair, _filter_rows(accepted, ref_tokens), queues):
        if front[queue] == stop[queue] or (query == last_query and partner[query] <= columns[front[queue]]):
            continue
        if query == last_query:
            front[last_queue] -= 1
        partner[query], last_query, last_queue = columns[front[queue]], query, queue
        front[queue] += 1
    return to_device(result, pair.device)


def _filter_rows(rows: Rows, tokens: Tensor) -> Rows:
    """The rows with only the tokens that are in `tokens`."""
    kept = torch.isin(rows.tokens, tokens)
    counts = rows.marks(kept)
    lengths = counts.per_row()
    return Rows(rows.tokens[kept], counts.before[rows.starts], lengths, int(lengths.max()))


def _candidates(pair: Tensor, accepted: Rows, queues: Tensor) -> Iterator[tuple[int, int]]:
    """Each query in order, with each queue that holds one of its synonyms."""
    step = max(_SYNONYMS_AT_ONCE // max(accepted.width, 1), 1)
    for start in range(0, len(pair), step):
        chunk = accepted.span(start, start + step).compact()
        query = torch.repeat_interleave(chunk.lengths) + start
        wanted = key_in(pair[query], chunk.tokens)
        queue = torch.searchsorted(queues, wanted).clamp_(max=len(queues) - 1)
        possible = queues[queue] == wanted
        yield from zip(query[possible].tolist(), queue[possible].tolist(), strict=True)
