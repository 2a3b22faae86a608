"""Looking up words in a table. One program serves one text."""

import torch
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.key_table import look_up
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options


@kernel
def _lexicon_kernel(
    starts_ptr: tl.tensor,
    words_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    values_ptr: tl.tensor,
    buckets_ptr: tl.tensor,
    bucket_bits: tl.int32,
    default: tl.int64,
    eos_value: tl.int64,
    unknown_ptr: tl.tensor,
    out_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    text, table = tl.program_id(0), (keys_ptr, values_ptr, buckets_ptr, bucket_bits, default)
    start, length = tl.load(starts_ptr + text), tl.load(lengths_ptr + text).to(tl.int32)
    unknown = tl.zeros([BLOCK], tl.int32)
    base = 0
    while base <= length:
        at = base + tl.arange(0, BLOCK)
        values = look_up(table, tl.load(words_ptr + start + at, mask=at < length, other=0), at < length)
        unknown += ((at < length) & (values == default)).to(tl.int32)
        tl.store(out_ptr + start + at, tl.where(at < length, values, eos_value), mask=at <= length)
        base += BLOCK
    tl.store(unknown_ptr + text, tl.sum(unknown, 0))


def look_up_words(texts: tuple[Tensor, Tensor, Tensor], table: tuple, eos_value: int, unknown: Tensor) -> Tensor:
    """`look_up_words`, as `ops/words/lexicon.py` defines it. `texts` are a split's starts, words and lengths."""
    out = torch.empty_like(texts[1])
    _lexicon_kernel[(unknown.shape[0],)](*texts, *table, eos_value, unknown, out, BLOCK=128, **launch_options(4, 128))
    return out
