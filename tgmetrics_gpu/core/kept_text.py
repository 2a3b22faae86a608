"""The tokens of kept rows. References are not padded, so time and memory grow only with the number of tokens."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.ops.ngrams.match import hash_rows
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows

# Kernels size every program's scratch for the widest row, so rows wider than this are scored apart.
_WIDE = 2048


class Spans(NamedTuple):
    """Where some texts lie in a buffer of tokens."""

    starts: ndarray
    lengths: ndarray

    def take(self, index: ndarray) -> "Spans":
        return Spans(self.starts[index], self.lengths[index])

    def rows(self, tokens: Tensor, uploaded: Sequence[Tensor] = ()) -> Rows:
        """These texts as `Rows`. If `tokens` is not on the CPU, pass `starts` and `lengths` there as `uploaded`."""
        starts, lengths = uploaded or map(torch.from_numpy, self)
        return Rows(tokens, starts, lengths, int(self.lengths.max(initial=0)), self.lengths)


class KeptText(NamedTuple):
    tokens: tuple[Tensor, Tensor]
    """The buffers of the predictions and of the references, on the CPU."""
    preds: Spans
    refs: Spans
    """Flat: one row's after another's. Some may be absent."""
    firsts: ndarray
    """The index of each row's first reference."""
    counts: ndarray
    """Each row's number of references, up to the last one that is not empty. At least 1."""

    @classmethod
    def of(cls, tokens: tuple[Tensor, Tensor], preds: Spans, refs: Spans, slots: ndarray) -> "KeptText":
        """`slots` says how many of the flat `refs` belong to each row."""
        firsts = slots.cumsum() - slots
        if len(refs.lengths) == len(slots):
            return cls(tokens, preds, refs, firsts, slots)
        present = np.flatnonzero(refs.lengths)
        stops = np.append(0, present + 1)[present.searchsorted(firsts + slots)]
        return cls(tokens, preds, refs, firsts, np.maximum(stops - firsts, 1))

    @classmethod
    def of_pairs(cls, pairs: Pairs) -> "KeptText":
        sides = (Spans(rows.starts.cpu().numpy().ravel(), rows.lengths.cpu().numpy().ravel()) for rows in pairs)
        tokens = pairs.preds.tokens.cpu(), pairs.refs.tokens.cpu()
        return cls.of(tokens, next(sides), next(sides), np.full(pairs.shape[0], pairs.shape[1]))

    def padded(self, rows: ndarray) -> tuple[Spans, Spans]:
        """The `[B]` predictions and `[B, R]` references of these rows."""
        counts = self.counts[rows, None]
        slot = np.arange(counts.max(initial=1))
        refs = self.refs.take(self.firsts[rows, None] + np.minimum(slot, counts - 1))
        refs.lengths[slot >= counts] = 0
        return self.preds.take(rows), refs

    def pairs(self, rows: ndarray) -> Pairs:
        """These rows on the CPU, padded to the most references among them."""
        return Pairs(*map(Spans.rows, self.padded(rows), self.tokens))

    def references(self, rows: ndarray) -> tuple[Spans, ndarray]:
        """The flat references of these rows, and the index in `rows` of each one's row."""
        counts = self.counts[rows]
        owners = np.arange(len(rows)).repeat(counts)
        return self.refs.take((self.firsts[rows] + counts - counts.cumsum())[owners] + np.arange(len(owners))), owners

    def groups(self, rows: ndarray) -> list[ndarray]:
        """Split the rows into a few groups, so that padding a group at most doubles its number of references."""
        if max(self.preds.lengths.max(initial=0), self.refs.lengths.max(initial=0)) <= _WIDE:
            return list(self._by_references(rows))
        wide = np.maximum(self.preds.lengths, np.maximum.reduceat(self.refs.lengths, self.firsts))[rows] > _WIDE
        return [*self._by_references(rows[~wide]), *self._by_references(rows[wide])]

    def _by_references(self, rows: ndarray) -> Iterator[ndarray]:
        while len(rows):
            counts = self.counts[rows]
            # Going down from the most references: how many rows have at least so many, and their references in all.
            frequency = np.bincount(counts)[::-1]
            members, total = frequency.cumsum(), (frequency * np.arange(len(frequency))[::-1]).cumsum()
            fits = counts >= len(frequency) - np.count_nonzero(members * (len(frequency) - 1) <= 2 * total)
            yield rows[fits]
            rows = rows[~fits]

    def hashes(self) -> Tensor:
        """`[N, 2]`: a hash of each row's prediction, and one of its references in any order."""
        refs, owners = self.references(np.arange(len(self.counts)))
        of_preds, of_refs = map(hash_rows, map(Spans.rows, (self.preds, refs), self.tokens))
        return torch.stack([of_preds, torch.zeros_like(of_preds).index_add_(0, torch.from_numpy(owners), of_refs)], 1)
