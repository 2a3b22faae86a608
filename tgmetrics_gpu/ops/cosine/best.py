"""Greedy cosine matching."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.rowwise.flags import Selection
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.backends import resolve
from tgmetrics_gpu.ops.runtime.dispatch import device_of, launcher, primitive

# The most values in one block of the PyTorch version, and the most tokens on a side of it.
_BLOCK, _SIDE = 2**22, 1024
# Triton matches embeddings of half precision in large tiles if both texts are wider than this.
_LONG_TEXT = 128


class Embeddings(NamedTuple):
    """Texts as token vectors: `[B]` predictions, or `[B / group, R]` references that `group` rows in turn share.

    All tensors are contiguous. A text is `width` vectors, and the next one follows it, unless there are `starts`.
    """

    vectors: Tensor
    """`[N, D]`."""
    shape: tuple[int, ...]
    width: int
    mask: Tensor | None = None
    """`[N]`, bool or integers: zero for a vector that is no token."""
    weights: Tensor | None = None
    """`[N]`, floats or integers. Without them, each token weighs 1."""
    starts: Tensor | None = None
    """Each text's first vector. Texts may share vectors."""
    lengths: Tensor | None = None
    """Given with `starts`: each text's number of vectors, up to `width`."""

    @property
    def device(self) -> torch.device:
        return self.vectors.device

    def places(self) -> tuple[Tensor, Tensor]:
        """`[*shape, width]`: each token's index in `vectors`, and whether it is a token at all."""
        if self.starts is None or self.lengths is None:
            index = torch.arange(len(self.vectors), device=self.device).view(*self.shape, self.width)
            live = torch.ones_like(index, dtype=torch.bool)
        else:
            column = torch.arange(self.width, device=self.device)
            index = (self.starts.unsqueeze(-1) + column).clamp_(max=len(self.vectors) - 1)
            live = column < self.lengths.unsqueeze(-1)
        return index, live if self.mask is None else live & self.mask.bool()[index]

    def rearranged(self, change: Callable[[Tensor], Tensor]) -> "Embeddings":
        """Other rows of the same texts, which must have `starts`. `change` is applied to those and to `lengths`."""
        assert self.starts is not None
        assert self.lengths is not None
        starts = change(self.starts)
        return self._replace(shape=starts.shape, starts=starts, lengths=change(self.lengths))

    def layout(self) -> tuple[torch.dtype | None, bool]:
        """What specialises a kernel that looks for tokens: the mask's dtype, and whether there are `starts`."""
        return probes.dtype_of(self.mask), self.starts is not None


class EmbeddingPairs(NamedTuple):
    preds: Embeddings
    refs: Embeddings
    selection: Selection

    @property
    def device(self) -> torch.device:
        return device_of(self.preds)


class BestCosines(NamedTuple):
    """Each token's best cosine with the other text of each pair: float32 `[B, R, L]` and `[B, R, L']`."""

    preds: Tensor
    refs: Tensor


def probe_texts(
    rng: np.random.Generator, vectors: Tensor, shape: tuple[int, ...], width: int, layout: tuple
) -> Embeddings:
    """Texts of the first vectors. The second has no token, if the layout allows that."""
    (mask_dtype, has_starts), count = layout, math.prod(shape)
    texts = Embeddings(vectors[: count * width], shape, width, probes.random_mask(rng, (count * width,), mask_dtype))
    if texts.mask is not None:
        texts.mask[width : 2 * width] = 0
    if not has_starts:
        return texts
    starts, lengths = rng.integers(0, (count - 1) * width + 1, shape), rng.integers(1, width, shape)
    lengths.flat[:2] = width, 0
    return texts._replace(starts=torch.from_numpy(starts), lengths=torch.from_numpy(lengths))


def _unit_vectors(vectors: Tensor, index: Tensor) -> Tensor:
    block = vectors.index_select(0, index.flatten()).view(*index.shape, -1).float()
    return block.div_(torch.linalg.vector_norm(block, dim=-1, keepdim=True).clamp_(min=1e-30))


def _empty(preds: Embeddings, refs: Embeddings) -> BestCosines | None:
    if preds.vectors.shape[0] and refs.vectors.shape[0] and preds.width and refs.width:
        return None
    shapes = ((*preds.shape, refs.shape[1], side.width) for side in (preds, refs))
    return BestCosines._make(preds.vectors.new_full(shape, -torch.inf, dtype=torch.float32) for shape in shapes)


def _is_long(preds: Embeddings, refs: Embeddings) -> bool:
    return preds.vectors.element_size() == 2 and min(preds.width, refs.width) > _LONG_TEXT


def _key(preds: Embeddings, refs: Embeddings) -> tuple:
    vectors = preds.vectors
    return _is_long(preds, refs), vectors.dtype, vectors.shape[1], preds.layout(), refs.layout()


def lacks_tensor_cores(device: torch.device) -> bool:
    """Older NVIDIA cards have none for TF32 or bfloat16."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)


def _triton(preds: Embeddings, refs: Embeddings) -> BestCosines:
    if lacks_tensor_cores(preds.device) or preds.vectors.dtype == torch.float64:
        return best_cosines.twin(preds, refs)
    # Vectors off a 16-byte boundary would run another binary than the probe's, and a slower one.
    preds, refs = (
        side._replace(vectors=side.vectors.clone()) if side.vectors.data_ptr() % 16 else side for side in (preds, refs)
    )
    return BestCosines(*launcher("cosine.best.best_cosines")(preds, refs, long=_is_long(preds, refs)))


def _probe(key: tuple) -> probes.Cases:
    long, dtype, size, pred_layout, ref_layout = key
    rng, width = np.random.default_rng(size), _LONG_TEXT + 6 if long else 70
    vectors = torch.from_numpy(rng.normal(0, 5, (9 * width, size))).to(dtype)
    preds = probe_texts(rng, vectors, (3,), width, pred_layout)
    refs = probe_texts(rng, vectors[3 * width :].clone(), (3, 2), width - 4, ref_layout)
    return [(preds, refs)]


_SIZES = [(False, dtype, 160) for dtype in probes.FLOATS] + [(True, dtype, 768) for dtype in probes.FLOATS[1:]]
# Padded texts with an attention mask, and those that BERTScore's encoder gives.
_LAYOUTS = (torch.int64, False), (None, True)


@primitive(
    empty=_empty,
    triton=_triton,
    key=_key,
    sizes=(False, True),
    probe=_probe,
    sample_keys=[(*sizes, layout, layout) for sizes in _SIZES for layout in _LAYOUTS],
    tolerance=1e-5,
)
def best_cosines(preds: Embeddings, refs: Embeddings) -> BestCosines:
    """Each token's best cosine with the other text, for each of the `[B, R]` pairs of a prediction and a reference.

    An entry is -inf if it is no token or the other text is empty, and NaN if its own vector is not finite.
    A zero vector has cosine 0. Both sides have one dtype.
    """
    (batch,), (groups, references) = preds.shape, refs.shape
    pred_index, pred_live = (part.repeat_interleave(references, 0) for part in preds.places())
    ref_index, ref_live = (part.repeat_interleave(batch // groups, 0).flatten(0, 1) for part in refs.places())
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
    return BestCosines(rows.view(batch, references, -1), columns.view(batch, references, -1))


def block_tokens(backend: str, device: torch.device) -> int:
    """The most padded tokens that a side of `best_cosines_of_all_pairs` should have, unless it is one text."""
    return 2**14 if resolve(backend, device) == "triton" else math.isqrt(_BLOCK)


def best_cosines_of_all_pairs(backend: str, preds: Embeddings, refs: Embeddings) -> BestCosines:
    """`best_cosines` of `[K]` predictions that share `[R]` references, all with `starts` and some width.

    PyTorch makes one product of all the tokens, where the twin would copy and normalise both texts for each pair.
    """
    sizes = [side.shape[0] * side.width for side in (preds, refs)]
    if resolve(backend, preds.device) == "triton" or math.prod(sizes) > _BLOCK:
        return best_cosines(backend, preds, refs.rearranged(lambda spans: spans.unsqueeze(0)))
    (pred_index, pred_live), (ref_index, ref_live) = preds.places(), refs.places()
    cosines = _unit_vectors(preds.vectors, pred_index.flatten()) @ _unit_vectors(refs.vectors, ref_index.flatten()).T
    cosines.masked_fill_(~pred_live.view(-1, 1), -torch.inf).masked_fill_(~ref_live.view(1, -1), -torch.inf)
    cosines = cosines.view(*pred_live.shape, *ref_live.shape)
    return BestCosines(cosines.amax(3).mT.contiguous(), cosines.amax(1))


def _used_columns(live: Tensor) -> int:
    """The columns up to the last token of any row. On a GPU that would need a host sync, so there it is all."""
    if not live.is_cpu:
        return live.shape[1]
    return int((live.any(0) * torch.arange(1, live.shape[1] + 1, device=live.device)).max())
