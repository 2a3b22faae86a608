"""BLEU or ROUGE of short padded rows in one launch, with no scratch memory. One program serves one prediction.

Rows are packed in registers. Each token of the prediction then gets a set of 128 bits, which says where
the other text has the same token. An n-gram matches where two neighbouring (n-1)-grams match at
neighbouring positions, so each further order is a shift and an AND. Nothing is hashed or sorted. The same
bits drive the LCS, as in `lcs.py`.

A program is one warp, with up to four tokens in each lane. So gathers and sums are shuffles, and need no barrier.
"""

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import overlap
from tgmetrics_gpu.kernels.common import kernel, launch_options
from tgmetrics_gpu.kernels.flags import is_selected, row_flags, selection_arguments
from tgmetrics_gpu.kernels.masks import WORD, count_bits, lane_value, low_bits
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
def _match_bits(tokens: tl.tensor, others: tl.tensor, limit: tl.tensor) -> tl.tuple:
    """For each token, a 128-bit set of the positions below its `limit` at which `others` has it.

    Ids are compared one binary digit at a time, with 32 of the others in each operation. Digits that are 0 in all
    of them are skipped, which leaves about 17 for a vocabulary's ids.
    """
    position = tl.arange(0, tokens.shape[0])
    words = ()
    for word in tl.static_range(4):
        words = words + (low_bits(limit - word * WORD),)  # type: ignore[assignment]
    digits = tl.reduce_or(tokens | others, 0)
    while digits != 0:
        digit = digits ^ (digits & (digits - 1))  # The lowest.
        flip = tl.where((tokens & digit) != 0, 0, -1).to(tl.uint32)
        ones = tl.where((others & digit) != 0, 1 << (position & 31), 0)
        agreeing = ()
        for word in tl.static_range(tokens.shape[0] // WORD):
            having = tl.sum(tl.where(position >> 5 == word, ones, 0), 0).to(tl.uint32)
            agreeing = agreeing + (words[word] & (having ^ flip),)  # type: ignore[assignment]
        words = agreeing + words[len(agreeing) :]  # type: ignore[assignment]
        digits ^= digit
    return words[0] | (words[1].to(tl.uint64) << WORD), words[2] | (words[3].to(tl.uint64) << WORD)  # type: ignore[misc]


@triton.jit
def _set_size(bits: tl.tuple, SIZE: tl.constexpr) -> tl.tensor:
    """How many of the lowest SIZE bits are set."""
    total = tl.zeros(bits[0].shape, tl.int32)
    for word in tl.static_range(SIZE // WORD):
        total += count_bits((bits[word // 2] >> (word % 2 * WORD)).to(tl.uint32))
    return total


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
    return tl.sum(_set_size((low ^ ones, high ^ ones), bits[0].shape[0]), 0)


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
) -> None:
    preds = (ids_ptr, mask_ptr, skip_ptr, offsets_ptr, status_ptr, rule_ptr, texts, width)
    preds += (ids_stride_0, ids_stride_1, ids_stride_2, mask_stride_0, mask_stride_1, mask_stride_2)  # type: ignore[assignment]
    preds += (skip_group, status_size)  # type: ignore[assignment]
    refs = (ref_ids_ptr, ref_mask_ptr, ref_skip_ptr, ref_offsets_ptr, ref_status_ptr, ref_rule_ptr)
    refs += (ref_texts, ref_width, ref_ids_stride_0, ref_ids_stride_1, ref_ids_stride_2)  # type: ignore[assignment]
    refs += (ref_mask_stride_0, ref_mask_stride_1, ref_mask_stride_2, ref_skip_group, ref_status_size)  # type: ignore[assignment]
    row, position, key = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK), tl.arange(0, LANES)
    keys, order = read_keys(plan_ptr, key)
    last, needs_lcs = tl.load(plan_ptr + 3).to(tl.int32), tl.load(plan_ptr + 4)
    selected = is_selected(sample_mask_ptr, sample_mask_stride, sample_mask_group, row)

    pred, length, flags = _pack(preds, row, position)
    length *= selected
    # Where the same token stands earlier in the prediction: their number is the n-gram's rank.
    earlier = tl.zeros([BLOCK], tl.uint64), tl.zeros([BLOCK], tl.uint64)
    if last > 0:
        earlier = _match_bits(pred, pred, position)

    running = tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.float64), tl.zeros([LANES], tl.float64)
    matched = tl.zeros([BLOCK], tl.uint32)  # A bit for each order at which the n-gram here is a clipped match.
    nearest = 0
    present = 0
    reference = 0
    while reference < ref_texts * selected:
        ref, ref_length, ref_flags = _pack(refs, row // group * ref_texts + reference, position)
        equal, same = _match_bits(pred, ref, tl.where(position < length, ref_length, 0)), earlier
        hits = tl.zeros([LANES], tl.int32)
        if not BLEU:
            hits = tl.where(order == LCS, _lcs(equal, tl.where(needs_lcs != 0, length, 0)), hits)
        n = 0
        while n < last:
            hit = _set_size(same, BLOCK) < _set_size(equal, BLOCK)
            if BLEU:
                matched |= hit.to(tl.uint32) << n.to(tl.uint32)  # type: ignore[attr-defined]
            else:
                hits = tl.where(order == n + 1, tl.sum(hit.to(tl.int32), 0), hits)
            n += 1
            if n < last:
                equal, same = _next_order(equal, position), _next_order(same, position)
        if BLEU:
            nearest = nearer(nearest, ref_length, length)
        else:
            running = add_reference(plan_ptr, running, order, hits, length, ref_length)
        present += tl.minimum(ref_length, 1)
        flags |= ref_flags
        reference += 1

    output = (flags_ptr, statistics_ptr, row_size, add)
    out_ptr = put_flags(output, row, key, row_flags(flags, present, scored_flags, selected))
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


def score(
    preds: tuple, refs: tuple, selection: tuple, spec: tuple, sums: Tensor | None, *, rows: int, block: int
) -> tuple:
    """`score_short`, as `ops/short.py` defines it, for `rows` predictions. Both sides are sources, as in `pack.py`."""
    (_mask, _ids, group, _flags), (metric, *_) = selection, spec
    output, result = overlap.output_arguments(spec, preds[0], rows, sums)
    arguments = *preds, *refs, *selection_arguments(selection, rows), *output, group
    options = launch_options(1, 255, fuse=False)
    _short_kernel[(rows,)](*arguments, BLOCK=block, BLEU=metric == "bleu", **options)
    return result
