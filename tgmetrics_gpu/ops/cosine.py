"""Greedy cosine matching."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive

# The most values in one block of the PyTorch version, and the most tokens on a side of it.
_BLOCK, _SIDE = 2**22, 1024
# Triton matches embeddings of half precision in large tiles if both texts are wider than this.
_LONG_TEXT = 128


class Embeddings(NamedTuple):
    """Text `i` is the vectors from `starts[i]` on, `lengths[i]` of them, except those that `mask` hides."""

    vectors: Tensor
    """Contiguous `[N, D]`. Texts may share vectors."""
    mask: Tensor | None
    starts: Tensor
    lengths: Tensor
    width: int

    @property
    def device(self) -> torch.device:
        return self.vectors.device

    def places(self) -> tuple[Tensor, Tensor]:
        """`[..., width]`: each token's index in `vectors`, and whether it is a token at all."""
        column = torch.arange(self.width, device=self.starts.device)
        index = (self.starts.unsqueeze(-1) + column).clamp_(max=len(self.vectors) - 1)
        live = column < self.lengths.unsqueeze(-1)
        return index, live if self.mask is None else live & self.mask[index]


def _unit_vectors(vectors: Tensor, index: Tensor) -> Tensor:
    block = vectors.index_select(0, index.flatten()).view(*index.shape, -1).float()
    return block.div_(torch.linalg.vector_norm(block, dim=-1, keepdim=True).clamp_(min=1e-30))


def _empty(preds: Embeddings, refs: Embeddings) -> tuple[Tensor, ...] | None:
    if refs.lengths.numel() and preds.width and refs.width:
        return None
    shapes = ((*refs.lengths.shape, side.width) for side in (preds, refs))
    return tuple(preds.vectors.new_full(shape, -torch.inf, dtype=torch.float32) for shape in shapes)


def _is_long(preds: Embeddings, refs: Embeddings) -> bool:
    return preds.vectors.element_size() == 2 and min(preds.width, refs.width) > _LONG_TEXT


def _key(preds: Embeddings, refs: Embeddings) -> tuple:
    vectors = preds.vectors
    return vectors.dtype, vectors.shape[1], _is_long(preds, refs), preds.mask is not None, refs.mask is not None


def _triton(preds: Embeddings, refs: Embeddings) -> tuple[Tensor, Tensor]:
    # Older NVIDIA cards have no tensor cores for TF32 or bfloat16.
    is_old = preds.vectors.is_cuda and torch.cuda.get_device_capability(preds.device) < (8, 0)
    if is_old or preds.vectors.dtype == torch.float64:
        return best_cosines.twin(preds, refs)
    # Vectors off a 16-byte boundary would run another binary than the probe's, and a slower one.
    preds, refs = (
        side._replace(vectors=side.vectors.clone()) if side.vectors.data_ptr() % 16 else side for side in (preds, refs)
    )
    return launcher("cosine.best_cosines")(preds, refs, long=_is_long(preds, refs))


def _probe(key: tuple) -> probes.Cases:
    dtype, size, long, *masked = key
    rng, width = np.random.default_rng(size), _LONG_TEXT + 6 if long else 70
    vectors, mask = torch.from_numpy(rng.normal(0, 5, (240, size))).to(dtype), torch.from_numpy(rng.random(240) < 0.8)
    spans = ([3, 90], [width, 5]), ([[100, 0], [7, 120]], [[width - 4, 0], [1, 30]])
    sides = (
        Embeddings(vectors, mask if has_mask else None, torch.tensor(starts), torch.tensor(lengths), width)
        for has_mask, (starts, lengths) in zip(masked, spans, strict=True)
    )
    return [tuple(sides)]


_SIZES = [(dtype, 160, False) for dtype in probes.FLOATS] + [(dtype, 768, True) for dtype in probes.FLOATS[1:]]


@primitive(
    empty=_empty,
    triton=_triton,
    key=_key,
    probe=_probe,
    sample_keys=[(*sizes, masked, masked) for sizes in _SIZES for masked in (False, True)],
    tolerance=1e-5,
)
def best_cosines(preds: Embeddings, refs: Embeddings) -> tuple[Tensor, Tensor]:
    """Each token's best cosine with the other text, for `[B]` predictions and their `[B, R]` references.

    Returns float32 `[B, R, L]` and `[B, R, L']`. An entry is -inf if it is no token or the other text is empty,
    and NaN if its own vector is not finite. A zero vector has cosine 0. Both sides have one dtype.
    """
    batch, references = refs.lengths.shape
    pred_index, pred_live = (part.repeat_interleave(references, 0) for part in preds.places())
    ref_index, ref_live = (part.flatten(0, 1) for part in refs.places())
    rows, columns = (torch.full_like(live, -torch.inf, dtype=torch.float32) for live in (pred_live, ref_live))
    height, width = min(preds.width, _SIDE), min(refs.width, _SIDE)
    step = max(_BLOCK // (height * width + (height + width) * preds.vectors.shape[1]), 1)
    for pair in range(0, batch * references, step):
        pairs = slice(pair, pair + step)
        for top in range(0, _used_columns(pred_live[pairs]), _SIDE):
            pred_tile = pairs, slice(top, min(top + _SIDE, _used_columns(pred_live[pairs])))
            pred_vectors = _unit_vectors(preds.vectors, pred_index[pred_tile])
            for left in range(0, _used_columns(ref_live[pairs]), _SIDE):
                ref_tile = pairs, slice(left, min(left + _SIDE, _used_columns(ref_live[pairs])))
                cosines = pred_vectors @ _unit_vectors(refs.vectors, ref_index[ref_tile]).mT
                cosines.masked_fill_(~(pred_live[pred_tile].unsqueeze(2) & ref_live[ref_tile].unsqueeze(1)), -torch.inf)
                rows[pred_tile] = rows[pred_tile].maximum(cosines.amax(2))
                columns[ref_tile] = columns[ref_tile].maximum(cosines.amax(1))
    return rows.view(batch, references, -1), columns.view(batch, references, -1)


def _used_columns(live: Tensor) -> int:
    """The columns up to the last token of any row. On a GPU that would need a host sync, so there it is all."""
    if not live.is_cpu:
        return live.shape[1]
    return int((live.any(0) * torch.arange(1, live.shape[1] + 1, device=live.device)).max())
