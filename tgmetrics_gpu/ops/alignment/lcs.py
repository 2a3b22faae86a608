"""Longest common subsequence. Edit distance shares its PyTorch version and one of its kernels."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import STRIP_WIDTH
from tgmetrics_gpu.ops.ngrams.match import match_ngrams
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, zeros

# Up to this width, several pairs in a warp, comparing every two tokens, cost less than a table for each pair.
_NARROW_WIDTH = 256


def _key(pairs: Pairs) -> tuple[bool, bool]:
    """Whether match masks come from tables, and whether a prediction may have more tokens than its lanes hold."""
    width, usual = pairs.preds.width, pairs.preds.usual_width
    return (usual or width) > _NARROW_WIDTH, usual is not None or width > STRIP_WIDTH


def _triton(pairs: Pairs) -> Tensor:
    (tables, strips), width = _key(pairs), pairs.preds.usual_width or pairs.preds.width
    if tables:
        return launcher("alignment.lcs.lcs")(*pairs, strips=strips)
    return launcher("alignment.lcs.narrow_lcs")(*pairs, usual_width=width, strips=strips)


def _probe(key: tuple[bool, bool]) -> probes.Cases:
    # References stay short, since the twin takes a step for each of their tokens. The vocabulary grows
    # with the width, or they would simply be subsequences of the prediction.
    (tables, strips), rng = key, np.random.default_rng(0)
    usual = STRIP_WIDTH if tables else 40
    width = usual + 110 * strips
    lengths = [width, 0, width // 2 + 1], [[40, 0], [5, 1], [33, 9]]
    preds, refs = (probes.random_rows(rng, each, max(width // 64, 1)) for each in lengths)
    return [(Pairs(preds._replace(usual_width=usual if strips else None), refs),)]


def best_alignments(pairs: Pairs, unequal: int) -> Tensor:
    """`[B, R]`: the best score of an alignment in order. Two aligned tokens score `unequal`, and 1 more if equal.

    Keeps one row of the dynamic-programming table for every pair, and steps through the narrower side's columns.
    """
    batch, references = pairs.shape
    narrow, wide = sorted(pairs, key=lambda rows: rows.width)
    steps, tokens = (rows.padded().view(batch, -1, rows.width) for rows in (narrow, wide))
    live = torch.arange(narrow.width, device=pairs.device) < narrow.lengths.view(batch, -1, 1)

    line = torch.zeros(batch, references, wide.width + 1, dtype=torch.int32, device=pairs.device)
    for step, step_live in zip(steps.split(1, -1), live.split(1, -1), strict=True):
        extended = line[..., :-1] + ((tokens == step) & step_live)
        if unequal:
            extended += unequal * step_live
        line[..., 1:] = torch.maximum(line[..., 1:], extended).cummax(-1).values
    end = wide.lengths.view(batch, -1, 1).expand(batch, references, 1)
    return line.gather(-1, end).squeeze(-1).long()


@primitive(
    empty=lambda pairs: zeros(pairs.device, *pairs.shape) if pairs.blank else None,
    triton=_triton,
    key=_key,
    probe=_probe,
    sample_keys=[(tables, strips) for tables in (False, True) for strips in (False, True)],
)
def lcs(pairs: Pairs) -> Tensor:
    """The LCS length `[B, R]` of each prediction with each of its references."""
    return best_alignments(pairs, 0)


@primitive(
    empty=lambda pairs, first, last: zeros(pairs.device, *pairs.shape, last - first + 2) if pairs.blank else None,
    probe=lambda _: [(probes.random_pairs(70), 2, 3)],
)
def match_with_lcs(pairs: Pairs, first: int, last: int) -> Tensor:
    """`match_ngrams` for each reference, with `lcs` as a last column. On the CPU, the two then hash the tokens once."""
    return torch.cat([match_ngrams.twin(pairs, first, last, True), lcs.twin(pairs).unsqueeze(2)], 2)
