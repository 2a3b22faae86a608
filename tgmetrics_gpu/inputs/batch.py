"""A checked batch. Each of its forms is made when it is first asked for: packed ids, text, or words."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.inputs.layout import PREDS, Strings
from tgmetrics_gpu.inputs.units import WORDS
from tgmetrics_gpu.kernels.constants import UNSPACED
from tgmetrics_gpu.ops.backends import Backend
from tgmetrics_gpu.ops.flags import Selection
from tgmetrics_gpu.ops.pack import RawRows
from tgmetrics_gpu.ops.rows import FlaggedRows, Pairs
from tgmetrics_gpu.ops.subwords import fits_worst_case, without_eos
from tgmetrics_gpu.text import texts
from tgmetrics_gpu.text.rules import rule_tables
from tgmetrics_gpu.text.texts import TextBatch
from tgmetrics_gpu.text.vocabulary import Vocabulary
from tgmetrics_gpu.text.words import WordRule, Words


class Checked(NamedTuple):
    """A validated batch. It does not depend on the word rule, so metrics in a collection can share it."""

    sides: dict[str, RawRows | Strings]
    """By argument name: the predictions and then the references, or references alone."""
    selection: Selection
    unit: str | None
    """`ids` or `words`; None for an empty batch."""
    device: torch.device
    vocabulary: Vocabulary | None
    cache: dict


class _Settings(Protocol):
    backend: Backend
    rule: WordRule
    with_chars: bool
    keep_eos: bool
    newline_ids: tuple[int, ...]


def _merged(flags: Tensor, more: Tensor | None) -> Tensor:
    return flags if more is None else flags | more


def _unspaced_flag(name: str) -> int:
    """Only references show that a word rule does not suit the language. An untrained model writes in any script."""
    return 0 if name == PREDS.name else 1 << UNSPACED


class Batch:
    def __init__(self, reader: _Settings, checked: Checked) -> None:
        self.sides, self.selection, self.unit, self.device, self._vocabulary, self._cache = checked
        self._reader, self._backend = reader, reader.backend
        self._words: dict[str, Words] = {}
        self._tokens: list[FlaggedRows] = []

    def _cached(self, key: Hashable, make: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._cache:
            self._cache[key] = make(*arguments)
        return self._cache[key]

    def _repeat(self, name: str) -> int:
        """References are repeated for each prediction that shares them."""
        return 1 if name == PREDS.name else self.selection.group

    def bare_ids(self) -> list[RawRows] | None:
        """Both sides as they came, if their ids are what is compared."""
        return None if self.unit == WORDS else list(self.sides.values())  # type: ignore[arg-type]

    def packed(self, name: str, repeat: int = 1) -> FlaggedRows:
        """The token ids of `preds` or `target`, without padding."""
        return self._cached((name, repeat), ops.pack_rows, self._backend, self.sides[name], repeat)

    def text(self, name: str) -> TextBatch:
        """A side of strings, or of a tokenizer's ids, as UTF-8."""
        raw = self.sides[name]
        if isinstance(raw, RawRows):
            return self._cached("decoded", self._decode)[name]
        if self.device not in raw.cache:
            raw.cache[self.device] = texts.from_strings(name, raw.strings, raw.shape, self.device)
        return raw.cache[self.device]

    def _decode(self) -> dict[str, TextBatch]:
        """All sides of ids together, so that their sizes are read back once."""
        assert self._vocabulary is not None
        sides, flags, ended = {}, {}, {}
        for name, raw in self.sides.items():
            if isinstance(raw, RawRows):
                rows, flags[name] = self.packed(name)
                if raw.rule.keep_eos:
                    rows, ended[name] = without_eos(rows, raw.rule.eos)
                sides[name] = raw, rows
        decoded = self._vocabulary.decode(sides, self._reader.newline_ids, self._backend)
        return {
            name: text._replace(flags=_merged(flags[name], text.flags), ended=ended.get(name))
            for name, text in decoded.items()
        }

    def _words_of(self, name: str) -> Words:
        if name not in self._words:
            reader = self._reader
            options = reader.with_chars, reader.keep_eos, _unspaced_flag(name)
            self._words[name] = reader.rule.apply(self.text(name), self._backend, *options)
        return self._words[name]

    @property
    def words(self) -> list[Words]:
        """Each side's words, before references are repeated. Empty for bare ids."""
        return list(map(self._words_of, self.sides)) if self.unit == WORDS else []

    def _tokens_of(self, name: str) -> FlaggedRows:
        if self.unit != WORDS:
            return self.packed(name, self._repeat(name))
        (rows, split), text = self._words_of(name), self.text(name)
        return FlaggedRows(rows, _merged(split.flags.view(text.shape), text.flags)).repeat(self._repeat(name))

    def tokens(self) -> list[FlaggedRows]:
        """Each side's ids or words, with a width close to the real one. Decoding ids waits for the device once."""
        self._tokens = self._tokens or list(map(self._tokens_of, self.sides))
        return self._tokens

    def tokens_without_waiting(self) -> list[FlaggedRows]:
        """`tokens`, but with worst-case widths if that avoids a device sync. Only `score_tokens` takes those."""
        rule, ids = self._reader.rule, [raw for raw in self.sides.values() if isinstance(raw, RawRows)]
        table = self._vocabulary.table(self.device) if self._vocabulary and ids else None
        if (
            not table
            or self._reader.newline_ids
            or callable(rule.tokenize)
            or not fits_worst_case(self._backend, ids, table)
        ):
            return self.tokens()
        sides = []
        for name, raw in self.sides.items():
            if isinstance(raw, RawRows):
                tables = rule_tables(rule.tokenize, rule.lowercase, self.device, table.strips, _unspaced_flag(name))
                arguments = self._backend, raw, table, tables, self._repeat(name)
                sides.append(self._cached((name, rule), ops.words_of_ids, *arguments))
            else:
                sides.append(self._tokens_of(name))
        return sides

    @property
    def pairs(self) -> Pairs:
        preds, refs = self.tokens()
        return Pairs(preds.rows, refs.rows)

    def flags(self) -> Tensor:
        """`[B]`: each row's flags."""
        preds, refs = self.tokens()
        return ops.merge_flags(self._backend, preds.flags, refs.flags, refs.rows.lengths, self.selection)
