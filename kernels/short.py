"""BLEU or ROUGE of short padded rows in one launch, with no scratch memory. One program serves one prediction.

Rows are packed in registers. Each token of the prediction then gets a set of 128 bits, which says where
the other text has the same token. An n-gram matches where two neighbouring (n-1)-grams match at
neighbouring places, so each further order is a shift and an AND. Nothing is hashed or sorted. The same
bits drive the LCS, as in `lcs.py`.
"""

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.common import kernel, launch_options
from tgmetrics_gpu.kernels.overlap import (
    LANES,
    LCS,
    is_wanted,
    nearer,
    put_bleu,
    put_flags,
    put_rouge,
    read_keys,
    take_reference,
)
from tgmetrics_gpu.kernels.pack import read_ids
from tgmetrics_gpu.kernels.sorted_keys import count_below


@triton.jit
def _pack(
    places: tl.tuple, steps: tl.tuple, column: tl.tensor, width: tl.tensor, rule: tl.tuple, leading_eos_ends: tl.tensor
) -> tl.tuple:
    """A row's tokens moved to the front, their number, and how many real ones followed its EOS."""
    specials_ptr, eos_count, drop_count, keep_eos = rule
    ids, eos, real = read_ids(places[0], places[1], steps, column, column < width, specials_ptr, eos_count, drop_count)
    before = tl.cumsum(real.to(tl.int32), 0) - real.to(tl.int32)
    ends = eos & (before + leading_eos_ends > 0)
    end = tl.min(tl.where(ends, column, width), 0)
    keep = ((real | ends) & (column < end + keep_eos)).to(tl.int32)
    counts = tl.sum(keep + ((real & (column > end)).to(tl.int32) << 16), 0)
    source = count_below(tl.cumsum(keep, 0), width, tl.arange(0, column.shape[0]), True, False)
    return tl.gather(ids, tl.minimum(source, column.shape[0] - 1), 0), counts & 0xFFFF, counts >> 16


@triton.jit
def _at(values: tl.tensor, index: tl.tensor) -> tl.tensor:
    """One of the values, in every place."""
    return tl.gather(values, tl.zeros(values.shape, tl.int32) + index, 0)


@triton.jit
def _equal_bits(tokens: tl.tensor, others: tl.tensor, length: tl.tensor, limit: tl.tensor) -> tl.tuple:
    """For each token, the places below `length` and its own `limit` at which `others` has it: two words."""
    low, high = tl.zeros(tokens.shape, tl.uint64), tl.zeros(tokens.shape, tl.uint64)
    at = length - 1
    while at >= 0:
        if tokens.shape[0] > 64:
            high = (high << 1) | (low >> 63)
        low = (low << 1) | ((tokens == _at(others, at)) & (at < limit)).to(tl.uint64)
        at -= 1
    return low, high


@triton.jit
def _count_bits(bits: tl.tuple) -> tl.tensor:
    total = tl.zeros(bits[0].shape, tl.uint64)
    for word in tl.static_range(1 + (bits[0].shape[0] > 64)):
        pairs = bits[word] - ((bits[word] >> 1) & 0x5555555555555555)
        total += (pairs & 0x3333333333333333) + ((pairs >> 2) & 0x3333333333333333)
    total = (total & 0x0F0F0F0F0F0F0F0F) + ((total >> 4) & 0x0F0F0F0F0F0F0F0F)
    return ((total * 0x0101010101010101) >> 56).to(tl.int32)


@triton.jit
def _next_order(bits: tl.tuple, position: tl.tensor) -> tl.tuple:
    last = position.shape[0] - 1
    low, high = bits
    following = tl.gather(low, tl.minimum(position + 1, last), 0) >> 1
    if last >= 64:
        above = tl.gather(high, tl.minimum(position + 1, last), 0)
        following |= above << 63
        high = tl.where(position < last, high & (above >> 1), 0)
    return tl.where(position < last, low & following, 0), high


@triton.jit
def _lcs(bits: tl.tuple, length: tl.tensor) -> tl.tensor:
    ones = tl.full(bits[0].shape, 0xFFFFFFFFFFFFFFFF, tl.uint64)
    low, high = ones, ones
    at = 0
    while at < length:
        matched = low & _at(bits[0], at)
        total = low + matched
        if ones.shape[0] > 64:
            above = high & _at(bits[1], at)
            high = (high + above + (total < low).to(tl.uint64)) | (high ^ above)
        low = total | (low ^ matched)
        at += 1
    return tl.max(_count_bits((low ^ ones, high ^ ones)), 0)


@kernel
def _short_kernel(
    out_ptr: tl.tensor,
    plan_ptr: tl.tensor,
    specials_ptr: tl.tensor,
    pred_ptr: tl.tensor,
    pred_mask_ptr: tl.tensor,
    ref_ptr: tl.tensor,
    ref_mask_ptr: tl.tensor,
    sample_mask_ptr: tl.tensor,
    pred_stride_0: tl.int64,
    pred_stride_1: tl.int64,
    pred_mask_stride_0: tl.int64,
    pred_mask_stride_1: tl.int64,
    ref_stride_0: tl.int64,
    ref_stride_1: tl.int64,
    ref_stride_2: tl.int64,
    ref_mask_stride_0: tl.int64,
    ref_mask_stride_1: tl.int64,
    ref_mask_stride_2: tl.int64,
    sample_mask_stride: tl.int64,
    skip: tl.int64,
    pred_width: tl.int32,
    ref_width: tl.int32,
    slots: tl.int32,
    group: tl.int32,
    eos_count: tl.int32,
    drop_count: tl.int32,
    keep_eos: tl.int32,
    after_prompt: tl.int32,
    row_size: tl.int32,
    BLOCK: tl.constexpr,
    BLEU: tl.constexpr,
) -> None:
    row, position, key = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK), tl.arange(0, LANES)
    keys, order = read_keys(plan_ptr, key)
    last, needs_lcs = tl.load(plan_ptr + 3).to(tl.int32), tl.load(plan_ptr + 4)
    rule = specials_ptr, eos_count, drop_count, keep_eos
    wanted = is_wanted(sample_mask_ptr, row * sample_mask_stride)

    pred_ptr += row * pred_stride_0 + skip * pred_stride_1
    if pred_mask_ptr is not None:
        pred_mask_ptr += row * pred_mask_stride_0 + skip * pred_mask_stride_1
        after_prompt = 1
    steps = pred_stride_1, pred_mask_stride_1
    pred, length, pred_late = _pack((pred_ptr, pred_mask_ptr), steps, position, pred_width * wanted, rule, after_prompt)
    # Where the same token stands earlier in the prediction: their number is the n-gram's rank.
    earlier = _equal_bits(pred, pred, tl.where(last > 0, length, 0), position)

    so_far = tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.float64)
    matched = tl.zeros([BLOCK], tl.uint32)  # A bit for each order at which the n-gram here is a clipped match.
    nearest = 0
    present = 0
    ref_late = 0
    slot = 0
    while slot < slots * wanted:
        ids_ptr = ref_ptr + row // group * ref_stride_0 + slot * ref_stride_1
        if ref_mask_ptr is None:
            ref, ref_length, late = _pack((ids_ptr, None), (ref_stride_2, 0), position, ref_width, rule, 0)
        else:
            mask_ptr = ref_mask_ptr + row // group * ref_mask_stride_0 + slot * ref_mask_stride_1
            ref_steps = ref_stride_2, ref_mask_stride_2
            ref, ref_length, late = _pack((ids_ptr, mask_ptr), ref_steps, position, ref_width, rule, 1)
        equal, same = _equal_bits(pred, ref, ref_length, tl.where(position < length, BLOCK, 0)), earlier
        hits = tl.zeros([LANES], tl.int32)
        if not BLEU:
            hits = tl.where(order == LCS, _lcs(equal, tl.where(needs_lcs != 0, length, 0)), hits)
        n = 0
        while n < last:
            hit = _count_bits(same) < _count_bits(equal)
            if BLEU:
                matched |= hit.to(tl.uint32) << n.to(tl.uint32)  # type: ignore[attr-defined]
            else:
                hits = tl.where(order == n + 1, tl.sum(hit.to(tl.int32), 0), hits)
            equal, same = _next_order(equal, position), _next_order(same, position)
            n += 1
        if BLEU:
            nearest = nearer(nearest, ref_length, length)
        else:
            so_far = take_reference(plan_ptr, so_far, order, hits, length, ref_length)
        present += tl.minimum(ref_length, 1)
        ref_late += late
        slot += 1

    add = (row_size == 0).to(tl.int32)
    out_ptr = put_flags(out_ptr + row * row_size, key, (present, pred_late, ref_late), wanted, add)
    if BLEU:
        best = tl.zeros([LANES], tl.int32)
        nth = 0
        while nth < last:
            best = tl.where(key == nth, tl.sum((matched & 1).to(tl.int32), 0), best)
            matched >>= 1
            nth += 1
        put_bleu(out_ptr, key, keys, best, length, nearest, add)
    else:
        put_rouge(out_ptr, plan_ptr, key, keys, so_far, present, add)


def _strides(rows: Tensor) -> tuple[int, ...]:
    strides = rows.stride()
    return strides if len(strides) == 3 else (strides[0], 0, strides[1])


def score(
    ids: tuple[Tensor, Tensor | None, Tensor, Tensor | None, Tensor | None, int | None, int],
    rule: tuple[Tensor, int, bool],
    plan: Tensor,
    bleu: bool,
    out: Tensor,
) -> None:
    """Fill `out` with each row's flags and statistics or, if it has one dimension, add them to those sums.

    `ids` are `[B, L]` predictions, `[G, L']` or `[G, R, L']` references, each with its mask, then the mask of rows,
    the prompt's length and B / G. `rule` is the special ids, how many of those are EOS, and whether to keep it.
    """
    preds, pred_mask, refs, ref_mask, sample_mask, prompt, group = ids
    specials, eos_count, keep_eos = rule
    (rows, width), ref_shape, skip = preds.shape, refs.shape, prompt or 0
    pred_strides, ref_strides = preds.stride(), _strides(refs)
    block = 32 if max(width - skip, ref_shape[-1]) <= 32 else constants.SHORT_WIDTH
    _short_kernel[(rows,)](
        *(out, plan, specials, preds, pred_mask, refs, ref_mask, sample_mask),
        *(*pred_strides, *(pred_strides if pred_mask is None else pred_mask.stride())),
        *(*ref_strides, *(ref_strides if ref_mask is None else _strides(ref_mask))),
        0 if sample_mask is None else sample_mask.stride(0),
        *(skip, width - skip, ref_shape[-1], ref_shape[1] if len(ref_shape) == 3 else 1, group),
        *(eos_count, specials.numel() - eos_count, int(keep_eos), int(prompt is not None)),
        0 if out.ndim == 1 else out.shape[1],
        BLOCK=block,
        BLEU=bleu,
        **launch_options(block // 32, 128, fuse=False),
    )
