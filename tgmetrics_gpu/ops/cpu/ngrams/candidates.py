"""Lists of the n-grams in a row's texts that need a closer look, one order at a time.

An (n+1)-gram can repeat, in a row or in a corpus, only if both of the n-grams in it do. So the lists shrink quickly.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.ngrams.hashing import HashTable, clear, extend, insert, most_tokens
from tgmetrics_gpu.ops.cpu.ngrams.key_table import KeyArrays, look_up_chosen
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, inline, subroutine


class NgramLists(NamedTuple):
    """The texts' lists end to end, the prediction's first. Absent references have none."""

    keys: ndarray
    tails: ndarray
    """Each n-gram's last token."""
    prefix_weights: ndarray
    follows: ndarray
    """Whether the n-gram begins one token after the n-gram that is listed before it."""
    bounds: ndarray
    """The list of text `t` lies between `bounds[t]` and `bounds[t + 1]`."""
    lengths: ndarray
    """Each text's tokens."""


@inline
def new_lists(preds: RowArrays, refs: RowArrays, begin: int, end: int) -> NgramLists:
    """With room for any of these rows."""
    most, texts = 0, 1 + refs.lengths.shape[1]
    for row in range(begin, end):
        most = max(most, preds.lengths[row] + most_tokens(refs.lengths, row, row + 1))
    keys, tails, weights = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.int64)
    follows, bounds = np.empty(most, np.int64), np.empty(texts + 1, np.int64)
    return NgramLists(keys, tails, weights, follows, bounds, np.empty(texts, np.int64))


@subroutine
def list_unigrams(preds: RowArrays, refs: RowArrays, row: int, root: int, lists: NgramLists) -> int:
    """Fill the lists with a row's tokens, whose prefix weighs `root`. Returns the number of texts."""
    keys, tails, prefix_weights, follows, bounds, lengths = lists
    texts = bounds[0] = 0
    for slot in range(len(lengths)):
        if slot:
            tokens, start, length = refs.tokens, refs.starts[row, slot - 1], refs.lengths[row, slot - 1]
        else:
            tokens, start, length = preds.tokens, preds.starts[row], preds.lengths[row]
        if length or not slot:
            first = bounds[texts]
            for i in range(length):
                at, token = uint64(first + i), tokens[uint64(start + i)]
                keys[at], tails[at], prefix_weights[at], follows[at] = extend(SEED, token), token, root, 1
            lengths[texts], bounds[texts + 1] = length, first + length
            texts += 1
    return texts


@subroutine
def number_ngrams(lists: NgramLists, size: int, table: HashTable, numbers: ndarray, prefix_weights: ndarray) -> int:
    """Number the `size` listed n-grams from 1, note each number's prefix's weight, and return how many are distinct."""
    mask, distinct = clear(table.slots, size), 0
    for i in range(size):
        number, distinct = insert(table.slots, table.keys, mask, lists.keys[i], distinct)
        numbers[i], prefix_weights[number] = number, lists.prefix_weights[i]
    return distinct


@subroutine
def weigh_ngrams(
    weights: KeyArrays, keys: ndarray, distinct: int, wanted: ndarray, chosen: ndarray, out: ndarray
) -> None:
    """Look up the weight of each number that is `wanted`. The others get the default. `chosen` is scratch."""
    size = 0
    for number in range(1, distinct + 1):
        out[number], chosen[uint64(size)] = weights.default, number
        size += wanted[number] != 0
    if len(weights.keys):
        look_up_chosen(weights, keys, chosen, size, out)


@subroutine
def next_order(lists: NgramLists, texts: int, numbers: ndarray, alive: ndarray, weights: ndarray) -> None:
    """List the (n+1)-grams in which the numbers of both n-grams are `alive`."""
    keys, tails, prefix_weights, follows, bounds, _ = lists
    out = first = 0
    for text in range(texts):
        previous_key, previous_weight, previous_alive, previous_kept = 0, 0, False, False
        for i in range(first, bounds[text + 1]):
            key, tail, number = keys[uint64(i)], tails[uint64(i)], numbers[uint64(i)]
            is_alive = alive[number] != 0
            kept, at = is_alive & previous_alive & (follows[uint64(i)] != 0), uint64(out)
            keys[at], tails[at] = extend(previous_key, tail), tail
            prefix_weights[at], follows[at] = previous_weight, previous_kept
            out += kept
            previous_key, previous_weight, previous_alive, previous_kept = key, weights[number], is_alive, kept
        first, bounds[text + 1] = bounds[text + 1], out
