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
from tgmetrics_gpu.kernels.constants import ORDINARY
from tgmetrics_gpu.ops.backends import capturing
from tgmetrics_gpu.ops.decode import TokenBytes
from tgmetrics_gpu.ops.pack import RawRows, is_among
from tgmetrics_gpu.ops.probes import copy_to
from tgmetrics_gpu.ops.rows import Rows
from tgmetrics_gpu.text import texts
from tgmetrics_gpu.text.tokenizers import Tokenizer, UnsupportedDecoderError, build_table, sample_rows

_CPU = torch.device("cpu")
_MAX_TOKENIZERS = 8
# Checks for a changed tokenizer are spaced out, so that they compare about this many added tokens per batch.
_TOKENS_PER_BATCH = 16
# Never freed: a CUDA graph reads their tables at each replay, even after they have left the cache of recent ones.
_in_cuda_graphs: set["Vocabulary"] = set()


class Vocabulary:
    """A tokenizer's table from ids to bytes, cached by device. Get one with `vocabulary_of`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokens = tokenizer.tokens()
        status = tokenizer.token_status(tokens)
        self.tokenizer, self._size, self._newline = tokenizer, len(status), len(status) + 1
        self._fingerprint, self._quick_fingerprint = tokenizer.fingerprint(), tokenizer.quick_fingerprint(len(status))
        self._unchecked_uses = 0
        self._status: dict[tuple, Tensor] = {(_CPU, ()): torch.from_numpy(status)}
        self._tables: dict[torch.device, TokenBytes] = {}
        digest = hashlib.sha256(status.tobytes())
        try:
            self._tables[_CPU] = table = build_table(tokenizer, tokens, len(status))
            self._compare_with_decode(sample_rows(status, table))
            digest.update(table.data.numpy().tobytes() + table.places.numpy().tobytes())
        except UnsupportedDecoderError as reason:
            self._tables.clear()
            digest.update(ascii(sorted(tokens.items())).encode())
            warn(
                f"Ids of this {type(tokenizer.source).__name__} are decoded on the host, because {reason}. "
                "The scores are the same, but slower.",
                BackendWarning,
            )
        self.digest = digest.hexdigest()[:8]

    def is_stale(self, thorough: bool) -> bool:
        """Whether the tokenizer has changed. Unless `thorough`, many added tokens are compared only now and then."""
        quick, uses = self.tokenizer.quick_fingerprint(self._size), self._unchecked_uses
        looks_unchanged = quick == self._quick_fingerprint
        if looks_unchanged and not thorough and (uses + 1) * _TOKENS_PER_BATCH < len(self._fingerprint):
            self._unchecked_uses += 1
            return False
        self._quick_fingerprint, self._unchecked_uses = quick, 0
        stale = self._fingerprint != self.tokenizer.fingerprint()
        if stale and looks_unchanged and uses:
            warn(
                f"A token of the tokenizer was made special, and up to {uses} batches may have been scored before that "
                "was noticed. Change the tokenizer before you make the metric, or by its `add_special_tokens`."
            )
        return stale

    def token_status(self, device: torch.device, keep_ids: tuple[int, ...] = ()) -> Tensor:
        """Whether each id is ordinary, skipped or unknown. `keep_ids` count as ordinary even if they are special."""
        if (device, keep_ids) not in self._status:
            status = self._status[_CPU, ()].clone()
            status[[id for id in keep_ids if id < len(status)]] = ORDINARY
            self._status[device, keep_ids] = status.to(device)
        return self._status[device, keep_ids]

    def with_newlines(self, rows: Rows, ids: tuple[int, ...]) -> Rows:
        return rows._replace(tokens=rows.tokens.masked_fill(is_among(rows.tokens, ids), self._newline))

    def table(self, device: torch.device) -> TokenBytes | None:
        """None if ids must be decoded on the host."""
        if capturing(device):
            _in_cuda_graphs.add(self)
        if self._tables and device not in self._tables:
            self._tables[device] = copy_to(device, self._tables[_CPU])
        return self._tables.get(device)

    def _compare_with_decode(self, rows: list[list[int]]) -> None:
        offsets = torch.from_numpy(np.cumsum([0, *map(len, rows)]))
        ids = torch.from_numpy(np.concatenate(rows))
        raw = RawRows(ids, (len(rows),), max(map(len, rows)), offsets=offsets, token_status=self.token_status(_CPU))
        packed = ops.pack_rows("torch", raw, 1).rows
        for row, text in zip(rows, self.decode({"": packed}, "torch")[""].strings(), strict=True):
            if text != self.tokenizer.decode(row):
                raise UnsupportedDecoderError("its `decode` differs from the bytes of its tokens")

    def decode(self, sides: dict[str, Rows], backend: str) -> dict[str, texts.TextBatch]:
        """The rows must have been packed with `token_status`."""
        table = self.table(next(iter(sides.values())).device)
        if table is None:
            return {name: self._decode_on_host(name, rows) for name, rows in sides.items()}
        sides = {name: ops.replace_invalid_bytes(backend, rows, table) for name, rows in sides.items()}
        return texts.from_ids(sides, table, backend)

    def _decode_row(self, ids: list[int]) -> str:
        runs = itertools.groupby(ids, self._newline.__eq__)
        return "".join("\n" if is_newline else self.tokenizer.decode(list(run)) for is_newline, run in runs)

    def _decode_on_host(self, name: str, rows: Rows) -> texts.TextBatch:
        flat = rows.to(_CPU).compact()
        strings = [self._decode_row(ids.tolist()) for ids in flat.tokens.split(flat.lengths.flatten().tolist())]
        return texts.from_strings(name, strings, tuple(rows.lengths.shape), rows.device)


_recent: collections.OrderedDict[int, Vocabulary] = collections.OrderedDict()
_lock = threading.Lock()


def vocabulary_of(source: Any, thorough: bool = False) -> Vocabulary:
    """Built once for each of the last few tokenizers, and again if their tokens change."""
    with _lock:
        # An entry holds its tokenizer, so no other object can have that id.
        vocabulary = _recent.pop(id(source), None)
    if vocabulary is None or vocabulary.is_stale(thorough):
        vocabulary = Vocabulary(Tokenizer(source))
    with _lock:
        _recent[id(source)] = vocabulary
        while len(_recent) > _MAX_TOKENIZERS:
            _recent.popitem(last=False)
    return vocabulary
