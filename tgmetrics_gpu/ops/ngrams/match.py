"""N-gram matching. PyTorch sorts the n-grams' hashes, and the kernels use hash tables."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY, MULTIPLIERS, SEED, SHIFTS
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows, running_sums, zeros

# The warps of a matcher's program. One is for batches with enough rows to fill the card.
_WARPS = (1, 16)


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


def list_ngrams(rows: Rows, first: int, last: int) -> Iterator[tuple[Tensor, Tensor]]:
    """For each order: every n-gram's key, and the flat index of its text. Reads sizes back."""
    rows = rows.compact()
    text = torch.repeat_interleave(rows.lengths.flatten(), output_size=len(rows.tokens))
    room = (rows.starts + rows.lengths).flatten()[text] - torch.arange(len(text), device=text.device)
    for order, keys in keys_by_order(rows.tokens, last):
        if order >= first:
            fits = room >= order
            yield keys[fits], text[fits]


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

    def hits(self, refs: "SortedKeys") -> Tensor:
        """`[B, R, width]`: whether each of a prediction's n-grams is a clipped match with each reference."""
        rank, valid = self.ranks()
        return valid & (rank < refs.occurrences(self.keys.expand(-1, refs.keys.shape[1], -1)))


def sorted_by_order(rows: Rows, first: int, last: int) -> Iterator[SortedKeys]:
    tokens = rows.padded().view(len(rows.lengths), -1, rows.width)
    position = torch.arange(rows.width, device=tokens.device)
    for order, keys in keys_by_order(tokens, last):
        if order >= first:
            count = (rows.lengths.view(len(tokens), -1, 1) - order + 1).clamp_(min=0)
            yield SortedKeys(torch.where(position < count, keys, LAST_KEY).sort().values, count)


def is_many(count: int, rows: Rows) -> bool:
    """Whether `count` jobs on such rows are done sooner by many small programs than by fewer wide ones."""
    return count >= 2 * rows.typical_width


def matcher(path: str, probe: Callable[[Pairs], probes.Cases]) -> dict[str, Any]:
    """The parts of a primitive whose launcher takes its arguments and `warps`. `probe` makes cases of given pairs."""
    launch = launcher(path)

    def warps_for(pairs: Pairs) -> int:
        return _WARPS[0] if is_many(pairs.shape[0], pairs.preds) else _WARPS[1]

    def probe_for(key: tuple[int]) -> probes.Cases:
        (warps,) = key
        width = 64 * warps + 30  # More than any card takes at once.
        usual_width = 1 if warps == _WARPS[0] else width
        return probe(Pairs(*(rows._replace(usual_width=usual_width) for rows in probes.random_pairs(width))))

    return {
        "triton": lambda pairs, *settings: launch(pairs, *settings, warps=warps_for(pairs)),
        "key": lambda pairs, *_: (warps_for(pairs),),
        "sizes": _WARPS,
        "sample_keys": [(warps,) for warps in _WARPS],
        "probe": probe_for,
    }


def _no_matches(pairs: Pairs, first: int, last: int, per_reference: bool) -> Tensor | None:
    if not pairs.blank and first <= pairs.preds.width and first <= pairs.refs.width:
        return None
    return zeros(pairs.device, pairs.shape[0], pairs.shape[1] if per_reference else 1, last - first + 1)


def _probe(pairs: Pairs) -> probes.Cases:
    """The second pairs are cut to 32 tokens, which a kernel may match in another way."""
    short = Pairs(*(rows._replace(lengths=rows.lengths.clamp(max=32)) for rows in pairs))
    return [(pairs, 1, 2, False), (pairs, 4, 4, True), (short, 1, 3, False), (short, 2, 2, True)]


@primitive(empty=_no_matches, **matcher("ngrams.match.match_ngrams", _probe))
def match_ngrams(pairs: Pairs, first: int, last: int, per_reference: bool) -> Tensor:
    """Clipped matches for the orders from `first` to `last`.

    Returns `[B, R, orders]`; or, unless `per_reference`, `[B, 1, orders]` with each n-gram clipped by
    its largest count in any reference.
    """
    matches = []
    for pred, ref in zip(*(sorted_by_order(rows, first, last) for rows in pairs), strict=True):
        hit = pred.hits(ref)
        matches.append((hit if per_reference else hit.any(1, keepdim=True)).sum(-1))
    return torch.stack(matches, -1)


def _equality_probe(pairs: Pairs) -> probes.Cases:
    """Each prediction's references: itself, its tokens moved along by one, a part of it, and nothing."""
    preds = pairs.preds
    starts = (preds.starts.unsqueeze(1) - torch.tensor([0, 1, 0, 0])).clamp(min=0)
    lengths = preds.lengths.unsqueeze(1) * torch.tensor([2, 2, 1, 0]) // 2
    return [(Pairs(preds, preds._replace(starts=starts, lengths=lengths)),)]


@primitive(
    empty=lambda pairs: zeros(pairs.device, *pairs.shape, 2) if pairs.blank else None,
    **matcher("ngrams.match.match_with_equality", _equality_probe),
)
def match_with_equality(pairs: Pairs) -> Tensor:
    """`[B, R, 2]`: the clipped matches of single tokens, and whether the two texts are equal and not empty."""
    (preds, refs), width = pairs, min(rows.width for rows in pairs)
    lengths, position = preds.lengths.unsqueeze(1), torch.arange(width, device=pairs.device)
    in_both = position < lengths.minimum(refs.lengths).unsqueeze(2)
    agrees = in_both & (preds.padded()[:, None, :width] == refs.padded()[..., :width])
    equal = agrees.sum(2) == lengths.maximum(refs.lengths).clamp_(min=1)
    return torch.stack([match_ngrams.twin(pairs, 1, 1, True)[..., 0], equal], 2)


def hash_rows(rows: Rows) -> Tensor:
    """A hash of each row's tokens, 0 for none. Reads the lengths back."""
    rows = rows.compact()
    starts, lengths = rows.starts.flatten(), rows.lengths.flatten()
    position = torch.arange(len(rows.tokens), device=starts.device) - starts.repeat_interleave(lengths)
    running = running_sums(mix(rows.tokens + mix(position + 1)))
    return mix(running[starts + lengths] - running[starts]).view_as(rows.lengths)
