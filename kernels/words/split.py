"""Finding and hashing words. One program serves the texts that choose their word rule together."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hashing import word_term
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options
from tgmetrics_gpu.kernels.words.characters import CLASS_SHIFT, CODE_POINT, decode, larger, lower_sigmas, peek, rewrite
from tgmetrics_gpu.kernels.words.scripts import count_letters, script_flag, script_in, script_of

_CLASSES = tl.constexpr(constants.CLASSES)
_STARTS_WORD = tl.constexpr(constants.STARTS_WORD)
_KEEP = tl.constexpr(constants.KEEP)
_JOIN_LEFT, _JOIN_RIGHT = tl.constexpr(constants.JOIN_LEFT), tl.constexpr(constants.JOIN_RIGHT)
_CODE_POINTS, _ACTIONS = tl.constexpr(0x110000), tl.constexpr(3 * constants.CLASSES**3)
_TABLE, _STRIPS_LEFT = tl.constexpr(constants.PLAN_TABLE), tl.constexpr(constants.PLAN_STRIPS_LEFT)
_FIRST_REWRITE, _STOP_REWRITE = tl.constexpr(constants.PLAN_FIRST_REWRITE), tl.constexpr(constants.PLAN_STOP_REWRITE)
_FALLBACK, _PLAN_COLUMNS = tl.constexpr(constants.PLAN_FALLBACK), tl.constexpr(constants.PLAN_COLUMNS)
_LINE = tl.constexpr(2 + 2 * constants.REWRITE_LENGTH)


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
    chars_ptr: tl.tensor,
    actions_ptr: tl.tensor,
    size: tl.tensor,
    words_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    origin: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Write the words' ids, and return their number. Any spans count from `origin` places before `chars_ptr`."""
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
        tl.store(words_ptr + after - 1, sums, mask=closes)
        if spans_ptr is not None:
            tl.store(spans_ptr + 2 * (after - 1), origin + begins, mask=closes)
            tl.store(spans_ptr + 2 * (after - 1) + 1, origin + at + 1, mask=closes)
        open_sum = tl.sum(tl.where(lane == BLOCK - 1, sums, 0), 0)
        begin = tl.max(begins, 0)
        count = tl.max(after, 0)
        base += BLOCK
    return count


@triton.jit
def find_words(
    bytes_ptr: tl.tensor,
    start: tl.tensor,
    byte_count: tl.tensor,
    surrogates: tl.tensor,
    rule: tl.tuple,
    script: tl.tensor,
    buffers: tl.tuple,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Write the word ids of the text at `start`, its offset in every buffer. Returns their number."""
    characters_ptr, action_table_ptr, rewrites_ptr, plans_ptr, lowercase = rule
    chars_ptr, actions_ptr, words_ptr, spans_ptr = buffers
    if spans_ptr is not None:
        spans_ptr += 2 * start
    count = 0
    plan = tl.where(byte_count > 0, script, -1)
    while plan >= 0:
        plan_ptr = plans_ptr + plan * _PLAN_COLUMNS
        table, strips_left = tl.load(plan_ptr + _TABLE), tl.load(plan_ptr + _STRIPS_LEFT)
        table_ptr = characters_ptr + table * _CODE_POINTS
        first, stop, sigmas = decode(
            bytes_ptr + start, byte_count, table_ptr, chars_ptr + start, surrogates, lowercase, BLOCK
        )
        origin, size = start + first * strips_left, stop - first * strips_left
        if sigmas != 0:
            lower_sigmas(chars_ptr + origin, size, BLOCK)
        line = tl.load(plan_ptr + _FIRST_REWRITE)
        while line < tl.load(plan_ptr + _STOP_REWRITE):
            size = rewrite(chars_ptr + origin, size, rewrites_ptr + line * _LINE, BLOCK)
            line += 1
        _write_actions(chars_ptr + origin, size, action_table_ptr + table * _ACTIONS, actions_ptr + origin, BLOCK)
        count = _hash_words(chars_ptr + origin, actions_ptr + origin, size, words_ptr + start, spans_ptr, origin, BLOCK)
        plan = tl.where(count == 0, tl.load(plan_ptr + _FALLBACK), -1)
    return count


@triton.jit
def choose_script(choice: tl.tuple, text: tl.tensor, spaced: tl.tensor, unspaced: tl.tensor) -> tl.tensor:
    """The script of the flags that the text follows, if there are any, and else of the counted letters."""
    follows_ptr, follows_stride, follows_group = choice
    script = script_of(spaced, unspaced)
    if follows_group > 0:
        script = script_in(tl.load(follows_ptr + text // follows_group * follows_stride))
    return script


@kernel
def _words_kernel(
    bytes_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    surrogates: tl.int32,
    characters_ptr: tl.tensor,
    action_table_ptr: tl.tensor,
    rewrites_ptr: tl.tensor,
    plans_ptr: tl.tensor,
    lowercase: tl.int32,
    letters_ptr: tl.tensor,
    counts_letters: tl.int32,
    together: tl.int32,
    follows_ptr: tl.tensor,
    follows_stride: tl.int64,
    follows_group: tl.int32,
    chars_ptr: tl.tensor,
    actions_ptr: tl.tensor,
    words_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    text = tl.program_id(0).to(tl.int64) * together
    stop, first_byte = text + together, tl.load(offsets_ptr + text)
    all_bytes = (tl.load(offsets_ptr + stop) - first_byte).to(tl.int32)
    spaced, unspaced = count_letters(bytes_ptr + first_byte, all_bytes * counts_letters, letters_ptr, BLOCK)
    script = choose_script((follows_ptr, follows_stride, follows_group), text, spaced, unspaced)
    rule = (characters_ptr, action_table_ptr, rewrites_ptr, plans_ptr, lowercase)
    buffers = (chars_ptr, actions_ptr, words_ptr, spans_ptr)
    while text < stop:
        start = tl.load(offsets_ptr + text)
        byte_count = (tl.load(offsets_ptr + text + 1) - start - 1).to(tl.int32)
        tl.store(lengths_ptr + text, find_words(bytes_ptr, start, byte_count, surrogates, rule, script, buffers, BLOCK))
        tl.store(flags_ptr + text, script_flag(script))
        text += 1


def rule_arguments(rule: Any, choice: Any, texts: int, stand_in: Tensor) -> tuple[tuple, int]:
    """From `RuleTables` and a `Choice` of `ops/words/split.py`: the kernel's arguments, and its number of programs.

    `stand_in` is any int64 tensor. It takes the place of absent flags, so that one binary serves all.
    """
    has_choice, follows = rule.letters.shape[0] > 0, choice.follows
    counts_letters = has_choice and follows is None
    together = choice.together if counts_letters else 1
    followed = (follows, follows.stride(0), texts // len(follows)) if has_choice and not counts_letters else None
    tables = rule.characters, rule.actions, rule.rewrites, rule.plans, int(rule.lowercase), rule.letters
    return (*tables, int(counts_letters), together, *(followed or (stand_in, 0, 0))), texts // together


def split(text: tuple[Tensor, Tensor, bool], rule: Any, choice: Any, with_chars: bool) -> tuple[Tensor | None, ...]:
    """`split_words`, as `ops/words/split.py` defines it. Returns the fields of a `Split`."""
    data, offsets, surrogates = text
    chars = (torch.zeros_like if with_chars else torch.empty_like)(data, dtype=torch.int32)
    actions, words = torch.empty_like(data), torch.empty_like(data, dtype=torch.int64)
    spans = words.new_empty(len(data), 2) if with_chars else None
    lengths, flags = words.new_empty(len(offsets) - 1), words.new_empty(len(offsets) - 1)
    arguments, programs = rule_arguments(rule, choice, len(lengths), offsets)
    _words_kernel[(programs,)](
        *(data, offsets, int(surrogates), *arguments, chars, actions, words, spans, lengths, flags),
        BLOCK=256,
        **launch_options(4, 128),
    )
    return offsets[:-1], words, lengths, flags, chars, spans
