"""Greedy cosine matching: a tiled product on tensor cores, fused with both maxima.

One program serves one pair and one tile of the prediction's tokens, and sweeps the reference. It keeps
its rows' maxima in registers, and writes its own column maxima, so that no atomics are needed.

A vector's *scale* is 1 over its norm: 0 for a zero vector, NaN for one that is not finite, and -1 where
there is no token. Short texts are read once, so their scales are found during the product. Long ones are
read once for each tile of the other text, so theirs are found beforehand, and the tensor cores get large
tiles that never pass through registers.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.runtime.launch import ceil_div, interpreted, is_nvidia, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer


class _Texts(NamedTuple):
    """What matching needs of `ops.cosine.best.Embeddings`."""

    vectors: Pointer
    mask: Pointer
    starts: Pointer
    lengths: Pointer
    width: tl.int32


class _Tiling(NamedTuple):
    side: int
    """A tile's rows, and its columns."""
    depth: int
    """The bytes of each vector in one step."""
    warps: int


_SHORT = _Tiling(side=64, depth=64, warps=4)  # Twice as deep, the sums of squares spill.
_LONG = _Tiling(side=128, depth=128, warps=8)
_SCALE_ROWS, _SCALE_DEPTH = tl.constexpr(8), tl.constexpr(512)
_MAXIMA = tl.constexpr(256)


@triton.jit
def text_span(texts: _Texts, text: tl.tensor) -> tl.tuple:
    """The index of a text's first vector, and how many it has."""
    if texts.starts is None:
        start, length = text * texts.width, texts.width
    else:
        start, length = tl.load(texts.starts + text), tl.load(texts.lengths + text).to(tl.int32)
    return start, length


@triton.jit
def is_token(texts: _Texts, start: tl.tensor, at: tl.tensor, length: tl.tensor) -> tl.tensor:
    live = at < length
    if texts.mask is not None:
        live = live & (tl.load(texts.mask + start + at, mask=live, other=0) != 0)
    return live


@triton.jit
def _scales(squares: tl.tensor, live: tl.tensor) -> tl.tensor:
    total = tl.sum(squares, 1)
    return tl.where(live, tl.where(total > 0, 1 / tl.sqrt_rn(tl.maximum(total, 1e-37)), 0.0) + (total - total), -1.0)


@triton.jit
def _store_scales(texts: _Texts, out_ptr: tl.tensor, program: tl.tensor, DIM: tl.constexpr) -> None:
    parts, depth = tl.cdiv(texts.width, _SCALE_ROWS), tl.arange(0, _SCALE_DEPTH)[None, :]
    text, at = program // parts, (program % parts).to(tl.int32) * _SCALE_ROWS + tl.arange(0, _SCALE_ROWS)
    start, length = text_span(texts, text)
    live = is_token(texts, start, at, length)
    squares = tl.zeros([_SCALE_ROWS, _SCALE_DEPTH], tl.float32)
    for k in range(0, DIM, _SCALE_DEPTH):
        offset = (start + at)[:, None] * DIM + k + depth
        values = tl.load(texts.vectors + offset, mask=live[:, None] & (k + depth < DIM), other=0.0).to(tl.float32)
        squares += values * values
    tl.store(out_ptr + text * texts.width + at, _scales(squares, live), mask=at < texts.width)


@kernel(aligned=("preds_vectors", "refs_vectors"))
def _scales_kernel(
    preds: _Texts,
    refs: _Texts,
    pred_scales_ptr: tl.tensor,
    ref_scales_ptr: tl.tensor,
    pred_programs: tl.int32,
    DIM: tl.constexpr,
) -> None:
    """The first programs serve the predictions, and the rest the references."""
    program = tl.program_id(0).to(tl.int64)
    if program < pred_programs:
        _store_scales(preds, pred_scales_ptr, program, DIM)
    else:
        _store_scales(refs, ref_scales_ptr, program - pred_programs, DIM)


@triton.jit
def _known_scales(
    texts: _Texts, scales_ptr: tl.tensor, text: tl.tensor, start: tl.tensor, at: tl.tensor, length: tl.tensor
) -> tl.tensor:
    """The scales that were found beforehand. Without those, 0 for each token, and -1 where there is none."""
    if scales_ptr is None:
        scales = tl.where(is_token(texts, start, at, length), 0.0, -1.0)
    else:
        scales = tl.load(scales_ptr + text * texts.width + at, mask=at < texts.width, other=-1.0)
    return scales


@triton.jit
def _best(products: tl.tensor, scales: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """The largest scaled product along the axis that `scales` belong to, among its tokens."""
    absent = tl.expand_dims(tl.where(scales < 0, float("-inf"), 0.0), 1 - AXIS)
    return tl.max(products * tl.expand_dims(scales, 1 - AXIS) + absent, AXIS)


@triton.jit
def _cosines(best: tl.tensor, scales: tl.tensor) -> tl.tensor:
    """A maximum would lose a NaN, so a vector's own is put back here."""
    return tl.where((scales < 0) | (best == float("-inf")), float("-inf"), best * scales) + (scales - scales)


@kernel(aligned=("preds_vectors", "refs_vectors"))
def _cosine_kernel(
    preds: _Texts,
    refs: _Texts,
    pred_scales_ptr: tl.tensor,
    ref_scales_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    references: tl.int32,
    group: tl.int32,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    UPCAST: tl.constexpr,
) -> None:
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(preds.width, ROWS)
    pair = program // tiles
    pred = pair // references
    ref = pred // group * references + pair % references
    pred_start, pred_length = text_span(preds, pred)
    ref_start, ref_length = text_span(refs, ref)
    row = (program % tiles).to(tl.int32) * ROWS + tl.arange(0, ROWS)
    a_scales = _known_scales(preds, pred_scales_ptr, pred, pred_start, row, pred_length)
    row_live = (a_scales < 0) == 0
    any_row = tl.max(row_live.to(tl.int32), 0)
    depth = tl.arange(0, DEPTH)[None, :]
    pred_ptr, ref_ptr = preds.vectors + pred_start * DIM, refs.vectors + ref_start * DIM

    row_best = tl.full([ROWS], float("-inf"), tl.float32)
    base = 0
    while base < refs.width:
        column = base + tl.arange(0, COLUMNS)
        b_scales = _known_scales(refs, ref_scales_ptr, ref, ref_start, column, ref_length)
        column_live = (b_scales < 0) == 0
        column_best = tl.full([COLUMNS], float("-inf"), tl.float32)
        if any_row * tl.max(column_live.to(tl.int32), 0) > 0:
            products = tl.zeros([ROWS, COLUMNS], tl.float32)
            a_squares, b_squares = tl.zeros([ROWS, DEPTH], tl.float32), tl.zeros([COLUMNS, DEPTH], tl.float32)
            a_ptr = pred_ptr + row.to(tl.int64)[:, None] * DIM + depth
            b_ptr = ref_ptr + column.to(tl.int64)[:, None] * DIM + depth
            for k in range(0, DIM, DEPTH):
                a_live, b_live = row_live[:, None], column_live[:, None]
                if DIM % DEPTH != 0:
                    a_live, b_live = a_live & (depth + k < DIM), b_live & (depth + k < DIM)
                a, b = tl.load(a_ptr + k, mask=a_live, other=0.0), tl.load(b_ptr + k, mask=b_live, other=0.0)
                a_wide, b_wide = a.to(tl.float32), b.to(tl.float32)
                if UPCAST:
                    a, b = a_wide, b_wide
                products = tl.dot(a, tl.trans(b), products, input_precision=PRECISION)
                if pred_scales_ptr is None:
                    a_squares += a_wide * a_wide
                    b_squares += b_wide * b_wide
            if pred_scales_ptr is None:
                a_scales, b_scales = _scales(a_squares, row_live), _scales(b_squares, column_live)
            row_best = tl.maximum(row_best, _best(products, b_scales, 1))
            column_best = _best(products, a_scales, 0)
        tl.store(columns_ptr + program * refs.width + column, _cosines(column_best, b_scales), mask=column < refs.width)
        base += COLUMNS
    tl.store(rows_ptr + pair * preds.width + row, _cosines(row_best, a_scales), mask=row < preds.width)


@kernel
def _column_maxima_kernel(
    columns_ptr: tl.tensor, out_ptr: tl.tensor, size: tl.int64, tiles: tl.int32, width: tl.int32
) -> None:
    """From `[pairs, tiles, width]` to the `size` values of `[pairs, width]`."""
    at = tl.program_id(0).to(tl.int64) * _MAXIMA + tl.arange(0, _MAXIMA)
    columns_ptr += at // width * tiles * width + at % width
    best = tl.full([_MAXIMA], float("-inf"), tl.float32)
    while tiles > 0:
        value = tl.load(columns_ptr, mask=at < size, other=0.0)
        best = tl.where((value > best) | (value != value), value, best)
        columns_ptr += width
        tiles -= 1
    tl.store(out_ptr + at, best, mask=at < size)


def _scales_of(preds: Any, refs: Any) -> list[Tensor]:
    out = [new_buffer(side.vectors, math.prod(side.shape), side.width, dtype=torch.float32) for side in (preds, refs)]
    pred_programs, ref_programs = (scales.shape[0] * ceil_div(scales.shape[1], _SCALE_ROWS.value) for scales in out)
    launch = _scales_kernel[(pred_programs + ref_programs,)]
    launch(preds, refs, *out, pred_programs, DIM=preds.vectors.shape[1], **launch_options(4, 128))
    return out


def best_cosines(preds: Any, refs: Any, *, long: bool) -> tuple[Tensor, Tensor]:
    """As `ops/cosine/best.py` defines it."""
    vectors, (batch,), (groups, references) = preds.vectors, preds.shape, refs.shape
    scales, tiling = (_scales_of(preds, refs), _LONG) if long else ([None, None], _SHORT)
    tiles = ceil_div(preds.width, tiling.side)
    rows, out = (new_buffer(vectors, batch, references, side.width, dtype=torch.float32) for side in (preds, refs))
    columns = out if tiles == 1 else new_buffer(vectors, batch, references, tiles, refs.width, dtype=torch.float32)
    # Plain TF32 would keep only three digits. Three of its products keep them all, and stay on the tensor cores.
    precision = "tf32x3" if vectors.dtype == torch.float32 and is_nvidia() else "ieee"
    _cosine_kernel[(batch * references * tiles,)](
        *(preds, refs, *scales, rows, columns, references, batch // groups),
        DIM=vectors.shape[1],
        ROWS=tiling.side,
        COLUMNS=tiling.side,
        DEPTH=tiling.depth // vectors.element_size(),
        PRECISION=precision,
        UPCAST=interpreted(),  # The interpreter gets bfloat16 products wrong.
        **launch_options(tiling.warps, 255),
        **({"num_stages": 3} if is_nvidia() else {}),
    )
    if tiles > 1:
        launch = _column_maxima_kernel[(ceil_div(out.numel(), _MAXIMA.value),)]
        launch(columns, out, out.numel(), tiles, refs.width, **launch_options(4))
    return rows, out
