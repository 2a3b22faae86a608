"""From UTF-8 text to word ids.

A word rule is data, so that each is written once for all back ends. A metric's default is several rules, of which each
row takes one by the letters of its references (`script_of`). The rule is applied in these steps:

1. Decode. An ill-formed sequence becomes U+FFFD, as in `bytes.decode(errors="replace")`. ERASED_BYTE is skipped.
2. Look each code point up in `characters`, which lowercases it if the rule does and gives its class.
3. Strip white space on the right, and on the left if the rule does.
4. Apply the `rewrites` in turn, each like `str.replace`.
5. Look up each character's action: whether it is kept, and whether it joins its neighbours.
6. If that gives no word and the rule has a fallback, start again with the fallback.
"""

import string
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._recording import every_call
from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.ops.ngrams.match import mix
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Rows, last_where, running_sums, zeros

_BYTES_PER_TOKEN = 4


def to_string(code_points: np.ndarray) -> str:
    return code_points.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


def to_code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.int64)


class Extents(NamedTuple):
    """What the kernels that find words need to know of texts on a GPU."""

    begins: Tensor
    """Where each text's answer begins. Only erased bytes come before it."""
    ends: Tensor
    """The position after the zero that ends each text."""
    longest: int
    """No text has more characters."""
    tokens: int
    """About how many tokens the longest has."""
    room: int = 0
    """If not 0, there are gaps after the texts, which only `split_sides` can skip, and each text's words get so many
    positions."""


class Text(NamedTuple):
    """Texts end to end in UTF-8, each followed by a zero byte: text `i` is `data[offsets[i] : offsets[i + 1] - 1]`."""

    data: Tensor
    offsets: Tensor
    surrogates: bool
    """Whether encoded surrogates are characters, as in a Python string, or ill-formed."""
    extents: Extents | None = None

    def with_extents(self, longest: int) -> "Text":
        """For texts without gaps, of at most `longest` bytes."""
        extents = Extents(self.offsets[:-1], self.offsets[1:], longest, longest // _BYTES_PER_TOKEN + 1)
        return Text(self.data, self.offsets, self.surrogates, extents)

    def without_gaps(self) -> "Text":
        """Only the answers, end to end. It reads their sizes back."""
        if self.extents is None:
            return self
        answers = Rows(self.data, self.extents.begins, self.extents.ends - self.extents.begins, 0).compact()
        return Text(answers.tokens, running_sums(answers.lengths), self.surrogates)

    @property
    def device(self) -> torch.device:
        return self.data.device


@every_call
def measured(text: Text) -> Text:
    """Texts on the CPU with their extents, which only Triton's interpreter needs."""
    return text.with_extents(int(text.offsets.diff().max()) - 1)


class RuleTables(NamedTuple):
    """One or more word rules as lookup tables. `kernels/constants.py` defines their bit fields."""

    characters: Tensor
    """int32 `[rules, code points]`. In lower case, U+03A3 stays as it is and U+0130 gives only its `i`."""
    actions: Tensor
    """uint8 `[rules, class before the run, class of the run, next class, place]`, where a run is of one class.

    The place is 0 for a run's first character, then 1, 2, 1, 2 and so on. Only what is kept may join.
    """
    rewrites: Tensor
    """int32, one row for each rewrite. A pattern must not be able to overlap itself or its replacement."""
    plans: Tensor
    """int32: a row for each script, or one for all text; then rows for fallbacks.

    A row has its rule's index in the first two tables, the range of its rewrites, whether it strips white space on the
    left, and the row to fall back to, or -1.
    """
    letters: Tensor
    """int8: each code point's script (ASCII_SCRIPT for a-z and A-Z), or NO_LETTER. Empty if one plan serves all."""
    lowercase: bool
    fallbacks: int
    """The longest chain of fallbacks."""

    def stripping(self) -> "RuleTables":
        """The same rules, but each drops leading white space."""
        plans = self.plans.clone()
        plans[:, c.PLAN_STRIPS_LEFT] = 1
        return self._replace(plans=plans)


class Choice(NamedTuple):
    """Whose letters choose each text's rule."""

    together: int = 1
    """This many consecutive texts share a rule, which is chosen by all their letters."""
    follows: Tensor | None = None
    """Or else row flags that name the scripts: 1-D with any stride, each for an equal run of texts."""


def script_of(counts: Tensor) -> Tensor:
    """The script of texts whose `[..., 4]` letters of each script are counted."""
    letters, unspaced = counts.sum(-1), counts[..., c.HAN_SCRIPT] + counts[..., c.UNSPACED_SCRIPT]
    spaced = ((letters - counts[..., c.ASCII_SCRIPT]) * c.NON_ASCII_SHARE > letters) * c.OTHER_SCRIPT
    return torch.where(
        unspaced * c.UNSPACED_SHARE > letters, c.HAN_SCRIPT + (counts[..., c.UNSPACED_SCRIPT] > 0), spaced
    )


def script_in(flags: Any) -> Any:
    """The script that row flags name. They may be a tensor, an array or a number."""
    bits = flags >> (c.SCRIPT_FLAGS + 1) & 7
    return bits - (bits >> 2)


class Split(NamedTuple):
    """Texts split into words."""

    starts: Tensor
    words: Tensor
    """Text `i`'s word ids begin at `starts[i]`, its offset, and leave at least one position free."""
    lengths: Tensor
    flags: Tensor
    """Each text's row flags: the bit of the script that chose its rule, if there was a choice."""
    chars: Tensor
    """The texts' characters. What lies between texts is undefined, but with `spans` a non-character precedes each."""
    spans: Tensor | None
    """On request, for each position in `words`, where its characters begin and end in `chars`."""

    def tolist(self) -> list:
        return [self.rows().tolist(), self.flags.tolist(), self.spans is not None and self.decode(self.rows().slots())]

    def rows(self) -> Rows:
        """The word ids as rows. Reads the longest length back."""
        return Rows(self.words, self.starts, self.lengths, int(self.lengths.max()))

    def decode(self, positions: Tensor) -> list[str]:
        """The words at these positions of `words`, as strings. Reads their characters back."""
        assert self.spans is not None
        begins, ends = self.spans[positions].unbind(1)
        letters = Rows(self.chars, begins, ends - begins, 0).compact()
        line = to_string((letters.tokens & c.CODE_POINT).cpu().numpy())
        places = zip(letters.starts.tolist(), letters.lengths.tolist(), strict=True)
        return [line[at : at + size] for at, size in places]


class WordValues(NamedTuple):
    """A value for each word of a split, and for the position after each text's last word, which an EOS may take."""

    values: Tensor
    """Laid out like `split.words`."""
    split: Split

    def tolist(self) -> list:
        return Rows(self.values, self.split.starts, self.split.lengths + 1, 0).tolist()


def rewrite_row(pattern: list[int], replacement: list[int], flags: int) -> list[int]:
    """A row of `RuleTables.rewrites`, from characters as `RuleTables.characters` has them."""
    pattern_columns, replacement_columns = (
        chars + [c.DELETED] * (c.LONGEST_PATTERN - len(chars)) for chars in (pattern, replacement)
    )
    return [
        len(pattern),
        flags | c.SHORTENS * (len(replacement) < len(pattern)),
        *pattern_columns,
        *replacement_columns,
    ]


def word_terms(code_points: Tensor, places: Tensor) -> Tensor:
    """What each character adds to its word's id. `places` are the characters' indices within their words."""
    return mix(code_points + (places << 32) + c.SEED)


def read_utf8(byte_at: Callable[[int], Tensor], surrogates: bool) -> tuple[Tensor, Tensor]:
    """For each byte: the code point that begins there, or -1; and whether it belongs to an earlier byte's sequence.

    `byte_at(d)` gives the int32 bytes `d` places on.
    """

    def begins(lead: Tensor, second: Tensor) -> Tensor:
        overlong = ((lead == 0xE0) & (second < 0xA0)) | ((lead == 0xF0) & (second < 0x90))
        out_of_range = ((lead == 0xF4) & (second > 0x8F)) | ((lead == 0xED) & (second > (0xBF if surrogates else 0x9F)))
        return (lead >= 0xC2) & (lead <= 0xF4) & continues(second) & ~overlong & ~out_of_range

    def continues(byte: Tensor) -> Tensor:
        return byte & 0xC0 == 0x80

    back_3, back_2, back_1, byte, next_1, next_2, next_3 = map(byte_at, range(-3, 4))
    third = (back_2 >= 0xE0) & begins(back_2, back_1)
    fourth = (back_3 >= 0xF0) & begins(back_3, back_2) & continues(back_1)
    inside = begins(back_1, byte) | ((third | fourth) & continues(byte))
    whole = begins(byte, next_1) & ((byte < 0xE0) | (continues(next_2) & ((byte < 0xF0) | continues(next_3))))
    bits = (byte & 63) << 18 | (next_1 & 63) << 12 | (next_2 & 63) << 6 | next_3 & 63
    code = torch.where(byte < 0xE0, bits >> 12, torch.where(byte < 0xF0, bits >> 6 & 0xFFFF, bits & c.CODE_POINT))
    return torch.where(byte < 0x80, byte, torch.where(whole, code, -1)), inside


# The twin works on all texts concatenated. This character ends each text and, like 0, has the class EDGE.
_END = c.CODE_POINT


def _compact(chars: Tensor, keep: Tensor) -> Tensor:
    """Move what is kept to the front, and fill up with 0."""
    target = torch.where(keep, keep.cumsum(0) - 1, len(chars))
    return chars.new_zeros(len(chars) + 1).scatter_(0, target, chars)[:-1]


def _nearest(chars: Tensor, without: int) -> tuple[Tensor, Tensor]:
    """The nearest characters before and after each that lack the bit `without`. Wraps around; the last one lacks it."""

    def before(line: Tensor) -> Tensor:
        return line[last_where(line & without == 0)].roll(1)

    return before(chars), before(chars.flip(0)).flip(0)


def _code_points(text: Text) -> tuple[Tensor, Tensor]:
    data = text.data.int()
    code, inside = read_utf8(lambda step: data.roll(-step), text.surrogates)
    return code.masked_fill(code < 0, 0xFFFD), inside


def count_letters(text: Text, letters: Tensor) -> Tensor:
    """`[texts, 4]`: each text's letters of each script. `letters` is as in `RuleTables`."""
    scripts = letters[_code_points(text)[0]]
    return torch.stack([running_sums(scripts == script)[text.offsets].diff() for script in range(4)], 1)


def _text_of_each(chars: Tensor, texts: int) -> Tensor:
    """For each character, the text that it is in."""
    return (chars == _END).cumsum(0).clamp_(max=texts - 1)


def _characters(text: Text, rule: RuleTables, plans: Tensor) -> Tensor:
    (code, inside), data = _code_points(text), text.data
    if rule.lowercase:
        dot = (data.roll(1) == 0xC4) & (data == 0xB0)
        code, inside = code.masked_fill(dot, 0x307), inside & ~dot
    table = plans[:, c.PLAN_TABLE].repeat_interleave(text.offsets.diff(), output_size=len(data))
    chars = rule.characters[table, code].index_fill_(0, text.offsets[1:] - 1, _END)
    chars = _compact(chars, ~inside & (data != c.ERASED_BYTE))

    if rule.lowercase:
        before, after = _nearest(chars, c.CASE_IGNORABLE)
        final = (before & c.CASED != 0) & (after & c.CASED == 0)
        chars = torch.where(chars & c.CODE_POINT == 0x3A3, chars + 0x20 - final.int(), chars)
    before, after = _nearest(chars, c.WHITE_SPACE)
    strips_left = plans[:, c.PLAN_STRIPS_LEFT][_text_of_each(chars, len(plans))] != 0
    outer = (after == _END) | (strips_left & (before >> c.CLASS_SHIFT == c.EDGE))
    return _compact(chars, ~(outer & (chars & c.WHITE_SPACE != 0)))


def _rewrite(chars: Tensor, line: Tensor, applies: Tensor) -> Tensor:
    """Apply one rewrite to the texts that it `applies` to.

    Its length is not read back from the device, so the loops run for the longest possible.
    """
    length, flags = line[c.REWRITE_LENGTH], line[c.REWRITE_FLAGS]
    pattern, replacement = line[c.REWRITE_PATTERN : c.REWRITE_REPLACEMENT], line[c.REWRITE_REPLACEMENT :]
    hit = chars == pattern[0]
    if chars.is_cpu and not (hit.any() and applies.any()):
        return chars
    digit = chars >> c.CLASS_SHIFT == c.DIGIT
    in_word = digit | (chars >> c.CLASS_SHIFT == c.LETTER)
    hit &= applies[_text_of_each(chars, len(applies))] & ~(in_word.roll(1) & (flags & c.AT_WORD_START != 0))
    in_number = digit.roll(1) & (flags & c.UNLESS_BETWEEN_DIGITS != 0)
    hit &= ~(digit.roll(-1) & (in_number | (~in_word.roll(1) & (flags & c.UNLESS_BEFORE_NUMBER != 0))))
    for step in range(1, c.LONGEST_PATTERN + 1):
        hit &= ~(in_word.roll(-step) & ((flags & c.AT_WORD_END != 0) & (length == step)))
        if step < c.LONGEST_PATTERN:
            hit &= (chars.roll(-step) == pattern[step]) | (length <= step)
    if chars.is_cpu and not hit.any():
        return chars
    for step in range(c.LONGEST_PATTERN):
        chars = torch.where(hit.roll(step) & (length > step), replacement[step], chars)
    return _compact(chars, chars != c.DELETED)


def _empty(text: Text, *_: object) -> Split | None:
    if text.data.shape[0]:
        return None
    nothing = zeros(text.device, 0)
    return Split(nothing, nothing, nothing, nothing, nothing.int(), nothing.view(0, 2))


# Fragments of text for `probe_rule`: things to rewrite, sigmas, and ill-formed bytes.
PROBE_BYTES = [fragment.encode() for fragment in ("abx", "yb", "aaa", *"abde. \0\u03a3\u0130\u4e2d\U0001f600")]
PROBE_BYTES += [b"\xed\xa0\x80", b"\xe4\xb8", b"\xf0\x9f\x98", b"\x80", b"\xc0", b"\xf4\x90", b"\xe0\x80", b"\xff"]


def probe_rule(lowercase: bool) -> RuleTables:
    """Made-up rules with random actions. With `lowercase` there are two, and the script chooses between them."""
    rng = np.random.default_rng(0)
    points = np.arange(0x110000, dtype=np.int32)
    characters = points | (points % 5 + 1) << c.CLASS_SHIFT
    for members, flag in ((" ", c.WHITE_SPACE), ("ab\u03a3", c.CASED), (".\u0307", c.CASE_IGNORABLE)):
        characters[list(map(ord, members))] |= flag
    choices = np.array([0, c.KEEP, c.KEEP | c.JOIN_RIGHT, c.KEEP | c.JOIN_LEFT | c.JOIN_RIGHT], np.uint8)
    actions = rng.choice(choices, (2, c.CLASSES, c.CLASSES, c.CLASSES, 3), p=[0.12, 0.1, 0.1, 0.68])
    if lowercase:  # As in real rules, letters (here `d` and `x`) always join, and the space is always dropped.
        characters[ord(" ")] += 3 << c.CLASS_SHIFT
        actions[0, :, c.LETTER], actions[0, :, characters[ord(" ")] >> c.CLASS_SHIFT] = choices[-1], 0
        actions[0, :, characters[ord("a")] >> c.CLASS_SHIFT] = 0

    a, b, d, x, y, point = characters[list(b"abdxy.")]
    rewrites = [
        rewrite_row([a, b, x], [y], 0),
        rewrite_row([y, b], [y, b | c.STARTS_WORD], c.AT_WORD_START | c.AT_WORD_END),
        rewrite_row([b], [d], c.UNLESS_BETWEEN_DIGITS if lowercase else c.UNLESS_BEFORE_NUMBER),
    ]
    other = np.where(points == ord("e"), point, characters)
    letters = np.full(len(points) * lowercase, c.NO_LETTER, np.int8)
    plans = [[0, 0, 3, 0, -1]]
    if lowercase:
        letters[list(string.ascii_letters.encode())] = c.ASCII_SCRIPT
        letters[[0x3A3, 0x4E2D, 0x1F600]] = c.OTHER_SCRIPT, c.HAN_SCRIPT, c.UNSPACED_SCRIPT
        plans = [[0, 0, 3, 1, 4], [1, 1, 3, 0, -1], [0, 0, 0, 0, -1], [1, 0, 1, 1, 4], [1, 2, 3, 0, -1]]
    tables = np.stack([characters, other]), actions, np.array(rewrites, np.int32), np.array(plans, np.int32), letters
    return RuleTables._make([*map(torch.from_numpy, tables), lowercase, int(lowercase)])


def probe_choice(texts: int) -> Choice:
    """Flags that name each script in turn, one for every two texts."""
    return Choice(follows=((torch.arange(texts) // 2 % 4 > 0) << (c.SCRIPT_FLAGS + torch.arange(texts) // 2 % 4))[::2])


def probe_text(surrogates: bool) -> Text:
    """Twelve texts."""
    rng = np.random.default_rng(0)
    texts = [b"".join(PROBE_BYTES[at] for at in rng.integers(0, len(PROBE_BYTES), size)) for size in (300, 0, 9, 1)]
    texts += [b"  ", b"  .a  ", b"a" * 600, b"dx d  xd a " + b"dx" * 10]
    texts += map(str.encode, ("a\u03a3", ".b. b. e", "\u4e2d a", "ybe"))
    data = torch.frombuffer(bytearray(b"\0".join([*texts, b""])), dtype=torch.uint8)
    return Text(data, torch.from_numpy(np.cumsum([0, *(len(text) + 1 for text in texts)])), surrogates)


def _probe(with_chars: bool) -> probes.Cases:
    cases = (True, Choice(2)), (True, probe_choice(12)), (False, Choice())
    return [(probe_text(on), probe_rule(on), choice, with_chars) for on, choice in cases]


def _scripts(text: Text, rule: RuleTables, choice: Choice) -> Tensor:
    texts = len(text.offsets) - 1
    if not len(rule.letters):
        return zeros(text.device, texts)
    if choice.follows is not None:
        return script_in(choice.follows).repeat_interleave(texts // len(choice.follows))
    counts = count_letters(text, rule.letters).view(-1, choice.together, 4).sum(1)
    return script_of(counts).repeat_interleave(choice.together)


@primitive(
    empty=_empty,
    key=lambda text, rule, choice, with_chars: with_chars,
    probe=_probe,
    sample_keys=[False, True],
)
def split_words(text: Text, rule: RuleTables, choice: Choice, with_chars: bool) -> Split:
    """Each text's word ids. `with_chars` asks for the words' spans too. Triton has `split_sides` instead."""
    scripts = _scripts(text, rule, choice)
    plans = rule.plans.long()[scripts]
    split = _split(text, rule, plans, with_chars)
    for _ in range(rule.fallbacks):
        falls_back = (split.lengths == 0) & (plans[:, c.PLAN_FALLBACK] >= 0)
        if falls_back.is_cpu and not (falls_back & (text.offsets.diff() > 1)).any():
            break
        plans = torch.where(falls_back.unsqueeze(1), rule.plans[plans[:, c.PLAN_FALLBACK]], plans)
        split = _split(text, rule, plans, with_chars)
    return split._replace(flags=(scripts > 0).long() << (c.SCRIPT_FLAGS + scripts))


def _split(text: Text, rule: RuleTables, plans: Tensor, with_chars: bool) -> Split:
    """Each text by its own row of `plans`."""
    chars = _characters(text, rule, plans)
    for nth, line in enumerate(rule.rewrites):
        chars = _rewrite(chars, line, (plans[:, c.PLAN_FIRST_REWRITE] <= nth) & (nth < plans[:, c.PLAN_STOP_REWRITE]))

    position, row = torch.arange(len(chars), device=chars.device), _text_of_each(chars, len(plans))
    own = chars >> c.CLASS_SHIFT
    run = last_where(own != own.roll(1)).clamp_(min=0)
    place = (2 - (position - run) % 2) * (position != run)
    action = rule.actions[plans[:, c.PLAN_TABLE][row], own[run - 1], own, own.roll(-1), place] * (own != c.EDGE)
    action = action.masked_fill(chars & c.STARTS_WORD != 0, c.KEEP | c.JOIN_RIGHT)
    joins_next = (action & c.JOIN_RIGHT != 0) & (action.roll(-1) & c.JOIN_LEFT != 0)
    closes = (action & c.KEEP != 0) & ~joins_next
    begin = last_where(~joins_next.roll(1))

    terms = word_terms(chars & c.CODE_POINT, position - begin)
    running = terms.cumsum(0)
    lengths = row.new_zeros(len(plans)).index_add_(0, row, closes.long())
    target = (text.offsets[:-1] - lengths.cumsum(0) + lengths)[row] + closes.cumsum(0) - 1
    target = torch.where(closes, target, len(chars))

    def by_word(values: Tensor) -> Tensor:
        return values.new_zeros(len(chars) + 1).scatter_(0, target, values)[:-1]

    spans = torch.stack([by_word(begin), by_word(position + 1)], 1) if with_chars else None
    words = by_word(running - (running - terms)[begin])
    return Split(text.offsets[:-1], words, lengths, torch.zeros_like(lengths), chars, spans)
