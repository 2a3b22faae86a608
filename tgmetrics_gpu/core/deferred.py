"""Rows that are deferred to `compute`: those with `sample_ids`, and those whose statistics need the whole corpus."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.core.scorer import RowStatistics, Scorer
from tgmetrics_gpu.kernels.constants import CONFLICTING_ID, COUNTERS, SCORED
from tgmetrics_gpu.ops.ngrams import hash_rows, mix
from tgmetrics_gpu.ops.rows import Pairs, Rows

# Two more bits beside the row flags. A group's references enter the corpus once, through its first row that counts.
_HAS_ID = 1 << COUNTERS
_LEADS_GROUP = 2 << COUNTERS
_ROW_FLAGS = _HAS_ID - 1

_ID, _GROUP_INDEX, _FLAGS, _STATISTICS = range(4)
_HEADER = 5


class DeferredRows(NamedTuple):
    table: Tensor
    """`[N, 3 + size]`: the sample id, the row's index in its group, the flags, the statistics."""
    text: Pairs | None

    @classmethod
    def of(cls, rows: RowStatistics) -> "DeferredRows":
        flags, statistics, selection, text = rows
        ids, group = selection.ids, selection.group
        index = torch.zeros_like(flags)
        counted = (flags != 0).view(-1, group)
        flags = flags + (counted & (counted.cumsum(1) == 1)).view(-1) * _LEADS_GROUP
        if ids is not None:
            flags += counted.view(-1) * _HAS_ID
            if len(ids) != len(flags):
                ids, index = ids.repeat_interleave(group), torch.arange(len(flags), device=flags.device) % group
        return cls(torch.cat([torch.stack([index if ids is None else ids, index, flags], 1), statistics], 1), text)

    @property
    def flags(self) -> Tensor:
        return self.table[:, _FLAGS] & _ROW_FLAGS

    @property
    def statistics(self) -> Tensor:
        return self.table[:, _STATISTICS:]

    def to(self, device: torch.device) -> "DeferredRows":
        return DeferredRows(self.table.to(device), None if self.text is None else self.text.to(device))

    def compact(self) -> "DeferredRows":
        return self if self.text is None else DeferredRows(self.table, Pairs(*(rows.compact() for rows in self.text)))

    def deduplicated(self, scorer: Scorer) -> tuple[Tensor, Rows | None]:
        """The flags with repeated samples cleared, and the references of the corpus if the text is deferred.

        Of rows that share an id, the one with the least hash counts, so their order cannot matter.
        """
        flags, all_flags = self.flags, self.table[:, _FLAGS]
        has_id = all_flags & _HAS_ID != 0
        leading = (all_flags & _LEADS_GROUP != 0) & (all_flags & (1 << SCORED) != 0)
        if self.text is None or has_id.any():
            hashes = self._hashes()
            repeats, before = self._repeats(has_id, hashes)
            differs = hashes != hashes[before]
            if scorer.noise and self.text is None:
                values = scorer.formula(self.statistics, torch.ones_like(flags).unsqueeze(1), per_sample=True)
                differs = ((values - values[before]).abs() > scorer.noise * values.abs().clamp(min=1)).any(1)
            flags = torch.where(repeats, differs.long() << CONFLICTING_ID, flags)
            if self.text is not None:
                leading &= ~self._repeats(has_id & leading, hashes, whole_groups=True)[0]
        if self.text is None:
            return flags, None
        return flags, self.text.refs.select(leading.nonzero()[:, 0].cpu().numpy())

    def _hashes(self) -> Tensor:
        columns = [self.flags.unsqueeze(1), self.statistics]
        if self.text is not None:
            preds, refs = map(hash_rows, self.text)
            columns += [preds.unsqueeze(1), refs.sum(1, keepdim=True)]
        contents = torch.cat(columns, 1)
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


def encode(deferred: DeferredRows) -> Tensor:
    """One flat int64 record. Records laid end to end are still readable, so states merge by concatenation.

    Five sizes come first: rows, columns, references per row (0 without text), and each side's tokens. Then
    the table; then for predictions and for references the starts, the lengths and the tokens.
    """
    sizes, parts = [*deferred.table.shape, 0, 0, 0], [deferred.table]
    if deferred.text is not None:
        sizes[2:] = deferred.text.shape[1], *(len(rows.tokens) for rows in deferred.text)
        parts += [part for rows in deferred.text for part in (rows.starts, rows.lengths, rows.tokens)]
    # Filled in place, since building a tensor from the list would copy from the host.
    header = [deferred.table.new_full((1,), size) for size in sizes]
    return torch.cat([*header, *(part.flatten() for part in parts)])


def decode(records: Sequence[Tensor], columns: int, has_text: bool) -> DeferredRows:
    """All the records' rows as one `DeferredRows` on the CPU. Raises ValueError if they are damaged."""
    data = np.concatenate([np.empty(0, np.int64), *(record.cpu().numpy() for record in records)])
    width = _STATISTICS + columns
    tables, texts, at = [np.empty((0, width), np.int64)], [], 0
    while at < len(data):
        rows, found_width, num_refs, pred_tokens, ref_tokens = np.resize(data[at : at + _HEADER], _HEADER).tolist()
        sizes = [rows * width]
        if has_text:
            sizes += [rows, rows, pred_tokens, rows * num_refs, rows * num_refs, ref_tokens]
        end = at + _HEADER + sum(sizes)
        # Without a row, nothing would bound `num_refs`, and all records are padded to the most.
        fits = found_width == width and (num_refs > 0) == has_text and (rows > 0 or num_refs <= len(data))
        if not fits or min(sizes) < 0 or end > len(data):
            raise ValueError("The metric's kept rows are damaged: a record's sizes do not fit its contents.")
        flat, *text = np.split(data[at + _HEADER : end], np.cumsum(sizes[:-1], dtype=np.int64))
        tables.append(flat.reshape(rows, width))
        texts.append((num_refs, text))
        at = end

    table = torch.from_numpy(np.concatenate(tables))
    if (table[:, _FLAGS] & ~(_ROW_FLAGS | _HAS_ID | _LEADS_GROUP)).any():
        raise ValueError("The metric's kept rows are damaged: a row has impossible flags.")
    if not has_text:
        return DeferredRows(table, None)
    preds = _merge([(1, *text[:3]) for _, text in texts], len(table))
    preds = preds._replace(starts=preds.starts.view(-1), lengths=preds.lengths.view(-1))
    return DeferredRows(table, Pairs(preds, _merge([(num_refs, *text[3:]) for num_refs, text in texts], len(table))))


def _merge(parts: list[tuple], rows: int) -> Rows:
    shape = (rows, max((part[0] for part in parts), default=1))
    all_starts, all_lengths = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    row = base = 0
    for num_refs, starts, lengths, tokens in parts:
        if (np.minimum(starts, lengths) < 0).any() or (lengths > len(tokens) - starts).any():
            raise ValueError("The metric's kept rows are damaged: a row lies outside its tokens.")
        stop = row + len(starts) // num_refs
        all_starts[row:stop, :num_refs] = starts.reshape(-1, num_refs) + base
        all_lengths[row:stop, :num_refs] = lengths.reshape(-1, num_refs)
        row, base = stop, base + len(tokens)
    tokens = np.concatenate([np.empty(0, np.int64), *(part[3] for part in parts)])
    width = int(all_lengths.max(initial=0))
    return Rows(torch.from_numpy(tokens), torch.from_numpy(all_starts), torch.from_numpy(all_lengths), width)
