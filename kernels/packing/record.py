"""Keeping a batch's rows for later: one launch writes the record that `ops/packing/record.py` describes."""

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hashing import mix
from tgmetrics_gpu.kernels.runtime.launch import Rows, ceil_div, kernel, launch_options

_HEADER, _LABELS = tl.constexpr(constants.RECORD_HEADER), tl.constexpr(constants.RECORD_LABELS)
_HAS_ID, _LEADS_GROUP = tl.constexpr(constants.HAS_ID), tl.constexpr(constants.LEADS_GROUP)
_HASH_SHIFT = tl.constexpr(constants.REFERENCE_HASH_SHIFT)
_BLOCK = tl.constexpr(256)


@triton.jit
def _copy(out_ptr: tl.tensor, source_ptr: tl.tensor, at: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Copy this program's part of an array, and return the place after that array."""
    tl.store(out_ptr + at, tl.load(source_ptr + at, mask=at < size, other=0), mask=at < size)
    return out_ptr + size


@triton.jit
def _write_labels(
    out_ptr: tl.tensor, flags_ptr: tl.tensor, row: tl.tensor, live: tl.tensor, ids: tl.tuple, group: tl.tensor
) -> None:
    ids_ptr, ids_stride, rows_per_id = ids
    flags, index = tl.load(flags_ptr + row, mask=live, other=0), row % group
    leads = flags != 0
    earlier = 0
    while earlier < group - 1:
        leads = leads & (tl.load(flags_ptr + row - index + earlier, mask=leads & (earlier < index), other=0) == 0)
        earlier += 1
    has_id = tl.where(flags != 0, rows_per_id, 0) > 0
    sample_id = tl.zeros(row.shape, tl.int64)
    if rows_per_id > 0:
        sample_id = tl.load(ids_ptr + row // rows_per_id * ids_stride, mask=live, other=0)
    tl.store(out_ptr, sample_id, mask=live)
    tl.store(out_ptr + 1, tl.where(rows_per_id > 1, index, 0), mask=live)
    tl.store(out_ptr + 2, flags | has_id.to(tl.int64) << _HAS_ID | leads.to(tl.int64) << _LEADS_GROUP, mask=live)


@kernel
def _record_kernel(
    out_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int64,
    stride_0: tl.int64,
    stride_1: tl.int64,
    ids_ptr: tl.tensor,
    ids_stride: tl.int64,
    rows_per_id: tl.int32,
    group: tl.int32,
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    references: tl.int64,
    pred_tokens: tl.int64,
    ref_tokens: tl.int64,
) -> None:
    """Each program writes one block of each part of the record. Without text, `references` is 0."""
    first = tl.program_id(0).to(tl.int64) * _BLOCK
    at, columns = first + tl.arange(0, _BLOCK), size + _LABELS
    if first == 0:
        header = (rows, columns, references, pred_tokens, ref_tokens)
        for place in tl.static_range(_HEADER):
            tl.store(out_ptr + place, header[place])
    out_ptr += _HEADER
    if first < rows:
        _write_labels(out_ptr + at * columns, flags_ptr, at, at < rows, (ids_ptr, ids_stride, rows_per_id), group)
    if first < rows * size:
        row, column = at // size, at % size
        values = tl.load(statistics_ptr + row * stride_0 + column * stride_1, mask=row < rows, other=0)
        tl.store(out_ptr + row * columns + _LABELS + column, values, mask=row < rows)
    if references > 0:
        next_ptr = _copy(out_ptr + rows * columns, pred_starts_ptr, at, rows)
        next_ptr = _copy(next_ptr, pred_lengths_ptr, at, rows)
        next_ptr = _copy(next_ptr, pred_ptr, at, pred_tokens)
        next_ptr = _copy(next_ptr, ref_starts_ptr, at, rows * references)
        next_ptr = _copy(next_ptr, ref_lengths_ptr, at, rows * references)
        _copy(next_ptr, ref_ptr, at, ref_tokens)


def write(flags: Tensor, statistics: Tensor, ids: Tensor | None, group: int, text: tuple[Rows, Rows] | None) -> Tensor:
    """`flags` stands in for each tensor that is absent, so that one binary serves all."""
    rows, size = statistics.shape
    parts, sizes = [flags] * 6, (0, 0, 0)
    if text is not None:
        preds, refs = text
        parts, sizes = [*preds[:3], *refs[:3]], (refs[2].shape[1], preds[0].shape[0], refs[0].shape[0])
    lengths = [rows, rows * size, *([] if text is None else [part.numel() for part in parts])]
    out = flags.new_empty(constants.RECORD_HEADER + rows * (constants.RECORD_LABELS - 1) + sum(lengths))
    id_arguments = (flags, 0, 0) if ids is None else (ids, ids.stride(0), rows // ids.shape[0])
    _record_kernel[(ceil_div(max(lengths), _BLOCK.value),)](
        *(out, flags, statistics, rows, size, *statistics.stride(), *id_arguments, group, *parts, *sizes),
        **launch_options(4, 128),
    )
    return out


@kernel
def _compact_kernel(
    tokens_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    out_ptr: tl.tensor,
    out_starts_ptr: tl.tensor,
) -> None:
    text = tl.program_id(0).to(tl.int64)
    length = tl.load(lengths_ptr + text)
    start = tl.load(ends_ptr + text) - length
    tl.store(out_starts_ptr + text, start)
    tokens_ptr += tl.load(starts_ptr + text)
    base = 0
    while base < length:
        _copy(out_ptr + start, tokens_ptr, base + tl.arange(0, _BLOCK), length)
        base += _BLOCK


def compact(rows: Rows, ends: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """The `total` tokens of the rows end to end, and their new starts. `ends` are the running sums of the lengths."""
    tokens, starts = ends.new_empty(total), ends.new_empty(rows[1].shape)
    _compact_kernel[(ends.shape[0],)](*rows[:3], ends, tokens, starts, **launch_options(2))
    return tokens, starts


@kernel
def _mark_kernel(
    tokens_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    references: tl.int32,
    flags_ptr: tl.tensor,
    out_ptr: tl.tensor,
) -> None:
    row, total = tl.program_id(0).to(tl.int64), tl.full([], 0, tl.uint64)
    text = row * references
    while text < (row + 1) * references:
        text_ptr, length = tokens_ptr + tl.load(starts_ptr + text), tl.load(lengths_ptr + text)
        terms = tl.zeros([_BLOCK], tl.uint64)
        base = 0
        while base < length:
            at = base + tl.arange(0, _BLOCK)
            tokens = tl.load(text_ptr + at, mask=at < length, other=0).to(tl.uint64, bitcast=True)
            terms += tl.where(at < length, mix(tokens + mix((at + 1).to(tl.uint64))), 0)
            base += _BLOCK
        total += mix(tl.sum(terms, 0))
        text += 1
    mark = ((total | 1) << (_HASH_SHIFT + 1) >> 1).to(tl.int64)
    flags = tl.load(flags_ptr + row)
    tl.store(out_ptr + row, tl.where(flags != 0, flags | mark, 0))


def mark(refs: Rows, flags: Tensor) -> Tensor:
    """`mark_references`, as `ops/packing/record.py` defines it."""
    out = flags.new_empty(flags.shape)
    _mark_kernel[(len(flags),)](*refs[:3], refs[2].shape[1], flags, out, **launch_options(2))
    return out
