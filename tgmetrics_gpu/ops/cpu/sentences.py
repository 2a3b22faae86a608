"""Numbering words by sentence on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import CODE_POINT, WHITE_SPACE
from tgmetrics_gpu.ops.cpu.runtime import compiled, inline
from tgmetrics_gpu.ops.sentences import CLOSERS, STOPS, WIDE_STOPS
from tgmetrics_gpu.ops.words import Split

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
    sentence = filled = 0
    for row in range(len(starts)):
        word, end = starts[row] + 1, starts[row] + lengths[row]
        if word >= end:
            continue
        for at in range(spans[word - 1, 0] + 1, spans[end - 1, 0] + 1):
            if chars[uint64(at)] & CODE_POINT == _NEWLINE or (punctuation and _follows_stop(chars, at)):
                while spans[word, 0] < at:
                    word += 1
                if word > filled:
                    out[filled:word] = sentence
                    sentence, filled = sentence + 1, word
    out[filled:] = sentence


def number_sentences(split: Split, punctuation: bool) -> Tensor:
    assert split.spans is not None
    out = np.empty(len(split.words), np.int64)
    _number_loop(*(part.numpy() for part in (split.starts, split.lengths, split.chars, split.spans)), punctuation, out)
    return torch.from_numpy(out)
