"""Porter's stemmer (1980), with the departures that nltk makes by default, since rouge_score and METEOR use that one.

nltk's own tries every rule on every word, which is too slow for METEOR. Here a word's last two letters pick the rules.
Capitals count as consonants.
"""

import functools

_Rules = dict[str, list[tuple[str, str]]]

_IRREGULAR = {
    **{word: word for word in ("sky", "news", "inning", "outing", "canning", "howe", "proceed", "exceed", "succeed")},
    **{f"{word}s": word for word in ("inning", "outing", "canning")},
    **{"skies": "sky", "dying": "die", "lying": "lie", "tying": "tie"},
}
_KINDS = bytes(ord("v" if chr(byte) in "aeiou" else "y" if chr(byte) == "y" else "c") for byte in range(256))


def _rules(text: str) -> _Rules:
    """Endings with what takes their place, by their last two letters. The longest comes first."""
    rules: _Rules = {}
    for old, _, new in sorted((rule.partition(":") for rule in text.split()), key=lambda rule: -len(rule[0])):
        rules.setdefault(old[-2:], []).append((old, new))
    return rules


_DOUBLE_SUFFIXES = _rules(
    "ational:ate tional:tion enci:ence anci:ance izer:ize bli:ble alli:al entli:ent eli:e ousli:ous ization:ize "
    "ation:ate ator:ate alism:al iveness:ive fulness:ful ousness:ous aliti:al iviti:ive biliti:ble fulli:ful"
)
_SUFFIXES = _rules("icate:ic ative alize:al iciti:ic ical:ic ful ness")
_LAST_SUFFIXES = _rules("al ance ence er ic able ible ant ement ment ent ou ism ate iti ous ive ize")
_TABLES = _DOUBLE_SUFFIXES, _SUFFIXES, _LAST_SUFFIXES, _rules("logi sion tion")
# A word with none of these endings has no suffix to lose.
_ENDINGS = {key: tuple(old for table in _TABLES for old, _ in table.get(key, ())) for key in set().union(*_TABLES)}


def _shape(word: str) -> bytes:
    """A v for each vowel and a c for each consonant. A y is a vowel after a consonant."""
    shape = word.encode("ascii", "replace").translate(_KINDS)
    if "y" not in word:
        return shape
    kinds = bytearray(shape)
    for at, kind in enumerate(shape):
        if kind == ord("y"):
            kinds[at] = ord("v" if at and kinds[at - 1] == ord("c") else "c")
    return bytes(kinds)


def _measure(word: str) -> int:
    return _shape(word).count(b"vc")


def _is_short(word: str) -> bool:
    """Whether it is one syllable that would keep a silent e, as `hop` does in `hope`."""
    shape = _shape(word)
    return shape == b"vc" or (shape.count(b"vc") == 1 and shape.endswith(b"cvc") and word[-1] not in "wxy")


def _replace(word: str, rules: _Rules, least: int) -> str:
    """Only the longest ending is tried, and what stays must have a measure of `least`."""
    for old, new in rules.get(word[-2:], ()):
        if word.endswith(old):
            return word[: -len(old)] + new if _measure(word[: -len(old)]) >= least else word
    return word


def _without_plural(word: str) -> str:
    if word.endswith("sses") or (word.endswith("ies") and len(word) != 4):
        return word[:-2]
    return word if word.endswith("ss") else word[:-1]


def _without_tense(word: str) -> str:
    if word.endswith("ied"):
        return word[:-1] if len(word) == 4 else word[:-2]
    if word.endswith("eed"):
        return word[:-1] if _measure(word[:-3]) else word
    base = word[:-2] if word.endswith("ed") else word[:-3]
    shape = _shape(base)
    if b"v" not in shape:
        return word
    if base.endswith(("at", "bl", "iz")):
        return base + "e"
    # nltk names this rule `*d`, and applies it to a word that ends in those very characters too.
    if (base[-2:-1] == base[-1] and shape.endswith(b"c")) or base.endswith("*d"):
        return base if base[-1] in "lsz" else base[:-2] + base[-1]
    return base + "e" if _is_short(base) else base


@functools.lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    if len(word) <= 2 or word in _IRREGULAR:
        return _IRREGULAR.get(word, word)
    if word[-1] == "s":
        word = _without_plural(word)
    if word.endswith(("ed", "ing")):
        word = _without_tense(word)
    if word[-1] == "y" and len(word) > 2 and _shape(word[:-1]).endswith(b"c"):
        word = word[:-1] + "i"
    if word.endswith(_ENDINGS.get(word[-2:], ())):
        word = _without_suffixes(word)
    return _without_last_letter(word) if word[-1] in "el" else word


def _without_suffixes(word: str) -> str:
    if word.endswith("alli") and _measure(word[:-4]):
        word = word[:-2]
    word = word[:-1] if word.endswith("logi") and _measure(word[:-3]) else _replace(word, _DOUBLE_SUFFIXES, 1)
    word = _replace(word, _SUFFIXES, 1)
    if word.endswith(("sion", "tion")) and _measure(word[:-3]) > 1:
        return word[:-3]
    return _replace(word, _LAST_SUFFIXES, 2)


def _without_last_letter(word: str) -> str:
    if word[-1] == "e" and _measure(word[:-1]) and not _is_short(word[:-1]):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _measure(word[:-1]) > 1 else word
