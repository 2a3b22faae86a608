"""Greedy cosine matching: the contract, and the PyTorch version."""

from typing import NamedTuple

import torch
from torch import Tensor

# The most values in one block of the PyTorch version, and the most tokens on a side of it.
_BLOCK, _SIDE = 2**22, 1024


class Embeddings(NamedTuple):
    """Text `i` is the vectors from `starts[i]` on, `lengths[i]` of them, but for those that `mask` hides."""

    vectors: Tensor
    """Contiguous `[N, D]`. Texts may share vectors."""
    mask: Tensor | None
    starts: Tensor
    lengths: Tensor
    width: int

    def to(self, device: torch.device) -> "Embeddings":
        mask = None if self.mask is None else self.mask.to(device)
        return Embeddings(self.vectors.to(device), mask, self.starts.to(device), self.lengths.to(device), self.width)

    def places(self) -> tuple[Tensor, Tensor]:
        """`[..., width]`: each token's vector, and whether it is a token at all."""
        column = torch.arange(self.width, device=self.starts.device)
        index = (self.starts.unsqueeze(-1) + column).clamp_(max=len(self.vectors) - 1)
        live = column < self.lengths.unsqueeze(-1)
        return index, live if self.mask is None else live & self.mask[index]


def _unit_vectors(vectors: Tensor, index: Tensor) -> Tensor:
    block = vectors.index_select(0, index.flatten()).view(*index.shape, -1).float()
    return block.div_(torch.linalg.vector_norm(block, dim=-1, keepdim=True).clamp_(min=1e-30))


def best_cosines(preds: Embeddings, refs: Embeddings) -> tuple[Tensor, Tensor]:
    """Each token's best cosine with the other text, for `[B]` predictions and their `[B, R]` references.

    Returns float32 `[B, R, L]` and `[B, R, L']`. An entry is -inf if it is no token or the other text is empty,
    and NaN if its own vector is not finite. A zero vector has cosine 0. Both sides have one dtype.
    """
    batch, slots = refs.lengths.shape
    pred_index, pred_live = (part.repeat_interleave(slots, 0) for part in preds.places())
    ref_index, ref_live = (part.flatten(0, 1) for part in refs.places())
    rows, columns = (torch.full_like(live, -torch.inf, dtype=torch.float32) for live in (pred_live, ref_live))
    height, width = min(preds.width, _SIDE), min(refs.width, _SIDE)
    step = max(_BLOCK // (height * width + (height + width) * preds.vectors.shape[1]), 1)
    for pair in range(0, batch * slots, step):
        pairs = slice(pair, pair + step)
        for top in range(0, _reach(pred_live[pairs]), _SIDE):
            down = pairs, slice(top, min(top + _SIDE, _reach(pred_live[pairs])))
            a = _unit_vectors(preds.vectors, pred_index[down])
            for left in range(0, _reach(ref_live[pairs]), _SIDE):
                across = pairs, slice(left, min(left + _SIDE, _reach(ref_live[pairs])))
                cosines = a @ _unit_vectors(refs.vectors, ref_index[across]).mT
                cosines.masked_fill_(~(pred_live[down].unsqueeze(2) & ref_live[across].unsqueeze(1)), -torch.inf)
                rows[down] = rows[down].maximum(cosines.amax(2))
                columns[across] = columns[across].maximum(cosines.amax(1))
    return rows.view(batch, slots, -1), columns.view(batch, slots, -1)


def _reach(live: Tensor) -> int:
    """How many columns are worth looking at. Only on the CPU is it free to find out."""
    return (
        int((live.any(0) * torch.arange(1, live.shape[1] + 1, device=live.device)).max())
        if live.is_cpu
        else live.shape[1]
    )
