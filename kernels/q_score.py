"""The Q-score's statistics, as `ops/q_score.py` defines them. Each lane serves one row."""

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.classes import CLASSES
from tgmetrics_gpu.kernels.common import constants_on, kernel
from tgmetrics_gpu.kernels.finish import ROWS, finish_rows, open_rows, put_column, put_fixed
from tgmetrics_gpu.kernels.formulas import bleu_arguments, bleu_value
from tgmetrics_gpu.kernels.sums import join, quantize, ratio

_UNLISTED = tl.constexpr(constants.UNLISTED)


@triton.jit
def _answerability(counts_ptr: tl.tensor, scored: tl.tensor, weights_ptr: tl.tensor) -> tl.tensor:
    """With one reference."""
    precision, recall = tl.zeros([ROWS], tl.float64), tl.zeros([ROWS], tl.float64)
    pred_tokens, ref_tokens = tl.zeros([ROWS], tl.int64), tl.zeros([ROWS], tl.int64)
    kind = 0
    while kind < _UNLISTED:
        matches = tl.load(counts_ptr + kind, mask=scored, other=0)
        in_pred = tl.load(counts_ptr + CLASSES + kind, mask=scored, other=0)
        in_ref = tl.load(counts_ptr + 2 * CLASSES + kind, mask=scored, other=0)
        precision += tl.where(in_pred + in_ref == 0, 1.0, ratio(matches, in_pred)) * tl.load(weights_ptr + kind)
        recall += tl.where(in_pred + in_ref == 0, 1.0, ratio(matches, in_ref)) * tl.load(weights_ptr + kind)
        pred_tokens, ref_tokens = pred_tokens + in_pred, ref_tokens + in_ref
        kind += 1
    return tl.where((pred_tokens > 0) & (ref_tokens > 0), ratio(2.0 * precision * recall, precision + recall), 0.0)


@kernel
def _q_score_kernel(
    flags_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int32,
    add: tl.int32,
    counts_ptr: tl.tensor,
    references: tl.int32,
    numbers_ptr: tl.tensor,
    base_ptr: tl.tensor,
    base_size: tl.int32,
    bleu_numbers_ptr: tl.tensor,
    bleu_orders: tl.int32,
    smoothing: tl.int32,
    effective_order: tl.int32,
) -> None:
    output = (flags_ptr, out_ptr, rows, size, add)
    row, scored = open_rows(output)
    answerable, unlisted = tl.zeros([ROWS], tl.float64), tl.zeros([ROWS], tl.int64)
    reference = 0
    while reference < references:
        pair_ptr = counts_ptr + (row * references + reference) * 3 * CLASSES
        answerable = tl.maximum(answerable, _answerability(pair_ptr, scored, numbers_ptr + 1))
        for side in tl.static_range(1, 3):
            unlisted += tl.load(pair_ptr + side * CLASSES + _UNLISTED, mask=scored, other=0)
        reference += 1

    own_ptr = base_ptr + row * base_size
    if bleu_orders > 0:
        base = bleu_value(own_ptr, scored, (bleu_numbers_ptr, bleu_orders, smoothing, effective_order))
    else:
        high = tl.load(own_ptr + base_size // 2 - 1, mask=scored, other=0)
        base = join(high, tl.load(own_ptr + base_size - 1, mask=scored, other=0))
    delta = tl.load(numbers_ptr)
    values = answerable, base, delta * answerable + (1.0 - delta) * base
    for nth in tl.static_range(3):
        put_fixed(output, row, scored, nth, 3, quantize(values[nth]))
    put_column(output, row, scored, 6, tl.minimum(unlisted, 1))


def finish(flags: Tensor, counts: Tensor, base: Tensor, formula: tuple, sums: Tensor | None) -> tuple:
    weights, delta, bleu = formula
    numbers = constants_on(flags.device, (delta, *weights))
    bleu = (numbers, 0, 0, 0) if bleu is None else bleu_arguments(bleu, flags.device)
    arguments = counts.contiguous(), counts.shape[1], numbers, base.contiguous(), base.shape[1], *bleu
    return finish_rows(_q_score_kernel, flags, 7, sums, *arguments)
