"""Bits per byte: how many bytes of text each label stands for, and the formula."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.runtime.launch import ceil_div, kernel, launch_options

_IGNORED, _SPECIAL_SIZE = tl.constexpr(constants.IGNORED_LABEL), tl.constexpr(constants.SPECIAL_SIZE)
_BLOCK = 256
_OUTSIDE = tl.constexpr(constants.OUTSIDE_LABEL)


@triton.jit
def _look_back(
    labels: tl.tuple, mask_ptr: tl.tensor, mask_strides: tl.tuple, table: tl.tuple, place: tl.tuple
) -> tl.tuple:
    """Whether a text starts after this place, and whether the place has a negative label."""
    labels_ptr, labels_stride_0, labels_stride_1 = labels
    table_ptr, vocabulary = table
    row, column, live = place
    inside = live & (column >= 0)
    label = tl.load(labels_ptr + row * labels_stride_0 + column * labels_stride_1, mask=inside, other=0).to(tl.int64)
    listed = inside & (label >= 0) & (label < vocabulary)
    separates = (column < 0) | (tl.load(table_ptr + label, mask=listed, other=0) == _SPECIAL_SIZE)
    if mask_ptr is not None:
        at = row * mask_strides[0] + column * mask_strides[1]
        separates = separates | (tl.load(mask_ptr + at, mask=inside, other=0) == 0)
    return separates, label < 0


@kernel
def _measure_kernel(
    out_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    selected_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    table_ptr: tl.tensor,
    labels_stride_0: tl.int64,
    labels_stride_1: tl.int64,
    mask_stride_0: tl.int64,
    mask_stride_1: tl.int64,
    tokens: tl.int64,
    length: tl.int64,
    vocabulary: tl.int32,
    shift: tl.int32,
    adds_bos: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row, before = token // length, token % length + shift - 1
    label = tl.load(selected_ptr + token, mask=token < tokens, other=_IGNORED)
    counted = (label != _IGNORED) & (label < vocabulary)
    labels, table = (labels_ptr, labels_stride_0, labels_stride_1), (table_ptr, vocabulary)
    mask_strides = (mask_stride_0, mask_stride_1)
    starts, is_ignored = _look_back(labels, mask_ptr, mask_strides, table, (row, before, counted))
    if adds_bos != 0:
        starts = starts | (
            is_ignored & _look_back(labels, mask_ptr, mask_strides, table, (row, before - 1, counted))[0]
        )
    size = tl.load(table_ptr + tl.where(starts, vocabulary, 0) + label, mask=counted, other=0)
    label = tl.where((label >= vocabulary) & (label < _OUTSIDE), _OUTSIDE, label)
    tl.store(out_ptr + token, tl.where(size < 0, _IGNORED, label), mask=token < tokens)
    tl.store(sizes_ptr + token, tl.where(size == _SPECIAL_SIZE, 0, size), mask=token < tokens)


def measure(selected: Tensor, labels: Tensor, mask: Tensor | None, shift: bool, table: tuple) -> tuple[Tensor, Tensor]:
    """As `ops/loss/label_bytes.py` defines it. `labels` and `mask` may have any strides."""
    out, sizes = selected.new_empty(selected.shape), selected.new_empty(selected.shape, dtype=torch.int32)
    token_sizes, adds_bos = table
    _measure_kernel[(ceil_div(out.numel(), _BLOCK),)](
        *(out, sizes, selected, labels, mask, token_sizes),
        *(*labels.stride(), *((0, 0) if mask is None else mask.stride())),
        *(out.numel(), out.shape[1], token_sizes.shape[1], int(shift), int(adds_bos)),
        BLOCK=_BLOCK,
        **launch_options(4, 128),
    )
    return out, sizes
