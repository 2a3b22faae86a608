"""Exact match and token F1, as `ops/ngrams/bags.py` defines them. A program takes one prediction after another."""

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hash_match import SCRATCH_PER_TOKEN, match_reference, open_prediction
from tgmetrics_gpu.kernels.ngrams.hash_table import inserts_per_warp
from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options, new_scratch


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
            tl.store(out_ptr + 2 * pair, equal.to(tl.int64))
            tl.store(out_ptr + 2 * pair + 1, hits)
            pair += 1
        row += tl.num_programs(0)


def match(preds: Rows, refs: Rows, *, block: int) -> Tensor:
    (tokens, _, _, width), (rows, references) = preds, refs[2].shape
    scratch, programs = new_scratch(tokens, rows, SCRATCH_PER_TOKEN.value * width)
    out, options = tokens.new_empty(rows, references, 2), launch_options(block // inserts_per_warp(), 128)
    _squad_kernel[(programs,)](*preds, *refs[:3], scratch, out, rows, references, BLOCK=block, **options)
    return out
