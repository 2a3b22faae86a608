"""A checked batch. Each of its forms is made when it is first asked for: packed ids, text, or words."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import torch

from tgmetrics_gpu import ops
from tgmetrics_gpu.inputs.layout import PREDS, TARGET, Strings
from tgmetrics_gpu.inputs.units import IDS, WORDS
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.rowwise.flags import Selection, TextFlags
from tgmetrics_gpu.ops.runtime.backends import Backend
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows, Pairs, Rows
from tgmetrics_gpu.ops.words.decode import TokenBytes
from tgmetrics_gpu.ops.words.from_ids import DecodedWords, fits_worst_case, with_answer
from tgmetrics_gpu.ops.words.search import Search
from tgmetrics_gpu.ops.words.split import Choice, Split
from tgmetrics_gpu.text import texts
from tgmetrics_gpu.text.normalizer import Normalizer
from tgmetrics_gpu.text.texts import TextBatch
from tgmetrics_gpu.text.vocabulary import Vocabulary
from tgmetrics_gpu.text.words import WordRule, Words


class Checked(NamedTuple):
    """A validated batch. It does not depend on the word rule, so metrics in a collection can share it."""

    sides: dict[str, RawRows | Strings]
    """By argument name: the predictions and then the references, or either alone."""
    selection: Selection
    unit: str | None
    """`ids` or `words`; None for an empty batch."""
    device: torch.device
    vocabulary: Vocabulary | None
    cache: dict


class _Settings(Protocol):
    """What a batch needs of its `Reader`, which this module cannot import."""

    backend: Backend
    rule: WordRule
    with_chars: bool
    keep_eos: bool
    scores_empty_references: bool
    newline_ids: tuple[int, ...]
    normalizer: Normalizer | None

    def search(self, name: str) -> Search: ...


class Batch:
    def __init__(self, reader: _Settings, checked: Checked, rule: WordRule | None = None, pooled: bool = False) -> None:
        """`rule` takes the place of the reader's. In a `pooled` batch, each text chooses its rule by its own script."""
        self.rule, self._pooled = rule or reader.rule, pooled
        self.sides, self.selection, self.unit, self.device, self._vocabulary, self._cache = checked
        self._reader, self._backend, self._checked = reader, reader.backend, checked
        self._words: dict[tuple, Words] = {}
        self._tokens: list[FlaggedRows] = []
        self._table: TokenBytes | None = None  # Set if ids go straight to words, in buffers for the worst case.

    def with_loose_widths(self) -> "Batch":
        """The same batch, but it may decode ids into buffers sized for the worst case, which avoids a device sync.

        The `width` of its rows is then only a loose upper bound.
        """
        if self._vocabulary is None or self._table or callable(self.rule.tokenize) or self._reader.normalizer:
            return self
        ids = [raw for raw in self.sides.values() if isinstance(raw, RawRows)]
        table = self._vocabulary.table(self.device, self._reader.newline_ids) if ids else None
        if not (table and fits_worst_case(self._backend, ids, table)):
            return self
        loose = Batch(self._reader, self._checked, self.rule, self._pooled)
        loose._table = table
        return loose

    def _cached(self, key: Hashable, make: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._cache:
            self._cache[key] = make(*arguments)
        return self._cache[key]

    def _repeat(self, name: str) -> int:
        """References are repeated for each prediction that shares them."""
        return 1 if name == PREDS.name else self.selection.group

    def packed(self, name: str, repeat: int = 1) -> FlaggedRows:
        """The token ids of `preds` or `target`, without padding."""
        return self._cached((name, repeat), ops.pack_rows, self._backend, self.sides[name], repeat)

    def text(self, name: str) -> TextBatch:
        """A side of strings, or of a tokenizer's ids, as UTF-8."""
        raw = self.sides[name]
        if isinstance(raw, RawRows):
            return self._cached("decoded", self._decode)[name]
        if (key := (self.device, self._reader.search(name), self._reader.normalizer)) not in raw.cache:
            raw.cache[key] = texts.from_strings(name, raw.strings, raw.shape, *key)
        return raw.cache[key]

    def strings(self) -> tuple[list[str], list[list[str]]]:
        """Each prediction, and each one's references, on the host. Absent references are left out."""
        if self.unit == IDS and self._vocabulary is None:
            raise ValueError(
                "This metric reads text, but the batch holds bare ids. Pass their `tokenizer`, or strings."
            )
        preds, refs = (
            [(text.lower() if self.rule.lowercase else text).strip() for text in self.text(name).strings()]
            for name in (PREDS.name, TARGET.name)
        )
        width = self.sides[TARGET.name].shape[1]
        starts = (row // self.selection.group * width for row in range(len(preds)))
        return preds, [list(filter(None, refs[start : start + width])) for start in starts]

    def _decode(self) -> dict[str, TextBatch]:
        """All sides of ids together, so that their sizes are read back once."""
        assert self._vocabulary is not None
        sides, ended = {}, {}
        for name, raw in self.sides.items():
            if isinstance(raw, RawRows):
                rows, flags = self.packed(name)
                if raw.rule.keep_eos:  # An EOS has no bytes. Packing again without it takes the fewest launches.
                    without_eos = raw.with_rule(raw.rule._replace(keep_eos=False), raw.token_status)
                    lengths, rows = rows.lengths, ops.pack_rows(self._backend, without_eos, 1).rows
                    ended[name] = lengths != rows.lengths
                sides[name] = raw, FlaggedRows(rows, flags)
        normalizer = self._reader.normalizer
        decoded = self._vocabulary.decode(sides, self._reader.newline_ids, self._backend, normalizer is None)
        for name, text in decoded.items():
            if normalizer is not None:
                search = sides[name][0].rule.search
                changed = texts.from_strings(name, text.strings(), text.shape, self.device, search, normalizer)
                text = changed.with_flags(text.flags)
            if name in ended:
                assert text.flags is not None
                text = text._replace(ended=with_answer(ended[name], text.flags))
            decoded[name] = text
        return decoded

    def _rule(self, tokenize: str | None) -> WordRule:
        return self.rule if tokenize is None else WordRule(tokenize, self.rule.lowercase)

    def _choice(self, name: str, rule: WordRule) -> Choice:
        """A row's references choose its rule together, and its prediction follows them."""
        if not rule.by_script or self._pooled:
            return Choice()
        if name != PREDS.name or TARGET.name not in self.sides:
            return Choice(math.prod(self.sides[name].shape[1:]))
        side = TARGET.name, self._reader.with_chars
        if words := self._words_of_ids(*side):
            return Choice(follows=words.flags[:, 0])
        flags, references = self._words_of_text(*side).split.flags, self.sides[TARGET.name].shape[1]
        return Choice(follows=flags if references == 1 else flags[::references])

    def _may_be_unspaced(self, name: str) -> bool:
        """False if the host knows that the texts that choose this side's rule are all in scripts with spaces."""
        if self.device.type == "cpu":
            return True  # It only sizes the buffers of a GPU.
        name = TARGET.name if TARGET.name in self.sides and not self._pooled else name
        return (self._table is not None and isinstance(self.sides[name], RawRows)) or self.text(name).may_be_unspaced

    def _words_of_text(self, name: str, with_chars: bool, tokenize: str | None = None) -> Words:
        if (key := (name, with_chars, tokenize)) not in self._words:
            rule, keep_eos = self._rule(tokenize), self._reader.keep_eos

            def split() -> Words:
                choice, unspaced = self._choice(name, rule), rule.by_script and self._may_be_unspaced(name)
                return rule.apply(self.text(name), self._backend, with_chars, keep_eos, choice, unspaced)

            # A function's words are not shared: it need not be hashable.
            self._words[key] = (
                split() if callable(rule.tokenize) else self._cached(("text", name, rule, with_chars), split)
            )
        return self._words[key]

    def _words_of_ids(self, name: str, with_chars: bool, tokenize: str | None = None) -> DecodedWords | None:
        """Words straight from ids, without a device sync. None for a side that must go through `text` first."""
        raw, table = self.sides[name], self._table
        if table is None or not isinstance(raw, RawRows):
            return None
        if (key := (name, rule := self._rule(tokenize), with_chars)) not in self._cache:
            rules = rule.tables(self.device, table.strips), self._choice(name, rule)
            self._cache[key] = ops.words_of_ids(self._backend, raw, table, *rules, self._repeat(name), with_chars)
        return self._cache[key]

    @property
    def words(self) -> list[Words]:
        """Each side's words with tight widths, before references are repeated. Empty for bare ids."""
        return [self._words_of_text(name, self._reader.with_chars) for name in self.sides if self.unit == WORDS]

    def splits(self, tokenize: str | None = None) -> list[Split]:
        """Each side's words with their characters, by the reader's rule or another. Empty for bare ids."""
        sides = [(name, True, tokenize) for name in self.sides if self.unit == WORDS]
        return [(self._words_of_ids(*side) or self._words_of_text(*side)).split for side in sides]  # type: ignore[misc]

    def _tokens_of(self, name: str) -> FlaggedRows:
        return self._words_of(name) if self.unit == WORDS else self.packed(name, self._repeat(name))

    def _words_of(self, name: str) -> FlaggedRows:
        side = name, self._reader.with_chars
        if words := self._words_of_ids(*side):
            return FlaggedRows(words.rows, words.flags)
        (rows, split), text = self._words_of_text(*side), self.text(name)
        flags = text.shaped(split.flags)
        return FlaggedRows(rows, flags if text.flags is None else flags | text.flags).repeat(self._repeat(name))

    def tokens(self) -> list[FlaggedRows]:
        """Each side's ids or words. Decoding ids waits for the device once, but see `with_loose_widths`."""
        self._tokens = self._tokens or list(map(self._tokens_of, self.sides))
        return self._tokens

    @property
    def pairs(self) -> Pairs:
        preds, refs = self.tokens()
        return Pairs(preds.rows, refs.rows)

    def flags(self) -> TextFlags:
        """Each side's flags, which a primitive merges into row flags. Without references, every row is scored."""
        preds, *others = self.tokens()
        if not others:
            return TextFlags.merged(preds.flags)._replace(selection=self.selection)
        scores_empty = self._reader.scores_empty_references
        return TextFlags(preds.flags, others[0].flags, others[0].rows.lengths, self.selection, scores_empty)

    def references(self) -> Rows | None:
        """`[B, R]`: tokens that are equal for equal references, if there are any."""
        if (raw := self.sides.get(TARGET.name)) is None:
            return None
        if isinstance(raw, RawRows) and self._vocabulary is None:
            return self.packed(TARGET.name, self.selection.group).rows
        return self.with_loose_widths()._words_of(TARGET.name).rows
