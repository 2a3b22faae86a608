"""Keeping a batch's rows for later: one launch writes the record that `ops/packing/record.py` describes."""

import functools
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu._recording import greater
from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.kernels.ngrams.hashing import mix
from tgmetrics_gpu.kernels.runtime.launch import Rows, ceil_div, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_HEADER, _LABELS = tl.constexpr(c.RECORD_HEADER), tl.constexpr(c.RECORD_LABELS)
_HAS_ID, _LEADS_GROUP = tl.constexpr(c.HAS_ID), tl.constexpr(c.LEADS_GROUP)
_HASH_SHIFT = tl.constexpr(c.REFERENCE_HASH_SHIFT)
_BLOCK = tl.constexpr(256)


class Labels(NamedTuple):
    """What the first columns of a record's table are made of. Without sample ids, `rows_per_id` is 0."""

    flags: Pointer
    ids: Pointer
    ids_stride: tl.int64
    rows_per_id: tl.int32
    group: tl.int32


class Statistics(NamedTuple):
    data: Pointer
    rows: tl.int64
    columns: tl.int64
    row_stride: tl.int64
    column_stride: tl.int64


class Side(NamedTuple):
    """The predictions or the references. Both counts are 0 if the record has no text."""

    rows: Rows
    texts: tl.int64
    tokens: tl.int64


@triton.jit
def _copy(out_ptr: tl.tensor, source_ptr: tl.tensor, at: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Copy this program's part of an array, and return the place after that array."""
    tl.store(out_ptr + at, tl.load(source_ptr + at, mask=at < size, other=0), mask=at < size)
    return out_ptr + size


@triton.jit
def _copy_side(out_ptr: tl.tensor, side: Side, at: tl.tensor) -> tl.tensor:
    out_ptr = _copy(out_ptr, side.rows.starts, at, side.texts)
    out_ptr = _copy(out_ptr, side.rows.lengths, at, side.texts)
    return _copy(out_ptr, side.rows.tokens, at, side.tokens)


@triton.jit
def _write_labels(out_ptr: tl.tensor, labels: Labels, row: tl.tensor, live: tl.tensor) -> None:
    flags, index = tl.load(labels.flags + row, mask=live, other=0), row % labels.group
    leads = flags != 0
    earlier = 0
    while earlier < labels.group - 1:
        leads = leads & (tl.load(labels.flags + row - index + earlier, mask=leads & (earlier < index), other=0) == 0)
        earlier += 1
    has_id = tl.where(flags != 0, labels.rows_per_id, 0) > 0
    sample_id = tl.zeros(row.shape, tl.int64)
    if labels.rows_per_id > 0:
        sample_id = tl.load(labels.ids + row // labels.rows_per_id * labels.ids_stride, mask=live, other=0)
    tl.store(out_ptr, sample_id, mask=live)
    tl.store(out_ptr + 1, tl.where(labels.rows_per_id > 1, index, 0), mask=live)
    tl.store(out_ptr + 2, flags | has_id.to(tl.int64) << _HAS_ID | leads.to(tl.int64) << _LEADS_GROUP, mask=live)


@kernel
def _record_kernel(out_ptr: tl.tensor, labels: Labels, statistics: Statistics, preds: Side, refs: Side) -> None:
    """Each program writes one block of each part of the record."""
    first, rows = tl.program_id(0).to(tl.int64) * _BLOCK, statistics.rows
    at, columns = first + tl.arange(0, _BLOCK), statistics.columns + _LABELS
    if first == 0:
        header = (rows, columns, refs.texts // rows, preds.tokens, refs.tokens)
        for place in tl.static_range(_HEADER):
            tl.store(out_ptr + place, header[place])
    out_ptr += _HEADER
    if first < rows:
        _write_labels(out_ptr + at * columns, labels, at, at < rows)
    if first < rows * statistics.columns:
        row, column = at // statistics.columns, at % statistics.columns
        value_ptr = statistics.data + row * statistics.row_stride + column * statistics.column_stride
        values = tl.load(value_ptr, mask=row < rows, other=0)
        tl.store(out_ptr + row * columns + _LABELS + column, values, mask=row < rows)
    if refs.texts > 0:
        _copy_side(_copy_side(out_ptr + rows * columns, preds, at), refs, at)


def write(flags: Tensor, statistics: Tensor, ids: Tensor | None, group: int, text: Any) -> Tensor:
    """`write_record`. `flags` stands in for each tensor that is absent, so that one binary serves all."""
    rows, columns = statistics.shape
    labels = Labels(flags, *((flags, 0, 0) if ids is None else (ids, ids.stride(0), rows // ids.shape[0])), group)
    preds = refs = Side(Rows(flags, flags, flags, 0), 0, 0)
    if text is not None:
        preds, refs = (Side(side, side.lengths.numel(), side.tokens.shape[0]) for side in text)
    text_size = 2 * (preds.texts + refs.texts) + preds.tokens + refs.tokens
    out = new_buffer(flags, c.RECORD_HEADER + rows * (c.RECORD_LABELS + columns) + text_size)
    programs = ceil_div(
        functools.reduce(greater, (rows, rows * columns, refs.texts, preds.tokens, refs.tokens)), _BLOCK.value
    )
    table = Statistics(statistics, rows, columns, *statistics.stride())
    _record_kernel[(programs,)](out, labels, table, preds, refs, **launch_options(4, 128))
    return out


@kernel
def _compact_kernel(rows: Rows, ends_ptr: tl.tensor, out_ptr: tl.tensor, out_starts_ptr: tl.tensor) -> None:
    text = tl.program_id(0).to(tl.int64)
    length = tl.load(rows.lengths + text)
    start = tl.load(ends_ptr + text) - length
    tl.store(out_starts_ptr + text, start)
    tokens_ptr = rows.tokens + tl.load(rows.starts + text)
    base = 0
    while base < length:
        _copy(out_ptr + start, tokens_ptr, base + tl.arange(0, _BLOCK), length)
        base += _BLOCK


def compact(rows: Rows, ends: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """The `total` tokens of the rows end to end, and their new starts. `ends` are the running sums of the lengths."""
    tokens, starts = new_buffer(ends, total), new_buffer(ends, *rows.starts.shape)
    _compact_kernel[(ends.shape[0],)](rows, ends, tokens, starts, **launch_options(2))
    return tokens, starts


@kernel
def _mark_kernel(refs: Rows, references: tl.int32, flags_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    row, total = tl.program_id(0).to(tl.int64), tl.full([], 0, tl.uint64)
    text = row * references
    while text < (row + 1) * references:
        text_ptr, length = refs.tokens + tl.load(refs.starts + text), tl.load(refs.lengths + text)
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
    out = new_buffer(flags, *flags.shape)
    _mark_kernel[flags.shape](refs, refs.lengths.shape[1], flags, out, **launch_options(2))
    return out
