"""Turning packed rows of a tokenizer's ids into text: by its table on the device, or else by its `decode`."""

import collections
import hashlib
import itertools
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu._warnings import BackendWarning, warn
from tgmetrics_gpu.inputs import texts
from tgmetrics_gpu.inputs.tokenizers import InexpressibleError, Table, Tokenizer, build_table, sample_rows
from tgmetrics_gpu.kernels.constants import KEPT
from tgmetrics_gpu.ops.pack import PackRule, RawRows, is_among
from tgmetrics_gpu.ops.rows import Rows
from tgmetrics_gpu.ops.spelling import locate
from tgmetrics_gpu.ops.words import read_utf8

_CPU = torch.device("cpu")
_MOST_TOKENIZERS = 8


class Vocabulary:
    """Get one with `vocabulary_of`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.fingerprint = tokenizer, tokenizer.fingerprint()
        tokens = tokenizer.tokens()
        fates = tokenizer.fates(tokens)
        self._fates: dict[tuple, Tensor] = {(_CPU, ()): torch.from_numpy(fates)}
        self._newline = len(fates) + 1
        self._tables: dict[torch.device, Table] = {}
        digest = hashlib.sha256(fates.tobytes())
        try:
            self._tables[_CPU] = table = build_table(tokenizer, tokens, len(fates))
            self._compare_with_decode(sample_rows(fates, table))
            digest.update(table.spellings.data.numpy().tobytes() + table.spellings.places.numpy().tobytes())
        except InexpressibleError as reason:
            self._tables.clear()
            digest.update(ascii(sorted(tokens.items())).encode())
            warn(
                f"Ids of this {type(tokenizer.source).__name__} are decoded on the host, because {reason}. "
                "The scores are the same, but slower.",
                BackendWarning,
            )
        self.digest = digest.hexdigest()[:8]

    @property
    def on_host(self) -> bool:
        return not self._tables

    def fates(self, device: torch.device, kept: tuple[int, ...] = ()) -> Tensor:
        """`kept` are ids to keep even if they are special."""
        if (device, kept) not in self._fates:
            fates = self._fates[_CPU, ()].clone()
            fates[[id for id in kept if id < len(fates)]] = KEPT
            self._fates[device, kept] = fates.to(device)
        return self._fates[device, kept]

    def with_newlines(self, rows: Rows, ids: tuple[int, ...]) -> Rows:
        return rows._replace(tokens=rows.tokens.masked_fill(is_among(rows.tokens, ids), self._newline))

    def _table(self, device: torch.device) -> Table:
        if device not in self._tables:
            spellings, fallback = self._tables[_CPU]
            self._tables[device] = Table(spellings.to(device), None if fallback is None else fallback.to(device))
        return self._tables[device]

    def _compare_with_decode(self, rows: list[list[int]]) -> None:
        offsets = torch.from_numpy(np.cumsum([0, *map(len, rows)]))
        ids = torch.from_numpy(np.concatenate(rows))
        raw = RawRows(ids, (len(rows),), max(map(len, rows)), offsets=offsets, vocabulary=self.fates(_CPU))
        packed, _ = ops.pack_rows(raw, PackRule((), (), False, False), "torch")
        for row, text in zip(rows, self.spell({"": packed}, "torch")[""].strings(), strict=True):
            if text != self.tokenizer.decode(row):
                raise InexpressibleError("its `decode` differs from the bytes of its tokens")

    def spell(self, sides: dict[str, Rows], backend: str) -> dict[str, texts.Passage]:
        """The rows must have been packed with `fates`."""
        if self.on_host:
            return {name: self._decode(name, rows) for name, rows in sides.items()}
        table = self._table(next(iter(sides.values())).tokens.device)
        if table.fallback_bytes is not None:
            sides = {name: _mend_byte_runs(rows, table.fallback_bytes) for name, rows in sides.items()}
        return texts.from_ids(sides, table.spellings, backend)

    def _decode_row(self, ids: list[int]) -> str:
        runs = itertools.groupby(ids, self._newline.__eq__)
        return "".join("\n" if is_newline else self.tokenizer.decode(list(run)) for is_newline, run in runs)

    def _decode(self, name: str, rows: Rows) -> texts.Passage:
        flat = rows.to(_CPU).compact()
        ids, spans = (
            flat.tokens.tolist(),
            zip(flat.starts.flatten().tolist(), flat.lengths.flatten().tolist(), strict=True),
        )
        strings = [self._decode_row(ids[start : start + length]) for start, length in spans]
        return texts.from_strings(name, strings, tuple(rows.lengths.shape), rows.tokens.device)


def _mend_byte_runs(rows: Rows, fallback_bytes: Tensor) -> Rows:
    """Where a run of byte tokens is not UTF-8 as a whole, `decode` gives U+FFFD for every one of them."""
    if not len(rows.tokens):
        return rows
    _, column, live = locate(rows)
    byte = fallback_bytes[rows.tokens * live].masked_fill(~live, -1)
    run = ((byte < 0) | (byte.roll(1) < 0) | (column == 0)).cumsum(0)
    # On the CPU it costs nothing to look at the few byte tokens alone.
    at = (byte >= 0).nonzero()[:, 0] if byte.is_cpu else torch.arange(len(byte), device=byte.device)
    byte, run = (torch.nn.functional.pad(values[at], (0, 3)) for values in (byte.clamp(min=0), run))
    code, inside = read_utf8(lambda step: byte.roll(-step) * (run.roll(-step) == run), False)
    faults = run.new_zeros(len(rows.tokens) + 1).index_add_(0, run, ((code < 0) & ~inside).long())
    mended = rows.tokens[at].masked_fill(faults[run[:-3]] > 0, len(fallback_bytes) - 2)
    return rows._replace(tokens=rows.tokens.index_copy(0, at, mended))


_recent: collections.OrderedDict[int, Vocabulary] = collections.OrderedDict()
_lock = threading.Lock()


def vocabulary_of(source: Any) -> Vocabulary:
    """Built once for each of the last few tokenizers, and again if tokens are added."""
    with _lock:
        # An entry holds its tokenizer, so no other object can have that id.
        vocabulary = _recent.pop(id(source), None)
    if vocabulary is None or vocabulary.fingerprint != vocabulary.tokenizer.fingerprint():
        vocabulary = Vocabulary(Tokenizer(source))
    with _lock:
        _recent[id(source)] = vocabulary
        while len(_recent) > _MOST_TOKENIZERS:
            _recent.popitem(last=False)
    return vocabulary
