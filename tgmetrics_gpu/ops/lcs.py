"""Longest common subsequence: the contract, and the PyTorch version."""

import torch
from torch import Tensor

from tgmetrics_gpu.ops.rows import Pairs


def lcs(pairs: Pairs) -> Tensor:
    """The LCS length `[B, R]` of each prediction with each of its references.

    Keeps one line of the table for every pair, and steps through the narrower side's columns.
    """
    batch, slots = pairs.shape
    narrow, wide = sorted(pairs, key=lambda rows: rows.width)
    steps, tokens = (rows.padded().view(batch, -1, rows.width) for rows in (narrow, wide))
    live = torch.arange(narrow.width, device=pairs.device) < narrow.lengths.view(batch, -1, 1)

    line = torch.zeros(batch, slots, wide.width + 1, dtype=torch.int32, device=pairs.device)
    for step, step_live in zip(steps.split(1, -1), live.split(1, -1), strict=True):
        extended = line[..., :-1] + ((tokens == step) & step_live)
        line[..., 1:] = torch.maximum(line[..., 1:], extended).cummax(-1).values
    end = wide.lengths.view(batch, -1, 1).expand(batch, slots, 1)
    return line.gather(-1, end).squeeze(-1).long()
