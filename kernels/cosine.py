"""Greedy cosine matching: a tiled product on tensor cores, fused with both maxima.

One program serves one pair and one tile of the prediction's tokens, and sweeps the reference. It keeps
its rows' maxima in registers, and writes its own column maxima, so that no atomics are needed.

A vector's *scale* is 1 over its norm: 0 for a zero vector, NaN for one that is not finite, and -1 where
there is no token. Short texts are read once, so their scales are found during the product. Long ones are
read once for each tile of the other text, so theirs are found beforehand, and the tensor cores get large
tiles that never pass through registers.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.common import ceil_div, interpreted, is_nvidia, kernel, launch_options

Embeddings = tuple[Tensor, Tensor | None, Tensor, Tensor, int]  # vectors, mask, starts, lengths, width

# Rows and columns of a tile, bytes of each vector per step, warps, pipeline stages, registers.
_SHORT = (64, 64, 64, 4, 3, 255)  # Twice as deep, the sums of squares spill.
_LONG = (128, 128, 128, 8, 3, 255)
_SCALE_ROWS, _SCALE_DEPTH = 8, 512


@triton.jit
def _live(mask_ptr: tl.tensor, start: tl.tensor, at: tl.tensor, length: tl.tensor) -> tl.tensor:
    live = at < length
    if mask_ptr is not None:
        live = live & (tl.load(mask_ptr + start + at, mask=live, other=0) != 0)
    return live


@triton.jit
def _scales(squares: tl.tensor, live: tl.tensor) -> tl.tensor:
    total = tl.sum(squares, 1)
    return tl.where(live, tl.where(total > 0, 1 / tl.sqrt_rn(tl.maximum(total, 1e-37)), 0.0) + (total - total), -1.0)


@kernel(aligned=("vectors_ptr",))
def _scales_kernel(
    vectors_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    width: tl.int32,
    out_ptr: tl.tensor,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    program, parts = tl.program_id(0).to(tl.int64), tl.cdiv(width, ROWS)
    text, at = program // parts, (program % parts).to(tl.int32) * ROWS + tl.arange(0, ROWS)
    start, depth = tl.load(starts_ptr + text), tl.arange(0, DEPTH)[None, :]
    live = _live(mask_ptr, start, at, tl.load(lengths_ptr + text))
    squares = tl.zeros([ROWS, DEPTH], tl.float32)
    for k in range(0, DIM, DEPTH):
        offset = (start + at)[:, None] * DIM + k + depth
        values = tl.load(vectors_ptr + offset, mask=live[:, None] & (k + depth < DIM), other=0.0).to(tl.float32)
        squares += values * values
    tl.store(out_ptr + text * width + at, _scales(squares, live), mask=at < width)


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
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    UPCAST: tl.constexpr,
) -> None:
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(pred_width, ROWS)
    pair = program // tiles
    pred_start, ref_start = tl.load(pred_starts_ptr + pair // references), tl.load(ref_starts_ptr + pair)
    row = (program % tiles).to(tl.int32) * ROWS + tl.arange(0, ROWS)
    if pred_scales_ptr is None:
        length_ptr = pred_lengths_ptr + pair // references
        a_scales = tl.where(_live(pred_mask_ptr, pred_start, row, tl.load(length_ptr)), 0.0, -1.0)
    else:
        a_scales = tl.load(pred_scales_ptr + pair // references * pred_width + row, mask=row < pred_width, other=-1.0)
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
            b_scales = tl.where(_live(ref_mask_ptr, ref_start, column, tl.load(ref_lengths_ptr + pair)), 0.0, -1.0)
        else:
            b_scales = tl.load(ref_scales_ptr + pair * ref_width + column, mask=column < ref_width, other=-1.0)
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


def _scales_of(texts: Embeddings) -> Tensor:
    vectors, count, width = texts[0], texts[3].numel(), texts[4]
    out = vectors.new_empty(count, width, dtype=torch.float32)
    _scales_kernel[(count * ceil_div(width, _SCALE_ROWS),)](
        *texts, out, DIM=vectors.shape[1], ROWS=_SCALE_ROWS, DEPTH=_SCALE_DEPTH, **launch_options(4, 128)
    )
    return out


def best_cosines(preds: Embeddings, refs: Embeddings, *, long: bool) -> tuple[Tensor, Tensor]:
    """Each token's best cosine with the other text: float32 `[B, R, L]` and `[B, R, L']`, -inf where there is none."""
    vectors, shape = preds[0], refs[3].shape
    scales = (_scales_of(preds), _scales_of(refs)) if long else (None, None)
    height, breadth, depth, warps, stages, registers = _LONG if long else _SHORT
    tiles = ceil_div(preds[4], height)
    rows = torch.empty(*shape, preds[4], dtype=torch.float32, device=vectors.device)
    columns = rows.new_empty(*shape, tiles, refs[4])
    # Plain TF32 would keep only three digits. Three of its products keep them all, and stay on the tensor cores.
    precision = "tf32x3" if vectors.dtype == torch.float32 and is_nvidia() else "ieee"
    _cosine_kernel[(shape.numel() * tiles,)](
        *(*preds, *refs, *scales, rows, columns, shape[1]),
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
