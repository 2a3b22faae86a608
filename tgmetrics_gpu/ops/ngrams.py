"""N-gram matching by hashing and sorting."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY, LIMB_BITS, MULTIPLIERS, SEED, SHIFTS
from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.key_table import KeyTable
from tgmetrics_gpu.ops.rows import Pairs, Rows, running_sums, zeros

# How many keys Triton sorts in registers. The list is short, as each entry is a compilation.
_SORT_BLOCKS = (32, 128, 256, 512, 1024, 2048)


def mix(x: Tensor) -> Tensor:
    """Scramble int64 values one-to-one. PyTorch has no unsigned shift, so sign bits are masked off."""
    for step, shift in enumerate(SHIFTS):
        x = x ^ ((x >> shift) & ((1 << (64 - shift)) - 1))
        if step < len(MULTIPLIERS):
            x *= MULTIPLIERS[step] - 2**64
    return x


def key_in(row: Tensor, tokens: Tensor) -> Tensor:
    """A hash of (row, token). The token is mixed first, as a one-letter word's id is itself a small number mixed."""
    return mix(mix(tokens + SEED) + row)


def keys_by_order(tokens: Tensor, last: int) -> Iterator[tuple[int, Tensor]]:
    """For each order, the key at every position. Keys of n-grams that run past a row's end are meaningless."""
    keys = torch.full_like(tokens, SEED)
    for order in range(1, last + 1):
        keys = mix(keys + tokens.roll(1 - order, -1))
        yield order, keys


class SortedKeys(NamedTuple):
    """The n-gram hashes of one order, sorted within each row."""

    keys: Tensor
    """`[B, R, width]`, with `R` of 1 for predictions."""
    size: Tensor
    """`[B, R, 1]`: the n-grams in each row, which sort first."""

    def ranks(self) -> tuple[Tensor, Tensor]:
        """Which occurrence of its n-gram each key is, and whether it is an n-gram at all."""
        index = torch.arange(self.keys.shape[-1], device=self.keys.device)
        return index - torch.searchsorted(self.keys, self.keys), index < self.size

    def occurrences(self, keys: Tensor) -> Tensor:
        """How often each of `keys`, `[B, R, any]`, occurs in its row."""
        keys = keys.contiguous()
        stop = torch.searchsorted(self.keys, keys, right=True).minimum(self.size)
        return stop - torch.searchsorted(self.keys, keys).minimum(stop)


def _sorted_by_order(rows: Rows, first: int, last: int) -> Iterator[SortedKeys]:
    tokens = rows.padded().view(len(rows.lengths), -1, rows.width)
    position = torch.arange(rows.width, device=tokens.device)
    for order, keys in keys_by_order(tokens, last):
        if order >= first:
            count = (rows.lengths.view(len(tokens), -1, 1) - order + 1).clamp_(min=0)
            yield SortedKeys(torch.where(position < count, keys, LAST_KEY).sort().values, count)


def _sort_block(pairs: Pairs, *_: object) -> int | None:
    """None if the keys must be sorted in memory."""
    width = max(pairs.preds.width, pairs.refs.width)
    return _SORT_BLOCKS[bisect.bisect_left(_SORT_BLOCKS, width)] if width <= _SORT_BLOCKS[-1] else None


def _match_key(pairs: Pairs, *_: object) -> tuple[str, int | None]:
    if pairs.is_loose:
        return "hash", 128 if max(rows.usual_width or rows.width for rows in pairs) <= 256 else 512
    return "sort", _sort_block(pairs)


def _no_matches(pairs: Pairs, first: int, last: int, per_reference: bool) -> Tensor | None:
    if not pairs.blank and first <= min(pairs.preds.width, pairs.refs.width):
        return None
    return zeros(pairs.device, pairs.shape[0], pairs.shape[1] if per_reference else 1, last - first + 1)


def _match_on_triton(pairs: Pairs, first: int, last: int, per_reference: bool) -> Tensor:
    (method, block), orders = _match_key(pairs), last - first + 1
    match = launcher("hash_match.match" if method == "hash" else "ngrams.match")
    return match(pairs.preds[:4], pairs.refs[:4], first=first, orders=orders, per_reference=per_reference, block=block)


def _match_probe(key: tuple[str, int | None]) -> probes.Cases:
    method, block = key
    pairs = probes.random_pairs((block or 2100) + 30 * (method == "hash"))
    if method == "hash":
        pairs = Pairs(*(rows._replace(usual_width=block) for rows in pairs))
    return [(pairs, 1, 2, False), (pairs, 4, 4, True)]


@primitive(
    empty=_no_matches,
    triton=_match_on_triton,
    key=_match_key,
    probe=_match_probe,
    sample_keys=[*(("sort", block) for block in (*_SORT_BLOCKS, None)), ("hash", 128), ("hash", 512)],
)
def match_ngrams(pairs: Pairs, first: int, last: int, per_reference: bool) -> Tensor:
    """Clipped matches for the orders from `first` to `last`.

    Returns `[B, R, orders]`; or, unless `per_reference`, `[B, 1, orders]` with each n-gram clipped by
    its largest count in any reference.
    """
    matches = []
    for pred, ref in zip(*(_sorted_by_order(rows, first, last) for rows in pairs), strict=True):
        rank, valid = pred.ranks()
        hit = valid & (rank < ref.occurrences(pred.keys.expand(-1, pairs.shape[1], -1)))
        matches.append((hit if per_reference else hit.any(1, keepdim=True)).sum(-1))
    return torch.stack(matches, -1)


def _no_weights(pairs: Pairs, last: int, *_: object) -> Tensor | None:
    """If one side of the batch has no tokens, the other's norms are left at 0 too."""
    return zeros(pairs.device, pairs.shape[0], 1 + 2 * pairs.shape[1], last, 2) if pairs.blank else None


def _weigh_on_triton(pairs: Pairs, last: int, table: KeyTable, clip: bool) -> Tensor:
    return launcher("ngrams.weigh")(pairs.preds[:4], pairs.refs[:4], last, table, clip, block=_sort_block(pairs))


def _pairs_and_weights(width: int) -> tuple[Pairs, KeyTable]:
    pairs = probes.random_pairs(width)
    keys = torch.cat([keys for _, keys in keys_by_order(pairs.refs.tokens, 2)]).unique()[::2].contiguous()
    weights = torch.from_numpy(np.random.default_rng(0).integers(0, 4**LIMB_BITS, len(keys)))
    return pairs, KeyTable.of(keys, weights, 4**LIMB_BITS - 1)


def _weigh_probe(block: int | None) -> probes.Cases:
    pairs, table = _pairs_and_weights(block or 2100)
    return [(pairs, 2, table, True), (pairs, 1, table, False)]


@primitive(
    empty=_no_weights, triton=_weigh_on_triton, key=_sort_block, probe=_weigh_probe, sample_keys=(*_SORT_BLOCKS, None)
)
def weigh_ngrams(pairs: Pairs, last: int, table: KeyTable, clip: bool) -> Tensor:
    """Weighted sums over n-grams, for the orders from 1 to `last`: `[B, 1 + 2R, orders, 2]`.

    With h and v an n-gram's counts in the prediction and in a reference, and w its weight, the second
    dimension holds the sum of h·h·w, then of v·v·w for each reference, then of h·v·w for each; `clip`
    puts min(h, v) for h in the last. The final dimension holds the sums for the high and the low
    LIMB_BITS of w, which keeps them exact. So a weight must be below 2^(2 * LIMB_BITS).
    """

    def limb_sums(factor: Tensor, weight: Tensor) -> Tensor:
        limbs = (weight >> LIMB_BITS, weight & ((1 << LIMB_BITS) - 1))
        return torch.stack([(factor * limb).sum(-1) for limb in limbs], -1)

    sums = []
    for pred, ref in zip(*(_sorted_by_order(rows, 1, last) for rows in pairs), strict=True):
        rank, valid = pred.ranks()
        pred_norm = limb_sums(2 * rank + 1, table.look_up(pred.keys) * valid)
        rank, valid = ref.ranks()
        weight = table.look_up(ref.keys) * valid
        product = pred.occurrences(ref.keys.flatten(1).unsqueeze(1)).view_as(ref.keys)
        if clip:
            product = torch.where(rank < product, 2 * rank + 1, product)
        sums.append(torch.cat([pred_norm, limb_sums(2 * rank + 1, weight), limb_sums(product, weight)], 1))
    return torch.stack(sums, 2)


def _information_probe(_: None) -> probes.Cases:
    pairs, table = _pairs_and_weights(128)
    return [(pairs, 3, table._replace(values=table.values >> LIMB_BITS, default=1), 1000)]


@primitive(
    empty=lambda pairs, last, *_: zeros(pairs.device, pairs.shape[0], last) if pairs.blank else None,
    probe=_information_probe,
)
def inform_ngrams(pairs: Pairs, last: int, table: KeyTable, root: int) -> Tensor:
    """`[B, orders]`: over the matches of `match_ngrams` against all references, the weight of each n-gram's
    first n - 1 tokens less its own. `root` is the weight of no tokens.
    """
    tokens = pairs.preds.padded().unsqueeze(1)
    position = torch.arange(pairs.preds.width, device=pairs.device)
    prefix_weights, sums = torch.full_like(tokens, root), []
    for (order, keys), ref in zip(keys_by_order(tokens, last), _sorted_by_order(pairs.refs, 1, last), strict=True):
        size = (pairs.preds.lengths.view(-1, 1, 1) - order + 1).clamp_(min=0)
        in_order, origin = torch.where(position < size, keys, LAST_KEY).sort()
        rank, valid = SortedKeys(in_order, size).ranks()
        hit = valid & (rank < ref.occurrences(in_order.expand(-1, pairs.shape[1], -1))).any(1, keepdim=True)
        weights = table.look_up(keys)
        sums.append(((prefix_weights - weights).gather(2, origin) * hit).sum(2))
        prefix_weights = weights
    return torch.cat(sums, 1)


def hash_rows(rows: Rows) -> Tensor:
    """A hash of each row's tokens, 0 for none. Reads the lengths back."""
    rows = rows.compact()
    starts, lengths = rows.starts.flatten(), rows.lengths.flatten()
    position = torch.arange(len(rows.tokens), device=starts.device) - starts.repeat_interleave(lengths)
    running = running_sums(mix(rows.tokens + mix(position + 1)))
    return mix(running[starts + lengths] - running[starts]).view_as(rows.lengths)
