"""Whether an encoder suits its input. Texts that it cannot read all look alike to it, and so score high."""

import functools
import math
import re
import unicodedata
from typing import Any

import numpy as np

from tgmetrics_gpu.functional._bert_score.encoders.tokens import Tokenize
from tgmetrics_gpu.ops.packing.pack import RawRows

# A text is judged by this many of its first characters.
_SAMPLE = 500
# BERT's [CLS] and [SEP]. Most WordPiece vocabularies have the same two ids.
_BERT_FRAME = [101, 102]
_PLACEHOLDER = re.compile(r"\[unused\d+\]|madeupword\d+")
_LATIN = re.compile("[\x00-\u02ff\u1e00-\u1eff]")
# No vocabulary lists this letter of the Deseret alphabet, so only a tokenizer that falls back on bytes can spell it.
_RARE_LETTER = "\U0001043e"


def _letters(text: str) -> str:
    """Decomposed and without accents, so that a tokenizer's normalisation does not change their number."""
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", text)))


def _count_non_ascii(letters: str) -> int:
    return len(letters) - len(letters.encode("ascii", "ignore"))


def is_mostly_not_latin(text: str) -> bool:
    letters = "" if text.isascii() else _letters(text[:_SAMPLE])
    return 2 * len(_LATIN.sub("", letters)) > len(letters)


@functools.lru_cache(maxsize=2)
def _placeholders(tokenizer: Any, size: int) -> list[int]:
    """Cached, since it takes as long as scoring a row. `size` changes when tokens are added."""
    return [id for token, id in tokenizer.get_vocab().items() if _PLACEHOLDER.fullmatch(token)]


class Suitability:
    """Tests of texts against an encoder's tokenizer. A list of ids lacks the special tokens around its text."""

    def __init__(self, tokenizer: Any, tokenize: Tokenize) -> None:
        self.tokenizer, self.tokenize, self.size = tokenizer, tokenize, len(tokenizer)
        self.unknown = tokenizer.unk_token_id
        self.unused = set(_placeholders(tokenizer, self.size))
        """The ids that no ordinary text gives."""
        if self.unknown not in (None, tokenizer.eos_token_id, *tokenize([_RARE_LETTER])[0]):
            self.unused.add(self.unknown)

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode([id for id in ids if id < self.size], skip_special_tokens=True)

    def is_unreadable(self, ids: list[int], text: str) -> bool:
        """Whether most tokens are unknown, or over a fifth of the letters are lost because they are not ASCII.

        Tokens alone do not show it, since one unknown token can stand for a whole word or clause.
        """
        unknown = ids.count(self.unknown)
        if 2 * unknown > len(ids):
            return True
        if not unknown or text.isascii():
            return False
        sample = text[:_SAMPLE].encode(errors="replace").decode()
        letters, kept = _letters(sample), _letters(self.decode(self.tokenize([sample])[0]))
        return 5 * (_count_non_ascii(letters) - _count_non_ascii(kept)) > len(letters)

    def are_foreign(self, ids: list[int]) -> bool:
        """Whether the ids seem to come from another tokenizer.

        They do if unused ids are four times as frequent as in random ids, or BERT's special tokens surround the rest.
        The frequent tokens of most vocabularies have low ids, and that is where an encoder's unused ones are.
        """
        unused = sum(id in self.unused for id in ids)
        return unused * self.size > 4 * len(self.unused) * len(ids) or ids[:1] + ids[-1:] == _BERT_FRAME

    def have_t5_eos(self, raw: RawRows) -> list[bool]:
        """For each text as it was given, whether it ends in T5's EOS, 1, which RoBERTa and its like take for padding.

        Real padding runs to the end of rows of one length. T5's EOS is followed by its own padding, 0, or by nothing.
        """
        if self.tokenizer.pad_token_id != 1 or not raw.ids.numel():
            return [False] * math.prod(raw.shape)
        ids = raw.ids.cpu().numpy()
        rows = ids.reshape(-1, ids.shape[-1]) if raw.offsets is None else np.split(ids, raw.offsets[1:-1].tolist())
        is_ragged, found = len({len(row) for row in rows} - {0}) > 1, []
        for row in rows:
            last = row[row > 0][-2:].tolist()
            found.append(len(last) == 2 and last[0] > 2 and last[1] == 1 and (is_ragged or bool(row[-1] <= 0)))
        return found
