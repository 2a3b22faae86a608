"""Looking up words in a table on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.ops.cpu.ngrams.key_table import KeyArrays, look_up, table_arrays
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, compiled, for_rows
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.words.split import Split, WordValues


@compiled
def _look_up_loop(
    begin: int, end: int, texts: RowArrays, table: KeyArrays, eos_value: int, unknown: ndarray, out: ndarray
) -> None:
    words, starts, lengths = texts
    for text in range(begin, end):
        stop, count = starts[text] + lengths[text], 0
        for at in range(starts[text], stop):
            out[uint64(at)] = value = look_up(table, words[uint64(at)])
            count += value == table.default
        out[stop], unknown[text] = eos_value, count


def look_up_words(split: Split, table: KeyTable, eos_value: int, unknown: Tensor) -> WordValues:
    texts = RowArrays(split.words.numpy(), split.starts.numpy(), split.lengths.numpy())
    out = np.empty_like(texts.tokens)
    for_rows(_look_up_loop, len(unknown), len(out) // 4, texts, table_arrays(table), eos_value, unknown.numpy(), out)
    return WordValues(torch.from_numpy(out), split)
