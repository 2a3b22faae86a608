"""N-gram matching on sorted keys. One program serves one prediction and one order.

In a sorted row, an n-gram's *rank* says which of its occurrences a key is. Occurrence `rank` is a
clipped match if the other row holds more than `rank` of that n-gram.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants, sorted_keys
from tgmetrics_gpu.kernels.common import Rows, ceil_div, kernel, launch_options
from tgmetrics_gpu.kernels.hashing import count_ngrams
from tgmetrics_gpu.kernels.key_table import look_up
from tgmetrics_gpu.kernels.sorted_keys import count_below, fetch, open_row, program_keys, write_sum

_LIMB_BITS = tl.constexpr(constants.LIMB_BITS)
_LOW_LIMB = tl.constexpr(2**constants.LIMB_BITS - 1)


@kernel
def _match_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    ref_width: tl.int32,
    out_ptr: tl.tensor,
    references: tl.int32,
    first: tl.int32,
    orders: tl.int32,
    per_reference: tl.int32,
    BLOCK: tl.constexpr,
    IN_MEMORY: tl.constexpr,
) -> None:
    row = (tl.program_id(0) // orders).to(tl.int64)
    nth = (tl.program_id(0) % orders).to(tl.int64)
    order = first + nth
    index = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)

    count = count_ngrams(pred_lengths_ptr, row, order)
    pred = open_row(pred_ptr, pred_starts_ptr, row, count, order, nth * pred_width, BLOCK, IN_MEMORY)
    keys = program_keys(pred, index, count, IN_MEMORY)
    rank = index - count_below(pred, count, keys, False, IN_MEMORY)

    hit_any = tl.zeros([BLOCK], tl.int32)
    reference = 0
    while reference < references:
        ref_row = row * references + reference
        ref_count = count_ngrams(ref_lengths_ptr, ref_row, order)
        hit = tl.zeros([BLOCK], tl.int32)
        if ref_count > 0:
            ref = open_row(ref_ptr, ref_starts_ptr, ref_row, ref_count, order, nth * ref_width, BLOCK, IN_MEMORY)
            at = count_below(ref, ref_count, keys, False, IN_MEMORY) + rank
            found = fetch(ref, at, ref_count, IN_MEMORY) == keys
            hit = (found & (at < ref_count) & (index < count)).to(tl.int32)
        if per_reference != 0:
            write_sum(out_ptr + ref_row * orders + nth, hit, IN_MEMORY)
        hit_any = hit_any | hit
        reference += 1
    if per_reference == 0:
        write_sum(out_ptr + row * orders + nth, hit_any, IN_MEMORY)


@triton.jit
def _write_limbs(out_ptr: tl.tensor, factor: tl.tensor, weight: tl.tensor, IN_MEMORY: tl.constexpr) -> None:
    write_sum(out_ptr, factor * (weight >> _LIMB_BITS), IN_MEMORY)
    write_sum(out_ptr + 1, factor * (weight & _LOW_LIMB), IN_MEMORY)


@kernel
def _weigh_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    ref_width: tl.int32,
    out_ptr: tl.tensor,
    references: tl.int32,
    orders: tl.int32,
    table_keys_ptr: tl.tensor,
    table_weights_ptr: tl.tensor,
    buckets_ptr: tl.tensor,
    bucket_bits: tl.int32,
    default_weight: tl.int64,
    clip: tl.int32,
    BLOCK: tl.constexpr,
    IN_MEMORY: tl.constexpr,
) -> None:
    row = (tl.program_id(0) // orders).to(tl.int64)
    nth = (tl.program_id(0) % orders).to(tl.int64)
    order = nth + 1
    index = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    out_ptr += (row * (1 + 2 * references) * orders + nth) * 2

    count = count_ngrams(pred_lengths_ptr, row, order)
    pred = open_row(pred_ptr, pred_starts_ptr, row, count, order, nth * pred_width, BLOCK, IN_MEMORY)
    keys = program_keys(pred, index, count, IN_MEMORY)
    rank = index - count_below(pred, count, keys, False, IN_MEMORY)
    table = (table_keys_ptr, table_weights_ptr, buckets_ptr, bucket_bits, default_weight)
    weight = look_up(table, keys, index < count)
    # The first n odd numbers sum to n^2.
    _write_limbs(out_ptr, 2 * rank + 1, weight, IN_MEMORY)

    reference = 0
    while reference < references:
        ref_row = row * references + reference
        ref_count = count_ngrams(ref_lengths_ptr, ref_row, order)
        ref = open_row(ref_ptr, ref_starts_ptr, ref_row, ref_count, order, nth * ref_width, BLOCK, IN_MEMORY)
        keys = program_keys(ref, index, ref_count, IN_MEMORY)
        rank = index - count_below(ref, ref_count, keys, False, IN_MEMORY)
        in_pred = count_below(pred, count, keys, True, IN_MEMORY)
        in_pred -= count_below(pred, count, keys, False, IN_MEMORY)
        weight = look_up(table, keys, index < ref_count)
        # Over an n-gram's v occurrences this sums to min(in_pred, v) * v, or unclipped to in_pred * v.
        product = tl.where(rank < in_pred * clip, 2 * rank + 1, in_pred)
        _write_limbs(out_ptr + (1 + reference) * orders * 2, 2 * rank + 1, weight, IN_MEMORY)
        _write_limbs(out_ptr + (1 + references + reference) * orders * 2, product, weight, IN_MEMORY)
        reference += 1


def _output(shape: tuple[int, ...], like: Tensor, in_memory: bool) -> Tensor:
    return (torch.zeros if in_memory else torch.empty)(shape, dtype=torch.int64, device=like.device)


def match(preds: Rows, refs: Rows, *, first: int, orders: int, per_reference: bool, block: int | None) -> Tensor:
    """Clipped matches `[B, R, orders]`, or `[B, 1, orders]` against each n-gram's best reference."""
    batch, references = refs[2].shape
    block, warps, in_memory = sorted_keys.plan(block)
    out = _output((batch, references if per_reference else 1, orders), preds[0], in_memory)
    _match_kernel[(batch * orders, ceil_div(preds[3], block))](
        *sorted_keys.row_arguments(preds, first, orders, in_memory),
        *sorted_keys.row_arguments(refs, first, orders, in_memory),
        *(out, references, first, orders, int(per_reference)),
        BLOCK=block,
        IN_MEMORY=in_memory,
        **launch_options(warps, 128),
    )
    return out


def weigh(preds: Rows, refs: Rows, orders: int, table: tuple, clip: bool, *, block: int | None) -> Tensor:
    """Weighted squared norms and products of n-gram counts, `[B, 1 + 2R, orders, 2]`, in two limbs.

    `table` is the sorted keys, their weights, the bucket offsets, the bucket bits and the default weight.
    """
    batch, references = refs[2].shape
    width = max(preds[3], refs[3])
    block, warps, in_memory = sorted_keys.plan(block)
    out = _output((batch, 1 + 2 * references, orders, 2), preds[0], in_memory)
    _weigh_kernel[(batch * orders, ceil_div(width, block))](
        *sorted_keys.row_arguments(preds, 1, orders, in_memory),
        *sorted_keys.row_arguments(refs, 1, orders, in_memory),
        *(out, references, orders, *table, int(clip)),
        BLOCK=block,
        IN_MEMORY=in_memory,
        **launch_options(warps, 128),
    )
    return out
