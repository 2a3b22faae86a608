"""Tagging words with their classes on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BY_RULE, DROPPED, TAG, TAG_BITS
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled
from tgmetrics_gpu.ops.runtime.rows import Rows


@compiled
def _tag_loop(texts: RowArrays, ruled: ndarray, given: ndarray, lowercase: bool) -> ndarray:
    words, starts, lengths = texts
    out = np.empty_like(words)
    for text in range(len(starts)):
        is_first = True
        for at in range(starts[text], starts[text] + lengths[text]):
            tag = ruled[at]
            if is_first and tag & TAG != DROPPED & TAG:
                tag, is_first = tag >> TAG_BITS, False
            if len(given) and given[at] != BY_RULE:
                tag = given[at]
            out[at] = (ruled[at] >> 2 * TAG_BITS if lowercase else words[at]) << TAG_BITS | tag & TAG
    return out


def tag_words(words: Rows, ruled: Tensor, given: Tensor | None, lowercase: bool) -> Rows:
    overrides = np.empty(0, np.int64) if given is None else given.numpy()
    return words._replace(tokens=torch.from_numpy(_tag_loop(arrays(words), ruled.numpy(), overrides, lowercase)))
