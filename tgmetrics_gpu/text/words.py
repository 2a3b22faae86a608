"""A metric's word rule, and the rows of word ids that it makes of a text."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.kernels.constants import EOS_WORD, MAX_WIDTH
from tgmetrics_gpu.ops.rows import Rows, check_width, running_sums
from tgmetrics_gpu.ops.words import Split, to_code_points, word_terms
from tgmetrics_gpu.text.rules import CHARACTER_RULES, RULES, rule_tables
from tgmetrics_gpu.text.scripts import has_clauses
from tgmetrics_gpu.text.texts import TextBatch

# A callable rule's name includes a hash of its words for this text. Changing it would rename saved state.
_SAMPLE = "The U.S. cats' e-mail isn't $1,000.50 (running)!  \u00c9t\u00e9\t\u4e2d\u6587\u3002\nA_b &amp; 3-4"
_SAMPLE += " camelCase \u0e20\u0e32\u0e29\u0e32\u0e44\u0e17\u0e22 \u306b\u307b\u3093 \ud55c\uad6d\uc5b4\ub97c"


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
    return _encode_words(words)[0]


class Words(NamedTuple):
    rows: Rows
    split: Split


class WordRule(NamedTuple):
    tokenize: str | Callable[[str], Any]
    lowercase: bool

    @classmethod
    def choose(cls, tokenize: Any, lowercase: Any, default: "WordRule") -> "WordRule":
        """From the options, either of which may be None."""
        if tokenize is None:
            tokenize = default.tokenize
        elif hasattr(tokenize, "decode") and not isinstance(tokenize, bytes):
            raise TypeError("`tokenize` is the word rule, and got a tokenizer. Pass that as `tokenizer`.")
        elif not callable(tokenize) and not (isinstance(tokenize, str) and tokenize in RULES):
            raise ValueError(
                f"`tokenize` must be one of {', '.join(map(repr, RULES))} or a callable, got {_checks.show(tokenize)}."
            )
        if lowercase is None:
            lowercase = default.lowercase or (isinstance(tokenize, str) and RULES[tokenize].lowercase)
        return cls(tokenize, _checks.flag("lowercase", lowercase))

    @property
    def name(self) -> str:
        if isinstance(self.tokenize, str):
            return self.tokenize
        function = getattr(self.tokenize, "func", self.tokenize)
        label = getattr(function, "__name__", type(function).__name__)
        return f"{label}()[{hashlib.sha256(ascii(self.call(_SAMPLE)).encode()).hexdigest()[:8]}]"

    def call(self, text: str) -> list[str]:
        assert callable(self.tokenize)
        result = self.tokenize(text.lower() if self.lowercase else text)
        if isinstance(result, str):
            return result.split()
        words = list(result) if isinstance(result, Iterable) else [result]
        if not all(isinstance(word, str) for word in words):
            raise TypeError(f"`tokenize` must return a list of words or a spaced string, got {_checks.show(result)}.")
        return [word for word in words if word]

    def _split_on_host(self, texts: TextBatch, unspaced_flag: int) -> Split:
        # Each row gets an empty word at its end, which reserves a position for the EOS.
        rows = [[*(self.call(text) if text else ()), ""] for text in texts.strings()]
        ids, points, spans = _encode_words([word for row in rows for word in row])
        sizes = torch.tensor(list(map(len, rows)), dtype=torch.int64, device="cpu")
        flags = sizes.new_tensor([unspaced_flag and unspaced_flag * has_clauses(row[:-1]) for row in rows])
        parts = sizes.cumsum(0) - sizes, ids, sizes - 1, flags, points, spans
        return Split(*(part.to(texts.text.data.device) for part in parts))

    def apply(
        self, texts: TextBatch, backend: str, with_chars: bool = False, keep_eos: bool = False, unspaced_flag: int = 0
    ) -> Words:
        """`with_chars` keeps the words' characters, for stems and the like. `keep_eos` ends rows with EOS_WORD.

        A text whose words look like whole clauses gets `unspaced_flag`.
        """
        options = backend, with_chars, keep_eos, unspaced_flag
        if callable(self.tokenize):
            return self._apply(texts, *options)
        if (key := (self, *options)) not in texts.cache:
            texts.cache[key] = self._apply(texts, *options)
        return texts.cache[key]

    def _apply(self, texts: TextBatch, backend: str, with_chars: bool, keep_eos: bool, unspaced_flag: int) -> Words:
        limits = None
        if isinstance(self.tokenize, str):
            tables = rule_tables(self.tokenize, self.lowercase, texts.text.device, texts.strips, unspaced_flag)
            split = ops.split_words(backend, texts.text, tables, with_chars)
            if texts.limits is not None:
                limits = texts.limits[0 if RULES[self.tokenize].splits_letters else 1]
        else:
            split = self._split_on_host(texts, unspaced_flag)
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
