"""Telling when a word rule takes whole clauses for words, as it does in scripts that are written without spaces.

Each character of such a script adds to a text's *clause weight*, and each break between words takes some away. So
text that was segmented, or that only quotes a name in such a script, stays under MAX_CLAUSE_WEIGHT.
"""

import functools
from collections.abc import Sequence

import numpy as np

from tgmetrics_gpu.kernels.constants import MAX_CLAUSE_WEIGHT
from tgmetrics_gpu.ops.words import to_code_points
from tgmetrics_gpu.text.characters import CODE_POINTS, ranges

# A typical word weighs about 5, so the weight of a character is by how many make a word.
_SYLLABLE, _LETTER, _BREAK = 3, 1, -9
_SCRIPTS = {
    # Unicode's class SA has Thai, Lao, Khmer, Myanmar, the Tai scripts and Ahom.
    r"\p{Line_Break=SA}\p{Javanese}\p{Balinese}\p{Buginese}\p{Batak}\p{Kawi}\p{Makasar}"
    r"\p{Katakana}\u30fc\p{Bopomofo}\p{Cuneiform}\p{Egyptian_Hieroglyphs}": _LETTER,
    r"\p{Han}\p{Hiragana}\p{Yi}\p{Tangut}\p{Nushu}\p{Khitan_Small_Script}": _SYLLABLE,
}
# What stands where a space would: CJK punctuation, Tibetan's syllable marks and Ethiopic's word space.
_MARKS = r"\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f\u0f0b\u0f0c\u1361"


@functools.cache
def _weights() -> tuple[np.ndarray, np.ndarray]:
    """Each code point's weight inside a word, and whether it is a letter of one of the scripts."""
    weights = np.zeros(CODE_POINTS, np.int8)
    for character_class, weight in _SCRIPTS.items():
        for members in ranges(character_class):
            weights[members] = weight
    in_script = weights > 0
    for members in ranges(_MARKS):
        weights[members] = _SYLLABLE
    return weights, in_script


def clause_weights(joined: np.ndarray, alone: np.ndarray, between_words: np.ndarray) -> np.ndarray:
    """Each code point's weight under a rule, from which ones it joins into words, keeps alone, or splits at."""
    weights, in_script = _weights()
    weights = np.where(between_words | (alone & in_script), np.int8(_BREAK), weights * joined)
    weights[0] = 0  # The PyTorch twin pads with it.
    return weights


def has_clauses(words: Sequence[str]) -> bool:
    """The same test for the words that a user's function found in one text."""
    line = "".join(words)
    if line.isascii():
        return False
    return _weights()[0][to_code_points(line)].sum() + _BREAK * (len(words) - 1) > MAX_CLAUSE_WEIGHT
