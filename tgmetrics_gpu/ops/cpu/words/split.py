"""Finding and hashing words on the CPU, in the steps that `ops/words/split.py` lists."""

import functools
import weakref
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.ops.cpu.ngrams.hashing import extend
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows, inline, subroutine
from tgmetrics_gpu.ops.words.split import Choice, RuleTables, Split, Text, script_in, word_terms

_SPACE, _INSIDE = ord(" "), c.KEEP | c.JOIN_LEFT | c.JOIN_RIGHT
_CLASS_AND_START = (c.CLASSES - 1) << c.CLASS_SHIFT | c.STARTS_WORD
NO_SPANS, NO_FLAGS = np.empty((0, 2), np.int64), np.empty(0, np.int64)
# The columns of a rule's shortcuts. For each class, all bits if it joins its neighbours; then 1 if it is kept. Then:
# whether those suffice, since no action depends on its context; whether any class joins; and `_find_words`' `space`.
_JOINS, _KEPT = 0, c.CLASSES
_IS_CONTEXT_FREE, _ANY_JOINS, _SPACE_COLUMN = range(2 * c.CLASSES, 2 * c.CLASSES + 3)
_SIGMA, DOTTED_I = 0x3A3, 0x130
_TABLED_CODES, _TABLED_PLACES = 2**12, 16
# By script, from NO_LETTER on: one sum holds three counts of 16 bits.
_ONE_LETTER, _COUNTED_AT_ONCE = np.array([0, 0, 1, 2**16, 2**32]), 2**16 - 1
_script_in = inline(script_in)


class RuleArrays(NamedTuple):
    """`RuleTables`, with each rule's actions flat and with what `_shortcuts` finds."""

    characters: ndarray
    actions: ndarray
    rewrites: ndarray
    plans: ndarray
    letters: ndarray
    shortcuts: ndarray
    terms: ndarray
    lowercase: bool


class SplitArrays(NamedTuple):
    """A `Split`. If it has no spans, they are empty."""

    starts: ndarray
    words: ndarray
    lengths: ndarray
    chars: ndarray
    spans: ndarray


_arrays: dict[int, tuple] = {}


def split_arrays(split: Split | SplitArrays) -> SplitArrays:
    if isinstance(split, SplitArrays):
        return split
    spans = NO_SPANS if split.spans is None else split.spans.numpy()
    return SplitArrays(split.starts.numpy(), split.words.numpy(), split.lengths.numpy(), split.chars.numpy(), spans)


@subroutine
def _read_utf8(data: ndarray, at: int, surrogates: bool) -> tuple[int, int]:
    """The code point that a byte above 127 begins, and how many bytes it takes. A zero byte follows the text."""
    lead = np.int64(data[at])
    if lead < 0xC2 or lead > 0xF4:
        return 0xFFFD, 1
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    high = 0x8F if lead == 0xF4 else 0x9F if lead == 0xED and not surrogates else 0xBF
    code = lead & (0x7F >> size)
    for i in range(1, size):
        if not low <= data[at + i] <= high:
            return 0xFFFD, i
        code, low, high = code << 6 | data[at + i] & 63, 0x80, 0xBF
    return code, size  # type: ignore[return-value]


@inline
def _is_ascii(codes: ndarray) -> bool:
    all_bits = 0
    for i in range(len(codes)):
        all_bits |= codes[i]
    return all_bits < 0x80


@subroutine
def _decode(data: ndarray, surrogates: bool, points: ndarray) -> int:
    """Write a text's code points, and zeros for its other bytes. Returns the number of code points."""
    if _is_ascii(data):
        for i in range(len(data)):
            points[i] = data[i]
        return len(data) - 1
    size = at = 0
    while at < len(data) - 1:
        code, taken = _read_utf8(data, at, surrogates) if data[uint64(at)] >= 0x80 else (np.int64(data[uint64(at)]), 1)
        points[uint64(size)] = code
        size, at = size + (data[uint64(at)] != c.ERASED_BYTE), at + taken
    for i in range(size, len(data)):
        points[uint64(i)] = 0
    return size


@subroutine
def _next_is_cased(chars: ndarray, at: int, size: int, step: int) -> bool:
    at += step
    while 0 <= at < size and chars[at] & c.CASE_IGNORABLE:
        at += step
    return 0 <= at < size and chars[at] & c.CASED != 0


@inline
def _needs_care_in_lower_case(points: ndarray) -> bool:
    found = False
    for i in range(len(points)):
        found |= (points[i] == _SIGMA) | (points[i] == DOTTED_I)
    return found


@subroutine
def _look_up(points: ndarray, table: ndarray, needs_care: bool, chars: ndarray, seen: ndarray) -> int:
    """Fill `chars`, and return their number. `seen` records their code points' low bytes."""
    size = 0
    for i in range(len(points)):
        chars[uint64(size)] = char = table[np.uint32(points[i])]
        seen[uint64(char & 255)] = True
        size += 1
        if needs_care and points[i] == DOTTED_I:
            chars[size], seen[0x07] = table[0x307], True
            size += 1
    if needs_care:
        seen[0xC2] = seen[0xC3] = True
        for at in range(size):
            if chars[at] & c.CODE_POINT == _SIGMA:
                chars[at] += 0x20 - (_next_is_cased(chars, at, size, -1) and not _next_is_cased(chars, at, size, 1))
    return size


@inline
def _is_in_word(char: int) -> bool:
    return char >> c.CLASS_SHIFT == c.LETTER or char >> c.CLASS_SHIFT == c.DIGIT


@inline
def _is_kept_in_number(flags: int, previous: int, following: int) -> bool:
    if following >> c.CLASS_SHIFT != c.DIGIT:
        return False
    is_sign = flags & c.UNLESS_BEFORE_NUMBER != 0 and not _is_in_word(previous)
    return is_sign or (flags & c.UNLESS_BETWEEN_DIGITS != 0 and previous >> c.CLASS_SHIFT == c.DIGIT)


@subroutine
def _rewrite(chars: ndarray, size: int, line: ndarray, seen: ndarray) -> int:
    length, flags = line[c.REWRITE_LENGTH], line[c.REWRITE_FLAGS]
    pattern, replacement = line[c.REWRITE_PATTERN :], line[c.REWRITE_REPLACEMENT :][:length]
    at = out = previous = 0
    while at < size:
        found = 0
        while found < length and at + found < size and chars[uint64(at + found)] == pattern[uint64(found)]:
            found += 1
        if (
            found == length
            and not (flags & c.AT_WORD_START and _is_in_word(previous))
            and not (flags & c.AT_WORD_END and at + length < size and _is_in_word(chars[at + length]))
            and not (at + length < size and _is_kept_in_number(flags, previous, chars[at + length]))
        ):
            previous = chars[at + length - 1]
            for char in replacement:
                if char != c.DELETED:
                    chars[out], seen[char & 255] = char, True
                    out += 1
            at += length
        else:
            chars[uint64(out)] = previous = chars[uint64(at)]
            out += 1
            at += 1
    return out


@inline
def word_term(char: int, place: int) -> int:
    return extend(c.SEED, (place << 32) + (char & c.CODE_POINT))


@functools.cache
def _terms() -> ndarray:
    """`word_term` for the characters of most alphabets, at each of the first places. Reading it takes half the time."""
    places, codes = np.divmod(np.arange(_TABLED_PLACES * _TABLED_CODES), _TABLED_CODES)
    return word_terms(torch.from_numpy(codes), torch.from_numpy(places)).numpy()


@inline
def _term(terms: ndarray, char: int, place: int) -> int:
    if (char & c.CODE_POINT & -_TABLED_CODES) | (place & -_TABLED_PLACES):
        return word_term(char, place)
    return terms[uint64(_TABLED_CODES * place + (char & (_TABLED_CODES - 1)))]


@subroutine
def _always_acts(actions: ndarray, own: int, action: int) -> bool:
    """Whether a class has this action in every context."""
    differences = 0
    for before in range(c.CLASSES):
        for at in range(3 * c.CLASSES):
            differences |= actions[uint64((before * c.CLASSES + own) * 3 * c.CLASSES + at)] ^ action
    return differences == 0


@inline
def _is_plain_letter(char: int) -> bool:
    return char & _CLASS_AND_START == c.LETTER << c.CLASS_SHIFT


@subroutine
def _find_words(
    words: ndarray,
    chars: ndarray,
    spans: ndarray,
    at: int,
    stop: int,
    actions: ndarray,
    terms: ndarray,
    space: int,
    first: int,
) -> int:
    """List the words of `chars[at:stop]` from `first` on, and return their number.

    `space` is the space's character if letters always join and it is always dropped, and otherwise DELETED.
    The arrays come one by one, since the loop is a tenth slower if they come in a tuple.
    """
    chars[stop], word = 0, first - 1
    total = begin = place = last_action = 0
    before = previous = c.EDGE
    while at < stop:
        char = chars[uint64(at)]
        own = char >> c.CLASS_SHIFT
        before = before if own == previous else previous
        place = (place & 1) + 1 if own == previous else 0
        context = (before * c.CLASSES + own) * c.CLASSES + (chars[uint64(at + 1)] >> c.CLASS_SHIFT)
        action = np.int64(actions[uint64(context * 3 + place)])
        action = c.KEEP | c.JOIN_RIGHT if char & c.STARTS_WORD else action  # type: ignore[assignment]

        if action & c.KEEP:
            if not (last_action & c.JOIN_RIGHT and action & c.JOIN_LEFT):
                word, begin, total = word + 1, at, 0
            total += _term(terms, char, at - begin)
            # Most text is letters and single spaces, which need no context.
            is_plain = own == c.LETTER and space != c.DELETED
            while True:
                while is_plain and _is_plain_letter(chars[uint64(at + 1)]):
                    at += 1
                    total += _term(terms, chars[uint64(at)], at - begin)
                words[uint64(word)] = total
                if len(spans):
                    spans[uint64(word), 0], spans[uint64(word), 1] = begin, at + 1
                if not (is_plain and chars[uint64(at + 1)] == space and _is_plain_letter(chars[uint64(at + 2)])):
                    break
                word, begin, total, at = word + 1, at + 2, 0, at + 1
        at, previous, last_action = at + 1, own, action  # type: ignore[assignment]
    return word + 1 - first


@subroutine
def _find_words_without_context(
    points: ndarray,
    first: int,
    at: int,
    stop: int,
    table: ndarray,
    shortcuts: ndarray,
    terms: ndarray,
    out: SplitArrays,
) -> int:
    """`_look_up` and `_find_words` in one pass, in which no branch depends on where a word ends."""
    _, words, _, chars, spans = out
    word, total, place, inside = first, 0, 0, 0
    if not (shortcuts[_ANY_JOINS] or len(spans)):  # Each character is a word, so the hashing can run on vectors.
        for i in range(at, stop):
            chars[uint64(word)] = char = table[np.uint32(points[uint64(i)])]
            word += shortcuts[uint64(_KEPT + (char >> c.CLASS_SHIFT))]
        for i in range(first, word):
            words[uint64(i)] = word_term(chars[uint64(i)], 0)
        return word - first
    for i in range(at, stop):
        char = table[np.uint32(points[uint64(i)])]
        own = uint64(char >> c.CLASS_SHIFT)
        can_join = shortcuts[own + uint64(_JOINS)]
        joins, inside = inside & can_join, can_join
        place = (place + 1) & joins
        total = (total & joins) + _term(terms, char, place)
        # A dropped character writes to the next word's position, or to the free one after the last.
        position = uint64(word + joins)
        words[position] = total
        if len(spans):
            chars[uint64(i)], spans[position, 0], spans[position, 1] = char, i - place, i + 1
        word += shortcuts[own + uint64(_KEPT)] + joins
    return word - first


@subroutine
def _script_of(points: ndarray, letters: ndarray) -> int:
    """The script of all these code points, as `ops.words.split.script_of` gives it."""
    # This loop runs on vectors, and settles it for ASCII, even with a few accents or curly quotes.
    in_ascii = others_at_most = 0
    for i in range(len(points)):
        in_ascii += np.uint32((points[i] | 0x20) - ord("a")) < 26  # type: ignore[assignment]
        others_at_most += points[i] >= 0x80
    if others_at_most * max(c.UNSPACED_SHARE, c.NON_ASCII_SHARE) <= in_ascii:
        return c.ASCII_SCRIPT
    other = han = unspaced = 0
    for start in range(0, len(points), _COUNTED_AT_ONCE):
        counts = 0
        for i in range(uint64(start), uint64(min(start + _COUNTED_AT_ONCE, len(points)))):
            counts += _ONE_LETTER[uint64(letters[np.uint32(points[i])] - c.NO_LETTER)]
        other, han, unspaced = other + (counts & 0xFFFF), han + (counts >> 16 & 0xFFFF), unspaced + (counts >> 32)
    total = in_ascii + other + han + unspaced
    if (han + unspaced) * c.UNSPACED_SHARE > total:
        return c.UNSPACED_SCRIPT if unspaced else c.HAN_SCRIPT
    return c.OTHER_SCRIPT if (total - in_ascii) * c.NON_ASCII_SHARE > total else c.ASCII_SCRIPT


@compiled
def _shortcuts(characters: ndarray, actions: ndarray) -> ndarray:
    """For each rule, the columns that the top of this file lists."""
    found = np.zeros((len(characters), _SPACE_COLUMN + 1), np.int64)
    for rule in range(len(characters)):
        own, space = actions[rule], characters[rule, _SPACE]
        found[rule, _IS_CONTEXT_FREE] = 1
        for kind in range(c.CLASSES):
            action = own[kind * 3 * c.CLASSES]
            found[rule, _IS_CONTEXT_FREE] &= action in (0, c.KEEP, _INSIDE) and _always_acts(own, kind, action)
            found[rule, _JOINS + kind], found[rule, _KEPT + kind] = -int(action == _INSIDE), action != 0
            found[rule, _ANY_JOINS] |= action == _INSIDE
        is_plain = _always_acts(own, c.LETTER, _INSIDE) and _always_acts(own, space >> c.CLASS_SHIFT, 0)
        found[rule, _SPACE_COLUMN] = space if is_plain else c.DELETED
    return found


@inline
def _split_text(
    points: ndarray, row: int, stop: int, rule: RuleArrays, plan: ndarray, out: SplitArrays, seen: ndarray
) -> int:
    """Write one text's words by one plan, and return their number. `seen` is scratch for `_look_up`."""
    first = start = out.starts[row]
    table, chars, rewrites = plan[c.PLAN_TABLE], out.chars, rule.rewrites
    characters, shortcuts = rule.characters[table], rule.shortcuts[table]
    while start < stop and characters[points[stop - 1]] & c.WHITE_SPACE:
        stop -= 1
    while plan[c.PLAN_STRIPS_LEFT] and start < stop and characters[points[start]] & c.WHITE_SPACE:
        chars[start], start = 0, start + 1
    chars[out.starts[row + 1] - 1] = 0
    needs_care = rule.lowercase and _needs_care_in_lower_case(points[start:stop])
    if shortcuts[_IS_CONTEXT_FREE] and plan[c.PLAN_FIRST_REWRITE] == plan[c.PLAN_STOP_REWRITE] and not needs_care:
        return _find_words_without_context(points, first, start, stop, characters, shortcuts, rule.terms, out)

    seen[:] = 0
    size = _look_up(points[start:stop], characters, needs_care, chars[start:], seen)
    for line in range(plan[c.PLAN_FIRST_REWRITE], plan[c.PLAN_STOP_REWRITE]):
        possible = True
        for i in range(rewrites[line, c.REWRITE_LENGTH]):
            possible &= seen[uint64(rewrites[line, c.REWRITE_PATTERN + i] & 255)] != 0
        if possible:
            size = _rewrite(chars[start:], size, rewrites[line], seen)
    return _find_words(
        out.words,
        chars,
        out.spans,
        start,
        start + size,
        rule.actions[table],
        rule.terms,
        shortcuts[_SPACE_COLUMN],
        first,
    )


@subroutine
def split_texts(
    begin: int, end: int, text: tuple, rule: RuleArrays, choice: tuple, out: SplitArrays, seen: ndarray
) -> None:
    """`text` has the code points, and where each text stops. Only zeros lie between there and the next one's start.

    `out.starts` has one more for the end. Each text needs a free position after it, and one for each DOTTED_I in it.
    """
    (points, stops), (together, follows, flags) = text, choice
    for first in range(begin * together, end * together, together):
        script = c.ASCII_SCRIPT
        if len(rule.letters) and len(follows):
            script = _script_in(follows[first // (len(flags) // len(follows))])
        elif len(rule.letters):
            script = _script_of(points[out.starts[first] : out.starts[first + together]], rule.letters)
        for row in range(first, first + together):
            plan, count = script, 0
            while plan >= 0 and not count:
                count = _split_text(points, row, stops[row], rule, rule.plans[plan], out, seen)
                plan = rule.plans[plan, c.PLAN_FALLBACK]
            out.lengths[row], flags[row] = count, (script > 0) << (c.SCRIPT_FLAGS + script)


@compiled
def _split_loop(begin: int, end: int, text: tuple, rule: tuple, choice: tuple, out: tuple) -> None:
    """The fields get their names only here, since numba takes a plain tuple from Python a microsecond sooner."""
    (data, surrogates, points, stops), offsets, together = text, out[0], choice[0]
    for row in range(begin * together, end * together):
        stops[row] = offsets[row] + _decode(data[offsets[row] : offsets[row + 1]], surrogates, points[offsets[row] :])
    split_texts(begin, end, (points, stops), RuleArrays(*rule), choice, SplitArrays(*out), np.empty(256, np.uint8))


def rule_fields(rule: RuleTables) -> tuple:
    """Remembered while the tables live, since converting them takes longer than splitting a sentence."""
    if (key := id(rule.plans)) not in _arrays:
        characters, actions = rule.characters.numpy(), rule.actions.flatten(1).numpy()
        # The array of a tensor keeps that alive, so `plans` is copied.
        tables = characters, actions, rule.rewrites.numpy(), rule.plans.numpy().copy(), rule.letters.numpy()
        _arrays[key] = *tables, _shortcuts(characters, actions), _terms(), rule.lowercase
        weakref.finalize(rule.plans, _arrays.pop, key, None)
    return _arrays[key]


def split_words(text: Text, rule: RuleTables, choice: Choice, with_chars: bool) -> Split:
    data, offsets = text.data.numpy(), text.offsets.numpy()
    total, texts = len(data), len(offsets) - 1
    words, chars = np.empty(total, np.int64), np.empty(total, np.int32)
    lengths, flags = np.empty(texts, np.int64), np.empty(texts, np.int64)
    spans = np.empty((total, 2), np.int64) if with_chars else NO_SPANS
    together, follows = (choice.together, NO_FLAGS) if choice.follows is None else (1, choice.follows.numpy().copy())
    decoded = np.empty(total, np.int32), np.empty(texts, np.int64)
    arguments = (data, text.surrogates, *decoded), rule_fields(rule), (together, follows, flags)
    for_rows(_split_loop, texts // together, total, *arguments, (offsets, words, lengths, chars, spans))
    return Split(
        *map(torch.from_numpy, (offsets[:-1], words, lengths, flags, chars)),  # type: ignore[call-arg]
        torch.from_numpy(spans) if with_chars else None,
    )
