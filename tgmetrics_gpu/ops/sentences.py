"""Numbering a text's words by sentence."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import CODE_POINT, WHITE_SPACE
from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.dispatch import primitive
from tgmetrics_gpu.ops.pack import is_among
from tgmetrics_gpu.ops.rows import Rows, locate
from tgmetrics_gpu.ops.words import Split

# Sentence-final punctuation, the quotes and brackets that may follow it, and its full-width (CJK) forms.
STOPS, CLOSERS, WIDE_STOPS = ".!?", "\"')]\u2019\u201d", "\u3002\uff01\uff1f"


def _probe(_: None) -> probes.Cases:
    """Words of one character, with two more between them."""
    rng, width = np.random.default_rng(0), 600
    chars = rng.choice(np.array([*map(ord, 'aaa."\n\u3002'), ord(" ") | WHITE_SPACE], np.int32), 3 * width)
    rows = np.array([0, 40, 41, 50]), np.zeros(width, np.int64), np.array([30, 0, 1, width - 51]), np.zeros(4, int)
    split = Split(*map(torch.from_numpy, (*rows, chars, 3 * np.arange(width)[:, None] + [0, 1])))
    return [(split, False), (split, True)]


@primitive(empty=lambda split, _: None if len(split.words) else split.words, probe=_probe)
def number_sentences(split: Split, punctuation: bool) -> Tensor:
    """For each position in `split.words`, how many words up to it begin a sentence that is not their row's first.

    A word begins one if there is a break after the previous word's start, up to its own start. A newline is a break.
    With `punctuation`, so is white space after STOPS, or after STOPS and CLOSERS, and whatever follows WIDE_STOPS.
    """
    assert split.spans is not None
    code = split.chars & CODE_POINT
    breaks = code == ord("\n")
    if punctuation:
        stops, closers, wide = (is_among(code, tuple(map(ord, chars))) for chars in (STOPS, CLOSERS, WIDE_STOPS))
        after_stop = stops.roll(1) | (stops.roll(2) & closers.roll(1))
        breaks |= wide.roll(1) | (after_stop & (split.chars & WHITE_SPACE != 0))
    _, column, live = locate(Rows(split.words, split.starts, split.lengths, 0))
    at_words = breaks.cumsum(0)[split.spans[:, 0] * live]
    return (live & (column > 0) & (at_words != at_words.roll(1))).cumsum(0)
