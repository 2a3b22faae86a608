"""A metric's word rule, and the rows of word ids that it makes of a text."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.kernels.constants import EOS_WORD, HAN_SCRIPT, MAX_WIDTH, SCORED, SCRIPT_FLAGS
from tgmetrics_gpu.ops.runtime.rows import Rows, check_width, running_sums
from tgmetrics_gpu.ops.words.split import Choice, RuleTables, Split, to_code_points, word_terms
from tgmetrics_gpu.text.normalizer import SAMPLE_START, function_name
from tgmetrics_gpu.text.rules import BY_SCRIPT, CHARACTER_RULES, RULES, RuleName, rule_tables
from tgmetrics_gpu.text.texts import BYTES, WORD_STARTS, TextBatch

_NAMES = get_args(RuleName)
BY_SCRIPT_PREFIX = "auto-"
"""Begins the name of a default rule in a metric's settings."""
_EACH_TEXT = Choice()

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


class Words(NamedTuple):
    rows: Rows
    split: Split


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
        if lowercase is None:
            lowercase = default.lowercase or (isinstance(tokenize, str) and RULES[tokenize].lowercase)
        return cls(tokenize, _checks.flag("lowercase", lowercase), by_script)

    @property
    def name(self) -> str:
        if isinstance(self.tokenize, str):
            return BY_SCRIPT_PREFIX * self.by_script + self.tokenize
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
        # Each row gets an empty word at its end, which reserves a position for the EOS.
        rows = [[*(self.call(text) if text else ()), ""] for text in texts.strings()]
        ids, points, spans = _encode_words([word for row in rows for word in row])
        sizes = torch.tensor(list(map(len, rows)), dtype=torch.int64, device="cpu")
        parts = sizes.cumsum(0) - sizes, ids, sizes - 1, torch.zeros_like(sizes), points, spans
        return Split(*(part.to(texts.text.data.device) for part in parts))

    def apply(
        self,
        texts: TextBatch,
        backend: str,
        with_chars: bool = False,
        keep_eos: bool = False,
        choice: Choice = _EACH_TEXT,
        may_be_unspaced: bool = True,
    ) -> Words:
        """The words of the texts.

        Args:
            with_chars: Keep the words' characters, for stems and the like.
            keep_eos: End rows with EOS_WORD.
            choice: Whose letters choose each text's rule.
            may_be_unspaced: False if no letter can be of a script without spaces, which allows narrower rows.
        """
        options = backend, with_chars, keep_eos, choice, may_be_unspaced
        if callable(self.tokenize) or choice.follows is not None:
            return self._apply(texts, *options)
        if (key := (self, *options)) not in texts.cache:
            texts.cache[key] = self._apply(texts, *options)
        return texts.cache[key]

    def _apply(
        self, texts: TextBatch, backend: str, with_chars: bool, keep_eos: bool, choice: Choice, may_be_unspaced: bool
    ) -> Words:
        limits = None
        if isinstance(self.tokenize, str):
            split = ops.split_words(
                backend, texts.text, self.tables(texts.text.device, texts.strips), choice, with_chars
            )
            if texts.limits is not None:
                rules = self.rules if may_be_unspaced else self.rules[:HAN_SCRIPT]
                limits = texts.limits[BYTES if any(RULES[name].splits_letters for name in rules) else WORD_STARTS]
        else:
            split = self._split_on_host(texts)
        if limits is None or limits.max(initial=0) >= MAX_WIDTH:
            limits = split.lengths.cpu().numpy()

        lengths = split.lengths
        if keep_eos:
            split.words.index_fill_(0, split.starts + lengths, EOS_WORD)
            # A string has no EOS, and is taken to be finished.
            lengths, limits = lengths + (lengths > 0 if texts.ended is None else texts.ended.flatten()), limits + 1
        width = limits.item(limits.argmax()) if limits.size else 0  # For a few rows, much quicker than `max`.
        check_width(texts.name, width, "characters" if self.tokenize in CHARACTER_RULES else "words")
        bounds = limits.reshape(texts.shape) if limits.ndim else None
        return Words(Rows(split.words, texts.shaped(split.starts), texts.shaped(lengths), width, bounds), split)
