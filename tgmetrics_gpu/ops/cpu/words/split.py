"""Finding and hashing words on the CPU, in the steps that `ops/words/split.py` lists."""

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
_NO_SPANS, _NO_FLAGS = np.empty((0, 2), np.int64), np.empty(0, np.int64)
# The columns of a rule's shortcuts. Three runs of 128 give each ASCII byte's code point in the rule, all bits if it
# joins its neighbours, and 1 if it is kept. Then come whether those suffice, and the `space` of `_find_words`.
_CODE, _JOINS, _KEPT, _ONE_PASS_COLUMN, _SPACE_COLUMN = 0, 128, 256, 384, 385
_script_in = inline(script_in)
# What each ASCII character adds to a word's id, at each of the first places.
_TABLED_PLACES = 16
_ASCII_TERMS = word_terms(*map(torch.from_numpy, np.divmod(np.arange(128 * _TABLED_PLACES), 128)[::-1])).numpy()


class RuleArrays(NamedTuple):
    """`RuleTables`, with each rule's actions flat and with what `_shortcuts` finds."""

    characters: ndarray
    actions: ndarray
    rewrites: ndarray
    plans: ndarray
    letters: ndarray
    shortcuts: ndarray
    lowercase: bool


class SplitArrays(NamedTuple):
    """A `Split`. If it has no spans, they are empty."""

    starts: ndarray
    words: ndarray
    lengths: ndarray
    chars: ndarray
    spans: ndarray


_arrays: dict[int, tuple] = {}


def split_arrays(split: Split) -> SplitArrays:
    spans = _NO_SPANS if split.spans is None else split.spans.numpy()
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


@subroutine
def _next_is_cased(chars: ndarray, at: int, size: int, step: int) -> bool:
    at += step
    while 0 <= at < size and chars[at] & c.CASE_IGNORABLE:
        at += step
    return 0 <= at < size and chars[at] & c.CASED != 0


@subroutine
def _decode(data: ndarray, surrogates: bool, table: ndarray, lowercase: bool, chars: ndarray, seen: ndarray) -> int:
    """Fill `chars`, and return their number. `seen` records their code points' low bytes."""
    size = at = 0
    sigmas = False
    while at < len(data) - 1:
        code, taken = np.int64(data[uint64(at)]), 1
        if code >= 0x80:
            if code == c.ERASED_BYTE:
                at += 1
                continue
            code, taken = _read_utf8(data, at, surrogates)
            sigmas |= code == 0x3A3
            if lowercase and code == 0x130:
                chars[size], code = table[code], 0x307  # type: ignore[assignment]
                seen[chars[size] & 255] = True
                size += 1
        chars[uint64(size)] = char = table[uint64(code)]
        seen[uint64(char & 255)] = True
        size += 1
        at += taken
    if sigmas and lowercase:
        seen[0xC2] = seen[0xC3] = True
        for at in range(size):
            if chars[at] & c.CODE_POINT == 0x3A3:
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
    code = char & c.CODE_POINT
    if code < 128 and place < _TABLED_PLACES:
        return _ASCII_TERMS[uint64(128 * place + code)]
    return extend(c.SEED, (place << 32) + code)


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
    words: ndarray, chars: ndarray, spans: ndarray, at: int, stop: int, actions: ndarray, space: int, first: int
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
            total += word_term(char, at - begin)
            # Most text is letters and single spaces, which need no context.
            is_plain = own == c.LETTER and space != c.DELETED
            while True:
                while is_plain and _is_plain_letter(chars[uint64(at + 1)]):
                    at += 1
                    total += word_term(chars[uint64(at)], at - begin)
                words[uint64(word)] = total
                if len(spans):
                    spans[uint64(word), 0], spans[uint64(word), 1] = begin, at + 1
                if not (is_plain and chars[uint64(at + 1)] == space and _is_plain_letter(chars[uint64(at + 2)])):
                    break
                word, begin, total, at = word + 1, at + 2, 0, at + 1
        at, previous, last_action = at + 1, own, action  # type: ignore[assignment]
    return word + 1 - first


@subroutine
def _fill_ascii_table(characters: ndarray, actions: ndarray, by_byte: ndarray) -> bool:
    """Write a rule's shortcuts for ASCII. Returns whether they suffice: no byte's action depends on its context."""
    checked = 0
    for byte in range(128):
        own = characters[byte] >> c.CLASS_SHIFT
        action = actions[uint64(own * 3 * c.CLASSES)]
        if action not in (0, c.KEEP, _INSIDE) or not (checked >> own & 1 or _always_acts(actions, own, action)):
            return False
        checked |= 1 << own
        by_byte[_CODE + byte], by_byte[_JOINS + byte] = characters[byte] & 127, -int(action == _INSIDE)
        by_byte[_KEPT + byte] = action & c.KEEP
    return True


@inline
def _is_ascii(data: ndarray, at: int, stop: int) -> bool:
    all_bits = 0
    for i in range(at, stop):
        all_bits |= data[uint64(i)]
    return all_bits < 0x80


@subroutine
def _split_ascii(
    data: ndarray, at: int, stop: int, characters: ndarray, by_byte: ndarray, strip_left: bool, words: ndarray
) -> int:
    """All steps in one pass, in which no branch depends on where a word ends. The rule has no rewrites."""
    first = word = at
    while at < stop and characters[data[stop - 1]] & c.WHITE_SPACE:
        stop -= 1
    while strip_left and at < stop and characters[data[at]] & c.WHITE_SPACE:
        at += 1

    total = place = inside = 0
    for i in range(at, stop):
        byte = np.int64(data[uint64(i)])
        joins, inside = inside & by_byte[uint64(_JOINS + byte)], by_byte[uint64(_JOINS + byte)]
        place = (place + 1) & joins
        total = (total & joins) + word_term(by_byte[uint64(_CODE + byte)] & 127, place)
        # A dropped character writes to the next word's position, or to the free one after the last.
        words[uint64(word + joins)] = total
        word += by_byte[uint64(_KEPT + byte)] + joins
    return word - first


@subroutine
def _script_of(data: ndarray, at: int, stop: int, letters: ndarray) -> int:
    """The script of all these bytes, as `ops.words.split.script_of` gives it."""
    if _is_ascii(data, at, stop):
        return c.ASCII_SCRIPT
    # This loop runs on vectors, and settles it for text with a few accents or curly quotes.
    in_ascii = others_at_most = 0
    for i in range(at, stop):
        in_ascii += np.uint8((data[uint64(i)] | 0x20) - ord("a")) < 26  # type: ignore[assignment]
        others_at_most += data[uint64(i)] >= 0xC0
    if others_at_most * max(c.UNSPACED_SHARE, c.NON_ASCII_SHARE) <= in_ascii:
        return c.ASCII_SCRIPT
    other = han = unspaced = 0
    while at < stop:
        taken = 1
        if data[uint64(at)] >= 0xC0:
            code, taken = _read_utf8(data, at, False)
            script = letters[uint64(code)]
            other += script == c.OTHER_SCRIPT
            han += script == c.HAN_SCRIPT
            unspaced += script == c.UNSPACED_SCRIPT
        at += taken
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
        found[rule, _ONE_PASS_COLUMN] = _fill_ascii_table(characters[rule], own, found[rule])
        is_plain = _always_acts(own, c.LETTER, _INSIDE) and _always_acts(own, space >> c.CLASS_SHIFT, 0)
        found[rule, _SPACE_COLUMN] = space if is_plain else c.DELETED
    return found


@inline
def _split_text(
    data: ndarray, row: int, surrogates: bool, rule: RuleArrays, plan: ndarray, out: SplitArrays, seen: ndarray
) -> int:
    """Write one text's words by one plan, and return their number. `seen` is scratch for `_decode`."""
    first, stop, chars, rewrites = out.starts[row], out.starts[row + 1], out.chars, rule.rewrites
    table, strips_left = plan[c.PLAN_TABLE], plan[c.PLAN_STRIPS_LEFT] != 0
    characters, shortcuts = rule.characters[table], rule.shortcuts[table]
    has_rewrites = plan[c.PLAN_FIRST_REWRITE] < plan[c.PLAN_STOP_REWRITE]
    if shortcuts[_ONE_PASS_COLUMN] and not (len(out.spans) or has_rewrites) and _is_ascii(data, first, stop):
        return _split_ascii(data, first, stop - 1, characters, shortcuts, strips_left, out.words)
    seen[:], chars[stop - 1] = 0, 0
    start, size = first, _decode(data[first:stop], surrogates, characters, rule.lowercase, chars[first:], seen)
    while size and chars[start + size - 1] & c.WHITE_SPACE:
        size -= 1
    while strips_left and size and chars[start] & c.WHITE_SPACE:
        start, size = start + 1, size - 1

    for line in range(plan[c.PLAN_FIRST_REWRITE], plan[c.PLAN_STOP_REWRITE]):
        possible = True
        for i in range(rewrites[line, c.REWRITE_LENGTH]):
            possible &= seen[uint64(rewrites[line, c.REWRITE_PATTERN + i] & 255)] != 0
        if possible:
            size = _rewrite(chars[start:], size, rewrites[line], seen)
    return _find_words(
        out.words, chars, out.spans, start, start + size, rule.actions[table], shortcuts[_SPACE_COLUMN], first
    )


@subroutine
def _split_texts(
    begin: int, end: int, text: tuple, rule: RuleArrays, choice: tuple, out: SplitArrays, seen: ndarray
) -> None:
    """`out.starts` are the texts' offsets, with one more for the end of the last."""
    (data, surrogates), (together, follows, flags) = text, choice
    for first in range(begin * together, end * together, together):
        script = c.ASCII_SCRIPT
        if len(rule.letters) and len(follows):
            script = _script_in(follows[first // (len(flags) // len(follows))])
        elif len(rule.letters):
            script = _script_of(data, out.starts[first], out.starts[first + together], rule.letters)
        for row in range(first, first + together):
            plan, count = script, 0
            while plan >= 0 and not count:
                count = _split_text(data, row, surrogates, rule, rule.plans[plan], out, seen)
                plan = rule.plans[plan, c.PLAN_FALLBACK]
            out.lengths[row], flags[row] = count, (script > 0) << (c.SCRIPT_FLAGS + script)


@compiled
def _split_loop(begin: int, end: int, text: tuple, rule: tuple, choice: tuple, out: tuple) -> None:
    """The fields get their names only here, since numba takes a plain tuple from Python a microsecond sooner."""
    _split_texts(begin, end, text, RuleArrays(*rule), choice, SplitArrays(*out), np.empty(256, np.uint8))


def _rule_fields(rule: RuleTables) -> tuple:
    """Remembered while the tables live, since converting them takes longer than splitting a sentence."""
    if (key := id(rule.plans)) not in _arrays:
        characters, actions = rule.characters.numpy(), rule.actions.flatten(1).numpy()
        # The array of a tensor keeps that alive, so `plans` is copied.
        tables = characters, actions, rule.rewrites.numpy(), rule.plans.numpy().copy(), rule.letters.numpy()
        _arrays[key] = *tables, _shortcuts(characters, actions), rule.lowercase
        weakref.finalize(rule.plans, _arrays.pop, key, None)
    return _arrays[key]


def split_words(text: Text, rule: RuleTables, choice: Choice, with_chars: bool) -> Split:
    data, offsets = text.data.numpy(), text.offsets.numpy()
    total, texts = len(data), len(offsets) - 1
    words, chars = np.empty(total, np.int64), np.empty(total, np.int32)
    lengths, flags = np.empty(texts, np.int64), np.empty(texts, np.int64)
    spans = np.empty((total, 2), np.int64) if with_chars else _NO_SPANS
    together, follows = (choice.together, _NO_FLAGS) if choice.follows is None else (1, choice.follows.numpy().copy())
    arguments = (data, text.surrogates), _rule_fields(rule), (together, follows, flags)
    for_rows(_split_loop, texts // together, total, *arguments, (offsets, words, lengths, chars, spans))
    return Split(
        *map(torch.from_numpy, (offsets[:-1], words, lengths, flags, chars)),  # type: ignore[call-arg]
        torch.from_numpy(spans) if with_chars else None,
    )
