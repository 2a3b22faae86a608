"""From tokens to CIDEr's statistics: the cosines of weighted n-gram counts, and their mean."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import LIMB_BITS, MAX_WIDTH, WEIGHT_BITS
from tgmetrics_gpu.ops.ngrams.corpus import probe_weights
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.match import HASH_BLOCKS, hash_block, sorted_by_order
from tgmetrics_gpu.ops.rowwise import fixed
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, zeros


@functools.cache
def length_penalties(sigma: float, device: torch.device) -> Tensor:
    """CIDEr-D's penalty for each difference in length, as far as one that rounds to 0. Just 1 for an infinite `sigma`.

    From the host, so that every device has the same numbers. Never freed, so that CUDA graphs stay valid.
    """
    widest = 0 if math.isinf(sigma) else math.ceil(min(8 * sigma, MAX_WIDTH))
    gap = torch.arange(widest + 1, dtype=torch.float64, device="cpu") / sigma
    return (-0.5 * gap * gap).exp().to(device, torch.float32 if device.type == "mps" else torch.float64)


def _weighted_sum(factor: Tensor, weight: Tensor) -> Tensor:
    """Exact until the sums of the high and the low LIMB_BITS of the weights are joined."""
    high, low = (fixed.real((factor * limb).sum(-1)) for limb in (weight >> LIMB_BITS, weight & (2**LIMB_BITS - 1)))
    return (high * 2.0**LIMB_BITS + low) * 2.0**-WEIGHT_BITS


def _square_root(values: Tensor) -> Tensor:
    """Correctly rounded, as in the kernels. PyTorch's own is not, on a CPU with MKL."""
    return torch.from_numpy(np.sqrt(values.numpy())) if values.is_cpu else values.sqrt()


def _triton(pairs: Pairs, *settings: object) -> Tensor:
    return launcher("ngrams.weighted.similarities")(pairs.preds[:4], pairs.refs[:4], *settings, block=hash_block(pairs))


def _probe(block: int) -> probes.Cases:
    (pairs, weights), cpu = probe_weights(block, 4**LIMB_BITS - 1), torch.device("cpu")
    return [
        (pairs, 3, weights, length_penalties(50.0, cpu), True),
        (pairs, 1, weights, length_penalties(1.0, cpu), False),
    ]


@primitive(
    empty=lambda pairs, last, *_: zeros(pairs.device, pairs.shape[0], last) if pairs.blank else None,
    triton=_triton,
    key=hash_block,
    probe=_probe,
    sample_keys=HASH_BLOCKS,
    chunked=False,
)
def cider_similarities(pairs: Pairs, last: int, weights: KeyTable, penalties: Tensor, clip: bool) -> Tensor:
    """`[B, orders]` up to `last`: ten times each reference's cosine and length penalty, in fixed point, added up.

    With h and v an n-gram's counts in the prediction and in the reference, and w its weight, the cosine is
    Σ h·v·w / √(Σ h·h·w · Σ v·v·w). `clip` puts min(h, v) for h above the line. A weight is below 2^(2 * LIMB_BITS).
    An n-gram has the default weight if any part of it has. The last of the `penalties` serves all wider differences.
    """
    gap = (pairs.refs.lengths - pairs.preds.lengths.unsqueeze(1)).abs_()
    penalty, sums = penalties[gap.clamp_(max=len(penalties) - 1)], []
    for pred, ref in zip(*(sorted_by_order(rows, 1, last) for rows in pairs), strict=True):
        rank, valid = pred.ranks()
        pred_norm = _weighted_sum(2 * rank + 1, weights.look_up(pred.keys) * valid)
        rank, valid = ref.ranks()
        weight = weights.look_up(ref.keys) * valid
        product = pred.occurrences(ref.keys.flatten(1).unsqueeze(1)).view_as(ref.keys)
        if clip:
            product = torch.where(rank < product, 2 * rank + 1, product)
        norms = _square_root(pred_norm * _weighted_sum(2 * rank + 1, weight))
        sums.append(fixed.quantize(10 * (fixed.ratio(_weighted_sum(product, weight), norms) * penalty)).sum(1))
    return torch.stack(sums, 1)
