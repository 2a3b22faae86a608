"""The reader of text metrics: it checks each batch, and decides how padding and EOS tokens are treated."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import UNSET, declared
from tgmetrics_gpu.inputs import layout, units
from tgmetrics_gpu.inputs.base import BaseReader
from tgmetrics_gpu.inputs.batch import Batch, Checked
from tgmetrics_gpu.inputs.cache import active_cache, cached
from tgmetrics_gpu.inputs.layout import PREDS, TARGET, Side, Strings
from tgmetrics_gpu.inputs.options import BatchOptions, InputOptions, answer_marker, token_id, token_ids
from tgmetrics_gpu.inputs.samples import read_selection, without_prompt
from tgmetrics_gpu.inputs.tensors import find_device
from tgmetrics_gpu.inputs.units import IDS, WORDS
from tgmetrics_gpu.kernels.constants import IN_WORDS, SCORED
from tgmetrics_gpu.ops.packing.pack import NO_PROMPT, PackRule, RawRows
from tgmetrics_gpu.ops.rowwise.flags import Selection
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows, check_width
from tgmetrics_gpu.ops.words.search import NO_SEARCH, Search
from tgmetrics_gpu.text import answers
from tgmetrics_gpu.text.normalizer import Normalizer
from tgmetrics_gpu.text.vocabulary import Vocabulary, vocabulary_of
from tgmetrics_gpu.text.words import WordRule

# Readers that differ in these alone can share a checked batch. The tokenizer is compared by identity.
_WORD_SETTINGS = ("rule", "with_chars", "settings", "first_release_settings", "needs_text", "tokenizer")
_pack_rule = functools.cache(PackRule)  # A look-up is quicker than making a new rule.
_search_in_strings = functools.cache(answers.search_for)


class Reader(BaseReader):
    """One metric's input options, by which it checks and parses each batch.

    Args:
        default_rule: The metric's own word rule.
        table_unit: The `unit` of the metric's `NgramTable`, if it has one.
        needs_text: The name of what cannot work on bare ids (ids without a tokenizer), if anything. Errors quote it.
        with_chars: Whether the metric looks at the characters of words.
        bare_ids_too: Whether one side may be bare ids and the other strings, for a metric that tokenizes strings.
        newline_ids: A tokenizer's ids that are to be decoded as a newline.
    """

    takes, revision = "text", 1
    most_references = math.inf
    takes_answers = False
    """Whether the references are short answers. Single words are then usual, and numbers and dicts are read too."""

    def __init__(
        self,
        options: InputOptions,
        default_rule: WordRule = WordRule("13a", False, by_script=True),  # noqa: B008
        table_unit: str | None = None,
        needs_text: str | None = None,
        with_chars: bool = False,
        bare_ids_too: bool = False,
        newline_ids: tuple[int, ...] = (),
    ) -> None:
        _checks.known_options(options, declared(InputOptions))
        options = {name: value for name, value in options.items() if value is not UNSET}  # type: ignore[assignment]
        super().__init__(options.get("backend"))
        self.with_chars, self.bare_ids_too = with_chars, bare_ids_too
        self.normalizer = None if (normalize := options.get("normalize")) is None else Normalizer(normalize)
        self.rule = units.choose_rule(options, default_rule, table_unit, self.normalizer)
        self.needs_text = needs_text or units.asks_for_words(options, table_unit)
        self.needs_ids = table_unit == IDS
        if self.needs_ids and self.needs_text:
            raise ValueError(f"`table` holds ids, and {self.needs_text} needs words. Fit it with the same options.")

        self.tokenizer, self.newline_ids = options.get("tokenizer"), newline_ids
        vocabulary = self.vocabulary()
        defaults = {role: vocabulary and vocabulary.tokenizer.special(role) for role in ("pad", "eos")}
        pad_id = options.get("pad_id", defaults["pad"])
        self.padding_stated = "pad_id" in options or vocabulary is not None
        self.pad = () if pad_id is None else (token_id("pad_id", pad_id),)
        self.eos = released_eos = token_ids("eos_id", options.get("eos_id", defaults["eos"]), least=0)
        self.ignore = token_ids("ignore_ids", options.get("ignore_ids"))
        self.keep_eos = _checks.flag("keep_eos", options.get("keep_eos", False))
        if self.keep_eos and not self.eos:
            raise ValueError("`keep_eos=True` needs `eos_id`, got none. Pass `eos_id`, or leave `keep_eos` out.")
        blank = options.get("ctc_blank_id", vocabulary and vocabulary.tokenizer.ctc_blank_id)
        self.blank = () if blank is None else (token_id("ctc_blank_id", blank, least=0),)
        if self.blank and "eos_id" not in options and not self.keep_eos:
            self.eos = ()  # A CTC model has no EOS, whatever its tokenizer has.
        if set(self.blank) & set(self.eos):
            raise ValueError(f"`ctc_blank_id` is {blank}, which is an EOS too and would end rows. Pass `eos_id=None`.")
        self.answer_after = answer_marker(options.get("answer_after"), vocabulary is not None)
        if self.answer_after is not None and self.answer_after is not False:
            self._check_marker(self.answer_after, vocabulary)

        self.settings = self._describe(vocabulary and vocabulary.digest, self.eos, self.blank)
        # The first release took no notice of a CTC tokenizer.
        released = (self.eos, self.blank) if "ctc_blank_id" in options and self.blank else (released_eos, ())
        self.first_release_settings = self._describe(vocabulary and vocabulary.released_digest, *released)
        has_ids = self.needs_ids or self.padding_stated or self.eos or self.blank or type(self.answer_after) is int
        self.likely_unit = IDS if has_ids and not self.needs_text else WORDS

    def _check_marker(self, marker: str | int, vocabulary: Vocabulary | None) -> None:
        if isinstance(marker, int) and self.needs_text:
            raise TypeError(f"{self.needs_text} needs text, so `answer_after` must be a string, got {marker}.")
        ids: tuple[int, ...] = (marker,) if isinstance(marker, int) else ()
        if isinstance(marker, str) and vocabulary:
            _, ids = vocabulary.search_for(marker, True, False)
        for id in set(ids) & {*self.eos, *self.pad, *self.blank}:
            raise ValueError(
                f"`answer_after` is {marker!r}, but the id {id} is an EOS, padding or the CTC blank, so no answer can "
                "follow it. Pass the marker that ends the thought, or change `eos_id` or `pad_id`."
            )

    def _describe(self, tokenizer: Any, eos: tuple[int, ...], blank: tuple[int, ...]) -> dict[str, Any]:
        # Defaults are omitted, so that a new option keeps old checkpoint keys valid.
        given = {"tokenizer": tokenizer, "pad": self.pad, "eos": eos, "keep_eos": self.keep_eos, "ignore": self.ignore}
        always = {"tok": self.rule.name, "case": "lc" if self.rule.lowercase else "mixed"}
        given |= {"ctc": blank, "normalize": self.normalizer and self.normalizer.name}
        if self.answer_after is not None:
            given["after"] = "no" if self.answer_after is False else repr(self.answer_after)
        return always | {name: value for name, value in given.items() if value}

    def vocabulary(self, thorough: bool = False) -> Vocabulary | None:
        return None if self.tokenizer is None else vocabulary_of(self.tokenizer, thorough)

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Batch:
        return Batch(self, self.check(preds, target, options, default_device))

    def flagged_pairs(self, batch: Batch) -> tuple[Tensor, Pairs]:
        """The flags and the tokens of a batch's rows."""
        return ops.merge_flags(self.backend, batch.flags()), batch.pairs

    def references(self, batch: Any) -> Rows | None:
        return batch.references()

    def check(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Checked:
        """Lists and arrays go to the device of the tensors among the arguments, if there are any."""
        if active_cache.get() is None:
            return self._check(preds, target, options, default_device)
        given = {
            name: value for name, value in options.items() if value is not None or name not in declared(BatchOptions)
        }
        # The key has every attribute but the word settings, so that a new option is part of it automatically.
        settings: list[Any] = [item for item in vars(self).items() if item[0] not in _WORD_SETTINGS]
        settings += [self.settings.get("after"), bool(self.needs_text), self.needs_references, default_device]
        arguments = self.tokenizer, preds, target, *given.values()
        return cached((*settings, *given), arguments, self._check, preds, target, options, default_device)

    def read_references(self, target: Any, mask: Any, default_device: torch.device, name: str = TARGET.name) -> Batch:
        """A batch of references alone."""
        device, side = find_device(target, mask) or default_device, TARGET._replace(name=name)
        return Batch(self, self._decide({side: self._find(side, target, mask, device)}, Selection(), device, False))

    def _check(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Checked:
        if options:
            for name in options.keys() & declared(InputOptions):
                raise TypeError(f"`{name}` is a setting of the metric: pass it to the constructor.")
            _checks.known_options(options, declared(BatchOptions))
        device = find_device(preds, target, *options.values()) or default_device
        group = options.get("num_return_sequences", 1)
        if type(group) is not int or group < 1:
            group = _checks.integer("num_return_sequences", group, least=1)
        raw_preds = self._find(PREDS, preds, options.get("pred_mask"), device)
        refs = {}
        if self.needs_references:
            refs[TARGET] = self._find(TARGET, target, options.get("target_mask"), device)
            layout.check_counts(raw_preds.shape[0], refs[TARGET].shape, group)
            if not self.takes_answers:
                layout.warn_of_word_lists(raw_preds, refs[TARGET])
        elif raw_preds.shape[0] % group:
            raise ValueError(f"`preds` has {raw_preds.shape[0]} rows, no multiple of `num_return_sequences={group}`.")
        selection = read_selection(options, raw_preds.shape[0], group, device)
        if (prompt_length := options.get("prompt_length")) is not None:
            if isinstance(raw_preds, Strings):
                raise TypeError("`prompt_length` counts token ids, but `preds` holds strings. Cut the prompts off.")
            raw_preds = without_prompt(raw_preds, prompt_length, group)
        return self._decide({PREDS: raw_preds, **refs}, selection, device, prompt_length is not None)

    def _find(self, side: Side, value: Any, mask: Any, device: torch.device) -> RawRows | Strings:
        raw, padded = cached((side, device), (value, mask), layout.find_rows, side, value, mask, device)
        if padded and mask is None and not self.padding_stated and not (self.blank and side is PREDS):
            raise ValueError(layout.UNSTATED_PADDING.format(name=side.name, mask_name=side.mask_name))
        return raw

    def _choose_unit(self, raws: dict[Side, RawRows | Strings]) -> str | None:
        strings, ids = [], []
        for side, raw in raws.items():
            if isinstance(raw, Strings):
                strings.append(side.name)
            elif raw.ids.numel():
                ids.append(side.name)
        if strings and self.needs_ids:
            raise ValueError(f"`{strings[0]}` holds strings, but `table` holds ids. Pass ids, or fit it on strings.")
        if PREDS.name in strings and type(self.answer_after) is int:
            raise TypeError("`answer_after` is a token id, but `preds` holds strings. Pass the marker's text.")
        if ids and self.tokenizer is None and (self.needs_text or (strings and not self.bare_ids_too)):
            reason = f"`{strings[0]}` holds strings" if strings else f"{self.needs_text} needs text"
            raise ValueError(f"{reason}, but `{ids[0]}` holds bare ids. Pass their `tokenizer`, or pass strings.")
        return WORDS if strings or self.needs_text else IDS if ids else None

    def _decide(
        self, raws: dict[Side, RawRows | Strings], selection: Selection, device: torch.device, has_prompt: bool
    ) -> Checked:
        """Settle the unit, and how each side's ids are packed."""
        unit, vocabulary, sides = self._choose_unit(raws), self.vocabulary(), {}
        for side, raw in raws.items():
            if isinstance(raw, RawRows) and unit == WORDS and not raw.ids.numel():
                raw = Strings([""] * torch.Size(raw.shape).numel(), raw.shape, {})
            elif isinstance(raw, RawRows):
                check_width(side.name, raw.width, "tokens")
                raw = self._with_rule(side, raw, has_prompt and side is PREDS, vocabulary)
            sides[side.name] = raw
        if unit == WORDS:
            selection = Selection(selection.mask, selection.ids, selection.group, 1 << SCORED | 1 << IN_WORDS)
        return Checked(sides, selection, unit, device, vocabulary, {})

    def _with_rule(self, side: Side, raw: RawRows, has_prompt_length: bool, vocabulary: Vocabulary | None) -> RawRows:
        # A mask or a prompt length says where the text begins, so an EOS there is no start token or padding.
        leading_eos_ends = raw.mask is not None or has_prompt_length
        blank, marker = self.blank if side is PREDS else (), self.answer_after
        marker_ids: tuple[int, ...] = (marker,) if type(marker) is int else ()
        answer = (marker, side is PREDS) if marker_ids else (None, False)
        status, prompt, search = None, NO_PROMPT, NO_SEARCH
        if vocabulary is not None:
            search, marker_ids = vocabulary.search_for(self._text_marker, side is PREDS, not has_prompt_length)
            prompt, status = vocabulary.prompt, vocabulary.token_status(raw.device, self.newline_ids + marker_ids)
        ignore = tuple(id for id in self.ignore if id not in marker_ids) if marker_ids else self.ignore
        switches = self.keep_eos, leading_eos_ends, side.late_flag, side.unknown_flag, bool(blank)
        return raw.with_rule(
            _pack_rule(self.eos, self.pad + ignore + blank, *switches, prompt, *answer, search), status
        )

    @property
    def _text_marker(self) -> str | bool:
        """`answer_after` as `answers.search_for` takes it. By default, a metric without references keeps thoughts."""
        if isinstance(self.answer_after, str):
            return self.answer_after
        return self.answer_after is None and self.needs_references

    def search(self, name: str) -> Search:
        """What cuts the strings of `preds`, or of the references, down to their answers."""
        return _search_in_strings(self._text_marker, name == PREDS.name)
