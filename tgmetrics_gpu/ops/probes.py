"""Small seeded inputs on which a kernel is compared with its PyTorch twin.

Kernels are specialised by row width, so a probe is made for a width. Each returns argument tuples on
the CPU, and touches no global random state.
"""

from typing import Any

import numpy as np
import torch

from tgmetrics_gpu.kernels.constants import LIMB_BITS
from tgmetrics_gpu.ops import ngrams
from tgmetrics_gpu.ops.pack import PackRule, RawRows
from tgmetrics_gpu.ops.rows import Pairs, Rows

Cases = list[tuple[Any, ...]]

# Ids that differ only in their high or low half would be confused by 32-bit arithmetic.
_VOCABULARY = np.array([0, 1, 2, 3, 4, 2**32, 2**32 + 1, 2**63 - 1])


def _rows(rng: np.random.Generator, lengths: list[Any], spread: int = 1) -> Rows:
    sizes = np.array(lengths)
    total = int(sizes.sum())
    tokens = rng.choice(_VOCABULARY, total) ^ (rng.integers(0, spread, total) << 8)
    starts = sizes.cumsum().reshape(sizes.shape) - sizes
    return Rows(torch.from_numpy(tokens), torch.from_numpy(starts), torch.from_numpy(sizes), int(sizes.max()))


def _pairs(width: int) -> Pairs:
    rng = np.random.default_rng(width)
    return Pairs(_rows(rng, [width, 0, 3]), _rows(rng, [[width - 1, width // 2], [2, 0], [0, width]]))


def pack(width: int) -> Cases:
    rng = np.random.default_rng(width)
    ids = torch.from_numpy(rng.integers(-1, width, (2, 2, width)))
    ids[0, 0, :2] = ids[0, 1, -3] = ids[1, 0, 5] = 2
    mask = torch.from_numpy(rng.random(ids.shape) < 0.9)
    offsets = torch.tensor([0, width, width, 2 * width - 3], device="cpu")
    skip = torch.tensor([0, 1, 7, 2], device="cpu")
    return [
        (RawRows(ids, (2, 2), width), PackRule((2,), (0,), False, False)),
        (RawRows(ids, (2, 2), width, mask, skip), PackRule((2, 3), (0, 2), True, True)),
        (
            RawRows(ids.flatten()[: 2 * width - 3], (3,), width, offsets=offsets),
            PackRule((), (1,), False, False),
        ),
    ]


def match_ngrams(width: int) -> Cases:
    pairs = _pairs(width)
    return [(pairs, 1, 2, False), (pairs, 4, 4, True)]


def weigh_ngrams(width: int) -> Cases:
    pairs = _pairs(width)
    keys = ngrams.count_ngrams(pairs.refs, 2).keys[::2].contiguous()
    weights = torch.from_numpy(np.random.default_rng(0).integers(0, 4**LIMB_BITS, len(keys)))
    table = ngrams.NgramWeights.of(keys, weights, 4**LIMB_BITS - 1)
    return [(pairs, 2, table, True), (pairs, 1, table, False)]


def count_ngrams(width: int) -> Cases:
    return [(_pairs(width).refs, 3)]


def lcs(width: int) -> Cases:
    # References stay short, since the twin takes a step for each of their tokens. The vocabulary grows
    # with the width, or they would simply be subsequences of the prediction.
    rng = np.random.default_rng(width)
    spread = max(width // 64, 1)
    return [(Pairs(_rows(rng, [width, 0, width // 2 + 1], spread), _rows(rng, [[40, 0], [5, 1], [33, 9]], spread)),)]
