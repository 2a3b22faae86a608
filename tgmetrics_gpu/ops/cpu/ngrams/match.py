"""N-gram matching on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.ops.cpu.alignment.lcs import common_length, lcs_work, new_scratch
from tgmetrics_gpu.ops.cpu.ngrams.hashing import longest_row, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.ngrams.numbering import count_numbers, look_up_values, number_values
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows, subroutine
from tgmetrics_gpu.ops.runtime.rows import Pairs


@subroutine
def _next_order(numbers: ndarray, at: int, size: int, clipped: ndarray, keys: ndarray, follows: ndarray) -> int:
    """Turn a text's list of n-grams, which begins at `at`, into that of its (n+1)-grams. Returns the new size.

    An (n+1)-gram can match only if both of the n-grams in it do, so the lists shrink quickly. Its key is the pair
    of their numbers. `follows` says whether an entry begins one token after the entry before it.
    """
    out, previous, previous_matched, previous_kept = at, np.int64(0), False, False
    for i in range(at, at + size):
        number = np.int64(numbers[uint64(i)])
        matched = clipped[uint64(number)] != 0
        kept = matched & previous_matched & (follows[uint64(i)] != 0)
        keys[uint64(out)], follows[uint64(out)] = previous << 32 | number, previous_kept
        out += kept
        previous, previous_matched, previous_kept = number, matched, kept
    return out - at


@compiled
def match_loop(
    begin: int,
    end: int,
    preds: RowArrays,
    refs: RowArrays,
    first: int,
    last: int,
    per_reference: bool,
    out: ndarray,
    lcs: ndarray | None,
    equal: ndarray | None,
) -> None:
    """The last column of `lcs` gets the LCS, and that of `equal` whether the texts are equal.

    numba compiles those steps only if the argument is not None.
    """
    (pred_tokens, pred_starts, pred_lengths), (ref_tokens, ref_starts, ref_lengths) = preds, refs
    longest = longest_row(pred_lengths, begin, end)
    most = longest + most_tokens(ref_lengths, begin, end)
    table, ref_sizes = new_table(longest), np.empty(ref_lengths.shape[1], np.int64)
    # The lists of a row's texts, end to end. The prediction's is first.
    keys, numbers, follows = np.empty(most, np.int64), np.empty(most, np.uint32), np.empty(most, np.uint32)
    # For each distinct n-gram: its count in the prediction, in this reference, and its best clipped count.
    in_pred, seen = np.empty(longest + 1, np.uint32), np.empty(longest + 1, np.uint32)
    best = np.empty(longest + 1, np.uint32)
    if lcs is not None:
        scratch = new_scratch(longest, most)

    for row in range(begin, end):
        size = total = pred_lengths[row]
        for reference in range(len(ref_sizes)):
            ref_sizes[reference] = ref_lengths[row, reference]
            total += ref_sizes[reference]
        for at in range(total if last > 1 else 0):
            follows[uint64(at)] = 1

        for order in range(1, last + 1):
            if size == 0:
                break
            start = pred_starts[row] if order == 1 else 0
            shift = number_values(pred_tokens if order == 1 else keys, start, size, table, numbers)
            count_numbers(numbers, 0, size, size, in_pred)
            for n in range(size + 1):
                best[n] = 0

            stop = pred_lengths[row]
            for reference in range(len(ref_sizes)):
                at, stop, count = stop, stop + ref_lengths[row, reference], ref_sizes[reference]
                if count == 0:
                    continue
                start = ref_starts[row, reference] if order == 1 else at
                look_up_values(ref_tokens if order == 1 else keys, start, count, table, shift, numbers, at)
                if lcs is not None:  # noqa: SIM102
                    if order == 1:
                        lcs[row, reference, -1] = common_length(numbers, size, at, count, scratch)
                if equal is not None:
                    same = 0
                    while count == size and same < size and numbers[same] == numbers[at + same]:
                        same += 1
                    equal[row, reference, -1] = same == size
                count_numbers(numbers, at, count, size, seen)
                hits = 0
                for n in range(size + 1):
                    clipped = min(in_pred[n], seen[n])
                    best[n] = max(best[n], clipped)
                    hits += clipped if per_reference else best[n]
                if order >= first:
                    out[row, reference if per_reference else 0, order - first] = hits
                if order < last:
                    ref_sizes[reference] = _next_order(numbers, at, count, best, keys, follows)
            if order < last:
                size = _next_order(numbers, 0, size, best, keys, follows)


def match_ngrams(pairs: Pairs, first: int, last: int, per_reference: bool) -> Tensor:
    (batch, references), preds, refs = pairs.shape, arrays(pairs.preds), arrays(pairs.refs)
    out = np.zeros((batch, references if per_reference else 1, last - first + 1), np.int64)
    work = len(preds.tokens) + len(refs.tokens)
    for_rows(match_loop, batch, work, preds, refs, first, last, per_reference, out, None, None)
    return torch.from_numpy(out)


def match_with_equality(pairs: Pairs) -> Tensor:
    out, preds, refs = np.zeros((*pairs.shape, 2), np.int64), arrays(pairs.preds), arrays(pairs.refs)
    for_rows(match_loop, len(out), len(preds.tokens) + len(refs.tokens), preds, refs, 1, 1, True, out, None, out)
    return torch.from_numpy(out)


def match_with_lcs(pairs: Pairs, first: int, last: int) -> Tensor:
    out = np.zeros((*pairs.shape, last - first + 2), np.int64)
    for_rows(match_loop, len(out), lcs_work(pairs), *map(arrays, pairs), first, last, True, out, out, None)
    return torch.from_numpy(out)
