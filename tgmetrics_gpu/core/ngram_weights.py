"""What CIDEr and NIST share: they weigh each n-gram by how often it occurs in a corpus."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import declared
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core.kept_text import KeptText
from tgmetrics_gpu.core.scorer import Corpus, StepScorer
from tgmetrics_gpu.core.table import NgramTable, check_table
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, WordRule
from tgmetrics_gpu.kernels.constants import MAX_ORDER
from tgmetrics_gpu.ops.ngrams.corpus import Repeats
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.packing.record import compact_pairs
from tgmetrics_gpu.ops.rowwise.batch import Counted
from tgmetrics_gpu.ops.rowwise.flags import TextFlags
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics
from tgmetrics_gpu.ops.runtime import transfers
from tgmetrics_gpu.ops.runtime.rows import Pairs
from tgmetrics_gpu.text.words import BY_SCRIPT_PREFIX, rows_by_rule


class NgramWeightScorer(StepScorer[Reader], Corpus):
    """The corpus is a `table`, or else the references of all the metric's rows."""

    frozen_by = "`table=NgramTable.fit(references, ...)`"
    by_document: ClassVar[bool]
    """True to count the rows that contain an n-gram (its document frequency); False to count its occurrences."""

    def __init__(self, inputs: InputOptions, default_rule: WordRule, n_gram: int, table: NgramTable | None) -> None:
        if table is not None and not isinstance(table, NgramTable):
            raise TypeError(
                f"`table` must be an NgramTable, from `NgramTable.fit` or `NgramTable.load`, got {_checks.show(table)}."
            )
        super().__init__(Reader(inputs, default_rule, None if table is None else table.unit))
        self.n_gram, self.table = _checks.integer("n_gram", n_gram, least=1, most=MAX_ORDER), table
        if table is not None:
            check_table(table, self.n_gram, self.reader)

    @property
    def corpus(self) -> Corpus | None:
        return self if self.table is None else None

    @staticmethod
    @abc.abstractmethod
    def weights_of_counts(counts: ndarray, rows: int) -> ndarray:
        """The int64 weight for each count, in a corpus of `rows` rows. Made on the host, so that all devices agree."""

    @abc.abstractmethod
    def count_pairs(self, pairs: Pairs, flags: TextFlags, weights: KeyTable, tokens: int) -> Counted:
        """`counted` with the given n-gram weights. `tokens` is the size of the corpus."""

    def check_corpus(self, rows: int) -> None:
        """Warn if a corpus of `rows` rows is too small to be useful."""

    @classmethod
    def _weights(cls, repeats: Repeats, rows: int) -> KeyTable:
        """Only repeated n-grams get an entry. The default serves those that occur once, or not at all."""
        weights = cls.weights_of_counts(np.append(1, repeats.counts.cpu().numpy()), rows)
        return KeyTable.of(repeats.keys, transfers.to_device(weights[1:], repeats.keys.device), int(weights[0]))

    @classmethod
    def _frozen_weights(cls, table: NgramTable) -> KeyTable:
        return cls._weights(table.counts.repeats(cls.by_document), table.rows)

    def counted(self, batch: Batch) -> Counted:
        assert self.table is not None
        weights = self.table.derived(self._frozen_weights, batch.device)
        return self.count_pairs(batch.pairs, batch.flags(), weights, self.table.tokens)

    def check(self, sums: Sequence[int], counters: Sequence[int]) -> None:
        if self.table is None or BY_SCRIPT_PREFIX in self.table.unit:
            return
        (rule, in_table), *others = rows_by_rule(self.reader.rule.name, counters).items()
        if sum(rows for _, rows in others) > in_table:
            raise ScoreError(
                f"Most references are in a script without spaces, but `table` holds words by the rule {rule!r}, which "
                "takes whole clauses of those for words. Fit it again without `tokenize`, or name one rule for both."
            )

    def frozen_options(self, target: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {name: value for name, value in options.items() if name in declared(InputOptions)}
        has_text = isinstance(target, list) and any(isinstance(text, str) for row in target for text in row)
        if self.reader.needs_text or has_text:
            inputs["tokenize"] = self.reader.rule
        table, _ = NgramTable.fit_and_count_flags(target, self.n_gram, None, inputs)  # Scoring counts the flags again.
        return {"table": table}

    def rows_to_keep(self, batch: Batch) -> tuple[Tensor, Pairs]:
        """Words decoded from ids lie in buffers sized for the worst case. Compacting those takes one device sync."""
        flags, pairs = self.reader.flagged_pairs(batch := batch.with_loose_widths())
        return flags, compact_pairs(self.backend, pairs, transfers.read_back) if batch.is_worst_case else pairs

    def score_kept(
        self, text: KeptText, tokens: Tensor, corpus: ndarray, rows: ndarray, flags: ndarray, sums: Tensor | None
    ) -> FlagsAndStatistics:
        self.check_corpus(len(corpus))
        (refs, documents), groups = text.references(corpus), text.groups(rows) or [rows]
        padded = [text.padded(group) for group in groups]
        arrays = [*refs, documents]
        for group, (pred_spans, ref_spans) in zip(groups, padded, strict=True):
            arrays += [*pred_spans, *ref_spans, flags[group]]
        uploaded = iter(transfers.all_to_device(arrays, tokens.device))

        corpus_rows = refs.rows(tokens, [next(uploaded), next(uploaded)])
        repeats = ops.count_repeats(self.backend, corpus_rows, next(uploaded), self.n_gram, self.by_document)
        repeats = repeats.sorted()  # Frees the hash table.
        weights, results = self._weights(repeats, len(corpus)), []
        for sides in padded:
            pairs = Pairs(*(spans.rows(tokens, [next(uploaded), next(uploaded)]) for spans in sides))
            counted = self.count_pairs(pairs, TextFlags.merged(next(uploaded)), weights, int(refs.lengths.sum()))
            results.append(ops.row_statistics(self.backend, *counted, self.size, sums))
        if len(groups) == 1 or sums is not None:
            return results[0]
        restore = transfers.to_device(np.concatenate(groups).argsort(), tokens.device)
        return tuple(torch.cat(parts)[restore] for parts in zip(*results, strict=True))
