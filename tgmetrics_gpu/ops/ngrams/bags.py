"""Exact match and token F1 of short answers."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.ngrams.match import HASH_BLOCKS, hash_block, match_ngrams
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs


def _empty(pairs: Pairs) -> Tensor | None:
    if not pairs.blank:
        return None
    both_empty = pairs.preds.lengths.unsqueeze(1) + pairs.refs.lengths == 0
    return torch.stack([both_empty, torch.zeros_like(both_empty)], 2).long()


def _probe(block: int) -> probes.Cases:
    """Each prediction's references: itself, its tokens moved along by one, a part of it, and nothing."""
    preds = probes.random_rows(np.random.default_rng(0), [block + 30, 0, 3, 9], 3)._replace(usual_width=block)
    starts = (preds.starts.unsqueeze(1) - torch.tensor([0, 1, 0, 0])).clamp(min=0)
    lengths = preds.lengths.unsqueeze(1) * torch.tensor([2, 2, 1, 0]) // 2
    return [(Pairs(preds, preds._replace(starts=starts, lengths=lengths)),)]


@primitive(
    empty=_empty,
    triton=lambda pairs: launcher("ngrams.bags.match")(pairs.preds[:4], pairs.refs[:4], block=hash_block(pairs)),
    key=hash_block,
    probe=_probe,
    sample_keys=HASH_BLOCKS,
)
def match_answers(pairs: Pairs) -> Tensor:
    """`[B, R, 2]`: whether the two sequences are equal, and how many tokens their bags share."""
    (preds, refs), width = pairs, min(rows.width for rows in pairs)
    lengths, position = preds.lengths.unsqueeze(1), torch.arange(width, device=pairs.device)
    differs = (preds.padded()[:, None, :width] != refs.padded()[..., :width]) & (position < lengths.unsqueeze(2))
    equal = (lengths == refs.lengths) & ~differs.any(2)
    return torch.stack([equal, match_ngrams.twin(pairs, 1, 1, True)[..., 0]], 2)
