"""A cache of per-word values that are computed on the host, such as stems."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.words import Split
from tgmetrics_gpu.text.porter import stem
from tgmetrics_gpu.text.words import word_ids


def _distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse. Ids are hashes, so their low bits find most repeats, which need no sorting."""
    size, place = 1 << len(ids).bit_length(), np.arange(len(ids))
    buckets, last = ids & (size - 1), np.empty(size, np.int64)
    last[buckets] = place
    proxy = np.where(ids[last[buckets]] == ids, last[buckets], place)
    candidates, inverse = np.flatnonzero(proxy == place), np.empty_like(place)
    distinct, inverse[candidates] = np.unique(ids[candidates], return_inverse=True)
    return distinct, inverse[proxy]


class Lexicon:
    """An int64 for each word, remembered by the word's id. Past `limit` words it keeps only the last batch's."""

    def __init__(self, describe: Callable[[list[str]], Tensor], limit: int = 2**19) -> None:
        self._describe, self._limit = describe, limit
        self.clear()

    def clear(self) -> None:
        # One attribute, replaced whole, so that threads always see keys and values that belong together.
        self._known = np.empty(0, np.int64), np.empty(0, np.int64)

    def __len__(self) -> int:
        return len(self._known[0])

    def translate(self, split: Split) -> Tensor:
        """`split.words`, with each word's value in its place. The split must have its characters."""
        if not len(split.lengths):
            return split.words
        positions = split.rows().slots()
        distinct, inverse = _distinct(split.words[positions].cpu().numpy())
        keys, values = self._known
        at = np.searchsorted(keys, distinct)
        new = np.ones(len(distinct), bool) if not len(keys) else keys[at.clip(max=len(keys) - 1)] != distinct
        found = np.empty_like(distinct)
        found[~new] = values[at[~new]]
        if new.any():
            example = np.empty_like(distinct)
            example[inverse] = positions.cpu().numpy()
            found[new] = self._describe(split.decode(torch.from_numpy(example[new]).to(positions.device))).numpy()
            if len(keys) + new.sum() <= self._limit:
                self._known = np.insert(keys, at[new], distinct[new]), np.insert(values, at[new], found[new])
            else:
                self._known = distinct[: self._limit].copy(), found[: self._limit].copy()
        return split.words.index_copy(0, positions, torch.from_numpy(found[inverse]).to(positions.device))


@functools.cache
def stems(shortest: int) -> Lexicon:
    """The id of each word's stem. Words of fewer than `shortest` characters stay as they are."""
    return Lexicon(lambda words: word_ids([stem(word) if len(word) >= shortest else word for word in words]))
