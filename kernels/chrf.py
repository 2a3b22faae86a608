"""chrF's statistics and its formula, as `ops/chrf.py` defines them. Each lane serves one row.

A *unit* is a tuple for characters or for words: the matches, both sides' lengths, and the number of orders.
"""

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.common import constants_on, kernel
from tgmetrics_gpu.kernels.finish import ROWS, finish_rows, open_rows, put_column
from tgmetrics_gpu.kernels.formulas import launch_formula, program_rows
from tgmetrics_gpu.kernels.sums import ratio


@triton.jit
def no_orders(row: tl.tensor) -> tl.tuple:
    """The sums of precision and of recall, and the number of orders that both sides have."""
    return tl.zeros(row.shape, tl.float64), tl.zeros(row.shape, tl.float64), tl.zeros(row.shape, tl.int32)


@triton.jit
def add_order(running: tl.tuple, counts: tl.tuple) -> tl.tuple:
    precision, recall, orders = running
    matches, in_pred, in_ref = counts
    orders += ((in_pred > 0) & (in_ref > 0)).to(tl.int32)
    return precision + ratio(matches, in_pred), recall + ratio(matches, in_ref), orders


@triton.jit
def f_score(running: tl.tuple, squared_beta: tl.tensor) -> tl.tensor:
    precision, recall = ratio(running[0], running[2]), ratio(running[1], running[2])
    return ratio((1.0 + squared_beta) * precision * recall, squared_beta * precision + recall)


@triton.jit
def _counts(units: tl.tuple, nth: tl.tensor, row: tl.tensor, pair: tl.tensor, scored: tl.tensor) -> tl.tuple:
    """The matches and both sides' n-grams for the `nth` of all orders, of which the characters' come first."""
    matches_ptr, lengths_ptr, ref_lengths_ptr, orders = units[0]
    if nth >= orders:
        nth -= orders
        matches_ptr, lengths_ptr, ref_lengths_ptr, orders = units[1]
    in_ref = tl.maximum(tl.load(ref_lengths_ptr + pair, mask=scored, other=0) - nth, 0)
    in_pred = tl.maximum(tl.load(lengths_ptr + row, mask=in_ref > 0, other=0) - nth, 0)
    return tl.load(matches_ptr + pair * orders + nth, mask=scored, other=0), in_pred, in_ref


@kernel
def _chrf_kernel(
    flags_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int32,
    add: tl.int32,
    char_matches_ptr: tl.tensor,
    char_lengths_ptr: tl.tensor,
    ref_char_lengths_ptr: tl.tensor,
    char_orders: tl.int32,
    word_matches_ptr: tl.tensor,
    word_lengths_ptr: tl.tensor,
    ref_word_lengths_ptr: tl.tensor,
    word_orders: tl.int32,
    references: tl.int32,
    squared_beta_ptr: tl.tensor,
) -> None:
    output, orders = (flags_ptr, out_ptr, rows, size, add), char_orders + word_orders
    chars = (char_matches_ptr, char_lengths_ptr, ref_char_lengths_ptr, char_orders)
    units = (chars, (word_matches_ptr, word_lengths_ptr, ref_word_lengths_ptr, word_orders))
    row, scored = open_rows(output)
    best_pair, best_score = row * references, tl.full([ROWS], -1, tl.float64)
    reference = 0
    while (reference < references) & (references > 1):
        pair, running = row * references + reference, no_orders(row)
        nth = 0
        while nth < orders:
            running = add_order(running, _counts(units, nth, row, pair, scored))
            nth += 1
        score = 100.0 * f_score(running, tl.load(squared_beta_ptr))
        better = (score > best_score) & (tl.load(ref_char_lengths_ptr + pair, mask=scored, other=0) > 0)
        best_pair, best_score = tl.where(better, pair, best_pair), tl.where(better, score, best_score)
        reference += 1

    order = 0
    while order < orders:
        counts = _counts(units, order, row, best_pair, scored)
        for part in tl.static_range(3):
            put_column(output, row, scored, part * orders + order, counts[part])
        order += 1


def finish(flags: Tensor, chars: tuple, words: tuple | None, beta: float, sums: Tensor | None) -> tuple:
    # Without words, the characters stand in with no orders: one compilation serves both.
    (_, references, char_orders), word_orders = chars[0].shape, words[0].shape[2] if words else 0
    units = *chars, char_orders, *(words or chars), word_orders
    squared_beta = constants_on(flags.device, (beta**2,))
    return finish_rows(_chrf_kernel, flags, 3 * (char_orders + word_orders), sums, *units, references, squared_beta)


@kernel
def _chrf_formula_kernel(
    out_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    rows: tl.int64,
    stride: tl.int64,
    orders: tl.int32,
    squared_beta_ptr: tl.tensor,
) -> None:
    row, live = program_rows(rows)
    running = no_orders(row)
    nth = 0
    while nth < orders:
        matches_ptr = statistics_ptr + row * stride + nth
        in_pred = tl.load(matches_ptr + orders, mask=live, other=0)
        in_ref = tl.load(matches_ptr + 2 * orders, mask=live, other=0)
        running = add_order(running, (tl.load(matches_ptr, mask=live, other=0), in_pred, in_ref))
        nth += 1
    tl.store(out_ptr + row, f_score(running, tl.load(squared_beta_ptr)).to(tl.float32), mask=live)


def scores(statistics: Tensor, beta: float) -> Tensor:
    squared_beta = constants_on(statistics.device, (beta**2,))
    return launch_formula(_chrf_formula_kernel, statistics, 1, statistics.shape[1] // 3, squared_beta)
