"""Finding and hashing words on the CPU, in the steps that `ops/words.py` lists."""

import numpy as np
import torch
from numpy import ndarray, uint64

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.ops.cpu.hashing import extend
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows, inline
from tgmetrics_gpu.ops.words import RuleTables, Split, Text


@inline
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
def _next_is_cased(chars: ndarray, at: int, size: int, step: int) -> bool:
    at += step
    while 0 <= at < size and chars[at] & c.CASE_IGNORABLE:
        at += step
    return 0 <= at < size and chars[at] & c.CASED != 0


@compiled
def _decode(data: ndarray, surrogates: bool, table: ndarray, lowercase: bool, chars: ndarray, seen: ndarray) -> int:
    """Fill `chars` and return their number. `seen` records the low bytes of their code points."""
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


@compiled
def _rewrite(chars: ndarray, size: int, line: ndarray, seen: ndarray) -> int:
    length, flags = line[0], line[1]
    at = out = previous = 0
    while at < size:
        found = 0
        while found < length and at + found < size and chars[uint64(at + found)] == line[uint64(2 + found)]:
            found += 1
        if (
            found == length
            and not (flags & c.AT_WORD_START and _is_in_word(previous))
            and not (flags & c.AT_WORD_END and at + length < size and _is_in_word(chars[at + length]))
        ):
            previous = chars[at + length - 1]
            for char in line[2 + c.REWRITE_LENGTH :][:length]:
                if char != c.DELETED:
                    chars[out], seen[char & 255] = char, True
                    out += 1
            at += length
        else:
            chars[uint64(out)] = previous = chars[uint64(at)]
            out += 1
            at += 1
    return out


@compiled
def _find_words(chars: ndarray, size: int, origin: int, table: ndarray, words: ndarray, spans: ndarray) -> tuple:
    """The number of words, and all actions ORed together. The loop has no branch that depends on the text."""
    chars[size] = 0
    count = total = begin = place = last_action = all_actions = 0
    before = previous = c.EDGE
    for at in range(size):
        char = chars[uint64(at)]
        own = char >> c.CLASS_SHIFT
        before = before if own == previous else previous
        place = (place & 1) + 1 if own == previous else 0
        context = (before * c.CLASSES + own) * c.CLASSES + (chars[uint64(at + 1)] >> c.CLASS_SHIFT)
        action = np.int64(table[uint64(context * 3 + place)])
        action = c.KEEP | c.JOIN_RIGHT if char & c.STARTS_WORD else action  # type: ignore[assignment]

        joined = (last_action & c.JOIN_RIGHT != 0) & (action & c.JOIN_LEFT != 0)
        count += (last_action & c.KEEP != 0) & (not joined)
        begin = begin if joined else at
        total = (total if joined else 0) + extend(c.SEED, ((at - begin) << 32) + (char & c.CODE_POINT))
        # A dropped character is written to the next word's position, and is overwritten.
        words[uint64(count)] = total
        if len(spans):
            spans[uint64(count), 0], spans[uint64(count), 1] = origin + begin, origin + at + 1
        previous, last_action = own, action  # type: ignore[assignment]
        all_actions |= action  # type: ignore[assignment]
    return count + (last_action & c.KEEP), all_actions


@compiled
def _split_loop(begin: int, end: int, text: tuple, rule: tuple, out: tuple) -> None:
    data, offsets, surrogates = text
    characters, actions, rewrites, lowercase, strip_left, clause_weights, unspaced_flag = rule
    words, lengths, flags, all_chars, spans = out
    seen = np.empty(256, np.bool_)
    for row in range(begin, end):
        start, stop = offsets[row], offsets[row + 1]
        seen[:] = False
        all_chars[stop - 1] = 0
        size = _decode(data[start:stop], surrogates, characters, lowercase, all_chars[start:stop], seen)
        while size and all_chars[start + size - 1] & c.WHITE_SPACE:
            size -= 1
        origin = start
        while strip_left and size and all_chars[origin] & c.WHITE_SPACE:
            origin, size = origin + 1, size - 1

        chars = all_chars[origin:stop]
        for line in range(len(rewrites)):
            possible = True
            for i in range(rewrites[line, 0]):
                possible &= seen[uint64(rewrites[line, 2 + i] & 255)]
            if possible:
                size = _rewrite(chars, size, rewrites[line], seen)
        lengths[row], all_actions = _find_words(chars, size, origin, actions, words[start:stop], spans[start:stop])
        flags[row] = (all_actions & c.LOST != 0) << c.LOST_LETTERS
        if unspaced_flag and data[start:stop].max() >= 0x80:
            clause_weight = 0
            for char in chars[:size]:
                clause_weight += clause_weights[uint64(char & c.CODE_POINT)]
            flags[row] |= unspaced_flag * (clause_weight > c.MAX_CLAUSE_WEIGHT)


def split_words(text: Text, rule: RuleTables, with_chars: bool) -> Split:
    total, texts = len(text.data), len(text.offsets) - 1
    words, lengths, flags = (np.empty(size, np.int64) for size in (total, texts, texts))
    out = words, lengths, flags, np.empty(total, np.int32), np.empty((total * with_chars, 2), np.int64)
    parts = rule._replace(actions=rule.actions.view(-1))
    tables = tuple(part.numpy() if isinstance(part, torch.Tensor) else part for part in parts)
    for_rows(_split_loop, texts, total, (text.data.numpy(), text.offsets.numpy(), text.surrogates), tables, out)
    split = Split(text.offsets[:-1], *map(torch.from_numpy, out))
    return split if with_chars else split._replace(spans=None)
