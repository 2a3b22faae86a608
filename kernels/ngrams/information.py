"""NIST: the information in each prediction's matches, a row's statistics, and the formula."""

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hash_match import SCRATCH_PER_TOKEN, match_reference, open_prediction
from tgmetrics_gpu.kernels.ngrams.hashing import count_ngrams, hash_ngrams
from tgmetrics_gpu.kernels.ngrams.key_table import look_up
from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options, new_scratch


@kernel
def _information_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    values_ptr: tl.tensor,
    buckets_ptr: tl.tensor,
    bucket_bits: tl.int32,
    default_weight: tl.int64,
    root: tl.int64,
    scratch_ptr: tl.tensor,
    out_ptr: tl.tensor,
    jobs: tl.int64,
    references: tl.int32,
    orders: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """Matches as `hash_match.py` does, then weighs each owner's best clipped count."""
    weights = (keys_ptr, values_ptr, buckets_ptr, bucket_bits, default_weight)
    job = tl.program_id(0).to(tl.int64)
    scratch_ptr += job * SCRATCH_PER_TOKEN * pred_width
    while job < jobs:
        row, order = job // orders, (job % orders + 1).to(tl.int32)
        text_ptr, count = pred_ptr + tl.load(pred_starts_ptr + row), count_ngrams(pred_lengths_ptr, row, order)
        table = open_prediction(scratch_ptr, pred_width, text_ptr, count, order, BLOCK)
        pair = row * references
        while pair < (row + 1) * references:
            ref_count = count_ngrams(ref_lengths_ptr, pair, order)
            if ref_count > 0:
                ref_text_ptr = ref_ptr + tl.load(ref_starts_ptr + pair)
                match_reference(scratch_ptr, table, count, ref_text_ptr, ref_count, order, 0, BLOCK)
            pair += 1

        information = tl.zeros([BLOCK], tl.int64)
        base = 0
        while base < count:
            at = base + tl.arange(0, BLOCK)
            hits = tl.load(scratch_ptr + 2 * count + at, mask=at < count, other=0)
            prefix = look_up(weights, hash_ngrams(text_ptr, at, hits > 0, order - 1), tl.minimum(hits, order - 1) > 0)
            own = look_up(weights, hash_ngrams(text_ptr, at, hits > 0, order), hits > 0)
            information += hits * (tl.where(order > 1, prefix, root) - own)
            base += BLOCK
        tl.store(out_ptr + job, tl.sum(information, 0))
        tl.debug_barrier()  # The next job overwrites the counts.
        job += tl.num_programs(0)


def information(preds: Rows, refs: Rows, orders: int, weights: tuple, root: int, *, block: int) -> Tensor:
    """`[B, orders]`. `weights` are the fields of a `KeyTable`, and `root` is the weight of no tokens."""
    rows, references = refs[2].shape
    scratch, programs = new_scratch(preds[0], rows * orders, SCRATCH_PER_TOKEN.value * preds[3])
    out = preds[0].new_empty(rows, orders)
    _information_kernel[(programs,)](
        *(*preds, *refs[:3], *weights, root, scratch, out, rows * orders, references, orders),
        BLOCK=block,
        **launch_options(block // 64, 128),
    )
    return out
