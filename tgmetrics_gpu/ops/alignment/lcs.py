"""Longest common subsequence. Edit distance shares its PyTorch version and its kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.ngrams.match import is_many, match_ngrams
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows, zeros

# Up to this width, several pairs in a warp, comparing every two tokens, cost less than a table for each pair.
NARROW_WIDTH = 256
# A strip of `kernels/alignment/bit_masks.py` has one of these numbers of groups, each of 1,024 tokens.
GROUPS = (1, 8)
_NARROW = 0  # In place of those, the kernel for short rows.


def groups_for(rows: Rows, pairs: int) -> int:
    """Few pairs leave the card room for groups that may turn out to be idle."""
    width = rows.likely_width if pairs <= 256 else rows.typical_width
    return GROUPS[0] if width <= 1024 else GROUPS[1]


def _size(pairs: Pairs) -> int:
    preds, count = pairs.preds, pairs.refs.lengths.numel()
    return _NARROW if preds.likely_width <= NARROW_WIDTH and is_many(count, preds) else groups_for(preds, count)


def _probe(key: tuple[int]) -> probes.Cases:
    # References stay short, since the twin takes a step for each of their tokens. The vocabulary grows
    # with the width, or they would simply be subsequences of the prediction.
    (size,), rng = key, np.random.default_rng(0)
    width, usual_width, copies = (1024 * size + 110, 200 * size, 1) if size else (150, 40, 14)
    lengths = [width, 0, width // 2 + 1] * copies, [[40, 0], [5, 1], [33, 9]] * copies
    preds, refs = (probes.random_rows(rng, each, width // 32) for each in lengths)
    return [(Pairs(preds._replace(usual_width=usual_width), refs),)]


def alignment_kernel(edits: bool) -> dict[str, Any]:
    """The parts of the primitive for the LCS, or for edit distance."""
    narrow, wide, sizes = launcher("alignment.lcs.narrow_lcs"), launcher("alignment.lcs.wide_lcs"), (_NARROW, *GROUPS)

    def on_triton(pairs: Pairs) -> Tensor:
        if (size := _size(pairs)) != _NARROW:
            return wide(pairs, edits, size)
        return narrow(pairs, edits, pairs.preds.typical_width)

    keys = {"key": lambda pairs: (_size(pairs),), "sizes": sizes, "sample_keys": [(size,) for size in sizes]}
    return {"triton": on_triton, "probe": _probe, **keys}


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


@primitive(empty=lambda pairs: zeros(pairs.device, *pairs.shape) if pairs.blank else None, **alignment_kernel(False))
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
