"""The word rules. Each is written here once, and turned into the tables that `ops/words/split.py` describes."""

import enum
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.ops.runtime.probes import copy_to
from tgmetrics_gpu.ops.words.split import RuleTables, rewrite_row
from tgmetrics_gpu.text.characters import CODE_POINTS, case_tables, ranges
from tgmetrics_gpu.text.scripts import UNSPACED_LETTERS, letter_scripts

_CPU = torch.device("cpu")


class Kind(enum.IntEnum):
    """The classes of characters."""

    EDGE = c.EDGE
    LETTER = c.LETTER
    DIGIT = c.DIGIT
    GAP = enum.auto()
    """Dropped, and separates words. White space always is."""
    ALONE = enum.auto()
    POINT = enum.auto()
    COMMA = enum.auto()
    HYPHEN = enum.auto()
    APOSTROPHE = enum.auto()
    SLASH = enum.auto()
    SYMBOL = enum.auto()
    """Part of a word, but no letter to a rewrite that looks for a word's start or end."""


class Context(NamedTuple):
    """What decides a character's action. It stands in a run of characters of its own class."""

    before: Kind
    """The class before that run."""
    own: Kind
    after: Kind
    place: int
    """0 for the run's first character, then 1, 2, 1, 2 and so on."""


class Rewrite(NamedTuple):
    find: str
    put: str
    """No longer than `find`, but for a `|`, which makes the next character begin a word."""
    where: int = 0


_DROP, _ALONE, _OPENS, _INSIDE = 0, c.KEEP, c.KEEP | c.JOIN_RIGHT, c.KEEP | c.JOIN_LEFT | c.JOIN_RIGHT


def _by_class(at: Context) -> int:
    return {Kind.EDGE: _DROP, Kind.GAP: _DROP, Kind.ALONE: _ALONE}.get(at.own, _INSIDE)


def _each_alone(at: Context) -> int:
    return _DROP if at.own == Kind.EDGE else _ALONE


def _mteval(at: Context, like_digits: tuple[Kind, ...]) -> int:
    """The net effect of mteval's regex substitutions, which split a point from any neighbour that is not a digit.

    The first takes characters in pairs from the left, the second of each a point. So the run's parity
    decides whether its last point is left over, and can stick to a digit that follows.
    """
    if at.own == Kind.HYPHEN and at.before == Kind.DIGIT and at.place == 0:
        return _ALONE
    if at.own != Kind.POINT:
        return _by_class(at)
    left_over = (at.place == 1) != (at.before in like_digits)
    if not (left_over and at.after in like_digits):
        return _ALONE
    return _INSIDE if at.place == 0 else _OPENS


def _treebank(at: Context) -> int:
    """Punctuation stays only inside a word or number, or as a number's sign or leading point."""
    if at.own not in (Kind.POINT, Kind.COMMA, Kind.HYPHEN, Kind.APOSTROPHE, Kind.SLASH):
        return _by_class(at)
    sides = {at.before, at.after}
    inside = {
        Kind.COMMA: sides == {Kind.DIGIT},
        Kind.APOSTROPHE: sides == {Kind.LETTER},
        Kind.POINT: sides <= {Kind.LETTER, Kind.DIGIT} and (at.before, at.after) != (Kind.DIGIT, Kind.LETTER),
    }.get(at.own, sides <= {Kind.LETTER, Kind.DIGIT})
    if at.place == 0 and inside:
        return _INSIDE
    if at.place == 0 and at.own in (Kind.POINT, Kind.HYPHEN) and at.after == Kind.DIGIT:
        return _OPENS
    return _ALONE if at.own == Kind.SLASH else _DROP


def _whole_numbers(at: Context) -> int:
    """A minus that begins a number stays, and so does a point or a slash between digits."""
    if at.own not in (Kind.POINT, Kind.HYPHEN):
        return _by_class(at)
    if at.place or at.after != Kind.DIGIT:
        return _DROP
    if at.own == Kind.POINT:
        return _INSIDE if at.before == Kind.DIGIT else _DROP
    return _DROP if at.before in (Kind.LETTER, Kind.DIGIT) else _OPENS


class Rule(NamedTuple):
    others: Kind
    classes: dict[str, Kind]
    """Classes of the `regex` package. A later one overrides an earlier."""
    act: Callable[[Context], int] = _by_class
    rewrites: tuple[Rewrite, ...] = ()
    strip_left: bool = False
    lowercase: bool = False
    """Whether its reference tool lowercases."""
    deleted: str = ""
    """A class of characters without case that vanish before the rewrites, so that their neighbours meet."""
    spared: tuple[tuple[str, int], ...] = ()
    """The `deleted` characters that stay in some places, each with the rewrite flag that says where."""
    fallback: str | None = None
    """The rule for a text in which this one finds no word."""


_ASCII = {r"!-&(-+/:-@\[-`{-~": Kind.ALONE, "0-9": Kind.DIGIT, ".,": Kind.POINT, r"\-": Kind.HYPHEN}
# The first range is what sacrebleu's entry for CJK Extension B comes to.
_CHINESE = (
    r"\u2001-\u2a6d\u2e80-\u2fdf\u2ff0-\u303f\u3100-\u312f\u31a0-\u31ef\u3200-\u4db5\u4e00-\u9fbb"
    r"\uf900-\ufa2d\ufa30-\ufa6a\ufa70-\ufad9\ufe10-\ufe1f\ufe30-\ufe4f\uff00-\uffef"
)
_MARKUP = (("<skipped>", ""), ("-\n", ""), ("&quot;", '"'), ("&amp;", "&"), ("&lt;", "<"), ("&gt;", ">"))
_CLITICS = ("|n't", "|'s", "|'m", "|'d", "|'ll", "|'re", "|'ve")
_COMPOUNDS = ("can|not", "gon|na", "got|ta", "wan|na", "lem|me", "gim|me")

# 13a pads the text with spaces. The others do not, so nothing splits a point from the text's edge.
_padded = functools.partial(_mteval, like_digits=(Kind.DIGIT,))
_unpadded = functools.partial(_mteval, like_digits=(Kind.DIGIT, Kind.EDGE))

_PUNCTUATION = r"!-/:-@\[-`{-~"
_ARTICLES = tuple(Rewrite(article, " ", c.AT_WORD_START | c.AT_WORD_END) for article in ("a", "an", "the"))
_IN_NUMBERS = ("-", c.UNLESS_BEFORE_NUMBER), (".", c.UNLESS_BETWEEN_DIGITS), ("/", c.UNLESS_BETWEEN_DIGITS)
_SQUAD = Rule(Kind.SYMBOL, {r"\p{L}\p{N}": Kind.LETTER}, rewrites=_ARTICLES, lowercase=True, deleted=_PUNCTUATION)
_SQUAD_WITH_NUMBERS = _SQUAD._replace(
    classes={**_SQUAD.classes, r"\p{Nd}": Kind.DIGIT}, spared=_IN_NUMBERS, fallback="unicode+numbers"
)
_UNICODE = Rule(
    Kind.GAP,
    {r"\p{L}\p{M}\p{N}": Kind.LETTER, r"\p{Han}\p{Hiragana}\p{Katakana}": Kind.ALONE, UNSPACED_LETTERS: Kind.ALONE},
    lowercase=True,
)

RuleName = Literal["13a", "intl", "zh", "char", "char+space", "none", "rouge", "ptb", "unicode", "squad"]
CHARACTER_RULES = ("char", "char+space")
RULES = {
    "13a": Rule(Kind.LETTER, _ASCII, _padded, tuple(Rewrite(find, put) for find, put in _MARKUP)),
    "intl": Rule(Kind.LETTER, {r"\p{N}": Kind.DIGIT, r"\p{P}": Kind.POINT, r"\p{S}": Kind.ALONE}, _unpadded),
    "zh": Rule(Kind.LETTER, {**_ASCII, _CHINESE: Kind.ALONE}, _unpadded, strip_left=True),
    "char": Rule(Kind.ALONE, {}),
    "char+space": Rule(Kind.ALONE, {}, _each_alone, strip_left=True),
    "none": Rule(Kind.LETTER, {}),
    "rouge": Rule(Kind.GAP, {"a-zA-Z0-9": Kind.LETTER}, lowercase=True),
    "ptb": Rule(
        Kind.ALONE,
        {
            r"\p{L}\p{M}_": Kind.LETTER,
            r"\p{Nd}": Kind.DIGIT,
            r'?!;"`\p{Pi}\p{Pf}\u201a\u201e\u2026\u2013-\u2015\p{Cc}\p{Cf}': Kind.GAP,
            ".": Kind.POINT,
            ",:": Kind.COMMA,
            r"\-\u2010\u2011": Kind.HYPHEN,
            "'": Kind.APOSTROPHE,
            "/&@": Kind.SLASH,
        },
        _treebank,
        (
            Rewrite("\u2019", "'"),
            Rewrite("\u00a3", "#"),
            Rewrite("\u20ac", "$"),
            Rewrite("&amp;", "&"),
            Rewrite("&quot;", '"'),
            *(Rewrite(put.replace("|", ""), put, c.AT_WORD_END) for put in _CLITICS),
            *(Rewrite(put.replace("|", ""), put, c.AT_WORD_START | c.AT_WORD_END) for put in _COMPOUNDS),
        ),
        lowercase=True,
    ),
    "unicode": _UNICODE,
    "squad": _SQUAD,
    # The rest serve only as defaults.
    "none+unspaced": Rule(Kind.LETTER, {UNSPACED_LETTERS: Kind.ALONE}),
    "squad+numbers": _SQUAD_WITH_NUMBERS,
    "squad+numbers+unicode": _SQUAD_WITH_NUMBERS._replace(deleted=_PUNCTUATION + r"\p{P}"),
    "unicode+numbers": _UNICODE._replace(
        classes={**_UNICODE.classes, r"\p{Nd}": Kind.DIGIT, "./": Kind.POINT, r"\-": Kind.HYPHEN},
        act=_whole_numbers,
        fallback="none",
    ),
}
# For each reference tool's rule, the defaults that take its place: for rows of ASCII letters; of other letters that
# are written with spaces; of Han; and of any other script without spaces.
BY_SCRIPT = {
    "13a": ("13a", "13a", "zh", "char"),
    "rouge": ("rouge", "unicode", "unicode", "unicode"),
    "ptb": ("ptb", "ptb", "unicode", "unicode"),
    "none": ("none", "none", "none+unspaced", "none+unspaced"),
    "char+space": ("char+space", "char+space", "char", "char"),
    "squad": ("squad+numbers", "squad+numbers+unicode", "unicode+numbers", "unicode+numbers"),
}


def _kinds(rule: Rule) -> np.ndarray:
    kinds = np.full(CODE_POINTS, rule.others, np.int32)
    for character_class, kind in rule.classes.items():
        for members in ranges(character_class):
            kinds[members] = kind
    _, flags = case_tables()
    kinds[flags & c.WHITE_SPACE != 0] = Kind.GAP
    return kinds


def _characters(kinds: np.ndarray, lowercase: bool) -> np.ndarray:
    lower, flags = case_tables()
    table = np.arange(CODE_POINTS, dtype=np.int32) | flags | kinds << c.CLASS_SHIFT
    return table[lower] if lowercase else table


def _deletions(rule: Rule, characters: np.ndarray) -> list[Rewrite]:
    """The rewrites that remove the rule's `deleted` characters.

    Each rewrite is a pass over the text, so `characters` is changed to map all those with equal flags to one character.
    The flags must stay, since they decide the lower case of a sigma beside them. Where a `spared` character is not
    spared, an earlier rewrite turns it into `!`, while its neighbours are still there to be looked at.
    """
    spared = dict(rule.spared)
    by_flags: dict[int, str] = {}
    for members in ranges(rule.deleted) if rule.deleted else ():
        for char in map(chr, range(members.start, members.stop)):
            if char not in spared:
                same_flags = by_flags.setdefault(characters[ord(char)] & ~c.CODE_POINT, char)
                characters[ord(char)] = characters[ord(same_flags)]
    unless_spared = [Rewrite(char, "!", where) for char, where in rule.spared]
    return unless_spared + [Rewrite(char, "") for char in by_flags.values()]


def _encode_rewrite(rewrite: Rewrite, characters: np.ndarray) -> list[int]:
    find, put = ([int(characters[ord(char)]) for char in text] for text in (rewrite.find, rewrite.put.replace("|", "")))
    if "|" in rewrite.put:
        put[rewrite.put.index("|")] |= c.STARTS_WORD
    return rewrite_row(find, put, rewrite.where)


@functools.cache
def _actions(act: Callable[[Context], int]) -> np.ndarray:
    actions = np.zeros((c.CLASSES, c.CLASSES, c.CLASSES, 3), np.uint8)
    for before, own, after, place in itertools.product(Kind, Kind, Kind, range(3)):
        actions[before, own, after, place] = act(Context(before, own, after, place))
    # Unused classes act like EDGE, so that the table shows which actions do not depend on the context.
    actions[len(Kind) :] = actions[Kind.EDGE]
    actions[:, :, len(Kind) :] = actions[:, :, Kind.EDGE, None]
    return actions


def compile_rules(by_script: Sequence[Rule], lowercase: bool) -> RuleTables:
    """From a rule for each script, or one for all text."""
    planned = list(by_script)
    for rule in planned:  # The list grows, so that a fallback's own fallback is found too.
        if rule.fallback and RULES[rule.fallback] not in planned:
            planned.append(RULES[rule.fallback])
    distinct = [rule for at, rule in enumerate(planned) if planned.index(rule) == at]
    characters, lines, stops = np.empty((len(distinct), CODE_POINTS), np.int32), [], [0]
    for rule, table in zip(distinct, characters, strict=True):
        table[:] = _characters(_kinds(rule), lowercase)
        lines += [_encode_rewrite(rewrite, table) for rewrite in (*_deletions(rule, table), *rule.rewrites)]
        stops.append(len(lines))

    def plan(rule: Rule) -> list[int]:
        at, fallback = distinct.index(rule), planned.index(RULES[rule.fallback]) if rule.fallback else -1
        return [at, stops[at], stops[at + 1], rule.strip_left, fallback]

    rewrites = np.array(lines, np.int32).reshape(-1, c.REWRITE_COLUMNS)
    actions = np.stack([_actions(rule.act) for rule in distinct])
    arrays = characters, actions, rewrites, np.array(list(map(plan, planned)), np.int32)
    letters = letter_scripts() if len(by_script) > 1 else torch.empty(0, dtype=torch.int8, device=_CPU)
    fallbacks = len({rule.fallback for rule in distinct} - {None})
    return RuleTables._make([*map(torch.from_numpy, arrays), letters, lowercase, fallbacks])


@functools.cache
def rule_tables(names: tuple[str, ...], lowercase: bool, device: torch.device, strip: bool) -> RuleTables:
    """The tables of one rule, or of one for each script: about 5 MB for each rule, case and device that is used.

    `strip` drops leading white space even if a rule does not.
    """
    if strip:
        return rule_tables(names, lowercase, device, False).stripping()
    if device.type != "cpu":
        return copy_to(device, rule_tables(names, lowercase, _CPU, False))
    return compile_rules([RULES[name] for name in names], lowercase)
