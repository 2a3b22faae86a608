"""BERTScore for all pairs of a pool. Each distinct text is embedded once."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.core.evaluate import row_values
from tgmetrics_gpu.core.scorer import as_result
from tgmetrics_gpu.functional._bert_score.scorer import BertScorer, Embedded
from tgmetrics_gpu.inputs import Batch
from tgmetrics_gpu.ops.cosine.best import (
    BestCosines,
    EmbeddingPairs,
    Embeddings,
    best_cosines_of_all_pairs,
    block_tokens,
)
from tgmetrics_gpu.ops.ngrams.match import hash_rows
from tgmetrics_gpu.ops.rowwise.flags import Selection
from tgmetrics_gpu.ops.runtime.backends import without_autocast
from tgmetrics_gpu.ops.runtime.pools import Pools, check_memory, check_pairs
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows, Rows
from tgmetrics_gpu.ops.runtime.transfers import to_device

# Sources are embedded together until they have about this many tokens.
_CHUNK_TOKENS = 2**16
# The most texts on a side of one block of pairs.
_BLOCK_TEXTS = 512


def bert_score_pairs(
    scorer: BertScorer, batch: Batch, shape: tuple[int, ...], output: str
) -> tuple[Tensor, Sequence[FlaggedRows]]:
    """The `[S, K, R]` scores, and each side's tokens with their flags."""
    check_pairs(shape, 4)
    sides, device = [scorer.reader.encode(batch, name) for name in batch.sides], scorer.encoder.device_for(batch.device)
    texts = Pools.of([side.rows.to(device) for side in sides], shape[0]).joined()
    out, sums = torch.zeros(shape, dtype=torch.float32, device=device), texts.lengths.new_zeros(scorer.size)
    for source, pool in _embed_pools(scorer, texts, shape):
        candidates, references = (_blocks(scorer, pool, side) for side in (slice(shape[1]), slice(-shape[2], None)))
        for (rows, preds), (columns, refs) in itertools.product(candidates, references):
            flags, statistics = _match(scorer, preds, refs)
            values: Any = as_result(scorer, row_values(scorer, flags, statistics), output)
            out[source, rows.unsqueeze(1), columns] = values.view(len(rows), -1)
            sums += statistics.sum(0)
    scorer.check(sums.tolist(), ())
    return to_device(out, batch.device), sides


def _embed_pools(scorer: BertScorer, texts: Rows, shape: tuple[int, ...]) -> Iterator[tuple[int, Embedded]]:
    """Each source that has a token, with its texts."""
    hashes, lengths = torch.stack([hash_rows(texts), texts.lengths]).cpu().numpy()
    # A pool's float32 vectors are held twice while they are joined.
    check_memory((1, *shape[1:]), 8 * scorer.encoder.width * int(lengths.sum(1).max()))
    sources = np.flatnonzero(lengths.any(1))
    tokens = lengths[sources].sum(1).cumsum()
    with scorer.progress(int(lengths.sum())) as advance:
        for chunk in filter(len, np.split(sources, np.flatnonzero(np.diff(tokens // _CHUNK_TOKENS)) + 1)):
            chosen = texts._replace(bounds=lengths).select(chunk)
            embedded = scorer.embed(chosen, hashes[chunk], lengths[chunk], advance)
            for source, starts, sizes in zip(chunk.tolist(), embedded.starts, embedded.sizes, strict=True):
                yield source, embedded._replace(starts=starts, sizes=sizes)


def _blocks(scorer: BertScorer, pool: Embedded, side: slice) -> Iterator[tuple[Tensor, Embeddings]]:
    """A side's texts in blocks of like length, so that little is padding. Each comes with its texts' indices."""
    order, tokens = np.argsort(-pool.sizes[side], kind="stable"), block_tokens(scorer.backend, pool.vectors.device)
    sizes = pool.sizes[side][order]
    table, start = to_device(np.stack([order, pool.starts[side][order], sizes]), pool.vectors.device), 0
    while start < len(order):
        width = max(int(sizes[start]), 1)
        index, *spans = table[:, start : start + min(max(tokens // width, 1), _BLOCK_TEXTS)]
        yield index, Embeddings(pool.vectors, index.shape, width, None, pool.weights, *spans)
        start += len(index)


def _match(scorer: BertScorer, preds: Embeddings, refs: Embeddings) -> tuple[Tensor, ...]:
    """The flags and statistics of each of `[K]` texts against each of `[R]`, with a row for each pair."""
    (height,), (breadth,) = preds.shape, refs.shape
    with without_autocast(preds.device):
        best = best_cosines_of_all_pairs(scorer.backend, preds, refs)
    best = BestCosines._make(side.flatten(0, 1).unsqueeze(1) for side in best)
    preds = preds.rearranged(lambda spans: spans.repeat_interleave(breadth))
    refs = refs.rearranged(lambda spans: spans.repeat(height).unsqueeze(1))
    return scorer.from_cosines(best, EmbeddingPairs(preds, refs, Selection()))
