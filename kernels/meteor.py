"""From METEOR's alignments to its statistics, as `ops/meteor.py` defines them."""

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.common import constants_on, kernel
from tgmetrics_gpu.kernels.finish import ROWS, finish_rows, open_rows, put_fixed
from tgmetrics_gpu.kernels.sums import quantize, ratio


@kernel
def _meteor_kernel(
    flags_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int32,
    add: tl.int32,
    aligned_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    references: tl.int32,
    numbers_ptr: tl.tensor,
    products: tl.int32,
) -> None:
    output = (flags_ptr, out_ptr, rows, size, add)
    row, scored = open_rows(output)
    alpha, beta, gamma = tl.load(numbers_ptr), tl.load(numbers_ptr + 1), tl.load(numbers_ptr + 2)
    length = tl.load(lengths_ptr + row, mask=scored, other=0).to(tl.float64)
    best = tl.zeros([ROWS], tl.float64)
    reference = 0
    while reference < references:
        pair = row * references + reference
        matches = tl.load(aligned_ptr + 2 * pair, mask=scored, other=0)
        share = ratio(tl.load(aligned_ptr + 2 * pair + 1, mask=matches > 0, other=1), tl.maximum(matches, 1))
        power = tl.exp((beta - products) * tl.log(share))
        product = 0
        while product < products:
            power *= share
            product += 1
        ref_length = tl.load(ref_lengths_ptr + pair, mask=scored, other=0).to(tl.float64)
        best = tl.maximum(best, ratio(matches, alpha * ref_length + (1.0 - alpha) * length) * (1.0 - gamma * power))
        reference += 1
    put_fixed(output, row, scored, 0, 1, quantize(best))


def finish(
    flags: Tensor, aligned: Tensor, lengths: Tensor, ref_lengths: Tensor, formula: tuple, sums: Tensor | None
) -> tuple:
    _alpha, beta, _gamma = formula
    products = int(beta) if beta in (1, 2, 3) else 0  # PyTorch takes these powers by multiplying.
    numbers = constants_on(flags.device, tuple(formula))
    counts = aligned.contiguous(), lengths, ref_lengths, ref_lengths.shape[1]
    return finish_rows(_meteor_kernel, flags, 2, sums, *counts, numbers, products)
