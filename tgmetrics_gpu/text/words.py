"""A metric's word rule, and the rows of word ids that it makes of a text."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.kernels.constants import MAX_WIDTH, SCORED, SCRIPT_FLAGS
from tgmetrics_gpu.ops.runtime import transfers
from tgmetrics_gpu.ops.runtime.backends import resolve
from tgmetrics_gpu.ops.runtime.rows import check_width, running_sums
from tgmetrics_gpu.ops.words.sides import SplitOptions, Words, choice_for, words_of
from tgmetrics_gpu.ops.words.split import Choice, RuleTables, Split, measured, to_code_points, word_terms
from tgmetrics_gpu.text.host_rules import HostRule, SacrebleuRuleName, sacrebleu_rule
from tgmetrics_gpu.text.normalizer import SAMPLE_START, function_name
from tgmetrics_gpu.text.rules import BY_SCRIPT, CHARACTER_RULES, RULES, RuleName, rule_tables
from tgmetrics_gpu.text.texts import TextBatch

_NAMES = get_args(RuleName) + get_args(SacrebleuRuleName)
BY_SCRIPT_PREFIX = "auto-"
"""Begins the name of a default rule in a metric's settings."""
_PLAINLY = SplitOptions()

# A callable rule's name includes a hash of its words for this text. Changing it would rename saved state.
_SAMPLE = (
    SAMPLE_START + " camelCase \u0e20\u0e32\u0e29\u0e32\u0e44\u0e17\u0e22 \u306b\u307b\u3093 \ud55c\uad6d\uc5b4\ub97c"
)


def _encode_words(words: Sequence[str]) -> tuple[Tensor, Tensor, Tensor]:
    """The words' ids, their code points end to end, and each one's span in those."""
    points = torch.from_numpy(to_code_points("".join(words)))
    sizes = np.fromiter(map(len, words), np.int64, len(words))
    ends = sizes.cumsum()
    places = torch.from_numpy(np.arange(len(points)) - (ends - sizes).repeat(sizes))
    spans = torch.from_numpy(np.stack([ends - sizes, ends], 1))
    return running_sums(word_terms(points, places))[spans].diff()[:, 0], points, spans


def word_ids(words: Sequence[str]) -> Tensor:
    """The ids that the kernels give these words, in any process."""
    ids, _points, _spans = _encode_words(words)
    return ids


def rows_by_rule(name: str, counts: Sequence[int]) -> dict[str, int]:
    """How many rows took each rule of the `WordRule` with this name, by a metric's counters."""
    if not name.startswith(BY_SCRIPT_PREFIX):
        return {name: counts[SCORED]}
    rules = BY_SCRIPT[name.removeprefix(BY_SCRIPT_PREFIX)]
    others = counts[SCRIPT_FLAGS + 1 : SCRIPT_FLAGS + len(rules)]
    rows = dict.fromkeys(rules, 0)
    for rule, count in zip(rules, [max(counts[SCORED] - sum(others), 0), *others], strict=True):
        rows[rule] += count
    return rows


class WordRule(NamedTuple):
    tokenize: str | Callable[[str], Any]
    lowercase: bool
    by_script: bool = False
    """Whether each row's script decides, and `tokenize` names the reference tool's rule in `BY_SCRIPT`."""

    @classmethod
    def choose(cls, tokenize: Any, lowercase: Any, default: "WordRule") -> "WordRule":
        """From the options, either of which may be None."""
        if isinstance(tokenize, WordRule):
            return tokenize
        by_script = tokenize is None and default.by_script
        if tokenize is None:
            tokenize = default.tokenize
        elif hasattr(tokenize, "decode") and not isinstance(tokenize, bytes):
            raise TypeError("`tokenize` is the word rule, and got a tokenizer. Pass that as `tokenizer`.")
        elif not callable(tokenize) and not (isinstance(tokenize, str) and tokenize in _NAMES):
            raise ValueError(
                f"`tokenize` must be one of {', '.join(map(repr, _NAMES))} or a callable, got {_checks.show(tokenize)}."
            )
        if isinstance(tokenize, str) and tokenize in get_args(SacrebleuRuleName):
            tokenize = sacrebleu_rule(tokenize)
        if lowercase is None:
            lowercase = default.lowercase or (isinstance(tokenize, str) and RULES[tokenize].lowercase)
        return cls(tokenize, _checks.flag("lowercase", lowercase), by_script)

    @property
    def name(self) -> str:
        if isinstance(self.tokenize, str):
            return BY_SCRIPT_PREFIX * self.by_script + self.tokenize
        if isinstance(self.tokenize, HostRule):
            return self.tokenize.name
        return function_name(self.tokenize, self.call(_SAMPLE))

    def call(self, text: str) -> list[str]:
        assert callable(self.tokenize)
        result = self.tokenize(text.lower() if self.lowercase else text)
        if isinstance(result, str):
            return result.split()
        words = list(result) if isinstance(result, Iterable) else [result]
        if not all(isinstance(word, str) for word in words):
            raise TypeError(f"`tokenize` must return a list of words or a spaced string, got {_checks.show(result)}.")
        return [word for word in words if word]

    @property
    def rules(self) -> tuple[str, ...]:
        """The named rule, or that of each script."""
        assert isinstance(self.tokenize, str)
        return BY_SCRIPT[self.tokenize] if self.by_script else (self.tokenize,)

    def tables(self, device: torch.device, strip: bool) -> RuleTables:
        return rule_tables(self.rules, self.lowercase, device, strip)

    def _split_on_host(self, texts: TextBatch) -> Split:
        strings = texts.strings()
        if isinstance(self.tokenize, HostRule) and self.tokenize.splits_references_twice and texts.name == "target":
            strings = [" ".join(self.call(text)) for text in strings]
        # Each row gets an empty word at its end, which reserves a position for the EOS.
        rows = [[*(self.call(text) if text else ()), ""] for text in strings]
        ids, points, spans = _encode_words([word for row in rows for word in row])
        sizes = torch.tensor(list(map(len, rows)), dtype=torch.int64, device="cpu")
        parts = sizes.cumsum(0) - sizes, ids, sizes - 1, torch.zeros_like(sizes), points, spans
        return Split(*transfers.all_to_device([part.numpy() for part in parts], texts.text.device))

    def apply(
        self, sides: Sequence[TextBatch], backend: str, options: SplitOptions = _PLAINLY, loose: bool = False
    ) -> Sequence[Words]:
        """The words of one side, or of predictions and references.

        On a GPU, the rows' widths are read back, unless they may be `loose` and Triton finds the words.
        """
        device = sides[0].text.device
        if resolve(backend, device) != "triton" or callable(self.tokenize) or not sides[0].side.shape[0]:
            last = self._split_one(sides[-1], backend, options, choice_for(sides[-1].side, options.pooled))
            if len(sides) == 1:
                return (last,)
            choice = choice_for(sides[0].side, options.pooled, (sides[1].side, last) if self.by_script else None)
            return self._split_one(sides[0], backend, options._replace(repeat=1), choice), last

        given = tuple(side if side.text.extents else side._replace(text=measured(side.text)) for _, side, _ in sides)
        found = ops.split_sides(backend, given, self.tables(device, False), options)
        if loose and all(words.rows.width <= MAX_WIDTH for words in found):
            return found
        lengths = transfers.read_back(torch.cat([words.rows.lengths.flatten() for words in found]))
        parts = zip(sides, found, lengths.split([words.rows.lengths.numel() for words in found]), strict=True)
        return [self._tightened(side.name, words, own.view_as(words.flags).numpy()) for side, words, own in parts]

    def _tightened(self, name: str, words: Words, lengths: np.ndarray) -> Words:
        rows = words.rows._replace(width=self._width(name, lengths), bounds=lengths, usual_width=None)
        return words._replace(rows=rows)

    def _width(self, name: str, lengths: np.ndarray) -> int:
        width = lengths.item(lengths.argmax()) if lengths.size else 0  # For a few rows, much quicker than `max`.
        check_width(name, width, "characters" if self.tokenize in CHARACTER_RULES else "words")
        return width

    def _split_one(self, texts: TextBatch, backend: str, options: SplitOptions, choice: Choice) -> Words:
        """A side that chooses its own rule keeps its words, for other metrics with the same references."""
        is_kept, key = isinstance(self.tokenize, str) and choice.follows is None, (self, backend, options, choice)
        if is_kept and key in texts.cache:
            return texts.cache[key]
        if isinstance(self.tokenize, str):
            tables = self.tables(texts.text.device, texts.side.strips)
            split = ops.split_words(backend, texts.text, tables, choice, options.with_chars)
        else:
            split = self._split_on_host(texts)
        words = words_of(texts.side, split, options.keep_eos, options.repeat, 0)
        words = self._tightened(texts.name, words, transfers.read_back(words.rows.lengths).numpy())
        if is_kept:
            texts.cache[key] = words
        return words
