"""Tagging words with their classes, and matching within each, on the CPU."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BY_RULE, DROPPED, SEED, TAG_BITS, UNLISTED
from tgmetrics_gpu.ops.cpu.ngrams.hashing import clear, extend, find, insert, longest_row, new_table
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows
from tgmetrics_gpu.ops.ngrams.classes import TAG
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows
from tgmetrics_gpu.ops.words.split import Split


@compiled
def _tag_loop(texts: tuple, ruled: ndarray, given: ndarray, lowercase: bool) -> ndarray:
    starts, words, lengths = texts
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


def tag_words(split: Split, ruled: Tensor, given: Tensor | None, lowercase: bool) -> Rows:
    texts, overrides = tuple(part.numpy() for part in split[:3]), ruled[:0] if given is None else given
    tagged = _tag_loop(texts, ruled.numpy(), overrides.numpy(), lowercase)
    return Rows(torch.from_numpy(tagged), split.starts, split.lengths, 0)


@compiled
def _match_loop(begin: int, end: int, preds: tuple, refs: tuple, out: ndarray) -> None:
    (pred_tokens, pred_starts, pred_lengths), (ref_tokens, ref_starts, ref_lengths) = preds, refs
    longest = longest_row(pred_lengths, begin, end)
    slots, table = new_table(longest)
    numbers, unmatched = np.empty(longest, np.uint32), np.empty(longest + 1, np.int32)
    for row in range(begin, end):
        start, length = pred_starts[row], pred_lengths[row]
        mask, distinct = clear(slots, length), 0
        for at in range(length):
            numbers[at], distinct = insert(slots, table, mask, extend(SEED, pred_tokens[start + at]), distinct)
        for reference in range(ref_lengths.shape[1]):
            unmatched[: distinct + 1] = 0
            for at in range(length):
                unmatched[numbers[at]] += 1
                out[row, reference, 1, pred_tokens[start + at] & TAG] += 1
            for at in range(ref_starts[row, reference], ref_starts[row, reference] + ref_lengths[row, reference]):
                number = slots[find(slots, table, mask, extend(SEED, ref_tokens[at]))]
                out[row, reference, 0, ref_tokens[at] & TAG] += unmatched[number] > 0
                out[row, reference, 2, ref_tokens[at] & TAG] += 1
                unmatched[number] -= 1


def match_classes(pairs: Pairs) -> Tensor:
    out = np.zeros((*pairs.shape, 3, TAG + 1), np.int64)
    for_rows(_match_loop, len(out), 2 * int(pairs.refs.lengths.sum()), *map(arrays, pairs), out)
    return torch.from_numpy(out[..., : UNLISTED + 1])
