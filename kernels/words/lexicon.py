"""Looking up words in a table. One program serves one text."""

from typing import Any

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.key_table import KeyTable, look_up
from tgmetrics_gpu.kernels.runtime.launch import Rows, kernel, launch_options, new_buffer

_BLOCK = tl.constexpr(128)


@kernel
def _lexicon_kernel(
    words: Rows, table: KeyTable, eos_value: tl.int64, unknown_ptr: tl.tensor, out_ptr: tl.tensor
) -> None:
    text = tl.program_id(0)
    start, length = tl.load(words.starts + text), tl.load(words.lengths + text).to(tl.int32)
    unknown = tl.zeros([_BLOCK], tl.int32)
    base = 0
    while base <= length:
        at = base + tl.arange(0, _BLOCK)
        values = look_up(table, tl.load(words.tokens + start + at, mask=at < length, other=0), at < length)
        unknown += ((at < length) & (values == table.default)).to(tl.int32)
        tl.store(out_ptr + start + at, tl.where(at < length, values, eos_value), mask=at <= length)
        base += _BLOCK
    tl.store(unknown_ptr + text, tl.sum(unknown, 0))


def look_up_words(split: Any, table: KeyTable, eos_value: int, unknown: Tensor) -> Tensor:
    """`look_up_words`, as `ops/words/lexicon.py` defines it."""
    words, out = Rows(split.words, split.starts, split.lengths, 0), new_buffer(split.words, *split.words.shape)
    _lexicon_kernel[(unknown.shape[0],)](words, table, eos_value, unknown, out, **launch_options(4, 128))
    return out
