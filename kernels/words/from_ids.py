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
from tgmetrics_gpu.kernels.packing import pack
from tgmetrics_gpu.kernels.packing.pack import Packed, RawRows, copy_index, list_row, pack_row, row_extent
from tgmetrics_gpu.kernels.runtime.launch import kernel, launch_options
from tgmetrics_gpu.kernels.words.decode import ByteFallback, TokenBytes, replace_in_row, write_bytes
from tgmetrics_gpu.kernels.words.scripts import count_letters, script_flag
from tgmetrics_gpu.kernels.words.search import SearchTables, search_row, search_tables
from tgmetrics_gpu.kernels.words.split import Buffers, Choice, RuleTables, choice_of, choose_script, find_words

_EOS_WORD = tl.constexpr(constants.EOS_WORD)


@kernel
def _subwords_kernel(
    raw: RawRows,
    table: TokenBytes,
    fallback: ByteFallback,
    search: SearchTables,
    rule: RuleTables,
    choice: Choice,
    tokens_ptr: tl.tensor,
    buffers: Buffers,
    capacity: tl.int32,
    out: Packed,
    split_ptr: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """With spans, `split_ptr` gets three lines: the starts, lengths and flags of a `Split`."""
    first = tl.program_id(0).to(tl.int64) * choice.together
    spaced, unspaced = tl.full([], 0, tl.int64), tl.full([], 0, tl.int64)
    row = first
    while row < first + choice.together:
        first_id, _size = row_extent(raw, row)
        row_ptr, bytes_ptr = tokens_ptr + first_id, buffers.data + row * (capacity + 1)
        length, flags, kept_eos = pack_row(raw, row, out.copies.texts, row_ptr, BLOCK)
        length -= kept_eos  # An EOS has no bytes. It comes back as the last word.
        tl.debug_barrier()
        if fallback.fallback_bytes is not None:
            replace_in_row(row_ptr, length, fallback, BLOCK)
        byte_count = write_bytes(row_ptr, length, table, bytes_ptr, BLOCK)
        search_flags, has_no_answer = search_row(bytes_ptr, byte_count, search, BLOCK)
        if choice.counts_letters != 0:
            own_spaced, own_unspaced = count_letters(bytes_ptr, byte_count, rule.letters, BLOCK)
            spaced, unspaced = spaced + own_spaced, unspaced + own_unspaced
        # Until the row is split, its outputs hold what the second loop needs.
        place = copy_index(row, out.copies, 0)
        tl.store(out.starts + place, kept_eos * (1 - has_no_answer))
        tl.store(out.lengths + place, byte_count)
        tl.store(out.flags + place, flags | search_flags)
        row += 1

    script = choose_script(choice, first, spaced, unspaced)
    text = first
    while text < first + choice.together:
        start, held = text * (capacity + 1), copy_index(text, out.copies, 0)
        tl.debug_barrier()
        has_eos, size = tl.load(out.starts + held), tl.load(out.lengths + held).to(tl.int32)
        all_flags = tl.load(out.flags + held) | script_flag(script)
        tl.debug_barrier()
        count = find_words(buffers, start, size, 0, rule, script, BLOCK)
        tl.store(buffers.words + start + count, _EOS_WORD, mask=has_eos != 0)
        list_row(out, text, start, count + has_eos, all_flags)
        if buffers.spans is not None:
            texts = tl.num_programs(0) * choice.together
            tl.store(buffers.chars + start + capacity, 0)
            tl.store(split_ptr + text, start)
            tl.store(split_ptr + texts + text, count)
            tl.store(split_ptr + 2 * texts + text, script_flag(script))
        text += 1


def words_of_ids(
    raw: Any, table: Any, rule: Any, choice: Any, repeat: int, with_chars: bool, capacity: int
) -> tuple[Packed, tuple | None]:
    """As in `ops/words/from_ids.py`: the rows of word ids, and with `with_chars` the fields of their `Split`."""
    texts, tokens = math.prod(raw.shape), raw.ids.new_empty(raw.ids.numel(), dtype=torch.int64)
    dtypes = torch.uint8, torch.int32, torch.uint8, torch.int64
    data, chars, actions, words = (tokens.new_empty(texts * (capacity + 1), dtype=dtype) for dtype in dtypes)
    spans, split = (words.new_empty(len(words), 2), words.new_empty(3, texts)) if with_chars else (None, None)
    buffers, out = Buffers(data, chars, actions, words, spans), pack.new_packed(words, raw.shape, repeat)
    search, choice = search_tables(raw.rule.search, raw.device), choice_of(choice, rule, texts, words)
    _subwords_kernel[(texts // choice.together,)](
        *(pack.raw_rows_of(raw), table, table, search, rule, choice, tokens, buffers, capacity, out, split),
        BLOCK=256,
        **launch_options(4, 128),
    )
    if split is None:
        return out, None
    starts, lengths, flags = split.unbind()
    return out, (starts, words, lengths, flags, chars, spans)
