"""Lists of the n-grams in a row's texts that need a closer look, one order at a time.

An (n+1)-gram can repeat, in a row or in a corpus, only if both of the n-grams in it do. So the lists shrink quickly.
An entry has a key, its last token, its prefix's weight, and whether it begins one token after the entry before it.
The texts' lists lie end to end between `bounds`, the prediction's first. Absent references have none.
"""

import numpy as np
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.ngrams.hashing import clear, extend, insert, most_tokens
from tgmetrics_gpu.ops.cpu.ngrams.key_table import look_up_chosen
from tgmetrics_gpu.ops.cpu.runtime import inline, subroutine
from tgmetrics_gpu.ops.runtime.rows import Pairs


def tokens_in(pairs: Pairs) -> int:
    """Their buffers may hold far more."""
    return int(pairs.preds.lengths.numpy().sum() + pairs.refs.lengths.numpy().sum())


@inline
def new_lists(preds: tuple, refs: tuple, begin: int, end: int) -> tuple:
    """Lists with room for any of these rows, then their `bounds` and each text's length."""
    most, texts = 0, 1 + refs[2].shape[1]
    for row in range(begin, end):
        most = max(most, preds[2][row] + most_tokens(refs[2], row, row + 1))
    lists = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.int64)
    return lists, np.empty(texts + 1, np.int64), np.empty(texts, np.int64)


@subroutine
def list_unigrams(
    preds: tuple, refs: tuple, row: int, root: int, lists: tuple, bounds: ndarray, lengths: ndarray
) -> int:
    """Fill the lists with a row's tokens, whose prefix weighs `root`. Returns the number of texts."""
    keys, tails, prefixes, follows = lists
    texts = bounds[0] = 0
    for slot in range(len(lengths)):
        if slot:
            tokens, start, length = refs[0], refs[1][row, slot - 1], refs[2][row, slot - 1]
        else:
            tokens, start, length = preds[0], preds[1][row], preds[2][row]
        if length or not slot:
            first = bounds[texts]
            for i in range(length):
                at, token = uint64(first + i), tokens[uint64(start + i)]
                keys[at], tails[at], prefixes[at], follows[at] = extend(SEED, token), token, root, 1
            lengths[texts], bounds[texts + 1] = length, first + length
            texts += 1
    return texts


@subroutine
def number_ngrams(lists: tuple, size: int, table: tuple, numbers: ndarray, prefix_weights: ndarray) -> int:
    """Number the `size` listed n-grams from 1, note each number's prefix's weight, and return how many are distinct."""
    (keys, _, prefixes, _), (slots, distinct_keys) = lists, table
    mask, distinct = clear(slots, size), 0
    for i in range(size):
        number, distinct = insert(slots, distinct_keys, mask, keys[i], distinct)
        numbers[i], prefix_weights[number] = number, prefixes[i]
    return distinct


@subroutine
def weigh_ngrams(weights: tuple, keys: ndarray, distinct: int, wanted: ndarray, chosen: ndarray, out: ndarray) -> None:
    """Look up the weight of each number that is `wanted`. The others get the default."""
    size = 0
    for number in range(1, distinct + 1):
        out[number], chosen[uint64(size)] = weights[4], number
        size += wanted[number] != 0
    if len(weights[0]):
        look_up_chosen(weights, keys, chosen, size, out)


@subroutine
def next_order(lists: tuple, bounds: ndarray, texts: int, numbers: ndarray, alive: ndarray, weights: ndarray) -> None:
    """List the (n+1)-grams in which the numbers of both n-grams are `alive`."""
    keys, tails, prefixes, follows = lists
    out = first = 0
    for text in range(texts):
        previous_key, previous_weight, previous_alive, previous_kept = 0, 0, False, False
        for i in range(first, bounds[text + 1]):
            key, tail, number = keys[uint64(i)], tails[uint64(i)], numbers[uint64(i)]
            is_alive = alive[number] != 0
            kept, at = is_alive & previous_alive & (follows[uint64(i)] != 0), uint64(out)
            keys[at], tails[at], prefixes[at], follows[at] = (
                extend(previous_key, tail),
                tail,
                previous_weight,
                previous_kept,
            )
            out += kept
            previous_key, previous_weight, previous_alive, previous_kept = key, weights[number], is_alive, kept
        first, bounds[text + 1] = bounds[text + 1], out
