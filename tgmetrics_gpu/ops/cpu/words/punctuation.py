"""Splitting punctuation off words on the CPU."""

import string

import numpy as np
import torch
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels.constants import CODE_POINT
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows
from tgmetrics_gpu.ops.cpu.words.split import SplitArrays, split_arrays, word_term
from tgmetrics_gpu.ops.runtime.rows import Rows
from tgmetrics_gpu.ops.words.punctuation import shaped_like
from tgmetrics_gpu.ops.words.split import Split

_IS_PUNCTUATION = np.array([chr(code) in string.punctuation for code in range(128)])


@compiled
def _split_loop(begin: int, end: int, split: SplitArrays, out: ndarray, out_lengths: ndarray) -> None:
    starts, words, lengths, chars, spans = split
    for text in range(begin, end):
        written = starts[text]
        for at in range(starts[text], starts[text] + lengths[text]):
            start, stop, word = spans[uint64(at), 0], spans[uint64(at), 1], words[uint64(at)]
            first, last = chars[uint64(start)] & CODE_POINT, chars[uint64(stop - 1)] & CODE_POINT
            if stop - start > 1 and _IS_PUNCTUATION[min(last, 127)]:
                out[written], word = word - word_term(last, stop - start - 1), word_term(last, 0)
                written += 1
            elif stop - start > 1 and _IS_PUNCTUATION[min(first, 127)]:
                out[written], word = word_term(first, 0), 0
                written += 1
                for place in range(stop - start - 1):
                    word += word_term(chars[start + 1 + place] & CODE_POINT, place)
            out[uint64(written)] = word
            written += 1
        out_lengths[text] = written - starts[text]


def split_punctuation(split: Split, like: Rows, repeat: int) -> Rows:
    out, lengths = np.empty(len(split.words), np.int64), np.empty(len(split.lengths), np.int64)
    for_rows(_split_loop, len(lengths), len(out) // 16, split_arrays(split), out, lengths)
    return shaped_like(like, repeat, torch.from_numpy(out), split.starts, torch.from_numpy(lengths))
