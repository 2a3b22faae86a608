"""Numbering tokens by sentence on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels.constants import CLOSERS, CODE_POINT, STOPS, WHITE_SPACE, WIDE_STOPS
from tgmetrics_gpu.ops.cpu.runtime import compiled, inline
from tgmetrics_gpu.ops.words import Split, WordValues

_STOPS, _CLOSERS, _WIDE_STOPS = (tuple(map(ord, chars)) for chars in (STOPS, CLOSERS, WIDE_STOPS))
_NEWLINE = ord("\n")


@inline
def _follows_stop(chars: ndarray, at: int) -> bool:
    last = chars[at - 1] & CODE_POINT
    after_stop = last in _STOPS or (last in _CLOSERS and chars[at - 2] & CODE_POINT in _STOPS)
    return last in _WIDE_STOPS or (after_stop and chars[at] & WHITE_SPACE != 0)


@compiled
def _number_loop(
    starts: ndarray, lengths: ndarray, chars: ndarray, spans: ndarray, punctuation: bool, out: ndarray
) -> None:
    for text in range(len(starts)):
        word, end, count = starts[text], starts[text] + lengths[text], 0
        if lengths[text] > 1:
            for at in range(spans[word, 0] + 1, spans[end - 1, 0] + 1):
                if chars[uint64(at)] & CODE_POINT == _NEWLINE or (punctuation and _follows_stop(chars, at)):
                    while spans[word, 0] < at:
                        out[word] = count
                        word += 1
                    count += 1
        out[word : end + 1] = count


def number_sentences(split: Split, punctuation: bool) -> WordValues:
    assert split.spans is not None
    out = np.empty(len(split.words), np.int64)
    _number_loop(*(part.numpy() for part in (split.starts, split.lengths, split.chars, split.spans)), punctuation, out)
    return WordValues(torch.from_numpy(out), split)
