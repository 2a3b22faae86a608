"""Porter's stemmer (1980), with the departures that nltk makes by default, since rouge_score and METEOR use that one.

Each step takes a word's code points and its size, may change its end, and returns the new size. Capitals count as
consonants. Every back end takes its stems from here.
"""

import functools

import numpy as np
import torch
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels.constants import CODE_POINT, EOS_WORD
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows, inline, subroutine
from tgmetrics_gpu.ops.cpu.words.split import SplitArrays, split_arrays, word_term
from tgmetrics_gpu.ops.words.split import Split, to_code_points, to_string

_E, _I, _Y, _STAR, _D = map(ord, "eiy*d")
_NOT_AFTER_SHORT, _STAY_DOUBLED = (tuple(map(ord, letters)) for letters in ("wxy", "lsz"))
_IS_VOWEL = np.array([chr(code) in "aeiou" for code in range(128)], np.int64)
_OLD_SIZE, _NEW_SIZE, _OLD, _NEW = 0, 1, 2, 10
# The most stems that one loop remembers.
_REMEMBERED = 2**14


def _rules(text: str) -> ndarray:
    """A row for each `old:new` ending, the longest first: their sizes, the old one backwards, and the new one."""
    rules = sorted((rule.partition(":") for rule in text.split()), key=lambda rule: -len(rule[0]))
    rows = [[len(old), len(new), *map(ord, old[::-1].ljust(8) + new.ljust(8))] for old, _, new in rules]
    return np.array(rows, np.int32)


_IRREGULAR = _rules(
    "sky:sky news:news howe:howe proceed:proceed exceed:exceed succeed:succeed skies:sky dying:die lying:lie tying:tie "
    "inning:inning innings:inning outing:outing outings:outing canning:canning cannings:canning"
)
_DOUBLE_SUFFIXES = _rules(
    "ational:ate tional:tion enci:ence anci:ance izer:ize bli:ble alli:al entli:ent eli:e ousli:ous ization:ize "
    "ation:ate ator:ate alism:al iveness:ive fulness:ful ousness:ous aliti:al iviti:ive biliti:ble fulli:ful"
)
_SUFFIXES = _rules("icate:ic ative alize:al iciti:ic ical:ic ful ness")
_LAST_SUFFIXES = _rules("al ance ence er ic able ible ant ement ment ent ou ism ate iti ous ive ize")
_S, _SS, _SSES, _IES, _IED, _EED, _ED_OR_ING, _AT_BL_OR_IZ, _ALLI, _LOGI, _SION_OR_TION, _LL = map(
    _rules, ("s", "ss", "sses", "ies", "ied", "eed", "ed ing", "at bl iz", "alli", "logi", "sion tion", "ll")
)


@functools.partial(subroutine, forceinline=True)  # The rules then become constants in the code.
def _ending(word: ndarray, size: int, rules: ndarray) -> int:
    """The row of the longest of these endings that the word has, or -1."""
    last, before = word[uint64(size - 1)], word[uint64(max(size - 2, 0))]
    for row in range(len(rules)):
        if (last != rules[row, _OLD]) | (before != rules[row, _OLD + 1]) & (rules[row, _OLD_SIZE] > 1):
            continue
        same, wanted = 1, rules[row, _OLD_SIZE]
        while same < min(wanted, size) and word[uint64(size - 1 - same)] == rules[row, uint64(_OLD + same)]:
            same += 1
        if same == wanted:
            return row
    return -1


@inline
def _ends(word: ndarray, size: int, rules: ndarray) -> bool:
    return _ending(word, size, rules) >= 0


@subroutine
def _shape(word: ndarray, size: int) -> tuple[int, int]:
    """Its measure, which is how often a consonant follows a vowel; and a bit for each of its last letters' vowels."""
    measure = vowels = 0
    for at in range(size):
        is_vowel = _IS_VOWEL[uint64(min(word[at], 127))] | (word[at] == _Y) & (at > 0) & ~vowels
        measure += vowels & 1 & ~is_vowel
        vowels = (vowels << 1 | is_vowel) & 7
    return measure, vowels


@inline
def _measure(word: ndarray, size: int) -> int:
    return _shape(word, size)[0]


@subroutine
def _is_short(word: ndarray, size: int) -> bool:
    """Whether it is one syllable that would keep a silent e, as `hop` does in `hope`."""
    return _shape(word, size) == (1, 0b010) and (size == 2 or word[size - 1] not in _NOT_AFTER_SHORT)


@functools.partial(subroutine, forceinline=True)
def _replace(word: ndarray, size: int, rules: ndarray, least: int) -> int:
    """Only the longest ending is tried, and what stays must have a measure of `least`."""
    row = _ending(word, size, rules)
    if row < 0 or _measure(word, size - rules[row, _OLD_SIZE]) < least:
        return size
    size -= rules[row, _OLD_SIZE]
    for at in range(rules[row, _NEW_SIZE]):
        word[size + at] = rules[row, _NEW + at]
    return size + rules[row, _NEW_SIZE]


@subroutine
def _without_tense(word: ndarray, size: int) -> int:
    if _ends(word, size, _IED):
        return size - (1 if size == 4 else 2)
    if _ends(word, size, _EED):
        return size - (_measure(word, size - 3) > 0)
    base = size - (2 if word[size - 1] == _D else 3)
    measure, vowels = _shape(word, base)
    if not (measure or vowels):
        return size
    last, before = word[base - 1], word[base - 2] if base > 1 else 0
    # nltk names this rule `*d`, and applies it to a word that ends in those very characters too.
    if (before == last and not vowels & 1) or (before == _STAR and last == _D):
        word[base - 2] = last
        return base - (last not in _STAY_DOUBLED)
    word[base] = _E
    return base + (_ends(word, base, _AT_BL_OR_IZ) or _is_short(word, base))


@subroutine
def _without_suffixes(word: ndarray, size: int) -> int:
    if _ends(word, size, _ALLI) and _measure(word, size - 4):
        size -= 2
    is_logy = _ends(word, size, _LOGI) and _measure(word, size - 3) > 0
    size = _replace(word, size - 1 if is_logy else _replace(word, size, _DOUBLE_SUFFIXES, 1), _SUFFIXES, 1)
    if _ends(word, size, _SION_OR_TION) and _measure(word, size - 3) > 1:
        return size - 3
    return _replace(word, size, _LAST_SUFFIXES, 2)


@subroutine
def _stem(word: ndarray, size: int) -> int:
    if size <= 2:
        return size
    irregular = _ending(word, size, _IRREGULAR)
    if irregular >= 0 and _IRREGULAR[irregular, _OLD_SIZE] == size:
        return _replace(word, size, _IRREGULAR, 0)
    if _ends(word, size, _SSES) or (_ends(word, size, _IES) and size != 4):
        size -= 2
    elif _ends(word, size, _S) and not _ends(word, size, _SS):
        size -= 1
    if _ends(word, size, _ED_OR_ING):
        size = _without_tense(word, size)
    if word[size - 1] == _Y and size > 2 and not _shape(word, size - 1)[1] & 1:
        word[size - 1] = _I
    size = _without_suffixes(word, size)
    if word[size - 1] == _E and _measure(word, size - 1) and not _is_short(word, size - 1):
        size -= 1
    return size - (_ends(word, size, _LL) and _measure(word, size - 1) > 1)


@compiled
def _words_loop(points: ndarray, starts: ndarray, sizes: ndarray) -> None:
    for at in range(len(sizes)):
        sizes[at] = _stem(points[starts[at] :], sizes[at])


def stems_of(words: list[str]) -> list[str]:
    points, sizes = to_code_points("".join(words)), np.fromiter(map(len, words), np.int64, len(words))
    starts = sizes.cumsum() - sizes
    _words_loop(points, starts, sizes)
    line = to_string(points)
    return [line[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]


@subroutine
def _id_of_stem(chars: ndarray, start: int, stop: int, shortest: int, word: ndarray) -> int:
    """`word` is scratch."""
    size, total = stop - start, 0
    for place in range(size):
        word[place] = chars[uint64(start + place)] & CODE_POINT
    for place in range(_stem(word, size) if size >= shortest else size):
        total += word_term(word[place], place)
    return total


@compiled
def _split_loop(begin: int, end: int, split: SplitArrays, shortest: int, out: ndarray) -> None:
    starts, words, lengths, chars, spans = split
    slots = 64
    while slots < min(_REMEMBERED, (starts[end - 1] - starts[begin]) // 4 + lengths[end - 1]):
        slots *= 2
    # Each slot has the last word whose id fell there, and its stem. Until then, it has an id that falls elsewhere.
    seen, stems = np.arange(1, slots + 1), np.empty(slots, np.int64)
    for text in range(begin, end):
        stop = starts[text] + lengths[text]
        word = np.empty(spans[stop - 1, 1] - spans[starts[text], 0] if lengths[text] else 0, np.int64)
        for at in range(uint64(starts[text]), uint64(stop)):
            slot = uint64(words[at] & (slots - 1))
            if seen[slot] != words[at]:
                seen[slot], stems[slot] = words[at], _id_of_stem(chars, spans[at, 0], spans[at, 1], shortest, word)
            out[at] = stems[slot]
        out[stop] = EOS_WORD


def stem_words(split: Split, shortest: int) -> torch.Tensor:
    """The id of each word's stem, laid out like the words. Those of fewer than `shortest` characters stay."""
    out = np.empty(len(split.words), np.int64)
    if len(split.lengths):
        for_rows(_split_loop, len(split.lengths), len(out) // 2, split_arrays(split), shortest, out)
    return torch.from_numpy(out)
