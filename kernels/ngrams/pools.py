"""N-gram matching among all the texts of a pool, by the *features* that `ops/ngrams/pools.py` defines.

1. Each text puts its features into one hash table that all programs share. A feature gets a *column* of its pool and
   order once it is known to be shared: by two candidates or, with separate references, by both sides.
2. Each text sets the bits of its columns.
3. A pair's matches are the set bits in the AND of its two texts' words.

Nothing is read back. A pool has no more columns of one order than tokens, so its words go where its tokens' offset
says, and only those in use are touched.

A *job* is one text and one order.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.alignment.bit_masks import count_bits
from tgmetrics_gpu.kernels.ngrams.corpus import claim_slots
from tgmetrics_gpu.kernels.ngrams.hash_table import fill, find_owners, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import count_ngrams, hash_ngrams, mix
from tgmetrics_gpu.kernels.runtime.launch import MAX_SCRATCH, Rows, ceil_div, kernel, launch_options, new_scratch

# A slot's state has a bit for each of the two holders that make its feature shared, and above those its column.
_SHARED = tl.constexpr(3)
_BLOCK, _TILE = tl.constexpr(64), tl.constexpr(64)
_SCRATCH_PER_TOKEN = tl.constexpr(3)  # A count for each owner, and two slots.


class _Features(NamedTuple):
    spans: Tensor
    """For each job: where its n-grams begin in `slots`, and their number."""
    slots: Tensor
    """For each order and each position of both sides: the slot of the feature that begins there."""
    states: Tensor
    """For each slot."""
    columns: Tensor
    """For each pool and order: its number of columns."""


@triton.jit
def _combined(key: tl.tensor, number: tl.tensor) -> tl.tensor:
    return mix((key + number).to(tl.uint64, bitcast=True)).to(tl.int64, bitcast=True)


@kernel
def _features_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    preds: tl.int32,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    refs: tl.int32,
    first: tl.int32,
    orders: tl.int32,
    spans_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    states_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    ref_offset: tl.int64,
    positions: tl.int64,
    keys_ptr: tl.tensor,
    size: tl.int64,
    scratch_ptr: tl.tensor,
    width: tl.int32,
    jobs: tl.int64,
) -> None:
    """Fills `_Features`. Without references, `refs` is 0."""
    job = tl.program_id(0).to(tl.int64)
    scratch_ptr += job * _SCRATCH_PER_TOKEN * width
    while job < jobs:
        text, nth = job // orders, (job % orders).to(tl.int32)
        pool, index, order = text // (preds + refs), text % (preds + refs), first + nth
        side, group = (index >= preds).to(tl.int32), pool * orders + nth
        text_ptr, starts_ptr, lengths_ptr, row = pred_ptr, pred_starts_ptr, pred_lengths_ptr, pool * preds + index
        if side != 0:
            text_ptr, starts_ptr, lengths_ptr = ref_ptr, ref_starts_ptr, ref_lengths_ptr
            row = pool * refs + index - preds
        start, count = tl.load(starts_ptr + row), count_ngrams(lengths_ptr, row, order)
        text_ptr += start
        start += nth * positions + side * ref_offset
        tl.store(spans_ptr + 2 * job, start)
        tl.store(spans_ptr + 2 * job + 1, count)

        fill(scratch_ptr, count, 0, _BLOCK)
        table = new_table(scratch_ptr + count, 2 * width, text_ptr, count, _BLOCK)
        base = 0
        while base < count:
            at = base + tl.arange(0, _BLOCK)
            live = at < count
            # Which occurrence of an n-gram gets which rank changes no text's set of features.
            owner = find_owners(table, text_ptr, at, live, order, True)
            rank = tl.atomic_add(scratch_ptr + owner, 1, mask=live, sem="relaxed")
            key = _combined(_combined(hash_ngrams(text_ptr, at, live, order), rank), group)
            slot, is_new = claim_slots(keys_ptr, size, tl.where(key != 0, key, 1), live, job * _BLOCK + at)
            holder = tl.where(refs > 0, 1 + side, 2 - is_new.to(tl.int32))
            before = tl.atomic_or(states_ptr + slot, holder, mask=live, sem="relaxed")
            completes = live & (before + holder == _SHARED)
            column = tl.atomic_add(columns_ptr + group + 0 * at, 1, mask=completes, sem="relaxed")
            tl.atomic_or(states_ptr + slot, column << 2, mask=completes, sem="relaxed")
            tl.store(slots_ptr + start + at, slot.to(tl.int32), mask=live)
            base += _BLOCK
        tl.debug_barrier()
        job += tl.num_programs(0)


@triton.jit
def _load_columns(slots_ptr: tl.tensor, states_ptr: tl.tensor, at: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The columns of a text's features, and which of those have one."""
    slot = tl.load(slots_ptr + at, mask=at < count, other=0)
    state = tl.load(states_ptr + slot, mask=at < count, other=0)
    return state >> 2, (state & _SHARED) == _SHARED


@triton.jit
def _find_words(layout: tl.tuple, pool: tl.tensor, nth: tl.tensor, orders: tl.tensor) -> tl.tuple:
    """The first word of a pool and order among all words, and how many it uses."""
    columns_ptr, starts_ptr, texts, shift, words = layout
    first_word = nth * words + (tl.load(starts_ptr + pool * texts) >> shift) + pool
    return first_word, tl.cdiv(tl.load(columns_ptr + pool * orders + nth), 32)


@kernel
def _set_bits_kernel(
    spans_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    states_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    texts: tl.int32,
    orders: tl.int32,
    layout_starts_ptr: tl.tensor,
    layout_texts: tl.int32,
    shift: tl.int32,
    words: tl.int64,
    bits_ptr: tl.tensor,
) -> None:
    """One program serves one job. `bits` is `[orders * words, texts]`, for pools of so many `texts`."""
    job = tl.program_id(0).to(tl.int64)
    layout, text = (columns_ptr, layout_starts_ptr, layout_texts, shift, words), job // orders
    first_word, used = _find_words(layout, text // texts, job % orders, orders)
    bits_ptr += first_word * texts + text % texts
    base = 0
    while base < used:
        word = base + tl.arange(0, _BLOCK)
        tl.store(bits_ptr + word.to(tl.int64) * texts, 0, mask=word < used)
        base += _BLOCK
    tl.debug_barrier()
    slots_ptr += tl.load(spans_ptr + 2 * job)
    count = tl.load(spans_ptr + 2 * job + 1)
    base = 0
    while base < count:
        column, shared = _load_columns(slots_ptr, states_ptr, base + tl.arange(0, _BLOCK), count)
        tl.atomic_or(bits_ptr + (column >> 5).to(tl.int64) * texts, 1 << (column & 31), mask=shared, sem="relaxed")
        base += _BLOCK


@kernel
def _common_bits_kernel(
    out_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    sources: tl.int32,
    preds: tl.int32,
    refs: tl.int32,
    first: tl.int32,
    orders: tl.int32,
    columns_ptr: tl.tensor,
    layout_starts_ptr: tl.tensor,
    layout_texts: tl.int32,
    shift: tl.int32,
    words: tl.int64,
    bits_ptr: tl.tensor,
) -> None:
    """One program serves one tile of a pool's pairs, for one order."""
    breadth, texts = tl.where(refs > 0, refs, preds), preds + refs
    down, across = tl.cdiv(preds, _TILE), tl.cdiv(breadth, _TILE)
    tile, nth = tl.program_id(0), tl.program_id(1).to(tl.int64)
    pool = (tile // across // down).to(tl.int64)
    row = tile // across % down * _TILE + tl.arange(0, _TILE)[:, None]
    column = tile % across * _TILE + tl.arange(0, _TILE)[None, :]
    first_word, used = _find_words((columns_ptr, layout_starts_ptr, layout_texts, shift, words), pool, nth, orders)
    bits_ptr += first_word * texts
    matches = tl.zeros([_TILE, _TILE], tl.int32)
    while used > 0:
        in_pred = tl.load(bits_ptr + row, mask=row < preds, other=0)
        in_ref = tl.load(bits_ptr + texts - breadth + column, mask=column < breadth, other=0)
        matches += count_bits((in_pred & in_ref).to(tl.uint32))
        bits_ptr += texts
        used -= 1
    # A text matches itself in the features that have no column, too.
    length = tl.load(pred_lengths_ptr + pool * preds + row, mask=row < preds, other=0)
    matches = tl.where((refs == 0) & (row == column), tl.maximum(length - first - nth + 1, 0).to(tl.int32), matches)
    out_ptr += (nth * sources + pool) * preds * breadth
    tl.store(out_ptr + row * breadth + column, matches, mask=(row < preds) & (column < breadth))


@kernel
def _count_shared_kernel(spans_ptr: tl.tensor, slots_ptr: tl.tensor, states_ptr: tl.tensor, out_ptr: tl.tensor) -> None:
    """One program serves one job."""
    job, hits = tl.program_id(0).to(tl.int64), tl.zeros([_BLOCK], tl.int32)
    slots_ptr += tl.load(spans_ptr + 2 * job)
    count = tl.load(spans_ptr + 2 * job + 1)
    base = 0
    while base < count:
        hits += _load_columns(slots_ptr, states_ptr, base + tl.arange(0, _BLOCK), count)[1].to(tl.int32)
        base += _BLOCK
    tl.store(out_ptr + job, tl.sum(hits, 0))


def _table_size(sides: list[Rows], orders: int) -> int:
    """Twice the most features that there can be, and so an even number."""
    return 2 * orders * sum(min(len(tokens), lengths.numel() * width) for tokens, _, lengths, width in sides)


def _word_layout(sides: list[Rows]) -> tuple[Tensor, int, int, int]:
    """The starts that place a pool's words, its texts among those, the shift from tokens to words, and all words.

    A shared feature takes a token of each side, or two of the only one.
    """
    tokens, starts, _, _ = min(sides, key=lambda side: len(side[0]))
    shift = 5 if len(sides) == 2 else 6
    return starts, starts.shape[1], shift, (len(tokens) >> shift) + len(starts)


def scratch_bytes(sides: list[Rows], orders: int, *, with_bits: bool) -> int:
    """The most that `match_pairs` takes beside its result or, without `with_bits`, `match_others`."""
    texts, positions = sum(side[2].shape[1] for side in sides), sum(len(side[0]) for side in sides)
    words, spans = _word_layout(sides)[3] * texts * with_bits, 4 * len(sides[0][2]) * texts
    return 12 * _table_size(sides, orders) + 4 * (orders * (positions + words + spans) + MAX_SCRATCH)


def _find_features(sides: list[Rows], first: int, orders: int) -> _Features:
    tokens, sources, width = sides[0][0], len(sides[0][2]), max(side[3] for side in sides)
    size, positions = _table_size(sides, orders), sum(len(side[0]) for side in sides)
    jobs = sum(side[2].numel() for side in sides) * orders
    # One allocation, so that one launch clears all three.
    keys, states, columns = tokens.new_zeros(size + size // 2 + sources * orders).tensor_split([size, size + size // 2])
    slots = tokens.new_empty(orders, positions, dtype=torch.int32)
    features = _Features(tokens.new_empty(jobs, 2), slots, states.view(torch.int32), columns.view(torch.int32))
    scratch, programs = new_scratch(tokens, jobs, _SCRATCH_PER_TOKEN.value * width)
    # Without references, the candidates stand in with no texts: one compilation serves both.
    texts = *sides[0][:3], sides[0][2].shape[1], *sides[-1][:3], _separate_texts(sides)
    arguments = *texts, first, orders, *features, len(tokens), positions, keys, size, scratch, width, jobs
    _features_kernel[(programs,)](*arguments, **launch_options(1, 128))
    return features


def _separate_texts(sides: list[Rows]) -> int:
    return sides[1][2].shape[1] if len(sides) == 2 else 0


def match_pairs(sides: list[Rows], first: int, orders: int) -> Tensor:
    """int32 `[orders, S, K, R]` clipped matches. `sides` are `[S, K]` candidates, and any `[S, R]` references."""
    features, layout, lengths = _find_features(sides, first, orders), _word_layout(sides), sides[0][2]
    (sources, preds), refs = lengths.shape, _separate_texts(sides)
    bits = features.slots.new_empty(orders, layout[3], preds + refs)
    _set_bits_kernel[(len(features.spans),)](*features, preds + refs, orders, *layout, bits, **launch_options(1, 128))
    out = bits.new_empty(orders, sources, preds, refs or preds)
    tiles = ceil_div(preds, _TILE.value) * ceil_div(refs or preds, _TILE.value)
    arguments = out, lengths, sources, preds, refs, first, orders, features.columns, *layout, bits
    _common_bits_kernel[(sources * tiles, orders)](*arguments, **launch_options(8, 128))
    return out


def match_others(texts: Rows, orders: int) -> Tensor:
    """`[S, K, orders]`: how many of each text's features another text of its pool has."""
    features, out = _find_features([texts], 1, orders), texts[0].new_empty(*texts[2].shape, orders)
    _count_shared_kernel[(out.numel(),)](*features[:3], out, **launch_options(1, 128))
    return out
