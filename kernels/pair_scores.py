"""Precision, recall and F for all pairs of a pool, as `ops/pair_scores.py` defines them. Each lane serves one pair.

A *unit* is a tuple for one kind of token: the matches, both sides' lengths, the lowest order, and the number of orders.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.chrf import add_order, f_score, no_orders
from tgmetrics_gpu.kernels.common import ceil_div, constants_on, kernel, launch_options
from tgmetrics_gpu.kernels.sums import join, quantize, ratio, split

_BLOCK = tl.constexpr(128)


@triton.jit
def _add_unit(running: tl.tuple, unit: tl.tuple, places: tl.tuple, pairs: tl.tensor) -> tl.tuple:
    """`places` are the index of each pair, of its candidate and of its reference."""
    matches_ptr, lengths_ptr, ref_lengths_ptr, first, orders = unit
    live = places[0] < pairs
    length = tl.load(lengths_ptr + places[1], mask=live, other=0)
    ref_length = tl.load(ref_lengths_ptr + places[2], mask=live, other=0)
    order = first
    while order < first + orders:
        matches = tl.load(matches_ptr + places[0], mask=live, other=0)
        in_pred, in_ref = tl.maximum(length - order + 1, 0), tl.maximum(ref_length - order + 1, 0)
        running = add_order(running, (matches, in_pred, in_ref))
        matches_ptr += pairs
        order += 1
    return running


@kernel
def _pair_f_scores_kernel(
    out_ptr: tl.tensor,
    pairs: tl.int64,
    candidates: tl.int32,
    references: tl.int32,
    matches_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    first: tl.int32,
    orders: tl.int32,
    more_matches_ptr: tl.tensor,
    more_lengths_ptr: tl.tensor,
    more_ref_lengths_ptr: tl.tensor,
    more_first: tl.int32,
    more_orders: tl.int32,
    squared_beta_ptr: tl.tensor,
    part: tl.int32,
    fixed_point: tl.int32,
) -> None:
    pair = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    candidate = pair // references
    places = (pair, candidate, candidate // candidates * references + pair % references)
    running = _add_unit(no_orders(pair), (matches_ptr, lengths_ptr, ref_lengths_ptr, first, orders), places, pairs)
    more = (more_matches_ptr, more_lengths_ptr, more_ref_lengths_ptr, more_first, more_orders)
    running = _add_unit(running, more, places, pairs)
    value = ratio(tl.where(part == 0, running[0], running[1]), running[2])
    value = tl.where(part == 2, f_score(running, tl.load(squared_beta_ptr)), value)
    high, low = split(quantize(value).to(tl.int64))
    tl.store(out_ptr + pair, tl.where(fixed_point != 0, join(high, low), value).to(tl.float32), mask=pair < pairs)


def f_scores(counts: tuple, more: tuple | None, formula: tuple) -> Tensor:
    # Without `more`, the first unit stands in with no orders: one compilation serves both.
    units = *counts, len(counts[0]), *(more or counts), len(more[0]) if more else 0
    out = counts[0].new_empty(counts[0].shape[1:], dtype=torch.float32)
    squared_beta, part, fixed_point = formula
    _pair_f_scores_kernel[(ceil_div(out.numel(), _BLOCK.value),)](
        *(out, out.numel(), *out.shape[1:], *units, constants_on(out.device, (squared_beta,)), part, int(fixed_point)),
        **launch_options(4, 128, fuse=False),
    )
    return out
