"""Greedy cosine matching: a tiled product on tensor cores, fused with both maxima.

One program serves one pair and one tile of the prediction's tokens, and sweeps the reference. It keeps
its rows' maxima in registers, and writes its own column maxima, so that no atomics are needed.

A vector's *scale* is 1 over its norm: 0 for a zero vector, NaN for one that is not finite, and -1 where
there is no token. Short texts are read once, so their scales are found during the product. Long ones are
read once for each tile of the other text, so theirs are found beforehand, and the tensor cores get large
tiles that never pass through registers.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.runtime.launch import ceil_div, interpreted, is_nvidia, kernel, launch_options

# As in `ops/cosine/best.py`: vectors, shape, width, mask, weights, starts, lengths.
Embeddings = tuple[Tensor, tuple[int, ...], int, Tensor | None, Tensor | None, Tensor | None, Tensor | None]

# Rows and columns of a tile, bytes of each vector per step, warps, pipeline stages, registers.
_SHORT = (64, 64, 64, 4, 3, 255)  # Twice as deep, the sums of squares spill.
_LONG = (128, 128, 128, 8, 3, 255)
_SCALE_ROWS, _SCALE_DEPTH = tl.constexpr(8), tl.constexpr(512)


@triton.jit
def text_span(starts_ptr: tl.tensor, lengths_ptr: tl.tensor, width: tl.tensor, text: tl.tensor) -> tl.tuple:
    """The index of a text's first vector, and how many it has."""
    if starts_ptr is None:
        start, length = text * width, width
    else:
        start, length = tl.load(starts_ptr + text), tl.load(lengths_ptr + text).to(tl.int32)
    return start, length


@triton.jit
def is_token(mask_ptr: tl.tensor, start: tl.tensor, at: tl.tensor, length: tl.tensor) -> tl.tensor:
    live = at < length
    if mask_ptr is not None:
        live = live & (tl.load(mask_ptr + start + at, mask=live, other=0) != 0)
    return live


@triton.jit
def _scales(squares: tl.tensor, live: tl.tensor) -> tl.tensor:
    total = tl.sum(squares, 1)
    return tl.where(live, tl.where(total > 0, 1 / tl.sqrt_rn(tl.maximum(total, 1e-37)), 0.0) + (total - total), -1.0)


@triton.jit
def _store_scales(
    vectors_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    width: tl.tensor,
    out_ptr: tl.tensor,
    program: tl.tensor,
    DIM: tl.constexpr,
) -> None:
    parts, depth = tl.cdiv(width, _SCALE_ROWS), tl.arange(0, _SCALE_DEPTH)[None, :]
    text, at = program // parts, (program % parts).to(tl.int32) * _SCALE_ROWS + tl.arange(0, _SCALE_ROWS)
    start, length = text_span(starts_ptr, lengths_ptr, width, text)
    live = is_token(mask_ptr, start, at, length)
    squares = tl.zeros([_SCALE_ROWS, _SCALE_DEPTH], tl.float32)
    for k in range(0, DIM, _SCALE_DEPTH):
        offset = (start + at)[:, None] * DIM + k + depth
        values = tl.load(vectors_ptr + offset, mask=live[:, None] & (k + depth < DIM), other=0.0).to(tl.float32)
        squares += values * values
    tl.store(out_ptr + text * width + at, _scales(squares, live), mask=at < width)


@kernel(aligned=("pred_ptr", "ref_ptr"))
def _scales_kernel(
    pred_ptr: tl.tensor,
    pred_mask_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_ptr: tl.tensor,
    ref_mask_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    ref_width: tl.int32,
    pred_scales_ptr: tl.tensor,
    ref_scales_ptr: tl.tensor,
    pred_programs: tl.int32,
    DIM: tl.constexpr,
) -> None:
    """The first programs serve the predictions, and the rest the references."""
    program = tl.program_id(0).to(tl.int64)
    if program < pred_programs:
        _store_scales(
            pred_ptr, pred_mask_ptr, pred_starts_ptr, pred_lengths_ptr, pred_width, pred_scales_ptr, program, DIM
        )
    else:
        program -= pred_programs
        _store_scales(ref_ptr, ref_mask_ptr, ref_starts_ptr, ref_lengths_ptr, ref_width, ref_scales_ptr, program, DIM)


@triton.jit
def _best(products: tl.tensor, scales: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """The largest scaled product along the axis that `scales` belong to, among its tokens."""
    absent = tl.expand_dims(tl.where(scales < 0, float("-inf"), 0.0), 1 - AXIS)
    return tl.max(products * tl.expand_dims(scales, 1 - AXIS) + absent, AXIS)


@triton.jit
def _cosines(best: tl.tensor, scales: tl.tensor) -> tl.tensor:
    """A maximum would lose a NaN, so a vector's own is put back here."""
    return tl.where((scales < 0) | (best == float("-inf")), float("-inf"), best * scales) + (scales - scales)


@kernel(aligned=("pred_ptr", "ref_ptr"))
def _cosine_kernel(
    pred_ptr: tl.tensor,
    pred_mask_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_ptr: tl.tensor,
    ref_mask_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    ref_width: tl.int32,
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
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(pred_width, ROWS)
    pair = program // tiles
    pred = pair // references
    ref = pred // group * references + pair % references
    pred_start, pred_length = text_span(pred_starts_ptr, pred_lengths_ptr, pred_width, pred)
    ref_start, ref_length = text_span(ref_starts_ptr, ref_lengths_ptr, ref_width, ref)
    row = (program % tiles).to(tl.int32) * ROWS + tl.arange(0, ROWS)
    if pred_scales_ptr is None:
        a_scales = tl.where(is_token(pred_mask_ptr, pred_start, row, pred_length), 0.0, -1.0)
    else:
        a_scales = tl.load(pred_scales_ptr + pred * pred_width + row, mask=row < pred_width, other=-1.0)
    row_live = (a_scales < 0) == 0
    any_row = tl.max(row_live.to(tl.int32), 0)
    depth = tl.arange(0, DEPTH)[None, :]
    pred_ptr += pred_start * DIM
    ref_ptr += ref_start * DIM

    row_best = tl.full([ROWS], float("-inf"), tl.float32)
    base = 0
    while base < ref_width:
        column = base + tl.arange(0, COLUMNS)
        if ref_scales_ptr is None:
            b_scales = tl.where(is_token(ref_mask_ptr, ref_start, column, ref_length), 0.0, -1.0)
        else:
            b_scales = tl.load(ref_scales_ptr + ref * ref_width + column, mask=column < ref_width, other=-1.0)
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
        tl.store(columns_ptr + program * ref_width + column, _cosines(column_best, b_scales), mask=column < ref_width)
        base += COLUMNS
    tl.store(rows_ptr + pair * pred_width + row, _cosines(row_best, a_scales), mask=row < pred_width)


def _arguments(texts: Embeddings) -> tuple:
    vectors, _shape, width, mask, _weights, starts, lengths = texts
    return vectors, mask, starts, lengths, width


def _scales_of(preds: Embeddings, refs: Embeddings) -> list[Tensor]:
    sizes = [(math.prod(side[1]), side[2]) for side in (preds, refs)]
    out = [preds[0].new_empty(size, dtype=torch.float32) for size in sizes]
    programs = [texts * ceil_div(width, _SCALE_ROWS.value) for texts, width in sizes]
    _scales_kernel[(sum(programs),)](
        *_arguments(preds), *_arguments(refs), *out, programs[0], DIM=preds[0].shape[1], **launch_options(4, 128)
    )
    return out


def best_cosines(preds: Embeddings, refs: Embeddings, *, long: bool) -> tuple[Tensor, Tensor]:
    """Each token's best cosine with the other text: float32 `[B, R, L]` and `[B, R, L']`, -inf where there is none."""
    (vectors, (batch,), pred_width), (_, (groups, references), ref_width) = preds[:3], refs[:3]
    scales = _scales_of(preds, refs) if long else [None, None]
    height, breadth, depth, warps, stages, registers = _LONG if long else _SHORT
    tiles = ceil_div(pred_width, height)
    rows = vectors.new_empty(batch, references, pred_width, dtype=torch.float32)
    columns = rows.new_empty(batch, references, tiles, ref_width)
    # Plain TF32 would keep only three digits. Three of its products keep them all, and stay on the tensor cores.
    precision = "tf32x3" if vectors.dtype == torch.float32 and is_nvidia() else "ieee"
    _cosine_kernel[(batch * references * tiles,)](
        *(*_arguments(preds), *_arguments(refs), *scales, rows, columns, references, batch // groups),
        DIM=vectors.shape[1],
        ROWS=height,
        COLUMNS=breadth,
        DEPTH=depth // vectors.element_size(),
        PRECISION=precision,
        UPCAST=interpreted(),  # The interpreter gets bfloat16 products wrong.
        **launch_options(warps, registers),
        **({"num_stages": stages} if is_nvidia() else {}),
    )
    return rows, columns.squeeze(2) if tiles == 1 else columns.amax(2)
