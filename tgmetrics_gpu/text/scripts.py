"""Which letters belong to scripts that are written without spaces. A row's script selects its default word rule."""

import functools

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.text.characters import CODE_POINTS, ranges

_LETTERS = r"\p{L}\p{M}"
# Unicode's line-breaking class SA has Thai, Lao, Khmer, Myanmar, the Tai scripts and Ahom. The code points are marks
# of length and voicing, which belong to no one script.
_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\u3099\u309a\u30fc\uff70\uff9e\uff9f\p{Bopomofo}\p{Line_Break=SA}\p{Tibetan}"
    r"\p{Javanese}\p{Balinese}\p{Buginese}\p{Batak}\p{Kawi}\p{Makasar}\p{Yi}\p{Tangut}\p{Nushu}"
    r"\p{Khitan_Small_Script}\p{Cuneiform}\p{Egyptian_Hieroglyphs}"
)
UNSPACED_LETTERS = f"[{_UNSPACED}]&&[{_LETTERS}]"
"""A class of the `regex` package."""


@functools.cache
def letter_scripts() -> Tensor:
    """int8: the script of each code point that is a letter or a mark, and NO_LETTER for the others."""
    scripts = np.full(CODE_POINTS, c.NO_LETTER, np.int8)
    for character_class, script in ((_LETTERS, c.OTHER_SCRIPT), (UNSPACED_LETTERS, c.UNSPACED_SCRIPT)):
        for members in ranges(character_class):
            scripts[members] = script
    for members in ranges(r"\p{Han}"):
        scripts[members][scripts[members] != c.NO_LETTER] = c.HAN_SCRIPT
    scripts[:128][scripts[:128] != c.NO_LETTER] = c.ASCII_SCRIPT
    return torch.from_numpy(scripts)


def has_unspaced_letters(text: str) -> bool:
    import regex

    return regex.search(f"(?V1)[{UNSPACED_LETTERS}]", text) is not None
