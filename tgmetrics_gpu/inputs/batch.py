"""A checked batch. Each of its forms is made when it is first asked for: packed ids, text, or words."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from tgmetrics_gpu import ops
from tgmetrics_gpu._recording import every_call
from tgmetrics_gpu.inputs.layout import PREDS, TARGET, Strings
from tgmetrics_gpu.inputs.units import IDS, WORDS
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.rowwise.flags import Selection, TextFlags
from tgmetrics_gpu.ops.runtime.backends import Backend, resolve
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows, Pairs, Rows
from tgmetrics_gpu.ops.words.from_ids import fits_worst_case
from tgmetrics_gpu.ops.words.search import Search
from tgmetrics_gpu.ops.words.sides import SplitOptions, Words
from tgmetrics_gpu.ops.words.split import Split
from tgmetrics_gpu.text import texts
from tgmetrics_gpu.text.normalizer import Normalizer
from tgmetrics_gpu.text.texts import TextBatch
from tgmetrics_gpu.text.vocabulary import Vocabulary
from tgmetrics_gpu.text.words import WordRule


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


@every_call
def _encoded(name: str, raw: Strings, device: torch.device, search: Search, normalizer: Normalizer | None) -> TextBatch:
    if (key := (device, search, normalizer)) not in raw.cache:
        raw.cache[key] = texts.from_strings(name, raw.strings, raw.shape, *key)
    return raw.cache[key]


class Batch:
    def __init__(self, reader: _Settings, checked: Checked, rule: WordRule | None = None, pooled: bool = False) -> None:
        """`rule` takes the place of the reader's. In a `pooled` batch, each text chooses its rule by its own script."""
        self.rule, self._pooled = rule or reader.rule, pooled
        self.sides, self.selection, self.unit, self.device, self._vocabulary, self._cache = checked
        self._reader, self._backend, self._checked = reader, reader.backend, checked
        self._words: dict[tuple, Sequence[Words]] = {}
        self._tokens: Sequence[FlaggedRows] = ()
        self._is_loose = False
        self.is_worst_case = False
        """Whether ids are decoded into buffers that are sized for the worst case, which avoids a device sync."""

    def with_loose_widths(self) -> "Batch":
        """The same batch, but the `width` of its rows of words may be only a loose upper bound, which saves waits."""
        if self._is_loose or self.unit != WORDS or resolve(self._backend, self.device) != "triton":
            return self
        loose, ids = Batch(self._reader, self._checked, self.rule, self._pooled), list(self._ids().values())
        loose._is_loose = True
        if ids and self._vocabulary and not (callable(self.rule.tokenize) or self._reader.normalizer):
            table = self._vocabulary.table(self.device, self._reader.newline_ids)
            loose.is_worst_case = table is not None and fits_worst_case(ids, table)
        return loose

    def _ids(self) -> dict[str, RawRows]:
        return {name: raw for name, raw in self.sides.items() if isinstance(raw, RawRows)}

    def _cached(self, key: Hashable, make: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._cache:
            self._cache[key] = make(*arguments)
        return self._cache[key]

    def packed(self, name: str, repeat: int = 1) -> FlaggedRows:
        """The token ids of `preds` or `target`, without padding."""
        return self._cached((name, repeat), ops.pack_rows, self._backend, self.sides[name], repeat)

    def text(self, name: str, worst_case: bool = False) -> TextBatch:
        """A side of strings, or of a tokenizer's ids, as UTF-8. With `worst_case` it may have gaps."""
        raw = self.sides[name]
        if isinstance(raw, RawRows):
            return self._cached(("decoded", worst_case), self._decode, worst_case)[name]
        search, normalizer = self._reader.search(name), self._reader.normalizer
        return self._cached(("encoded", name), _encoded, name, raw, self.device, search, normalizer)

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

    def _decode(self, worst_case: bool) -> dict[str, TextBatch]:
        """All sides of ids together, so that they share their launches and any wait."""
        assert self._vocabulary is not None
        ids, normalizer = self._ids(), self._reader.normalizer
        decoded = self._vocabulary.decode(ids, self._reader.newline_ids, self._backend, normalizer is None, worst_case)
        for name, text in decoded.items() if normalizer else ():
            _, shape, flags, ended, _ = text.side
            assert flags is not None
            changed = texts.from_strings(name, text.strings(), shape, self.device, ids[name].rule.search, normalizer)
            decoded[name] = changed.decoded_from(flags, ended)
        return decoded

    def words_by(self, rule: WordRule, with_chars: bool) -> Sequence[Words]:
        """Each side's words by any rule. The rows of references are repeated for each prediction that shares them."""
        repeat = self.selection.group if TARGET.name in self.sides else 1
        options = SplitOptions(with_chars, self._reader.keep_eos, self._pooled, repeat)
        # A function's words are not shared with other metrics: it need not be hashable.
        is_function = callable(rule.tokenize)
        key = (id(rule.tokenize) if is_function else rule), options, self._is_loose
        cache = self._words if is_function else self._cache
        if key not in cache:
            sides = [self.text(name, self.is_worst_case) for name in self.sides]
            cache[key] = rule.apply(sides, self._backend, options, self._is_loose)
        return cache[key]

    def splits(self, tokenize: str | None = None) -> list[Split]:
        """Each side's words with their characters, by the reader's rule or another. Empty for bare ids."""
        rule = self.rule if tokenize is None else WordRule(tokenize, self.rule.lowercase)
        return [side.split for side in self.words_by(rule, True)] if self.unit == WORDS else []

    def _find_tokens(self) -> Sequence[FlaggedRows]:
        if self.unit == WORDS:
            return [FlaggedRows(rows, flags) for rows, flags, _ in self.words_by(self.rule, self._reader.with_chars)]
        ids, group = tuple(self._ids().values()), self.selection.group
        if len(ids) == 2 and resolve(self._backend, self.device) == "triton" and all(raw.ids.numel() for raw in ids):
            return self._cached("packed", ops.pack_sides, self._backend, ids, group)
        return [self.packed(name, 1 if name == PREDS.name else group) for name in self.sides]

    def tokens(self) -> Sequence[FlaggedRows]:
        """Each side's ids or words. On a GPU, words take a wait or two, but see `with_loose_widths`."""
        self._tokens = self._tokens or self._find_tokens()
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
        batch = self
        if self.unit is None:  # A reader that takes strings beside bare ids leaves the unit open.
            unit = IDS if isinstance(raw, RawRows) and self._vocabulary is None else WORDS
            batch = Batch(self._reader, self._checked._replace(sides={TARGET.name: raw}, unit=unit, cache={}))
        return batch.with_loose_widths().tokens()[-1].rows
