"""From a tokenizer's padded ids to word ids in one launch: pack, decode and split.

One program serves the rows that choose their word rule together. It decodes them all, and then splits each.
Each row has `capacity` positions in every buffer, enough even if all its tokens were the vocabulary's longest, and one
that stays free. So no size is read back. The loops run over real lengths, and never touch the rest.
"""

import math
from typing import Any

import torch
import triton.language as tl

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.packing.pack import copy_index, pack_row, row_extent, row_outputs, write_row_info
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options
from tgmetrics_gpu.kernels.words.decode import replace_in_row, write_bytes
from tgmetrics_gpu.kernels.words.scripts import count_letters, script_flag
from tgmetrics_gpu.kernels.words.search import search_row
from tgmetrics_gpu.kernels.words.split import choose_script, find_words, rule_arguments

_EOS_WORD = tl.constexpr(constants.EOS_WORD)


@kernel
def _subwords_kernel(
    ids_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    skip_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    status_ptr: tl.tensor,
    rule_ptr: tl.tensor,
    texts: tl.int32,
    width: tl.int32,
    ids_stride_0: tl.int64,
    ids_stride_1: tl.int64,
    ids_stride_2: tl.int64,
    mask_stride_0: tl.int64,
    mask_stride_1: tl.int64,
    mask_stride_2: tl.int64,
    skip_group: tl.int32,
    status_size: tl.int32,
    token_bytes_ptr: tl.tensor,
    places_ptr: tl.tensor,
    vocabulary: tl.int32,
    erases_timestamps: tl.int32,
    fallback_ptr: tl.tensor,
    replacement: tl.int32,
    search_ptr: tl.tensor,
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
    tokens_ptr: tl.tensor,
    bytes_ptr: tl.tensor,
    chars_ptr: tl.tensor,
    actions_ptr: tl.tensor,
    words_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    texts_ptr: tl.tensor,
    capacity: tl.int32,
    repeat: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    source = (ids_ptr, mask_ptr, skip_ptr, offsets_ptr, status_ptr, rule_ptr, texts, width)
    source += (ids_stride_0, ids_stride_1, ids_stride_2, mask_stride_0, mask_stride_1, mask_stride_2)  # type: ignore[assignment]
    source += (skip_group, status_size)  # type: ignore[assignment]
    table = (token_bytes_ptr, places_ptr, vocabulary, erases_timestamps)
    first = tl.program_id(0).to(tl.int64) * together
    spaced, unspaced = tl.full([], 0, tl.int64), tl.full([], 0, tl.int64)
    row = first
    while row < first + together:
        own_tokens_ptr, own_bytes_ptr = tokens_ptr + row_extent(source, row)[0], bytes_ptr + row * (capacity + 1)
        length, flags, kept_eos = pack_row(source, row, own_tokens_ptr, BLOCK)
        length -= kept_eos  # An EOS has no bytes. It comes back as the last word.
        tl.debug_barrier()
        if fallback_ptr is not None:
            replace_in_row(own_tokens_ptr, length, fallback_ptr, replacement, BLOCK)
        byte_count = write_bytes(own_tokens_ptr, length, table, own_bytes_ptr, BLOCK)
        search_flags, has_no_answer = search_row(own_bytes_ptr, byte_count, search_ptr, BLOCK)
        if counts_letters != 0:
            own_spaced, own_unspaced = count_letters(own_bytes_ptr, byte_count, letters_ptr, BLOCK)
            spaced, unspaced = spaced + own_spaced, unspaced + own_unspaced
        # Until the row is split, its outputs hold what the second loop needs.
        place = copy_index(row, texts, repeat, 0)
        tl.store(starts_ptr + place, kept_eos * (1 - has_no_answer))
        tl.store(lengths_ptr + place, byte_count)
        tl.store(flags_ptr + place, flags | search_flags)
        row += 1

    script = choose_script((follows_ptr, follows_stride, follows_group), first, spaced, unspaced)
    rule = (characters_ptr, action_table_ptr, rewrites_ptr, plans_ptr, lowercase)
    buffers = (chars_ptr, actions_ptr, words_ptr, spans_ptr)
    text = first
    while text < first + together:
        start, held = text * (capacity + 1), copy_index(text, texts, repeat, 0)
        tl.debug_barrier()
        has_eos, size = tl.load(starts_ptr + held), tl.load(lengths_ptr + held).to(tl.int32)
        all_flags = tl.load(flags_ptr + held) | script_flag(script)
        tl.debug_barrier()
        count = find_words(bytes_ptr, start, size, 0, rule, script, buffers, BLOCK)
        tl.store(words_ptr + start + count, _EOS_WORD, mask=has_eos != 0)
        write_row_info((starts_ptr, lengths_ptr, flags_ptr), text, texts, repeat, (start, count + has_eos, all_flags))
        if spans_ptr is not None:
            rows = tl.num_programs(0) * together
            tl.store(chars_ptr + start + capacity, 0)
            tl.store(texts_ptr + text, start)
            tl.store(texts_ptr + rows + text, count)
            tl.store(texts_ptr + 2 * rows + text, script_flag(script))
        text += 1


def words_of_ids(
    source: tuple,
    table: tuple,
    search: torch.Tensor,
    rule: Any,
    choice: Any,
    repeat: int,
    with_chars: bool,
    *,
    shape: tuple[int, ...],
    capacity: int,
) -> tuple:
    """What `pack.pack` gives, with word ids for tokens; then the fields of a `Split`, or None unless `with_chars`."""
    data, places, _costs, fallback, replacement, _longest, erases_timestamps, _strips = table
    rows, tokens = math.prod(shape), data.new_empty(source[0].numel(), dtype=torch.int64)
    dtypes = torch.uint8, torch.int32, torch.uint8, torch.int64
    text, chars, actions, words = (data.new_empty(rows * (capacity + 1), dtype=dtype) for dtype in dtypes)
    out = row_outputs(words, shape, repeat)
    # Each word's span, and each text's start, length and flags.
    spans, texts = (words.new_empty(len(words), 2), words.new_empty(3, rows)) if with_chars else (None, None)
    arguments, programs = rule_arguments(rule, choice, rows, words)
    _subwords_kernel[(programs,)](
        *(*source, data, places, places.shape[0] // 2, int(erases_timestamps), fallback, replacement, search),
        *(*arguments, tokens, text, chars, actions, words, *out, spans, texts, capacity, repeat),
        BLOCK=256,
        **launch_options(4, 128),
    )
    return words, *out, None if texts is None else (texts[0], words, texts[1], texts[2], chars, spans)
