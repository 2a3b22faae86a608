"""Splitting one punctuation mark off each word, as chrF++ does."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import CODE_POINT, WHITE_SPACE
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Rows, locate, running_sums
from tgmetrics_gpu.ops.words.split import Split, word_terms


def _is_punctuation(code: Tensor) -> Tensor:
    """As in `string.punctuation`."""
    letter, digit = ((code | 32) >= ord("a")) & ((code | 32) <= ord("z")), (code >= ord("0")) & (code <= ord("9"))
    return (code > ord(" ")) & (code <= ord("~")) & ~letter & ~digit


def _probe(_: None) -> probes.Cases:
    rng, (starts, lengths) = np.random.default_rng(0), torch.tensor([[0, 281, 282, 285], [140, 0, 1, 9]])
    code = torch.from_numpy(rng.choice([*map(ord, "aZ09!/:@[`{~\x7f\u4e2d")], 900))
    spans = running_sums(torch.from_numpy(rng.integers(1, 7, 150))).unfold(0, 2, 1)
    ids = torch.stack([word_terms(code[begin:end], torch.arange(end - begin)).sum() for begin, end in spans.tolist()])
    slots = Rows(code, starts, lengths, 0).slots()
    words, spans = (part.new_zeros(900, *part.shape[1:]).index_copy_(0, slots, part) for part in (ids, spans))
    split = Split(starts, words, lengths, lengths, (code | WHITE_SPACE).int(), spans)
    return [(split, Rows(words, starts.view(2, 2), lengths.view(2, 2), 280).repeat(times), times) for times in (1, 2)]


def shaped_like(like: Rows, repeat: int, tokens: Tensor, starts: Tensor, lengths: Tensor) -> Rows:
    shape = -1, *like.lengths.shape[1:]
    rows = Rows(tokens, starts.view(shape), lengths.view(shape), 0).repeat(repeat)
    return Rows(tokens, rows.starts, rows.lengths, like.width, like.bounds, like.usual_width)


@primitive(
    empty=lambda split, like, _: None if split.words.numel() else like,
    triton=launcher("words.punctuation.split_punctuation"),
    probe=_probe,
)
def split_punctuation(split: Split, like: Rows, repeat: int) -> Rows:
    """Split one punctuation mark off the end, or else the start, of each word of two or more characters.

    The result has the shape and the widths of `like`: rows of the same texts' characters, each `repeat` times.
    """
    assert split.spans is not None
    rows = Rows(split.words, split.starts, split.lengths, 0)
    (row, _, valid), code = locate(rows), (split.chars & CODE_POINT).long()
    begin, end = (split.spans * valid.unsqueeze(1)).unbind(1)
    trailing = (end - begin > 1) & _is_punctuation(code[end - 1])
    leading = (end - begin > 1) & ~trailing & _is_punctuation(code[begin])
    mark = word_terms(code[torch.where(trailing, end - 1, begin)], torch.zeros_like(begin))

    # Rehash what is left of each word. The buffer has a position for every character, so the new tokens fit.
    begin, end = begin + leading, end - trailing.long()
    position = torch.arange(len(code), device=code.device)
    origin = torch.zeros_like(position).scatter_(0, begin, begin).cummax(0).values
    running = running_sums(word_terms(code, position - origin))
    was_split = rows.marks(leading | trailing)
    index = position + was_split.earlier_in_row(row)
    tokens = code.new_zeros(len(code) + 1)
    tokens.scatter_(0, torch.where(valid, index + leading, len(code)), running[end] - running[begin])
    tokens.scatter_(0, torch.where(leading | trailing, index + trailing, len(code)), mark)
    return shaped_like(like, repeat, tokens[:-1], rows.starts, rows.lengths + was_split.per_row())
