"""The primitives for all pairs against the textbook. The Triton interpreter runs these too."""

import random
from collections import Counter

import numpy as np
import torch

from tgmetrics_gpu import ops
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


def ngrams(text, order):
    return Counter(tuple(text[at : at + order]) for at in range(len(text) - order + 1))


def check_matches(engine, shape, width, vocabulary, first=1, last=3):
    pools, *sides = random_case(engine, shape, width, vocabulary)
    found = ops.match_all_pairs(engine.backend, pools, first, last)
    assert found.dtype == torch.int32
    for order, matches in zip(range(first, last + 1), found.tolist(), strict=True):
        counted = ([[ngrams(text, order) for text in pool] for pool in side] for side in sides)
        assert matches == each_pair(lambda a, b: (a & b).total(), *counted)


def check_equal_texts(engine, width):
    """Pools of two equal texts have the most shared features that there can be."""
    text = list(range(width))
    pairs, singles = (as_rows([[text] * size] * 2, engine.device) for size in (2, 1))
    for pools in (Pools(pairs), Pools(singles, pairs)):
        assert ops.match_all_pairs(engine.backend, pools, 1, 1).unique().tolist() == [width]


def check_others(engine, shape, width, vocabulary, last=3):
    pools, texts, _ = random_case(engine, shape, width, vocabulary)
    wanted = np.zeros((*shape, last), int)
    for source, at, nth in np.ndindex(wanted.shape):
        most = Counter()
        for other in texts[source][:at] + texts[source][at + 1 :]:
            most |= ngrams(other, nth + 1)
        wanted[source, at, nth] = (ngrams(texts[source][at], nth + 1) & most).total()
    assert ops.match_others(engine.backend, pools.candidates, last).tolist() == wanted.tolist()
