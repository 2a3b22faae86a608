"""A metric of short padded rows in one launch, with no scratch memory. One program serves one prediction.

Rows are packed in registers, and matched by the sets of `bit_sets.py`. The same bits drive the LCS, as in `lcs.py`.

A program is one warp, with up to four tokens in each lane. So gathers and sums are shuffles, and need no barrier.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import overlap, per_pair
from tgmetrics_gpu.kernels.bit_sets import match_bits, next_order, set_size
from tgmetrics_gpu.kernels.common import kernel, launch_options
from tgmetrics_gpu.kernels.flags import is_selected, row_flags, selection_arguments
from tgmetrics_gpu.kernels.masks import WORD, lane_value
from tgmetrics_gpu.kernels.overlap import LANES, LCS, add_reference, nearer, put_bleu, put_flags, put_rouge, read_keys
from tgmetrics_gpu.kernels.pack import before_answer, new_scan, select_tokens
from tgmetrics_gpu.kernels.sorted_keys import count_below


@triton.jit
def _pack(source: tl.tuple, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """A row's tokens moved to the front, with zeros behind them; their number; and its flags."""
    ids, keep, place, scan, flags = select_tokens(source, row, column, new_scan())
    cut, answer_flags = before_answer(source, scan[0], scan[1])
    keep, place, length = keep & (place >= cut), place - cut, scan[0] - cut
    shift = tl.max(tl.where(keep, column - place, 0), 0)
    if shift > 0:
        origin = column + shift  # Enough for a prompt or left padding. Gaps between tokens need a search.
        if tl.min(tl.where(keep, column - place, shift), 0) < shift:
            origin = count_below(tl.cumsum(keep.to(tl.int32), 0), source[7], column, True)
        ids = tl.gather(ids, tl.minimum(origin, column.shape[0] - 1), 0)
    return tl.where(column < length, ids, 0).to(tl.uint64), length, flags | answer_flags


@triton.jit
def _lcs(bits: tl.tuple, length: tl.tensor) -> tl.tensor:
    """Every lane works out the same column. Tokens past `length` have no bits, and leave it as it is."""
    ones = tl.full([1], 0xFFFFFFFFFFFFFFFF, tl.uint64)
    low, high = ones, ones
    start = 0
    while start < length:
        at = start + tl.arange(0, WORD)
        lower, upper = tl.gather(bits[0], at, 0), tl.gather(bits[1], at, 0)
        for lane in tl.static_range(WORD):
            matched = low & lane_value(lower, lane)
            total = low + matched
            if bits[0].shape[0] > 64:
                above = high & lane_value(upper, lane)
                high = (high + above + (total < low).to(tl.uint64)) | (high ^ above)
            low = total | (low ^ matched)
        start += WORD
    return tl.sum(set_size((low ^ ones, high ^ ones), bits[0].shape[0]), 0)


@triton.jit
def _score_overlap(
    row: tl.tensor,
    prediction: tl.tuple,
    references: tl.tuple,
    selection: tl.tuple,
    plan_ptr: tl.tensor,
    output: tl.tuple,
    BLEU: tl.constexpr,
) -> None:
    pred, length, flags = prediction
    refs, first, count = references
    BLOCK: tl.constexpr = pred.shape[0]
    position, key = tl.arange(0, BLOCK), tl.arange(0, LANES)
    keys, order = read_keys(plan_ptr, key)
    last, needs_lcs = tl.load(plan_ptr + 3).to(tl.int32), tl.load(plan_ptr + 4)

    # Where the same token stands earlier in the prediction: their number is the n-gram's rank.
    earlier = tl.zeros([BLOCK], tl.uint64), tl.zeros([BLOCK], tl.uint64)
    if last > 0:
        earlier = match_bits(pred, pred, position)

    running = tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.float64)
    matched = tl.zeros([BLOCK], tl.uint32)  # A bit for each order at which the n-gram here is a clipped match.
    nearest = 0
    present = 0
    reference = 0
    while reference < count:
        ref, ref_length, ref_flags = _pack(refs, first + reference, position)
        equal, same = match_bits(pred, ref, tl.where(position < length, ref_length, 0)), earlier
        hits = tl.zeros([LANES], tl.int32)
        if not BLEU:
            hits = tl.where(order == LCS, _lcs(equal, tl.where(needs_lcs != 0, length, 0)), hits)
        n = 0
        while n < last:
            hit = set_size(same, BLOCK) < set_size(equal, BLOCK)
            if BLEU:
                matched |= hit.to(tl.uint32) << n.to(tl.uint32)  # type: ignore[attr-defined]
            else:
                hits = tl.where(order == n + 1, tl.sum(hit.to(tl.int32), 0), hits)
            n += 1
            if n < last:
                equal, same = next_order(equal, position), next_order(same, position)
        if BLEU:
            nearest = nearer(nearest, ref_length, length)
        else:
            running = add_reference(plan_ptr, running, order, hits, length, ref_length)
        present += tl.minimum(ref_length, 1)
        flags |= ref_flags
        reference += 1

    add = output[3]
    out_ptr = put_flags(output, row, key, row_flags(flags, present, selection[0], selection[1]))
    if BLEU:
        best = tl.zeros([LANES], tl.int32)
        nth = 0
        while nth < last:
            best = tl.where(key == nth, tl.sum((matched & 1).to(tl.int32), 0), best)
            matched >>= 1
            nth += 1
        put_bleu(out_ptr, key, keys, best, length, nearest, add)
    else:
        put_rouge(out_ptr, plan_ptr, key, keys, running, present, add)


@triton.jit
def _score_pairs(
    row: tl.tensor,
    prediction: tl.tuple,
    references: tl.tuple,
    selection: tl.tuple,
    plan_ptr: tl.tensor,
    output: tl.tuple,
    PAIR_VALUES: tl.constexpr,
) -> None:
    pred, length, flags = prediction
    refs, first, count = references
    position, order = tl.arange(0, pred.shape[0]), per_pair.read_order(plan_ptr)
    best = tl.zeros([LANES], tl.int64)
    present = 0
    reference = 0
    while reference < count:
        ref, ref_length, ref_flags = _pack(refs, first + reference, position)
        best = per_pair.keep_best(best, present, PAIR_VALUES(pred, length, ref, ref_length, order), ref_length)
        present += tl.minimum(ref_length, 1)
        flags |= ref_flags
        reference += 1
    per_pair.put_row(plan_ptr, output, row, row_flags(flags, 1, selection[0], selection[1]), best)


@kernel
def _short_kernel(
    ids_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    skip_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    status_ptr: tl.tensor,
    rule_ptr: tl.tensor,
    texts: tl.int32,
    width: tl.int32,
    ids_stride_0: tl.int64,
    ids_stride_1: tl.int64,
    ids_stride_2: tl.int64,
    mask_stride_0: tl.int64,
    mask_stride_1: tl.int64,
    mask_stride_2: tl.int64,
    skip_group: tl.int32,
    status_size: tl.int32,
    ref_ids_ptr: tl.tensor,
    ref_mask_ptr: tl.tensor,
    ref_skip_ptr: tl.tensor,
    ref_offsets_ptr: tl.tensor,
    ref_status_ptr: tl.tensor,
    ref_rule_ptr: tl.tensor,
    ref_texts: tl.int32,
    ref_width: tl.int32,
    ref_ids_stride_0: tl.int64,
    ref_ids_stride_1: tl.int64,
    ref_ids_stride_2: tl.int64,
    ref_mask_stride_0: tl.int64,
    ref_mask_stride_1: tl.int64,
    ref_mask_stride_2: tl.int64,
    ref_skip_group: tl.int32,
    ref_status_size: tl.int32,
    sample_mask_ptr: tl.tensor,
    sample_mask_stride: tl.int64,
    sample_mask_group: tl.int32,
    scored_flags: tl.int32,
    plan_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    row_size: tl.int32,
    add: tl.int32,
    group: tl.int32,
    BLOCK: tl.constexpr,
    BLEU: tl.constexpr,
    PAIR_VALUES: tl.constexpr,
) -> None:
    preds = (ids_ptr, mask_ptr, skip_ptr, offsets_ptr, status_ptr, rule_ptr, texts, width)
    preds += (ids_stride_0, ids_stride_1, ids_stride_2, mask_stride_0, mask_stride_1, mask_stride_2)  # type: ignore[assignment]
    preds += (skip_group, status_size)  # type: ignore[assignment]
    refs = (ref_ids_ptr, ref_mask_ptr, ref_skip_ptr, ref_offsets_ptr, ref_status_ptr, ref_rule_ptr)
    refs += (ref_texts, ref_width, ref_ids_stride_0, ref_ids_stride_1, ref_ids_stride_2)  # type: ignore[assignment]
    refs += (ref_mask_stride_0, ref_mask_stride_1, ref_mask_stride_2, ref_skip_group, ref_status_size)  # type: ignore[assignment]
    row = tl.program_id(0).to(tl.int64)
    selected, mask_flags = is_selected(sample_mask_ptr, sample_mask_stride, sample_mask_group, row)
    pred, length, flags = _pack(preds, row, tl.arange(0, BLOCK))
    flags |= mask_flags
    prediction, references = (pred, length * selected, flags), (refs, row // group * ref_texts, ref_texts * selected)
    selection, output = (scored_flags, selected), (flags_ptr, statistics_ptr, row_size, add)
    if PAIR_VALUES is None:
        _score_overlap(row, prediction, references, selection, plan_ptr, output, BLEU)
    else:
        _score_pairs(row, prediction, references, selection, plan_ptr, output, PAIR_VALUES)


def score(
    preds: tuple, refs: tuple, selection: tuple, spec: Any, sums: Tensor | None, *, rows: int, group: int, block: int
) -> tuple:
    """`score_short`, as `ops/short.py` defines it, for `rows` predictions. Both sides are sources, as in `pack.py`."""
    is_overlap = spec.metric in ("bleu", "rouge")
    output, result = (overlap if is_overlap else per_pair).output_arguments(spec, preds[0], rows, sums)
    _short_kernel[(rows,)](
        *(*preds, *refs, *selection_arguments(selection, rows), *output, group),
        BLOCK=block,
        BLEU=spec.metric == "bleu",
        PAIR_VALUES=None if is_overlap else per_pair.short_values_of(spec.metric),
        **launch_options(1, 255, fuse=False),
    )
    return result
