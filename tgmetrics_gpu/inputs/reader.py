"""Reading predictions and references into a batch of packed rows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.inputs import layout, texts, units
from tgmetrics_gpu.inputs.layout import PREDS, TARGET, Side, Strings
from tgmetrics_gpu.inputs.notes import Note
from tgmetrics_gpu.inputs.options import InputOptions, SampleOptions, token_id, token_ids
from tgmetrics_gpu.inputs.samples import Selection, without_prompt
from tgmetrics_gpu.inputs.sharing import shared
from tgmetrics_gpu.inputs.tensors import find_device
from tgmetrics_gpu.inputs.texts import Passage
from tgmetrics_gpu.inputs.units import IDS, WORDS
from tgmetrics_gpu.inputs.vocabulary import Vocabulary, vocabulary_of
from tgmetrics_gpu.inputs.words import WordRule, Words
from tgmetrics_gpu.kernels.constants import LATE_TOKENS, UNKNOWN_TOKENS
from tgmetrics_gpu.ops.backends import backend_name
from tgmetrics_gpu.ops.pack import PackRule, RawRows, special_ids
from tgmetrics_gpu.ops.rows import Pairs, Rows

Notes = dict[Note, Tensor]
"""For each note, the rows that have it: `[B]`, 0 or 1."""


class Sides(NamedTuple):
    """Predictions and references, or references alone, as packed ids or as text."""

    ids: dict[str, Rows]
    passages: dict[str, Passage]
    notes: dict[str, Notes]
    unit: str | None
    """None if there is nothing to tell it by."""
    device: torch.device


class Batch(NamedTuple):
    pairs: Pairs
    notes: Notes
    selection: Selection
    unit: str | None
    passages: tuple[Passage, ...] = ()
    words: tuple[Words, ...] = ()
    """With `passages`, each side before references are repeated. Empty for ids."""


class Reader:
    """One metric's input options, and the reading that they govern.

    Args:
        default_rule: The metric's own word rule.
        table_unit: The unit of the table that it scores by.
        needs_text: What in the metric cannot work on bare ids, if anything.
        spelled: Whether the metric looks at the characters of words.
        bare_ids_too: Whether bare ids may stand beside strings, for a metric that can make ids of those.
        newline_ids: A tokenizer's ids that are to spell a newline.
    """

    def __init__(
        self,
        options: InputOptions,
        default_rule: WordRule = WordRule("13a", False),  # noqa: B008
        table_unit: str | None = None,
        needs_text: str | None = None,
        spelled: bool = False,
        bare_ids_too: bool = False,
        newline_ids: tuple[int, ...] = (),
    ) -> None:
        _checks.known_options(options, InputOptions.__annotations__)
        self.backend, self.spelled, self.bare_ids_too = backend_name(options.get("backend")), spelled, bare_ids_too
        self.rule = units.choose_rule(options, default_rule, table_unit)
        self.needs_text = needs_text or units.asks_for_words(options, table_unit)
        self.needs_ids = table_unit == IDS
        if self.needs_ids and self.needs_text:
            raise ValueError(f"`table` holds ids, and {self.needs_text} needs words. Fit it with the same options.")

        self.tokenizer, self.newline_ids = options.get("tokenizer"), newline_ids
        vocabulary = self._vocabulary()
        supplied = {role: vocabulary and vocabulary.tokenizer.special(role) for role in ("pad", "eos")}
        pad_id = options.get("pad_id", supplied["pad"])
        self.padding_stated = "pad_id" in options or vocabulary is not None
        self.pad = () if pad_id is None else (token_id("pad_id", pad_id),)
        self.eos = token_ids("eos_id", options.get("eos_id", supplied["eos"]), least=0)
        self.ignore = token_ids("ignore_ids", options.get("ignore_ids"))
        self.keep_eos = _checks.flag("keep_eos", options.get("keep_eos", False))
        if self.keep_eos and not self.eos:
            raise ValueError("`keep_eos=True` needs `eos_id`, got none. Pass `eos_id`, or leave `keep_eos` out.")

        # Options at rest are left out, so that new ones rename no saved state.
        given = {"pad": self.pad, "eos": self.eos, "keep_eos": self.keep_eos, "ignore": self.ignore}
        self.settings: dict[str, Any] = {
            "tok": self.rule.name,
            "case": "lc" if self.rule.lowercase else "mixed",
            **({"tokenizer": vocabulary.digest} if vocabulary else {}),
            **{name: value for name, value in given.items() if value},
        }

    def __deepcopy__(self, memo: dict) -> "Reader":
        return self  # It never changes, and a copy of the tokenizer would need a new table.

    @property
    def likely_unit(self) -> str:
        """The unit that the options point to, before there is data."""
        return IDS if not self.needs_text and (self.needs_ids or self.padding_stated or self.eos) else WORDS

    def _vocabulary(self) -> Vocabulary | None:
        return None if self.tokenizer is None else vocabulary_of(self.tokenizer)

    def read(self, preds: Any, target: Any, options: SampleOptions, home: torch.device) -> Batch:
        """Lists and arrays go to the device of the tensors among the arguments, or else to `home`."""
        sides, selection = self.read_sides(preds, target, options, home)
        rows, words = self._rows(sides)
        pairs = Pairs(rows[0], rows[1].repeat(selection.group))
        return Batch(
            pairs, merge_notes(sides, selection.group), selection, sides.unit, tuple(sides.passages.values()), words
        )

    def read_references(self, target: Any, mask: Any, home: torch.device) -> tuple[Rows, Notes, str | None]:
        sides = self.reference_sides(target, mask, home)
        return self._rows(sides)[0][0], sides.notes[TARGET.name], sides.unit

    def reference_sides(self, target: Any, mask: Any, home: torch.device, name: str = TARGET.name) -> Sides:
        device, side = find_device(target, mask) or home, TARGET._replace(name=name)
        return self._pack({side: self._raw(side, target, mask, device)}, device, False)

    def read_sides(
        self, preds: Any, target: Any, options: SampleOptions, home: torch.device
    ) -> tuple[Sides, Selection]:
        """All of `read` but the word rule."""
        given = {name: value for name, value in options.items() if value is not None}
        packing = self.pad, self.eos, self.ignore, self.keep_eos, self.newline_ids, self.padding_stated
        unit = bool(self.needs_text), self.needs_ids, self.bare_ids_too
        sides, selection = shared(
            (packing, unit, self.backend, home, *given),
            (self.tokenizer, preds, target, *given.values()),
            lambda: self._read_sides(preds, target, options, home),
        )
        # A word rule adds notes of its own.
        return sides._replace(notes={name: dict(notes) for name, notes in sides.notes.items()}), selection

    def _read_sides(
        self, preds: Any, target: Any, options: SampleOptions, home: torch.device
    ) -> tuple[Sides, Selection]:
        device = find_device(preds, target, *options.values()) or home
        group = _checks.integer("num_return_sequences", options.get("num_return_sequences", 1), least=1)
        raw_preds = self._raw(PREDS, preds, options.get("pred_mask"), device)
        raw_refs = self._raw(TARGET, target, options.get("target_mask"), device)
        rows = raw_preds.shape[0]
        layout.check_counts(rows, raw_refs.shape, group)
        layout.warn_of_word_lists(raw_preds, raw_refs)
        selection = Selection.read(options.get("sample_mask"), options.get("sample_ids"), rows, group, device)

        bad_lengths = None
        if (prompt_length := options.get("prompt_length")) is not None:
            if isinstance(raw_preds, Strings):
                raise TypeError("`prompt_length` counts token ids, but `preds` holds strings. Cut the prompts off.")
            raw_preds, bad_lengths = without_prompt(raw_preds, prompt_length, group)
        sides = self._pack({PREDS: raw_preds, TARGET: raw_refs}, device, prompt_length is not None)
        if bad_lengths is not None:
            sides.notes[PREDS.name][Note.BAD_PROMPT_LENGTH] = bad_lengths
        return sides, selection

    def _raw(self, side: Side, value: Any, mask: Any, device: torch.device) -> RawRows | Strings:
        raw, padded = shared((side, device), (value, mask), lambda: layout.find_rows(side, value, mask, device))
        if padded and mask is None and not self.padding_stated:
            raise ValueError(
                f"`{side.name}` holds ids whose padding is not stated, and counted padding inflates scores. "
                f"Pass `pad_id` (None if there is no padding), `tokenizer` or `{side.mask_name}`."
            )
        return raw

    def _unit(self, raws: dict[Side, RawRows | Strings]) -> str | None:
        strings = [side.name for side, raw in raws.items() if isinstance(raw, Strings)]
        ids = [side.name for side, raw in raws.items() if isinstance(raw, RawRows) and raw.ids.numel()]
        if strings and self.needs_ids:
            raise ValueError(f"`{strings[0]}` holds strings, but `table` holds ids. Pass ids, or fit it on strings.")
        if ids and self.tokenizer is None and (self.needs_text or (strings and not self.bare_ids_too)):
            reason = f"`{strings[0]}` holds strings" if strings else f"{self.needs_text} needs text"
            raise ValueError(f"{reason}, but `{ids[0]}` holds bare ids. Pass their `tokenizer`, or pass strings.")
        return WORDS if strings or self.needs_text else IDS if ids else None

    def _pack(self, raws: dict[Side, RawRows | Strings], device: torch.device, after_prompt: bool) -> Sides:
        unit, vocabulary = self._unit(raws), self._vocabulary()
        ids: dict[str, Rows] = {}
        passages: dict[str, Passage] = {}
        notes: dict[str, Notes] = {side.name: {} for side in raws}
        ended = {side.name: torch.ones((), dtype=torch.bool, device="cpu") for side in raws if self.keep_eos}
        for side, raw in raws.items():
            if isinstance(raw, RawRows) and unit == WORDS and not raw.ids.numel():
                raw = Strings([""] * torch.Size(raw.shape).numel(), raw.shape, {})
            if isinstance(raw, Strings):
                if device not in raw.memo:
                    raw.memo[device] = texts.from_strings(side.name, raw.strings, raw.shape, device)
                passages[side.name] = raw.memo[device]
                continue
            layout.check_width(side.name, raw.width, "tokens")
            leading_eos_ends = raw.mask is not None or (after_prompt and side == PREDS)
            rule = PackRule(self.eos, self.pad + self.ignore, self.keep_eos, leading_eos_ends)
            if vocabulary is not None:
                raw = raw._replace(vocabulary=vocabulary.fates(device, self.newline_ids))
            ids[side.name], marks = ops.pack_rows(raw, rule, self.backend)
            if vocabulary is not None and side == TARGET:
                notes[side.name][Note.UNKNOWN_IN_TARGET] = _by_row(marks & UNKNOWN_TOKENS)
            if self.eos:
                notes[side.name][side.cut] = _by_row(marks if vocabulary is None else marks & LATE_TOKENS)
            if vocabulary is not None and self.newline_ids:
                ids[side.name] = vocabulary.with_newlines(ids[side.name], self.newline_ids)
            if vocabulary is not None and self.keep_eos:
                ids[side.name], ended[side.name] = _without_eos(ids[side.name], rule)

        if vocabulary is not None and ids:
            passages, ids = passages | vocabulary.spell(ids, self.backend), {}
        passages = {
            side.name: passages[side.name]._replace(ended=ended.get(side.name))
            for side in raws
            if side.name in passages
        }
        return Sides(ids, passages, notes, unit, device)

    def _rows(self, sides: Sides) -> tuple[list[Rows], tuple[Words, ...]]:
        if sides.ids:
            return list(sides.ids.values()), ()
        words = tuple(self.rule.apply(passage, self.backend, self.spelled) for passage in sides.passages.values())
        if self.rule.tokenize == "rouge":
            for (name, passage), side in zip(sides.passages.items(), words, strict=True):
                sides.notes[name][Note.LOST_LETTERS] = _by_row(side.split.reports.view(passage.shape))
        return [side.rows for side in words], words


def merge_notes(sides: Sides, group: int) -> Notes:
    """The notes of each prediction and of its references."""
    notes = dict(sides.notes[PREDS.name])
    for note, marked in sides.notes[TARGET.name].items():
        marked = marked if group == 1 else marked.repeat_interleave(group)
        notes[note] = notes[note] | marked if note in notes else marked
    return notes


def _by_row(marks: Tensor) -> Tensor:
    return marks if marks.ndim == 1 else marks.any(1)


def _without_eos(rows: Rows, rule: PackRule) -> tuple[Rows, Tensor]:
    """An EOS has no spelling, so it is taken off here and put back among the words."""
    last = rows.tokens[(rows.starts + rows.lengths - 1).clamp_(min=0)]
    eos = special_ids(rule, last.device)[: len(rule.eos)]
    ended = (last.unsqueeze(-1) == eos).any(-1) & (rows.lengths > 0)
    return rows._replace(lengths=rows.lengths - ended.long()), ended
