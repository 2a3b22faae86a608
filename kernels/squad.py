"""Exact match and token F1, as `ops/squad.py` defines them. A program takes one prediction after another."""

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.bit_sets import match_bits, set_size
from tgmetrics_gpu.kernels.common import Rows, kernel, launch_options, new_scratch
from tgmetrics_gpu.kernels.hash_match import SCRATCH_PER_TOKEN, match_reference, open_prediction
from tgmetrics_gpu.kernels.hash_table import inserts_per_warp
from tgmetrics_gpu.kernels.per_pair import in_lanes, quantized_share

_FRACTION_BITS = tl.constexpr(constants.FRACTION_BITS)


@triton.jit
def _values(equal: tl.tensor, hits: tl.tensor, both_lengths: tl.tensor) -> tl.tuple:
    exact = equal.to(tl.int64) << _FRACTION_BITS
    return exact, tl.maximum(quantized_share(2 * hits, both_lengths), exact)


@triton.jit
def short_values(
    pred: tl.tensor, length: tl.tensor, ref: tl.tensor, ref_length: tl.tensor, order: tl.tensor
) -> tl.tensor:
    """A token is a hit if the reference has it more often than it stands earlier in the prediction."""
    position = tl.arange(0, pred.shape[0])
    earlier = set_size(match_bits(pred, pred, position), pred.shape[0])
    in_ref = set_size(match_bits(pred, ref, tl.where(position < length, ref_length, 0)), pred.shape[0])
    equal = (length == ref_length) & (tl.max((pred != ref).to(tl.int32), 0) == 0)
    return in_lanes(_values(equal, tl.sum((earlier < in_ref).to(tl.int32), 0), length + ref_length))


@kernel
def _squad_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.int64,
    references: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    scratch_ptr += row * SCRATCH_PER_TOKEN * pred_width
    while row < rows:
        tokens_ptr, length = pred_ptr + tl.load(pred_starts_ptr + row), tl.load(pred_lengths_ptr + row).to(tl.int32)
        table = open_prediction(scratch_ptr, pred_width, tokens_ptr, length, 1, BLOCK)
        pair = row * references
        while pair < (row + 1) * references:
            text_ptr = ref_ptr + tl.load(ref_starts_ptr + pair)
            ref_length = tl.load(ref_lengths_ptr + pair).to(tl.int32)
            hits = match_reference(scratch_ptr, table, length, text_ptr, ref_length, 1, 1, BLOCK)
            equal = (hits == length) & (hits == ref_length)  # As bags. Only then is their order compared.
            base = 0
            while equal & (base < length):
                at = base + tl.arange(0, BLOCK)
                ours = tl.load(tokens_ptr + at, mask=at < length, other=0)
                equal = tl.max((ours != tl.load(text_ptr + at, mask=at < length, other=0)).to(tl.int32), 0) == 0
                base += BLOCK
            exact, f1 = _values(equal, hits, length + ref_length)
            tl.store(out_ptr + 2 * pair, exact)
            tl.store(out_ptr + 2 * pair + 1, f1)
            pair += 1
        row += tl.num_programs(0)


def match(preds: Rows, refs: Rows, *, block: int) -> Tensor:
    (tokens, _, _, width), (rows, references) = preds, refs[2].shape
    scratch, programs = new_scratch(tokens, rows, SCRATCH_PER_TOKEN.value * width)
    out, options = tokens.new_empty(rows, references, 2), launch_options(block // inserts_per_warp(), 128)
    _squad_kernel[(programs,)](*preds, *refs[:3], scratch, out, rows, references, BLOCK=block, **options)
    return out
