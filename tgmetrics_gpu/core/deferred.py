"""Kept rows, whose summing is deferred to `compute`: rows with `sample_ids`, and rows that need the whole corpus.

A state keeps them in the records that `ops/packing/record.py` describes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.core.formulas import Totals
from tgmetrics_gpu.core.kept_text import KeptText, Spans
from tgmetrics_gpu.core.scorer import RowStatistics, Scorer, apply_formula
from tgmetrics_gpu.kernels.constants import (
    CONFLICTING_ID,
    COUNTERS,
    HAS_ID,
    LEADS_GROUP,
    OTHER_REFERENCES,
    RECORD_HEADER,
    REFERENCE_HASH_SHIFT,
    SCORED,
)
from tgmetrics_gpu.ops.ngrams.match import mix
from tgmetrics_gpu.ops.packing.record import compact_pairs, join_record, row_table

_ROW_FLAGS = (1 << COUNTERS) - 1
# The flags that release 0.1 had. Only these are compared, so that a row saved by it equals the same row scored today.
_COMPARED_FLAGS = (1 << 18) - 1
_ID, _GROUP_INDEX, _FLAGS, _STATISTICS = range(4)


class DeferredRows(NamedTuple):
    table: Tensor
    """`[N, 3 + size]`: the sample id, the row's index in its group, the flags, the statistics."""
    text: KeptText | None
    """The rows' tokens, if their statistics need the whole corpus. `table` is then on the CPU."""
    source: Tensor | None = None
    """The records that the rows were read from, on their original device. The spans in `text` index this too."""

    @classmethod
    def of(cls, rows: RowStatistics) -> "DeferredRows":
        table = row_table(rows.flags, rows.statistics, rows.selection.ids, rows.selection.group)
        return cls(table, None) if rows.text is None else cls(table.cpu(), KeptText.of_pairs(rows.text))

    @property
    def flags(self) -> Tensor:
        return self.table[:, _FLAGS] & _ROW_FLAGS

    @property
    def statistics(self) -> Tensor:
        return self.table[:, _STATISTICS:]

    @property
    def ids(self) -> Tensor:
        return self.table[:, _ID]

    @property
    def has_id(self) -> Tensor:
        return self.table[:, _FLAGS] & (1 << HAS_ID) != 0

    def by_id(self, rows: ndarray) -> ndarray:
        """These rows in the order of their sample ids. Those that share a reference keep their order."""
        table = self.table.numpy()
        return rows[np.lexsort((table[rows, _GROUP_INDEX], table[rows, _ID]))]

    def deduplicated(self, scorer: Scorer) -> tuple[Tensor, ndarray]:
        """The flags, cleared for repeated samples; and, if there is text, the rows whose references form the corpus.

        Of rows that share an id, the one with the least hash counts, so their order cannot matter.
        """
        flags, all_flags, has_id = self.flags, self.table[:, _FLAGS], self.has_id
        leading = all_flags & (1 << LEADS_GROUP | 1 << SCORED) == (1 << LEADS_GROUP | 1 << SCORED)
        if self.text is None or has_id.any():
            hashes = self._hashes()
            repeats, before = self._repeats(has_id, hashes)
            differs = hashes != hashes[before]
            if scorer.reader.rounding and self.text is None:
                values = apply_formula(scorer, Totals.of_rows(self.statistics, flags), per_sample=True).T
                differs = ((values - values[before]).abs() > scorer.reader.rounding * values.abs().clamp(min=1)).any(1)
            references = all_flags >> REFERENCE_HASH_SHIFT
            is_other = (references != references[before]) & (references * references[before] != 0)
            flags = torch.where(repeats, differs.long() << CONFLICTING_ID | is_other.long() << OTHER_REFERENCES, flags)
            if self.text is not None:
                leading &= ~self._repeats(has_id & leading, hashes, whole_groups=True)[0]
        return flags, np.flatnonzero([] if self.text is None else leading.numpy())

    def _hashes(self) -> Tensor:
        columns = [(self.flags & _COMPARED_FLAGS).unsqueeze(1), self.statistics]
        contents = torch.cat(columns if self.text is None else [*columns, self.text.hashes()], 1)
        return mix(contents + mix(torch.arange(contents.shape[1], device=contents.device))).sum(1)

    def _repeats(self, among: Tensor, hashes: Tensor, whole_groups: bool = False) -> tuple[Tensor, Tensor]:
        """Which rows of `among` repeat an earlier one's id, and for each row the one that sorts before it."""
        keys = [self.table[:, _ID]] if whole_groups else [self.table[:, _GROUP_INDEX], self.table[:, _ID]]
        order = hashes.argsort()
        for key in (*keys, among.long()):
            order = order[key[order].argsort(stable=True)]
        before = torch.empty_like(order).scatter_(0, order, order.roll(1))
        repeats = among & among[before] & (torch.arange(len(order), device=order.device) != order[:1])
        for key in keys:
            repeats &= key == key[before]
        return repeats, before


def record_as_is(rows: RowStatistics, backend: str) -> Tensor:
    """A batch's record on its own device, with all its padding. It takes one launch, and no device sync."""
    return ops.write_record(backend, rows.flags, rows.statistics, rows.selection.ids, rows.selection.group, rows.text)


def encode(deferred: DeferredRows, backend: str) -> Tensor:
    """Records on the CPU, end to end, without padding. Rows with many references get records of their own."""
    table, text = deferred.table.cpu(), deferred.text
    if text is None:
        return join_record(table, None)
    backend = "torch" if backend == "triton" else backend
    records = [
        join_record(torch.from_numpy(table.numpy().take(rows, 0)), compact_pairs(backend, text.pairs(rows)))
        for rows in text.groups(np.arange(len(table)))
    ]
    return _joined(records)


def _joined(records: Sequence[Tensor]) -> Tensor:
    """The records concatenated. The result stays on their device if they share one, and is on the CPU otherwise."""
    by_device: dict[torch.device, list[Tensor]] = {}
    for record in records:
        if record.ndim != 1:
            raise ValueError(f"The metric's kept rows are damaged: a record has the shape {list(record.shape)}.")
        by_device.setdefault(record.device, []).append(record)
    parts = [part[0].contiguous() if len(part) == 1 else torch.cat(part) for part in by_device.values()]
    if len(parts) == 1:
        return parts[0]
    return torch.cat([torch.empty(0, dtype=torch.int64, device="cpu"), *(part.cpu() for part in parts)])


def decode(records: Sequence[Tensor], columns: int, has_text: bool) -> DeferredRows:
    """All the records' rows, after one device sync. Raises ValueError if they are damaged."""
    source = _joined(records)
    data, width = source.cpu().numpy(), _STATISTICS + columns
    tables, layouts, at = [data[:0]], [], 0
    while at < len(data):
        header = data[at : at + RECORD_HEADER].tolist() + [-1] * RECORD_HEADER
        rows, found_width, num_refs, pred_tokens, ref_tokens = header[:RECORD_HEADER]
        preds_at = at + RECORD_HEADER + rows * width
        refs_at = preds_at + 2 * rows + pred_tokens
        end = refs_at + 2 * rows * num_refs + ref_tokens if has_text else preds_at
        fits = found_width == width and (num_refs > 0) == has_text and (rows > 0 or num_refs <= len(data))
        if not fits or min(rows, pred_tokens, ref_tokens) < 0 or end > len(data):
            raise ValueError("The metric's kept rows are damaged: a record's sizes do not fit its contents.")
        tables.append(data[at + RECORD_HEADER : preds_at])
        if has_text:
            layouts.append(((preds_at, rows, pred_tokens), (refs_at, rows * num_refs, ref_tokens), (rows, num_refs, 0)))
        at = end

    table = np.concatenate(tables).reshape(-1, width)
    if (table[:, _FLAGS] < 0).any():
        raise ValueError("The metric's kept rows are damaged: a row has impossible flags.")
    if not has_text:
        return DeferredRows(torch.from_numpy(table), None)
    preds, refs, shapes = np.array(layouts, np.int64).reshape(-1, 3, 3).transpose(1, 0, 2)
    tokens, slots = torch.from_numpy(data), shapes[:, 1].repeat(shapes[:, 0])
    text = KeptText.of((tokens, tokens), _read_spans(data, preds), _read_spans(data, refs), slots)
    return DeferredRows(torch.from_numpy(table), text, source)


def _read_spans(data: ndarray, sides: ndarray) -> Spans:
    """Where the predictions, or the references, lie in `data`.

    `sides` has a row for each record: the offset of that side, its number of texts, and its number of tokens.
    """
    starts, lengths = (
        np.concatenate(
            [data[:0], *(data[at + part * texts : at + (part + 1) * texts] for at, texts, _ in sides.tolist())]
        )
        for part in range(2)
    )
    places, texts, tokens = sides.T
    if (np.minimum(starts, lengths) < 0).any() or (lengths > tokens.repeat(texts) - starts).any():
        raise ValueError("The metric's kept rows are damaged: a row lies outside its tokens.")
    return Spans(starts + (places + 2 * texts).repeat(texts), lengths)
