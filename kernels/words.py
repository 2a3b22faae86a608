"""Finding and hashing words. One program serves one text; the word rule is given as tables."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.characters import CLASS_SHIFT, CODE_POINT, decode, larger, lower_sigmas, peek, rewrite
from tgmetrics_gpu.kernels.common import kernel, launch_options
from tgmetrics_gpu.kernels.hashing import word_term

_CLASSES = tl.constexpr(constants.CLASSES)
_STARTS_WORD = tl.constexpr(constants.STARTS_WORD)
_KEEP, _LOST = tl.constexpr(constants.KEEP), tl.constexpr(constants.LOST)
_JOIN_LEFT, _JOIN_RIGHT = tl.constexpr(constants.JOIN_LEFT), tl.constexpr(constants.JOIN_RIGHT)
_LOST_LETTERS = tl.constexpr(1 << constants.LOST_LETTERS)
_MAX_CLAUSE_WEIGHT = tl.constexpr(constants.MAX_CLAUSE_WEIGHT)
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
def find_words(
    bytes_ptr: tl.tensor,
    start: tl.tensor,
    byte_count: tl.tensor,
    surrogates: tl.tensor,
    rule: tl.tuple,
    buffers: tl.tuple,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """Write the word ids of the text at `start`, its offset in every buffer. Returns their number and flags."""
    characters_ptr, action_table_ptr, rewrites_ptr, rewrites, lowercase, strip_left, weights_ptr, unspaced_flag = rule
    chars_ptr, actions_ptr, words_ptr, spans_ptr = buffers
    first, stop, sigmas = decode(
        bytes_ptr + start, byte_count, characters_ptr, chars_ptr + start, surrogates, lowercase, BLOCK
    )
    origin = start + first * strip_left
    size = stop - first * strip_left
    chars_ptr += origin
    actions_ptr += origin
    if sigmas != 0:
        lower_sigmas(chars_ptr, size, BLOCK)
    line = 0
    while line < rewrites:
        size = rewrite(chars_ptr, size, rewrites_ptr + line * _LINE, BLOCK)
        line += 1
    _write_actions(chars_ptr, size, action_table_ptr, actions_ptr, BLOCK)

    lane = tl.arange(0, BLOCK)
    lost = tl.zeros([BLOCK], tl.int32)
    clause_weight = tl.zeros([BLOCK], tl.int32)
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

        code = peek(chars_ptr, at, size) & CODE_POINT
        if unspaced_flag != 0:
            clause_weight += tl.load(weights_ptr + code, mask=at < size, other=0).to(tl.int32)
        term = word_term(code, at - begins)
        running = tl.cumsum(term, 0)
        earlier = tl.gather(running - term, tl.maximum(begins - base, 0), 0)
        sums = running - earlier + tl.where(begins < base, open_sum, 0)

        after = count + tl.cumsum(closes.to(tl.int32), 0)
        tl.store(words_ptr + start + after - 1, sums, mask=closes)
        if spans_ptr is not None:
            tl.store(spans_ptr + 2 * (start + after - 1), origin + begins, mask=closes)
            tl.store(spans_ptr + 2 * (start + after - 1) + 1, origin + at + 1, mask=closes)
        lost |= action & _LOST
        open_sum = tl.sum(tl.where(lane == BLOCK - 1, sums, 0), 0)
        begin = tl.max(begins, 0)
        count = tl.max(after, 0)
        base += BLOCK
    flags = tl.where(tl.max(lost, 0) != 0, _LOST_LETTERS, 0)
    return count, flags | tl.where(tl.sum(clause_weight, 0) > _MAX_CLAUSE_WEIGHT, unspaced_flag, 0)


@kernel
def _words_kernel(
    bytes_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    surrogates: tl.int32,
    characters_ptr: tl.tensor,
    action_table_ptr: tl.tensor,
    rewrites_ptr: tl.tensor,
    rewrites: tl.int32,
    lowercase: tl.int32,
    strip_left: tl.int32,
    clause_weights_ptr: tl.tensor,
    unspaced_flag: tl.int32,
    chars_ptr: tl.tensor,
    actions_ptr: tl.tensor,
    words_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    start = tl.load(offsets_ptr + row)
    byte_count = (tl.load(offsets_ptr + row + 1) - start - 1).to(tl.int32)
    rule = (characters_ptr, action_table_ptr, rewrites_ptr, rewrites, lowercase, strip_left)
    rule += (clause_weights_ptr, unspaced_flag)  # type: ignore[assignment]
    buffers = (chars_ptr, actions_ptr, words_ptr, spans_ptr)
    count, flags = find_words(bytes_ptr, start, byte_count, surrogates, rule, buffers, BLOCK)
    tl.store(lengths_ptr + row, count)
    tl.store(flags_ptr + row, flags)


def rule_arguments(rule: tuple) -> tuple:
    """From `ops.words.RuleTables`. Every field is unpacked, so that a new one fails here until the kernels know it."""
    characters, actions, rewrites, lowercase, strip_left, weights, unspaced_flag = rule
    return characters, actions, rewrites, rewrites.shape[0], int(lowercase), int(strip_left), weights, unspaced_flag


def split(text: tuple[Tensor, Tensor, bool], rule: tuple, with_chars: bool) -> tuple[Tensor | None, ...]:
    """`split_words`, as `ops/words.py` defines it. Returns the fields of a `Split`."""
    data, offsets, surrogates = text
    chars = (torch.zeros_like if with_chars else torch.empty_like)(data, dtype=torch.int32)
    actions, words = torch.empty_like(data), torch.empty_like(data, dtype=torch.int64)
    spans = words.new_empty(len(data), 2) if with_chars else None
    lengths, flags = words.new_empty(len(offsets) - 1), words.new_empty(len(offsets) - 1)
    _words_kernel[(len(lengths),)](
        *(data, offsets, int(surrogates), *rule_arguments(rule), chars, actions, words, spans, lengths, flags),
        BLOCK=256,
        **launch_options(4, 128),
    )
    return offsets[:-1], words, lengths, flags, chars, spans
