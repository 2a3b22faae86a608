"""What CIDEr and NIST share: they weigh each n-gram by its count in a corpus, in which most occur once."""

import abc
from typing import ClassVar

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.core.kept_text import KeptText, upload
from tgmetrics_gpu.core.table import NgramTable, TableScorer
from tgmetrics_gpu.inputs import Batch
from tgmetrics_gpu.ops.ngrams.corpus import Repeats
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.packing.record import compact_pairs
from tgmetrics_gpu.ops.rowwise.flags import TextFlags
from tgmetrics_gpu.ops.rowwise.sums import RowsOrNothing
from tgmetrics_gpu.ops.runtime.rows import Pairs
from tgmetrics_gpu.text import texts


class WeighingScorer(TableScorer):
    shards_rows = True
    by_document: ClassVar[bool]
    """Whether an n-gram's count is that of the rows that have it, and not of its occurrences."""

    @staticmethod
    @abc.abstractmethod
    def weights_of_counts(counts: ndarray, rows: int) -> ndarray:
        """int64 weights in a corpus of so many rows. They come from the host, so that every device has the same."""

    @abc.abstractmethod
    def score_pairs(
        self, pairs: Pairs, flags: TextFlags, weights: KeyTable, tokens: int, sums: Tensor | None
    ) -> RowsOrNothing:
        """`score`, by the weights of a corpus of so many tokens."""

    def check_corpus(self, rows: int) -> None:
        """Warn if a corpus of so many rows is of no use."""

    @classmethod
    def _weights(cls, repeats: Repeats, rows: int) -> KeyTable:
        """An n-gram that the corpus lacks weighs as one that it has once, so most need no entry."""
        weights = cls.weights_of_counts(np.append(1, repeats.counts.cpu().numpy()), rows)
        return KeyTable.of(repeats.keys, torch.from_numpy(weights[1:]).to(repeats.keys.device), int(weights[0]))

    @classmethod
    def _frozen_weights(cls, table: NgramTable) -> KeyTable:
        return cls._weights(table.counts.repeats(cls.by_document), table.rows)

    def score(self, batch: Batch, sums: Tensor | None) -> RowsOrNothing:
        assert self.table is not None
        batch, weights = batch.without_waiting(), self.table.derived(self._frozen_weights, batch.device)
        return self.score_pairs(batch.pairs, batch.flags(), weights, self.table.tokens, sums)

    def tokenized(self, batch: Batch) -> tuple[Tensor, Pairs]:
        """Buffers for the worst case are far too large to keep, so a tokenizer's words take one wait."""
        flags, pairs = super().tokenized(batch.without_waiting())
        return flags, compact_pairs(self.backend, pairs, texts.read_back) if pairs.is_loose else pairs

    def score_kept(
        self, text: KeptText, tokens: Tensor, corpus: ndarray, rows: ndarray, flags: ndarray, sums: Tensor | None
    ) -> RowsOrNothing:
        """`score` for some kept `rows`, by the references of those in `corpus`.

        `tokens` is the buffer of both sides, on the device that does the work. `flags` are those of all rows.
        """
        self.check_corpus(len(corpus))
        (refs, documents), groups = text.references(corpus), text.groups(rows) or [rows]
        padded = [text.padded(group) for group in groups]
        arrays = [*refs, documents]
        for group, (pred_spans, ref_spans) in zip(groups, padded, strict=True):
            arrays += [*pred_spans, *ref_spans, flags[group]]
        uploaded = upload(arrays, tokens.device)

        corpus_rows = refs.rows(tokens, [next(uploaded), next(uploaded)])
        repeats = ops.count_repeats(self.backend, corpus_rows, next(uploaded), self.n_gram, self.by_document)
        repeats = repeats.sorted()  # Frees the hash table.
        weights, results = self._weights(repeats, len(corpus)), []
        for sides in padded:
            pairs = Pairs(*(spans.rows(tokens, [next(uploaded), next(uploaded)]) for spans in sides))
            results.append(
                self.score_pairs(pairs, TextFlags.merged(next(uploaded)), weights, int(refs.lengths.sum()), sums)
            )
        if len(groups) == 1 or sums is not None:
            return results[0]
        restore = torch.from_numpy(np.concatenate(groups).argsort()).to(tokens.device)
        return tuple(torch.cat(parts)[restore] for parts in zip(*results, strict=True))
