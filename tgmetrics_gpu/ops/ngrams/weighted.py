"""Matching n-grams that have weights: cosines, as in CIDEr, and the information in matches, as in NIST."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LAST_KEY, LIMB_BITS, WEIGHT_BITS
from tgmetrics_gpu.ops.ngrams.corpus import count_ngrams
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.match import SortedKeys, keys_by_order, matcher, sorted_by_order
from tgmetrics_gpu.ops.rowwise import fixed
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, zeros


class Scaling(NamedTuple):
    """What a pair's cosine is multiplied by, before it is rounded to fixed point."""

    by_gap: Tensor
    """A real factor for each difference between the two texts' lengths. The last also serves all wider ones."""
    overall: int


def _weighted_sum(factor: Tensor, weight: Tensor) -> Tensor:
    """The weights' high and low parts (limbs) are summed exactly as integers, and only then joined as a float."""
    high, low = (fixed.real((factor * limb).sum(-1)) for limb in (weight >> LIMB_BITS, weight & (2**LIMB_BITS - 1)))
    return (high * 2.0**LIMB_BITS + low) * 2.0**-WEIGHT_BITS


def _square_root(values: Tensor) -> Tensor:
    """Correctly rounded, as in the kernels. PyTorch's own is not, on a CPU with MKL."""
    return torch.from_numpy(np.sqrt(values.numpy())) if values.is_cpu else values.sqrt()


def _no_matches(pairs: Pairs, last: int, *_: object) -> Tensor | None:
    return zeros(pairs.device, pairs.shape[0], last) if pairs.blank else None


def _probe_weights(pairs: Pairs, most: int) -> KeyTable:
    """Weights below `most` for the references' repeated n-grams."""
    keys = count_ngrams.twin(pairs.refs, 3).repeats(False).keys
    return KeyTable.of(keys, torch.from_numpy(np.random.default_rng(0).integers(0, most, len(keys))), most)


def _cosines_probe(pairs: Pairs) -> probes.Cases:
    weights, by_gap = _probe_weights(pairs, 4**LIMB_BITS - 1), 1 / torch.arange(1, 400, dtype=torch.float64)
    return [(pairs, 3, weights, Scaling(by_gap, 10), True), (pairs, 1, weights, Scaling(by_gap[:9], 3), False)]


@primitive(empty=_no_matches, **matcher("ngrams.weighted.weighted_cosines", _cosines_probe))
def weighted_cosines(pairs: Pairs, last: int, weights: KeyTable, scaling: Scaling, clip: bool) -> Tensor:
    """`[B, orders]` up to `last`: the sum over the references of the scaled cosine, in fixed point.

    With h and v an n-gram's counts in the prediction and in the reference, and w its weight, the cosine is
    Σ h·v·w / √(Σ h·h·w · Σ v·v·w). `clip` puts min(h, v) for h in the numerator. A weight is below 2^(2 * LIMB_BITS).
    If any part of an n-gram has the default weight, then the n-gram must have it too.
    """
    gap = (pairs.refs.lengths - pairs.preds.lengths.unsqueeze(1)).abs_()
    factor, sums = scaling.by_gap[gap.clamp_(max=len(scaling.by_gap) - 1)], []
    for pred, ref in zip(*(sorted_by_order(rows, 1, last) for rows in pairs), strict=True):
        rank, valid = pred.ranks()
        pred_norm = _weighted_sum(2 * rank + 1, weights.look_up(pred.keys) * valid)
        rank, valid = ref.ranks()
        weight = weights.look_up(ref.keys) * valid
        product = pred.occurrences(ref.keys.flatten(1).unsqueeze(1)).view_as(ref.keys)
        if clip:
            product = torch.where(rank < product, 2 * rank + 1, product)
        norms = _square_root(pred_norm * _weighted_sum(2 * rank + 1, weight))
        cosine = fixed.ratio(_weighted_sum(product, weight), norms)
        sums.append(fixed.quantize(scaling.overall * (cosine * factor)).sum(1))
    return torch.stack(sums, 1)


def _information_probe(pairs: Pairs) -> probes.Cases:
    return [(pairs, 4, _probe_weights(pairs, 2**37), 2**38)]


@primitive(empty=_no_matches, **matcher("ngrams.weighted.match_information", _information_probe))
def match_information(pairs: Pairs, last: int, weights: KeyTable, root: int) -> Tensor:
    """`[B, orders]` up to `last`: the summed information of the matches of `match_ngrams` against all references.

    An n-gram's information is the weight of its prefix (all but its last token) less its own weight. The empty prefix
    weighs `root`. If a prefix has the default weight, then the n-gram must have it too.
    """
    tokens = pairs.preds.padded().unsqueeze(1)
    position = torch.arange(pairs.preds.width, device=pairs.device)
    prefix_weights, sums = torch.full_like(tokens, root), []
    for (order, keys), ref in zip(keys_by_order(tokens, last), sorted_by_order(pairs.refs, 1, last), strict=True):
        size = (pairs.preds.lengths.view(-1, 1, 1) - order + 1).clamp_(min=0)
        in_order, origin = torch.where(position < size, keys, LAST_KEY).sort()
        hit = SortedKeys(in_order, size).hits(ref).any(1, keepdim=True)
        own_weights = weights.look_up(keys)
        sums.append(((prefix_weights - own_weights).gather(2, origin) * hit).sum(2))
        prefix_weights = own_weights
    return torch.cat(sums, 1)
