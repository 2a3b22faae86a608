"""From match counts to the statistics of BLEU and ROUGE. One program serves one row, and each lane one key.

A *plan* is a small int64 table: how references are accumulated, the bits of beta squared, the number of
keys, the highest order, whether a key needs the LCS, and then each key's order.

Kernels that finish rows take an *output*: the plan, tensors for the flags and the statistics, the size of a row of
those, and whether to `add`. With `add`, both tensors are a metric's sums, to which each row is added.
"""

import functools
import struct

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import ceil_div, kernel, launch_options
from tgmetrics_gpu.kernels.flags import is_selected, row_flags, selection_arguments
from tgmetrics_gpu.kernels.sums import put, quantize, split, statistics_outputs

LANES, LCS, _UNION = map(tl.constexpr, (constants.SHORT_KEYS, constants.LCS, constants.UNION))
_BEST, _AVG, _POOLED = map(tl.constexpr, (constants.BEST, constants.AVG, constants.POOLED))
_COUNTERS = tl.constexpr(constants.COUNTERS)


@triton.jit
def read_keys(plan_ptr: tl.tensor, key: tl.tensor) -> tl.tuple:
    """The number of keys, and the order of each `key`."""
    keys = tl.load(plan_ptr + 2).to(tl.int32)
    return keys, tl.load(plan_ptr + 5 + key, mask=key < keys, other=1).to(tl.int32)


@triton.jit
def put_flags(output: tl.tuple, row: tl.tensor, key: tl.tensor, flags: tl.tensor) -> tl.tensor:
    """Store the flags, or add each of their bits to its counter. Returns where the row's statistics go."""
    flags_ptr, statistics_ptr, row_size, add = output
    values = tl.where(add != 0, (flags >> (key % _COUNTERS)) & 1, flags)
    put(flags_ptr + tl.where(add != 0, 0, row) + key, values, key < tl.where(add != 0, _COUNTERS, 1), add)
    return statistics_ptr + tl.where(add != 0, _COUNTERS, row * row_size)


@triton.jit
def nearer(nearest: tl.tensor, ref_length: tl.tensor, length: tl.tensor) -> tl.tensor:
    """Of two reference lengths, the one nearer to the prediction's, or the shorter. 0 is an absent reference."""
    old, new = tl.abs(nearest - length), tl.abs(ref_length - length)
    better = (nearest == 0) | (new < old) | ((new == old) & (ref_length < nearest))
    return tl.where(better & (ref_length > 0), ref_length, nearest)


@triton.jit
def put_bleu(
    out_ptr: tl.tensor,
    key: tl.tensor,
    keys: tl.tensor,
    hits: tl.tensor,
    length: tl.tensor,
    nearest: tl.tensor,
    add: tl.tensor,
) -> None:
    length = tl.where(nearest > 0, length, 0)
    put(out_ptr + key, tl.where(key == 0, length, nearest), key < 2, add)
    put(out_ptr + 2 + key, hits, key < keys, add)
    put(out_ptr + 2 + keys + key, tl.maximum(length - key, 0), key < keys, add)


@triton.jit
def _f_measure(plan_ptr: tl.tensor, precision: tl.tensor, recall: tl.tensor) -> tl.tensor:
    squared = tl.load(plan_ptr + 1).to(tl.float64, bitcast=True)
    denominator = recall + squared * precision
    return (1.0 + squared) * precision * recall / tl.where(denominator == 0, 1.0, denominator)


@triton.jit
def add_reference(
    plan_ptr: tl.tensor, running: tl.tuple, order: tl.tensor, hits: tl.tensor, length: tl.tensor, ref_length: tl.tensor
) -> tl.tuple:
    """Add a reference to the `running` precision, recall and F, in float64.

    AVG sums them in fixed point. POOLED sums the n-grams of the prediction, those of the reference, and the hits.
    """
    mode, short_by = tl.load(plan_ptr), tl.maximum(order - 1, 0)
    in_pred = tl.maximum(length - short_by, 0).to(tl.float64)
    in_ref = tl.maximum(ref_length - short_by, 0).to(tl.float64)
    found = hits.to(tl.float64)
    precision, recall = found / tl.maximum(in_pred, 1.0), found / tl.maximum(in_ref, 1.0)
    f = _f_measure(plan_ptr, precision, recall)
    out_p, out_r, out_f = running
    if mode == _BEST:
        out_p, out_r = tl.where(f > out_f, precision, out_p), tl.where(f > out_f, recall, out_r)
        out_f = tl.maximum(f, out_f)
    elif mode == _AVG:
        out_p, out_r, out_f = out_p + quantize(precision), out_r + quantize(recall), out_f + quantize(f)
    elif mode == _POOLED:
        out_p, out_r, out_f = out_p + tl.where(ref_length > 0, in_pred, 0.0), out_r + in_ref, out_f + found
    else:
        out_p, out_r = tl.maximum(out_p, precision), tl.maximum(out_r, recall)
    return out_p, out_r, out_f


@triton.jit
def put_rouge(
    out_ptr: tl.tensor,
    plan_ptr: tl.tensor,
    key: tl.tensor,
    keys: tl.tensor,
    running: tl.tuple,
    present: tl.tensor,
    add: tl.tensor,
) -> None:
    """`present` is the number of references that have a token."""
    mode = tl.load(plan_ptr)
    out_p, out_r, out_f = running
    if mode == _POOLED:
        out_p, out_r = out_f / tl.maximum(out_p, 1.0), out_f / tl.maximum(out_r, 1.0)
    if mode >= _POOLED:
        out_f = _f_measure(plan_ptr, out_p, out_r)
    values = out_p, out_r, out_f
    for part in tl.static_range(3):
        if mode == _AVG:
            # Both are integers below 2^53, so the quotient never rounds up to the next integer.
            numerator = values[part] + (present >> 1).to(tl.float64)
            value = (numerator / tl.maximum(present, 1).to(tl.float64)).to(tl.int64)
        else:
            value = quantize(values[part]).to(tl.int64)
        high, low = split(value)
        put(out_ptr + 3 * key + part, high, key < keys, add)
        put(out_ptr + 3 * (keys + key) + part, low, key < keys, add)


@triton.jit
def _has_several(sentences_ptr: tl.tensor, start_ptr: tl.tensor, length: tl.tensor) -> tl.tensor:
    sentences_ptr += tl.load(start_ptr)
    first = tl.load(sentences_ptr, mask=length > 1, other=-1)
    return (first != tl.load(sentences_ptr + length - 1, mask=length > 1, other=-1)).to(tl.int32)


@kernel
def _overlap_kernel(
    lengths_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    matches_ptr: tl.tensor,
    lcs_ptr: tl.tensor,
    union_ptr: tl.tensor,
    pred_sentences_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    ref_sentences_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    has_sentences: tl.int32,
    pred_flags_ptr: tl.tensor,
    ref_flags_ptr: tl.tensor,
    given_lengths_ptr: tl.tensor,
    sample_mask_ptr: tl.tensor,
    sample_mask_stride: tl.int64,
    sample_mask_group: tl.int32,
    scored_flags: tl.int32,
    plan_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    row_size: tl.int32,
    add: tl.int32,
    references: tl.int32,
    first: tl.int32,
    orders: tl.int32,
    BLEU: tl.constexpr,
) -> None:
    row, key = tl.program_id(0).to(tl.int64), tl.program_id(1) * LANES + tl.arange(0, LANES)
    keys, order = read_keys(plan_ptr, key)
    length, flags = tl.load(lengths_ptr + row).to(tl.int32), tl.load(pred_flags_ptr + row).to(tl.int32)
    selected, mask_flags = is_selected(sample_mask_ptr, sample_mask_stride, sample_mask_group, row)
    running = tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.float64)
    nearest = 0
    present = 0
    given = 0
    in_refs = 0
    reference = 0
    while reference < references * selected:
        pair = row * references + reference
        ref_length = tl.load(ref_lengths_ptr + pair).to(tl.int32)
        if BLEU:
            nearest = nearer(nearest, ref_length, length)
        else:
            hits = tl.load(matches_ptr + pair * orders + order - first, mask=(key < keys) & (order > 0), other=0)
            hits += tl.load(lcs_ptr + pair + 0 * key, mask=order == LCS, other=0)
            hits += tl.load(union_ptr + pair + 0 * key, mask=order == _UNION, other=0)
            running = add_reference(plan_ptr, running, order, hits, length, ref_length)
            if has_sentences != 0:
                in_refs |= _has_several(ref_sentences_ptr, ref_starts_ptr + pair, ref_length)
        flags |= tl.load(ref_flags_ptr + pair).to(tl.int32)
        present += tl.minimum(ref_length, 1)
        given |= tl.load(given_lengths_ptr + pair).to(tl.int32)
        reference += 1

    output = (flags_ptr, statistics_ptr, row_size, add)
    out_ptr = put_flags(output, row, key, row_flags(flags | mask_flags, given, scored_flags, selected))
    if BLEU:
        hits = tl.load(matches_ptr + row * orders + key, mask=key < keys, other=0) * selected
        put_bleu(out_ptr, key, keys, hits, length, nearest, add)
    else:
        put_rouge(out_ptr, plan_ptr, key, keys, running, present, add)
        if has_sentences != 0:
            in_pred = _has_several(pred_sentences_ptr, pred_starts_ptr + row, length)
            breaks = tl.where(key == 0, in_pred, tl.where(key == 1, in_refs, 1))
            put(out_ptr + 6 * keys + key, tl.where(given > 0, breaks, 0), key < 3, add)


@functools.cache
def _plan(spec: tuple, device: torch.device) -> Tensor:
    """Never freed, so that updates upload nothing and CUDA graphs stay valid."""
    _metric, orders, _first, last, _size, accumulate, squared_beta = spec
    (beta_bits,) = struct.unpack("q", struct.pack("d", squared_beta))
    head = accumulate, beta_bits, len(orders), last, int(constants.LCS in orders)
    return torch.tensor(head + orders, dtype=torch.int64, device=device)


def output_arguments(spec: tuple, like: Tensor, rows: int, sums: Tensor | None) -> tuple[tuple, tuple]:
    """The output for an `ops.overlap.OverlapSpec`, and what the launcher returns."""
    _metric, _orders, _first, _last, size, *_ = spec
    out, result = statistics_outputs(like, rows, size, sums)
    return (_plan(spec, like.device), *out, size, int(sums is not None)), result


def finish(counts: tuple, flags: tuple[Tensor, ...], selection: tuple, spec: tuple, sums: Tensor | None) -> tuple:
    """`finish_overlap`, as `ops/overlap.py` defines it."""
    *parts, numbers = counts
    # No lane reads a count that the plan has no key for, so any tensor can stand in: one compilation serves all.
    lengths, ref_lengths, matches, lcs, union = (parts[0] if part is None else part.contiguous() for part in parts)
    sentences = (*numbers.preds[:2], *numbers.refs[:2], 1) if numbers else (*[lengths] * 4, 0)
    (rows, references), (metric, orders, first, *_) = ref_lengths.shape, spec
    output, result = output_arguments(spec, lengths, rows, sums)
    _overlap_kernel[(rows, ceil_div(len(orders), LANES.value))](
        *(lengths, ref_lengths, matches, lcs, union, *sentences, *flags, *selection_arguments(selection, rows)),
        *(*output, references, first, matches.shape[-1]),
        BLEU=metric == "bleu",
        **launch_options(1, 128, fuse=False),
    )
    return result
