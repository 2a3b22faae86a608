"""Numbering a text's tokens by sentence. The numbers never decrease, and differ only across a sentence break."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import CLOSERS, CODE_POINT, STOPS, WHITE_SPACE, WIDE_STOPS
from tgmetrics_gpu.ops.packing.pack import is_among
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Rows, locate
from tgmetrics_gpu.ops.words.split import Split, WordValues


def _probe(_: None) -> probes.Cases:
    """Words of one character, with two more between them."""
    rng, width = np.random.default_rng(0), 600
    chars = rng.choice(np.array([*map(ord, 'aaa."\n\u3002'), ord(" ") | WHITE_SPACE], np.int32), 3 * width)
    rows = np.array([0, 40, 41, 50]), np.zeros(width, np.int64), np.array([30, 0, 1, width - 51]), np.zeros(4, int)
    split = Split(*map(torch.from_numpy, (*rows, chars, 3 * np.arange(width)[:, None] + [0, 1])))
    return [(split, False), (split, True)]


@primitive(
    empty=lambda split, _: None if split.words.numel() else WordValues(split.words, split),
    triton=lambda split, punctuation: WordValues(launcher("words.sentences.number")(split, punctuation), split),
    probe=_probe,
)
def number_sentences(split: Split, punctuation: bool) -> WordValues:
    """For each word, the breaks after the start of its text's first word, up to its own start.

    A newline is a break. With `punctuation`, so is white space after STOPS, or after STOPS and CLOSERS, and whatever
    follows WIDE_STOPS. An EOS is in the last word's sentence.
    """
    assert split.spans is not None
    code = split.chars & CODE_POINT
    breaks = code == ord("\n")
    if punctuation:
        stops, closers, wide = (is_among(code, tuple(map(ord, chars))) for chars in (STOPS, CLOSERS, WIDE_STOPS))
        after_stop = stops.roll(1) | (stops.roll(2) & closers.roll(1))
        breaks |= wide.roll(1) | (after_stop & (split.chars & WHITE_SPACE != 0))
    row, column, _ = locate(Rows(split.words, split.starts, split.lengths, 0))
    first, length, counts = split.starts[row], split.lengths[row], breaks.cumsum(0)
    word = first + column.minimum(length - 1)
    return WordValues(counts[split.spans[word, 0] * (length > 0)] - counts[split.spans[first, 0] * (length > 0)], split)


def with_numbers(rows: Rows, tokens: Tensor, lengths: Tensor, numbers: Tensor) -> tuple[Rows, Rows]:
    """What `drop_separators` returns, from a back end's tensors."""
    kept = rows._replace(tokens=tokens, lengths=lengths)
    return kept, kept._replace(tokens=numbers)


def _separators_probe(_: None) -> probes.Cases:
    rows = probes.random_rows(np.random.default_rng(0), [[300, 0], [1, 40]])
    return [(rows, (2, 2**32), 1), (rows.repeat(3), (1,), 3)]


@primitive(
    empty=lambda rows, *_: None if rows.tokens.numel() and rows.lengths.numel() else (rows, rows),
    triton=launcher("words.sentences.drop_separators"),
    probe=_separators_probe,
)
def drop_separators(rows: Rows, separators: tuple[int, ...], repeat: int) -> tuple[Rows, Rows]:
    """The rows without the ids that end their sentences; and, laid out alike, the number of each token's sentence.

    Each row stands `repeat` times along the first dimension. Otherwise they are in order, and share no tokens.
    """
    once = Rows(rows.tokens, rows.starts[::repeat].contiguous(), rows.lengths[::repeat], rows.width)
    row, _, valid = locate(once)
    is_separator = valid & is_among(rows.tokens, separators)
    marks, size = once.marks(is_separator), len(rows.tokens)
    earlier = marks.earlier_in_row(row)
    target = torch.where(valid & ~is_separator, torch.arange(size, device=row.device) - earlier, size)
    tokens, numbers = (part.new_zeros(size + 1).scatter_(0, target, part)[:-1] for part in (rows.tokens, earlier))
    return with_numbers(rows, tokens, rows.lengths - marks._replace(rows=rows).per_row(), numbers)
