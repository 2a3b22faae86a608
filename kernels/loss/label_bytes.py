"""How many bytes of text each label stands for."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.loss.labels import Strided, load_at, strided
from tgmetrics_gpu.kernels.runtime.launch import ceil_div, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_IGNORED, _SPECIAL_SIZE = tl.constexpr(constants.IGNORED_LABEL), tl.constexpr(constants.SPECIAL_SIZE)
_OUTSIDE, _BLOCK = tl.constexpr(constants.OUTSIDE_LABEL), tl.constexpr(256)


class _TokenSizes(NamedTuple):
    """`ops.loss.label_bytes.TokenSizes`."""

    sizes: Pointer
    vocabulary: tl.int32
    adds_bos: tl.int32


@triton.jit
def _text_starts_after(
    labels: Strided, mask: Strided, table: _TokenSizes, row: tl.tensor, column: tl.tensor, live: tl.tensor
) -> tl.tuple:
    """Whether a text starts after this column, and whether the column has a negative label."""
    inside = live & (column >= 0)
    label = load_at(labels, row, column, inside).to(tl.int64)
    listed = inside & (label >= 0) & (label < table.vocabulary)
    separates = (column < 0) | (tl.load(table.sizes + label, mask=listed, other=0) == _SPECIAL_SIZE)
    if mask.first is not None:
        separates = separates | (load_at(mask, row, column, inside) == 0)
    return separates, label < 0


@kernel
def _measure_kernel(
    out_ptr: tl.tensor,
    sizes_ptr: tl.tensor,
    selected_ptr: tl.tensor,
    labels: Strided,
    mask: Strided,
    table: _TokenSizes,
    tokens: tl.int64,
    length: tl.int64,
    shift: tl.int32,
) -> None:
    token = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    row, before = token // length, token % length + shift - 1
    label = tl.load(selected_ptr + token, mask=token < tokens, other=_IGNORED)
    counted = (label != _IGNORED) & (label < table.vocabulary)
    starts, may_follow_bos = _text_starts_after(labels, mask, table, row, before, counted)
    if table.adds_bos != 0:
        starts_earlier, _is_negative = _text_starts_after(labels, mask, table, row, before - 1, counted)
        starts = starts | (may_follow_bos & starts_earlier)
    size = tl.load(table.sizes + tl.where(starts, table.vocabulary, 0) + label, mask=counted, other=0)
    label = tl.where((label >= table.vocabulary) & (label < _OUTSIDE), _OUTSIDE, label)
    tl.store(out_ptr + token, tl.where(size < 0, _IGNORED, label), mask=token < tokens)
    tl.store(sizes_ptr + token, tl.where(size == _SPECIAL_SIZE, 0, size), mask=token < tokens)


def measure(selected: Tensor, labels: Tensor, mask: Tensor | None, shift: bool, table: Any) -> tuple[Tensor, Tensor]:
    """As `ops/loss/label_bytes.py` defines it. `labels` and `mask` may have any strides."""
    out, sizes = new_buffer(selected, *selected.shape), new_buffer(selected, *selected.shape, dtype=torch.int32)
    inputs = selected, strided(labels), strided(mask), _TokenSizes(table.sizes, table.sizes.shape[1], table.adds_bos)
    launch = _measure_kernel[(ceil_div(out.numel(), _BLOCK.value),)]
    launch(out, sizes, *inputs, out.numel(), out.shape[1], shift, **launch_options(4, 128))
    return out, sizes
