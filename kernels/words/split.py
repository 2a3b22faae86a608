"""Finding and hashing the words of both sides of a batch. One program serves one text, or a few references of a row."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from tgmetrics_gpu._recording import lesser
from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.kernels.ngrams.hashing import word_term
from tgmetrics_gpu.kernels.packing.pack import Packed, list_row, new_packed
from tgmetrics_gpu.kernels.runtime.launch import block_options, kernel, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer
from tgmetrics_gpu.kernels.words.characters import CLASS_SHIFT, CODE_POINT, decode, larger, lower_sigmas, peek, rewrite
from tgmetrics_gpu.kernels.words.scripts import script_flag, script_of

_CLASSES, _STARTS_WORD, _KEEP = tl.constexpr(c.CLASSES), tl.constexpr(c.STARTS_WORD), tl.constexpr(c.KEEP)
_JOIN_LEFT, _JOIN_RIGHT = tl.constexpr(c.JOIN_LEFT), tl.constexpr(c.JOIN_RIGHT)
_CODE_POINTS, _ACTIONS = tl.constexpr(0x110000), tl.constexpr(3 * c.CLASSES**3)
_TABLE, _STRIPS_LEFT = tl.constexpr(c.PLAN_TABLE), tl.constexpr(c.PLAN_STRIPS_LEFT)
_FIRST_REWRITE, _STOP_REWRITE = tl.constexpr(c.PLAN_FIRST_REWRITE), tl.constexpr(c.PLAN_STOP_REWRITE)
_FALLBACK, _PLAN_COLUMNS = tl.constexpr(c.PLAN_FALLBACK), tl.constexpr(c.PLAN_COLUMNS)
_REWRITE_COLUMNS, _EOS_WORD = tl.constexpr(c.REWRITE_COLUMNS), tl.constexpr(c.EOS_WORD)
# Each program counts the letters of all its row's references, so only so many share those references among them.
_PROGRAMS_FOR_A_SET = 8


class RuleTables(NamedTuple):
    """As in `ops/words/split.py`."""

    characters: Pointer
    actions: Pointer
    rewrites: Pointer
    plans: Pointer
    letters: Pointer
    lowercase: tl.int32


class Texts(NamedTuple):
    """One side. `ops.words.split.Extents` describes `begins`, `ends` and `room`."""

    data: Pointer
    begins: Pointer
    ends: Pointer
    room: tl.int32
    surrogates: tl.int32
    strips: tl.int32
    flags: Pointer
    has_flags: tl.int32
    ended: Pointer
    has_ended: tl.int32
    """An absent tensor has a stand-in that is not read, since a None in its place would need another binary."""
    together: tl.int32
    """So many consecutive texts are a set, whose letters choose their rule together."""
    programs: tl.int32
    """For each set."""


class Buffers(NamedTuple):
    """The steps from bytes to word ids, with the same offset for a text in each; and the rest of a `Split`."""

    chars: Pointer
    actions: Pointer
    words: Pointer
    spans: Pointer
    has_spans: tl.int32
    starts: Pointer
    lengths: Pointer
    flags: Pointer


class Side(NamedTuple):
    texts: Texts
    buffers: Buffers
    out: Packed


class Settings(NamedTuple):
    by_script: tl.int32
    keep_eos: tl.int32


class Split(NamedTuple):
    """For the kernels that read an `ops.words.split.Split` with spans."""

    starts: Pointer
    words: Pointer
    lengths: Pointer
    chars: Pointer
    spans: Pointer


@triton.jit
def _write_actions(
    chars_ptr: tl.tensor, size: tl.tensor, table_ptr: tl.tensor, actions_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Write each character's action."""
    run = 0  # Where the current run of one class began, and the class before it.
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        char = peek(chars_ptr, at, size)
        own, previous = char >> CLASS_SHIFT, peek(chars_ptr, at - 1, size) >> CLASS_SHIFT
        runs = tl.associative_scan(tl.where(own != previous, at * _CLASSES + previous, run), 0, larger)
        run = tl.max(runs, 0)
        index = at - runs // _CLASSES
        place = tl.where(index == 0, 0, 2 - index % 2)
        context = (runs % _CLASSES * _CLASSES + own) * _CLASSES + (peek(chars_ptr, at + 1, size) >> CLASS_SHIFT)
        action = tl.load(table_ptr + context * 3 + place, mask=at < size, other=0)
        action = tl.where((char & _STARTS_WORD) != 0, _KEEP + _JOIN_RIGHT, action)
        tl.store(actions_ptr + at, action.to(tl.uint8), mask=at < size)
        base += BLOCK
    tl.debug_barrier()


@triton.jit
def _joined(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return ((left & _JOIN_RIGHT) != 0) & ((right & _JOIN_LEFT) != 0)


@triton.jit
def _hash_words(
    buffers: Buffers, chars_ptr: tl.tensor, start: tl.tensor, origin: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Write the ids of the words in the characters from `origin` on, beginning at `start`. Returns their number."""
    chars_ptr, actions_ptr = chars_ptr + origin, buffers.actions + origin
    lane = tl.arange(0, BLOCK)
    open_sum = tl.full([], 0, tl.int64)  # Of the word that the last block left unfinished.
    begin = 0
    count = 0
    base = 0
    while base < size:
        at = base + lane
        action = peek(actions_ptr, at, size)
        kept = (action & _KEEP) != 0
        opens = kept & (_joined(peek(actions_ptr, at - 1, size), action) == 0)
        closes = kept & (_joined(action, peek(actions_ptr, at + 1, size)) == 0)
        begins = tl.associative_scan(tl.where(opens, at, begin), 0, larger)

        term = word_term(peek(chars_ptr, at, size) & CODE_POINT, at - begins)
        running = tl.cumsum(term, 0)
        earlier = tl.gather(running - term, tl.maximum(begins - base, 0), 0)
        sums = running - earlier + tl.where(begins < base, open_sum, 0)

        after = count + tl.cumsum(closes.to(tl.int32), 0)
        tl.store(buffers.words + start + after - 1, sums, mask=closes)
        if buffers.has_spans != 0:
            span_ptr = buffers.spans + 2 * start + 2 * (after - 1)
            tl.store(span_ptr, origin + begins, mask=closes)
            tl.store(span_ptr + 1, origin + at + 1, mask=closes)
        open_sum = tl.sum(tl.where(lane == BLOCK - 1, sums, 0), 0)
        begin = tl.max(begins, 0)
        count = tl.max(after, 0)
        base += BLOCK
    return count


@triton.jit
def _find_words(
    texts: Texts, text: tl.tensor, rule: RuleTables, script: tl.tensor, buffers: Buffers, BLOCK: tl.constexpr
) -> tl.tuple:
    """Write a text's word ids. Returns where they start, and their number."""
    begin = tl.load(texts.begins + text)
    byte_count = (tl.load(texts.ends + text) - begin - 1).to(tl.int32)
    start = tl.where(texts.room > 0, text * texts.room, begin)
    # Characters that are not kept lie in the upper half of the text's own room for words. A word's id is written only
    # after its characters have been read, and never reaches those that follow.
    chars_ptr = (
        buffers.words.to(tl.pointer_type(tl.int32)) + start + tl.where(texts.room > 0, texts.room, byte_count + 1)
    )
    if buffers.has_spans != 0:
        chars_ptr = buffers.chars
        tl.store(chars_ptr + start - 1, 0, mask=start > 0)
    count = 0
    plan = tl.where(byte_count > 0, script, -1)
    while plan >= 0:
        plan_ptr = rule.plans + plan * _PLAN_COLUMNS
        table, strips_left = tl.load(plan_ptr + _TABLE), tl.load(plan_ptr + _STRIPS_LEFT) | texts.strips
        table_ptr = rule.characters + table * _CODE_POINTS
        first, stop, sigmas = decode(
            texts.data + begin, byte_count, table_ptr, chars_ptr + start, texts.surrogates, rule.lowercase, BLOCK
        )
        origin, size = start + first * strips_left, stop - first * strips_left
        if sigmas != 0:
            lower_sigmas(chars_ptr + origin, size, BLOCK)
        line = tl.load(plan_ptr + _FIRST_REWRITE)
        while line < tl.load(plan_ptr + _STOP_REWRITE):
            size = rewrite(chars_ptr + origin, size, rule.rewrites + line * _REWRITE_COLUMNS, BLOCK)
            line += 1
        _write_actions(chars_ptr + origin, size, rule.actions + table * _ACTIONS, buffers.actions + origin, BLOCK)
        count = _hash_words(buffers, chars_ptr, start, origin, size, BLOCK)
        plan = tl.where(count == 0, tl.load(plan_ptr + _FALLBACK), -1)
    return start, count


@triton.jit
def _split_texts(
    side: Side,
    program: tl.tensor,
    choosing: Texts,
    sets_per_choice: tl.tensor,
    rule: RuleTables,
    settings: Settings,
    BLOCK: tl.constexpr,
) -> None:
    """Each set of `choosing` decides the rule of so many of this side's sets."""
    texts, buffers, out = side
    own_set = (program // texts.programs).to(tl.int64)
    script = 0
    if settings.by_script != 0:
        at = own_set // sets_per_choice * choosing.together
        script = script_of(
            choosing.data, choosing.begins + at, choosing.ends + at, choosing.together, rule.letters, BLOCK
        )

    text = own_set * texts.together + program % texts.programs
    while text < (own_set + 1) * texts.together:
        start, count = _find_words(texts, text, rule, script, buffers, BLOCK)
        tl.store(buffers.starts + text, start)
        tl.store(buffers.lengths + text, count)
        tl.store(buffers.flags + text, script_flag(script))

        ended, flags = tl.minimum(count, 1), script_flag(script)  # A string has no EOS, and is taken to be finished.
        if texts.has_ended != 0:
            ended = tl.load(texts.ended + text).to(tl.int32)
        if texts.has_flags != 0:
            flags |= tl.load(texts.flags + text).to(tl.int32)
        has_eos = settings.keep_eos * ended
        tl.store(buffers.words + start + count, _EOS_WORD, mask=has_eos != 0)
        list_row(out, text, start, count + has_eos, flags)
        text += texts.programs


@kernel
def _words_kernel(
    first: Side,
    second: Side,
    first_programs: tl.int32,
    chooses_for_first: Texts,
    rows_per_choice: tl.int32,
    rule: RuleTables,
    settings: Settings,
    BLOCK: tl.constexpr,
) -> None:
    if tl.program_id(0) < first_programs:
        _split_texts(first, tl.program_id(0), chooses_for_first, rows_per_choice, rule, settings, BLOCK)
    else:
        _split_texts(second, tl.program_id(0) - first_programs, second.texts, 1, rule, settings, BLOCK)


def _side_of(side: Any, with_chars: bool, pooled: bool, repeat: int) -> tuple[Side, int]:
    """From an `ops.words.sides.Side`. Also returns its number of programs."""
    text, count = side.text, math.prod(side.shape)
    begins, ends, _, _, room = text.extents
    together = 1 if pooled else math.prod(side.shape[1:])
    programs = lesser(together, _PROGRAMS_FOR_A_SET)
    flags, ended = ((ends, False) if each is None else (each, True) for each in (side.flags, side.ended))
    texts = Texts(text.data, begins, ends, room, text.surrogates, side.strips, *flags, *ended, together, programs)

    size = count * room if room else text.data.shape[0]
    actions, words = new_buffer(ends, size, dtype=torch.uint8), new_buffer(ends, size)
    kept = size if with_chars else 1
    chars, spans = new_buffer(ends, kept, dtype=torch.int32), new_buffer(ends, kept, 2)
    buffers = Buffers(chars, actions, words, spans, with_chars, *(new_buffer(ends, count) for _ in range(3)))
    return Side(texts, buffers, new_packed(words, side.shape, repeat)), count // together * programs


def split(sides: Sequence[Any], rule: Any, options: Any, size: str) -> list[Side]:
    """`split_sides`, as `ops/words/sides.py` defines it. A single side stands for the second too, with no program."""
    repeats = (1, options.repeat)[-len(sides) :]
    made = [_side_of(side, options.with_chars, options.pooled, repeats[at]) for at, side in enumerate(sides)]
    out, programs = [side for side, _ in made], [count for _, count in made]
    chooser = 0 if options.pooled else -1
    choice = out[chooser].texts, sides[0].shape[0] // sides[chooser].shape[0]
    settings, launch = Settings(rule.letters.shape[0] > 0, options.keep_eos), _words_kernel[(sum(programs),)]
    launch(out[0], out[-1], programs[0], *choice, rule, settings, **block_options(size, (256, 4), 512))
    return out
