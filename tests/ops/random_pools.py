"""Seeded pools of texts, for the tests of the primitives for all pairs."""

import random

import numpy as np
import torch

from tgmetrics_gpu.ops.runtime.pools import Pools
from tgmetrics_gpu.ops.runtime.probes import VOCABULARY
from tgmetrics_gpu.ops.runtime.rows import Rows


def random_texts(rng, sources, size, width, vocabulary):
    """Some are empty, some are as long as `width`, and some repeat another."""
    tokens = [int(VOCABULARY[at % 8]) ^ (at // 8 << 8) for at in range(vocabulary)]
    pools = []
    for _ in range(sources):
        pool = [rng.choices(tokens, k=rng.choice([0, width, *rng.choices(range(width + 1), k=4)])) for _ in range(size)]
        pools.append([rng.choice(pool) if rng.random() < 0.1 else text for text in pool])
    pools[-1][-1] = rng.choices(tokens, k=width)
    return pools


def as_rows(pools, device):
    lengths = np.array([[len(text) for text in pool] for pool in pools])
    parts = (
        [token for pool in pools for text in pool for token in text],
        lengths.cumsum().reshape(lengths.shape) - lengths,
    )
    return Rows(
        *(torch.tensor(part, dtype=torch.int64, device=device) for part in (*parts, lengths)), int(lengths.max())
    )


def random_case(engine, shape, width, vocabulary, ref_width=None):
    """`shape` is `(S, K)` for candidates that are their own references, or `(S, K, R)`."""
    rng = random.Random(str((shape, width, vocabulary)))
    sides = [
        random_texts(rng, shape[0], *side, vocabulary)
        for side in zip(shape[1:], (width, ref_width or width), strict=False)
    ]
    return Pools(*(as_rows(side, engine.device) for side in sides)), sides[0], sides[-1]


def each_pair(score, candidates, references):
    return [[[score(a, b) for b in refs] for a in preds] for preds, refs in zip(candidates, references, strict=True)]
