"""Finding and hashing words. One program serves the texts that choose their word rule together."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.kernels.ngrams.hashing import word_term
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options
from tgmetrics_gpu.kernels.runtime.structs import Pointer
from tgmetrics_gpu.kernels.words.characters import CLASS_SHIFT, CODE_POINT, decode, larger, lower_sigmas, peek, rewrite
from tgmetrics_gpu.kernels.words.scripts import count_letters, script_flag, script_in, script_of

_CLASSES, _STARTS_WORD, _KEEP = tl.constexpr(c.CLASSES), tl.constexpr(c.STARTS_WORD), tl.constexpr(c.KEEP)
_JOIN_LEFT, _JOIN_RIGHT = tl.constexpr(c.JOIN_LEFT), tl.constexpr(c.JOIN_RIGHT)
_CODE_POINTS, _ACTIONS = tl.constexpr(0x110000), tl.constexpr(3 * c.CLASSES**3)
_TABLE, _STRIPS_LEFT = tl.constexpr(c.PLAN_TABLE), tl.constexpr(c.PLAN_STRIPS_LEFT)
_FIRST_REWRITE, _STOP_REWRITE = tl.constexpr(c.PLAN_FIRST_REWRITE), tl.constexpr(c.PLAN_STOP_REWRITE)
_FALLBACK, _PLAN_COLUMNS = tl.constexpr(c.PLAN_FALLBACK), tl.constexpr(c.PLAN_COLUMNS)
_REWRITE_COLUMNS = tl.constexpr(c.REWRITE_COLUMNS)


class RuleTables(NamedTuple):
    """As in `ops/words/split.py`."""

    characters: Pointer
    actions: Pointer
    rewrites: Pointer
    plans: Pointer
    letters: Pointer
    lowercase: tl.int32


class Choice(NamedTuple):
    """Whose letters choose each text's rule. Make it with `choice_of`."""

    counts_letters: tl.int32
    together: tl.int32
    follows: Pointer
    follows_stride: tl.int64
    texts_per_flag: tl.int32
    """0 unless the flags at `follows` have made the choice."""


class Buffers(NamedTuple):
    """The steps from bytes to word ids. A text has the same offset in each. `spans` has two columns, or is None."""

    data: Pointer
    chars: Pointer
    actions: Pointer
    words: Pointer
    spans: Pointer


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
    buffers: Buffers, start: tl.tensor, origin: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Write the ids of the words in the characters from `origin` on, beginning at `start`. Returns their number."""
    chars_ptr, actions_ptr = buffers.chars + origin, buffers.actions + origin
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
        if buffers.spans is not None:
            span_ptr = buffers.spans + 2 * start + 2 * (after - 1)
            tl.store(span_ptr, origin + begins, mask=closes)
            tl.store(span_ptr + 1, origin + at + 1, mask=closes)
        open_sum = tl.sum(tl.where(lane == BLOCK - 1, sums, 0), 0)
        begin = tl.max(begins, 0)
        count = tl.max(after, 0)
        base += BLOCK
    return count


@triton.jit
def find_words(
    buffers: Buffers,
    start: tl.tensor,
    byte_count: tl.tensor,
    surrogates: tl.tensor,
    rule: RuleTables,
    script: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Write the word ids of the text at `start`, and return their number."""
    count = 0
    plan = tl.where(byte_count > 0, script, -1)
    while plan >= 0:
        plan_ptr = rule.plans + plan * _PLAN_COLUMNS
        table, strips_left = tl.load(plan_ptr + _TABLE), tl.load(plan_ptr + _STRIPS_LEFT)
        table_ptr, chars_ptr = rule.characters + table * _CODE_POINTS, buffers.chars
        first, stop, sigmas = decode(
            buffers.data + start, byte_count, table_ptr, chars_ptr + start, surrogates, rule.lowercase, BLOCK
        )
        origin, size = start + first * strips_left, stop - first * strips_left
        if sigmas != 0:
            lower_sigmas(chars_ptr + origin, size, BLOCK)
        line = tl.load(plan_ptr + _FIRST_REWRITE)
        while line < tl.load(plan_ptr + _STOP_REWRITE):
            size = rewrite(chars_ptr + origin, size, rule.rewrites + line * _REWRITE_COLUMNS, BLOCK)
            line += 1
        _write_actions(chars_ptr + origin, size, rule.actions + table * _ACTIONS, buffers.actions + origin, BLOCK)
        count = _hash_words(buffers, start, origin, size, BLOCK)
        plan = tl.where(count == 0, tl.load(plan_ptr + _FALLBACK), -1)
    return count


@triton.jit
def choose_script(choice: Choice, text: tl.tensor, spaced: tl.tensor, unspaced: tl.tensor) -> tl.tensor:
    """The script of the flags that the text follows, if there are any, and else of the counted letters."""
    script = script_of(spaced, unspaced)
    if choice.texts_per_flag > 0:
        script = script_in(tl.load(choice.follows + text // choice.texts_per_flag * choice.follows_stride))
    return script


@kernel
def _words_kernel(
    buffers: Buffers,
    offsets_ptr: tl.tensor,
    surrogates: tl.int32,
    rule: RuleTables,
    choice: Choice,
    lengths_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    text = tl.program_id(0).to(tl.int64) * choice.together
    stop, first_byte = text + choice.together, tl.load(offsets_ptr + text)
    counted_bytes = (tl.load(offsets_ptr + stop) - first_byte).to(tl.int32) * choice.counts_letters
    spaced, unspaced = count_letters(buffers.data + first_byte, counted_bytes, rule.letters, BLOCK)
    script = choose_script(choice, text, spaced, unspaced)
    while text < stop:
        start = tl.load(offsets_ptr + text)
        byte_count = (tl.load(offsets_ptr + text + 1) - start - 1).to(tl.int32)
        tl.store(lengths_ptr + text, find_words(buffers, start, byte_count, surrogates, rule, script, BLOCK))
        tl.store(flags_ptr + text, script_flag(script))
        text += 1


def choice_of(choice: Any, rule: Any, texts: int, stand_in: Tensor) -> Choice:
    """From an `ops.words.split.Choice`. Any int64 `stand_in` replaces absent flags, so that one binary serves all."""
    if not rule.letters.shape[0]:
        return Choice(False, 1, stand_in, 0, 0)
    if choice.follows is None:
        return Choice(True, choice.together, stand_in, 0, 0)
    return Choice(False, 1, choice.follows, choice.follows.stride(0), texts // choice.follows.shape[0])


def split(text: Any, rule: Any, choice: Any, with_chars: bool) -> tuple[Tensor | None, ...]:
    """`split_words`, as `ops/words/split.py` defines it. Returns the fields of its `Split`."""
    data, offsets, texts = text.data, text.offsets, text.offsets.shape[0] - 1
    chars = (torch.zeros_like if with_chars else torch.empty_like)(data, dtype=torch.int32)
    words, lengths, flags = (
        torch.empty_like(data, dtype=torch.int64),
        offsets.new_empty(texts),
        offsets.new_empty(texts),
    )
    buffers = Buffers(data, chars, torch.empty_like(data), words, words.new_empty(len(data), 2) if with_chars else None)
    choice = choice_of(choice, rule, texts, offsets)
    _words_kernel[(texts // choice.together,)](
        buffers, offsets, text.surrogates, rule, choice, lengths, flags, BLOCK=256, **launch_options(4, 128)
    )
    return offsets[:-1], words, lengths, flags, chars, buffers.spans
