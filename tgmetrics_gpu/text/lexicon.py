"""A cache on the device for what the host computes for each word, such as its stem. Only new words go to the host."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu._recording import every_call
from tgmetrics_gpu.kernels.constants import EOS_WORD, LAST_KEY, LIST_LENGTH_BITS
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.runtime import transfers
from tgmetrics_gpu.ops.runtime.backends import load_backend, resolve
from tgmetrics_gpu.ops.runtime.rows import Rows, zeros
from tgmetrics_gpu.ops.words.split import Split
from tgmetrics_gpu.text.wordnet import WordNet
from tgmetrics_gpu.text.words import word_ids

_UNKNOWN = LAST_KEY  # Like any other hash, it is some word's real value with a chance of 2^-64.


class Found(NamedTuple):
    values: Tensor
    """Laid out like the split's words."""
    lists: Tensor
    """If words have lists, all of those end to end. A value is then `start << LIST_LENGTH_BITS | length`."""


class _Known(NamedTuple):
    table: KeyTable
    lists: Tensor

    @classmethod
    def nothing(cls, device: torch.device) -> "_Known":
        return cls(KeyTable.of(zeros(device, 0), zeros(device, 0), _UNKNOWN), zeros(device, 0))

    def with_words(self, ids: Tensor, values: Tensor | Rows) -> "_Known":
        """`ids` are sorted, and none is known yet. A row in `values` is a word's list, and they lie end to end."""
        table, lists = self
        if isinstance(values, Rows):
            lists, starts = (
                torch.cat([lists, transfers.to_device(values.tokens, ids.device)]),
                values.starts + len(lists),
            )
            values = starts << LIST_LENGTH_BITS | values.lengths
        places = torch.searchsorted(table.keys, ids) + torch.arange(len(ids), device=ids.device)
        is_old = ids.new_ones(len(table.keys) + len(ids), dtype=torch.bool).index_fill_(0, places, False)
        keys, values = (
            ids.new_empty(len(is_old))
            .masked_scatter_(is_old, old)
            .index_copy_(0, places, transfers.to_device(new, ids.device))
            for old, new in ((table.keys, ids), (table.numbers, values))
        )
        return _Known(KeyTable.of(keys, values, _UNKNOWN), lists)


def _distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with an index of each. Ids are hashes, so their low bits find most repeats, which need no sorting."""
    size, place = 1 << len(ids).bit_length(), np.arange(len(ids))
    buckets, last = ids & (size - 1), np.empty(size, np.int64)
    last[buckets] = place
    candidates = np.flatnonzero((last[buckets] == place) | (ids[last[buckets]] != ids))
    distinct, index = np.unique(ids[candidates], return_index=True)
    return distinct, candidates[index]


class Lexicon:
    """Caches an int64, or a list of them, for each word. A device's cache is emptied when it passes `limit` words."""

    def __init__(
        self, describe: Callable[[list[str]], Tensor | Rows], limit: int = 2**19, eos_value: int = EOS_WORD
    ) -> None:
        self._describe, self._limit, self._eos_value = describe, limit, eos_value
        self.clear()

    def clear(self) -> None:
        # An entry is replaced whole, so that threads always see keys and values that belong together.
        self._known: dict[torch.device, _Known] = {}

    def __len__(self) -> int:
        return max((len(known.table.keys) for known in self._known.values()), default=0)

    def _known_on(self, device: torch.device) -> _Known:
        return self._known.get(device) or self._known.setdefault(device, _Known.nothing(device))

    def _learn(self, split: Split) -> _Known:
        """Add the split's new words to the cache, and return it."""
        device, positions = split.words.device, split.rows().slots()
        ids, index = transfers.all_to_device(_distinct(split.words[positions].cpu().numpy()), device)
        known = self._known_on(device)
        new = (known.table.look_up(ids) == _UNKNOWN).nonzero()[:, 0]
        if len(known.table.keys) + len(new) > self._limit:
            known, new = _Known.nothing(device), torch.arange(len(ids), device=device)
        if len(new):
            known = known.with_words(ids[new], self._describe(split.decode(positions[index[new]])))
        if len(known.table.keys) <= self._limit:
            self._known[device] = known
        return known

    def _look_up(self, backend: str, split: Split, unknown: Tensor, learn: bool) -> Found:
        table, lists = self._learn(split) if learn else self._known_on(unknown.device)
        return Found(ops.look_up_words(backend, split, table, self._eos_value, unknown).values, lists)


@every_call
def look_up(backend: str, requests: Sequence[tuple[Lexicon, Split]]) -> tuple[Found, ...]:
    """Look up each split's words, which need their characters. If no word is new, this takes one device sync."""
    if not requests:
        return ()
    sizes = [len(split.lengths) for _, split in requests]
    unknown = requests[0][1].lengths.new_empty(sum(sizes))
    jobs = [(*request, part) for request, part in zip(requests, unknown.split(sizes), strict=True)]
    found = [lexicon._look_up(backend, split, part, False) for lexicon, split, part in jobs]
    for at, counts in enumerate(transfers.read_back(unknown).split(sizes)):
        if counts.numpy().any():
            lexicon, split, part = jobs[at]
            found[at] = lexicon._look_up(backend, split, part, True)
    return tuple(found)


def _numba() -> Any:
    return load_backend("numba", torch.device("cpu"))


@functools.cache
def stems(shortest: int) -> Lexicon:
    """The id of each word's stem. Words of fewer than `shortest` characters stay as they are."""

    def describe(words: list[str]) -> Tensor:
        pairs = zip(words, _numba().stems_of(words), strict=True)
        return word_ids([stem if len(word) >= shortest else word for word, stem in pairs])

    return Lexicon(describe)


def with_stems(
    backend: str, splits: Sequence[Split], shortest: int, *requests: tuple[Lexicon, Split]
) -> Sequence[Found]:
    """`look_up` for the splits' stems, and then the other requests. numba stems a word sooner than it finds it."""
    if splits and resolve(backend, splits[0].words.device) == "numba":
        found = [_numba().stem_words(split, shortest) for split in splits]
        return (*(Found(values, values[:0]) for values in found), *look_up(backend, requests))
    return look_up(backend, [*((stems(shortest), split) for split in splits), *requests])


@functools.lru_cache(maxsize=4)
def synonyms(wordnet: WordNet, of_stems: bool) -> Lexicon:
    """The list of the ids of each word's synonyms, or of its stem's. The EOS has an empty one."""
    return Lexicon(lambda words: wordnet.synonym_ids(_numba().stems_of(words) if of_stems else words), eos_value=0)
