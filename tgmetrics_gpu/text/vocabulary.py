"""Turning packed rows of a tokenizer's ids into text: by its table on the device, or else by its `decode`."""

import collections
import functools
import hashlib
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu._recording import every_call, must_stay_equal
from tgmetrics_gpu._warnings import BackendWarning, warn
from tgmetrics_gpu.kernels.constants import ORDINARY, SKIPPED, SPECIAL_SIZE, UNKNOWN, UNKNOWN_SIZE
from tgmetrics_gpu.ops.loss.label_bytes import TokenSizes
from tgmetrics_gpu.ops.packing.pack import NO_PROMPT, PackRule, RawRows
from tgmetrics_gpu.ops.runtime.backends import capturing, resolve
from tgmetrics_gpu.ops.runtime.probes import copy_to
from tgmetrics_gpu.ops.words.decode import TokenBytes
from tgmetrics_gpu.ops.words.from_ids import decode_in_steps
from tgmetrics_gpu.ops.words.search import NO_SEARCH, Search
from tgmetrics_gpu.text import answers, texts
from tgmetrics_gpu.text.host_decoder import HostDecoder
from tgmetrics_gpu.text.token_table import UnsupportedDecoderError, build_table, sample_rows, with_newlines
from tgmetrics_gpu.text.tokenizers import Tokenizer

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
        self.tokenizer, self._size = tokenizer, max(tokens, default=0) + 1
        self._fingerprint, self._quick_fingerprint = tokenizer.fingerprint(), tokenizer.quick_fingerprint(self._size)
        self._decoding_settings, self._unchecked_uses = tokenizer.decoding_settings(), 0
        self._host: HostDecoder | None = None
        self._tables: dict[tuple, TokenBytes]
        self._status: dict[tuple, Tensor]
        # What `PackRule.prompt` must be. On the host, `decode` drops a prompt itself.
        self.prompt = tokenizer.prompt
        self._special_tokens = {id: tokens[id] for id in tokenizer.special_ids() if tokens.get(id)}
        self._searches: dict[tuple, tuple[Search, tuple[int, ...]]] = {}
        self._decoded_ids: dict[Search, tuple[int, ...]] = {}
        self._sizes: dict[torch.device, TokenSizes] = {}
        self.scorers: dict[tuple, Any] = {}
        """What the metrics' functions have made for this tokenizer."""
        try:
            contents = self._build_table(tokens)
        except UnsupportedDecoderError as reason:
            self._host = HostDecoder(tokenizer, sorted(tokens))
            self._tables, self._status = {}, {(_CPU, ()): torch.from_numpy(self._host.token_status)}
            self.prompt = NO_PROMPT
            warn(
                f"Ids of this {type(tokenizer.source).__name__} are decoded on the host by its own `decode`, "
                f"because {reason}. That is slower.",
                BackendWarning,
            )
        parts = (contents, b"") if tokenizer.has_plain_decode and not self._host else tokenizer.describe(tokens)
        # The first release hashed the first part alone.
        self.released_digest, self.digest = (hashlib.sha256(b"".join(parts[:n])).hexdigest()[:8] for n in (1, 2))

    def _build_table(self, tokens: dict[int, str]) -> bytes:
        """Make the table and check it against `decode`. Returns its contents."""
        tokenizer = self.tokenizer
        table, contents = build_table(tokenizer, tokens, self._size)
        skipped = [id for id in range(self._size) if id not in tokens]
        # wav2vec2's word delimiter is special, and has text all the same.
        sizes = table.places.diff()
        skipped += [id for id in tokenizer.special_ids() if not (tokenizer.is_wav2vec2 and sizes[id])]
        status = tokenizer.token_status(self._size, skipped)
        self._tables, self._status = {(_CPU, ()): table}, {(_CPU, ()): torch.from_numpy(status)}

        rows = sample_rows(status, table, self.prompt)
        offsets = torch.from_numpy(np.cumsum([0, *map(len, rows)]))
        raw = RawRows(torch.from_numpy(np.concatenate(rows)), (len(rows),), max(map(len, rows)), offsets=offsets)
        raw = raw.with_rule(PackRule(prompt=self.prompt), self.token_status(_CPU))
        decoded = self.decode({"": raw}, (), "torch")[""]
        if decoded.strings() != list(map(tokenizer.decode, rows)):
            raise UnsupportedDecoderError("its `decode` differs from the bytes of its tokens")
        return status.tobytes() + contents

    @functools.cached_property
    def _prompts(self) -> list[str]:
        return self.tokenizer.prompt_beginnings(self._special_tokens)

    def search_for(self, marker: str | bool, is_prediction: bool, has_prompts: bool) -> tuple[Search, tuple[int, ...]]:
        """What cuts this tokenizer's texts down to their answers, and the special ids that must be decoded for that.

        With `has_prompts`, it also flags a text that begins as the chat template's prompts do.
        """
        if (key := (marker, is_prediction, has_prompts)) not in self._searches:
            status = self._status[_CPU, ()].numpy()
            skipped = {id: token for id, token in self._special_tokens.items() if status[id] == SKIPPED}
            search = answers.search_for(marker, is_prediction, self._prompts if has_prompts else ())
            search, ids = self._searches[key] = answers.with_special_tokens(search, skipped)
            self._decoded_ids[search] = ids
        return self._searches[key]

    def is_stale(self, thorough: bool) -> bool:
        """Whether the tokenizer has changed. Unless `thorough`, many added tokens are compared only now and then."""
        if self._decoding_settings != self.tokenizer.decoding_settings():
            return True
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

    @every_call
    def _keep_if_captured(self, device: torch.device) -> None:
        if capturing(device):
            _in_cuda_graphs.add(self)

    def table(self, device: torch.device, newline_ids: tuple[int, ...] = ()) -> TokenBytes | None:
        """None if ids must be decoded on the host. `newline_ids` stand for a newline."""
        self._keep_if_captured(device)
        if self._tables and (device, newline_ids) not in self._tables:
            self._tables[device, newline_ids] = copy_to(device, with_newlines(self._tables[_CPU, ()], newline_ids))
        return self._tables.get((device, newline_ids))

    def token_sizes(self, device: torch.device) -> TokenSizes | None:
        """Each id's bytes. None if ids must be decoded on the host, where a token has no bytes of its own."""
        self._keep_if_captured(device)
        if self._tables and device not in self._sizes:
            status = self._status[_CPU, ()]
            sizes = self._tables[_CPU, ()].places.diff().view(2, -1)[:, : len(status)]
            sizes = sizes.masked_fill(status != ORDINARY, SPECIAL_SIZE).masked_fill(status == UNKNOWN, UNKNOWN_SIZE)
            self._sizes[device] = TokenSizes(sizes.contiguous().to(device), self.tokenizer.adds_bos())
        return self._sizes.get(device)

    def decode(
        self,
        sides: dict[str, RawRows],
        newline_ids: tuple[int, ...],
        backend: str,
        run_search: bool = True,
        worst_case: bool = False,
    ) -> dict[str, texts.TextBatch]:
        """Each side's text, by name. `newline_ids` become newlines, and `worst_case` is as in `ops.decode_sides`.

        Without `run_search`, the search of each side's rule is left to the caller.
        """
        if self._host is not None:
            decoded = {}
            for name, raw in sides.items():
                literal, search = self._literal_texts(raw.rule.search, newline_ids), raw.rule.search
                decoded[name] = self._host.decode(name, raw, literal, search if run_search else NO_SEARCH, backend)
            return decoded
        raws = tuple(sides.values())
        if not run_search:
            raws = tuple(raw._replace(rule=raw.rule._replace(search=NO_SEARCH)) for raw in raws)
        table = self.table(raws[0].device, newline_ids)
        assert table is not None
        if resolve(backend, raws[0].device) == "triton":
            found = ops.decode_sides(backend, raws, table, worst_case)
        else:
            found = decode_in_steps(backend, raws, table)
        return {name: texts.TextBatch(name, side, {}) for name, side in zip(sides, found, strict=True)}

    def _literal_texts(self, search: Search, newline_ids: tuple[int, ...]) -> dict[int, str]:
        """The text of the ids that are not left to `decode`."""
        marker_ids = self._decoded_ids[search]
        return {id: self._special_tokens[id] for id in marker_ids} | dict.fromkeys(newline_ids, "\n")


_recent: collections.OrderedDict[int, Vocabulary] = collections.OrderedDict()
_lock = threading.Lock()


@must_stay_equal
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
