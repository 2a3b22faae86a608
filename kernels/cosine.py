"""Greedy cosine matching: a tiled product on tensor cores, fused with the norms and both maxima.

One program serves one pair and one tile of the prediction's tokens, and sweeps the reference. It keeps
its rows' maxima in registers, and writes its own column maxima, so that no atomics are needed.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.common import ceil_div, interpreted, is_nvidia, kernel, launch_options

Embeddings = tuple[Tensor, Tensor | None, Tensor, Tensor, int]  # vectors, mask, starts, lengths, width

_TILE = 64


@triton.jit
def _live(mask_ptr: tl.tensor, start: tl.tensor, at: tl.tensor, length: tl.tensor) -> tl.tensor:
    live = at < length
    if mask_ptr is not None:
        live = live & (tl.load(mask_ptr + start + at, mask=live, other=0) != 0)
    return live


@triton.jit
def _inverse_norms(squares: tl.tensor) -> tl.tuple:
    """Also a NaN for each vector that is not finite, and else 0: a maximum would lose the NaN."""
    total = tl.sum(squares, 1)
    return tl.where(total > 0, 1 / tl.sqrt_rn(tl.maximum(total, 1e-37)), 0.0), total - total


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
    rows_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    slots: tl.int32,
    DIM: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    UPCAST: tl.constexpr,
) -> None:
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(pred_width, TILE)
    pair = program // tiles
    pred_start, ref_start = tl.load(pred_starts_ptr + pair // slots), tl.load(ref_starts_ptr + pair)
    pred_length, ref_length = tl.load(pred_lengths_ptr + pair // slots), tl.load(ref_lengths_ptr + pair)
    row = (program % tiles).to(tl.int32) * TILE + tl.arange(0, TILE)
    row_live = _live(pred_mask_ptr, pred_start, row, pred_length)
    any_row = tl.max(row_live.to(tl.int32), 0)
    depth = tl.arange(0, DEPTH)[None, :]

    row_best = tl.full([TILE], float("-inf"), tl.float32)
    row_fault = tl.zeros([TILE], tl.float32)
    base = 0
    while base < ref_width:
        column = base + tl.arange(0, TILE)
        column_live = _live(ref_mask_ptr, ref_start, column, ref_length)
        column_best = tl.full([TILE], float("-inf"), tl.float32)
        if any_row * tl.max(column_live.to(tl.int32), 0) > 0:
            products = tl.zeros([TILE, TILE], tl.float32)
            a_squares, b_squares = tl.zeros([TILE, DEPTH], tl.float32), tl.zeros([TILE, DEPTH], tl.float32)
            a_ptr = pred_ptr + (pred_start + row)[:, None] * DIM + depth
            b_ptr = ref_ptr + (ref_start + column)[:, None] * DIM + depth
            for k in range(0, DIM, DEPTH):
                a = tl.load(a_ptr + k, mask=row_live[:, None] & (depth + k < DIM), other=0.0)
                b = tl.load(b_ptr + k, mask=column_live[:, None] & (depth + k < DIM), other=0.0)
                a_wide, b_wide = a.to(tl.float32), b.to(tl.float32)
                if UPCAST:
                    a, b = a_wide, b_wide
                products = tl.dot(a, tl.trans(b), products, input_precision=PRECISION)
                a_squares += a_wide * a_wide
                b_squares += b_wide * b_wide
            a_scale, row_fault = _inverse_norms(a_squares)
            b_scale, column_fault = _inverse_norms(b_squares)
            cosines = products * a_scale[:, None] * b_scale[None, :]
            cosines = tl.where(row_live[:, None] & column_live[None, :], cosines, float("-inf"))
            row_best = tl.maximum(row_best, tl.max(cosines, 1))
            column_best = tl.max(cosines, 0) + column_fault
        tl.store(columns_ptr + program * ref_width + column, column_best, mask=column < ref_width)
        base += TILE
    tl.store(rows_ptr + pair * pred_width + row, row_best + row_fault, mask=row < pred_width)


def best_cosines(preds: Embeddings, refs: Embeddings) -> tuple[Tensor, Tensor]:
    """Each token's best cosine with the other text: float32 `[B, R, L]` and `[B, R, L']`, -inf where there is none."""
    vectors, shape, tiles = preds[0], refs[3].shape, ceil_div(preds[4], _TILE)
    rows = torch.empty(*shape, preds[4], dtype=torch.float32, device=vectors.device)
    columns = rows.new_empty(*shape, tiles, refs[4])
    # Plain TF32 would keep only three digits. Three of its products keep them all, and stay on the tensor cores.
    precision = "tf32x3" if vectors.dtype == torch.float32 and is_nvidia() else "ieee"
    _cosine_kernel[(shape.numel() * tiles,)](
        *(*preds, *refs, rows, columns, shape[1]),
        DIM=vectors.shape[1],
        TILE=_TILE,
        DEPTH=64 // vectors.element_size(),  # Twice as deep, the sums of squares spill.
        PRECISION=precision,
        UPCAST=interpreted(),  # The interpreter gets bfloat16 products wrong.
        **launch_options(4, 255),
    )
    return rows, columns.squeeze(2) if tiles == 1 else columns.amax(2)
