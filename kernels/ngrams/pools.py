"""N-gram matching among all the texts of a pool, by the *features* that `ops/ngrams/pools.py` defines.

1. Each text puts its features into one hash table that all programs share. A feature gets a *column* of its pool and
   order once it is known to be shared: by two candidates or, with separate references, by both sides.
2. Each text gets a bit mask, in 32-bit *words*, with the bits of its columns set.
3. A pair's matches are the set bits in the AND of its two texts' masks.

Nothing is read back. A pool has no more columns of one order than tokens, so the offset of its tokens gives a place for
its words, and only those in use are touched. A *job* is one text and one order.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.alignment.bit_masks import count_bits
from tgmetrics_gpu.kernels.ngrams.corpus import claim_slots
from tgmetrics_gpu.kernels.ngrams.hash_table import find_owners, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import combine, hash_ngrams, ngrams_of
from tgmetrics_gpu.kernels.runtime.jobs import MAX_SCRATCH, Jobs, fill, longest, new_jobs, take_share
from tgmetrics_gpu.kernels.runtime.launch import Rows, ceil_div, kernel, launch_options
from tgmetrics_gpu.kernels.runtime.structs import Pointer

# The two low bits of a slot's state are set by the two texts that make its feature shared. Its column is above them.
_SHARED = tl.constexpr(3)
_BLOCK, _TILE = tl.constexpr(64), tl.constexpr(64)


class _Shape(NamedTuple):
    pools: tl.int32
    preds: tl.int32
    refs: tl.int32
    """The separate references of a pool, or 0 if the candidates are their own."""
    first_order: tl.int32
    orders: tl.int32


class _Features(NamedTuple):
    spans: Pointer
    """For each job: where its n-grams begin in `slots`, and their number."""
    slots: Pointer
    """For each order, and each of the `positions` of both sides: the slot of the feature that begins there."""
    positions: tl.int64
    ref_offset: tl.int64
    """The position of the references' first token."""
    keys: Pointer
    """The shared hash table, of `size` slots."""
    states: Pointer
    """For each slot."""
    size: tl.int64
    columns: Pointer
    """For each pool and order: its number of columns."""


class _Masks(NamedTuple):
    bits: Pointer
    """`[orders, words, texts of a pool]`."""
    words: tl.int64
    starts: Pointer
    """The `[S, starts_per_pool]` starts of one side's texts. Shifted by `shift`, a pool's first places its words."""
    starts_per_pool: tl.int32
    shift: tl.int32


@triton.jit
def _need(length: tl.tensor, ref_length: tl.tensor) -> tl.tensor:
    """A count and two slots for each token."""
    return 3 * max(length, ref_length)


@kernel
def _features_kernel(jobs: Jobs, shape: _Shape, features: _Features) -> None:
    preds, refs, texts = jobs.preds, jobs.refs, shape.preds + shape.refs
    share = take_share(jobs, _need(longest(preds, jobs.pred_count, _BLOCK), longest(refs, jobs.ref_count, _BLOCK)))
    job, scratch_ptr = share.first, share.memory
    while job < jobs.total:
        text, nth = job // shape.orders, (job % shape.orders).to(tl.int32)
        pool, index = text // texts, text % texts
        is_ref, group = (index >= shape.preds).to(tl.int32), pool * shape.orders + nth
        tokens_ptr, starts_ptr, lengths_ptr, row = preds.tokens, preds.starts, preds.lengths, pool * shape.preds + index
        if is_ref != 0:
            tokens_ptr, starts_ptr, lengths_ptr = refs.tokens, refs.starts, refs.lengths
            row = pool * shape.refs + index - shape.preds
        side = Rows(tokens_ptr, starts_ptr, lengths_ptr, 0)
        text_ptr, count, order = ngrams_of(side, row, shape.first_order + nth)
        start = tl.load(starts_ptr + row) + nth * features.positions + is_ref * features.ref_offset
        tl.store(features.spans + 2 * job, start)
        tl.store(features.spans + 2 * job + 1, count)

        fill(scratch_ptr, count, 0, _BLOCK)
        table = new_table(scratch_ptr + count, share.size - count, text_ptr, count, _BLOCK)
        base = 0
        while base < count:
            at = base + tl.arange(0, _BLOCK)
            live = at < count
            # Which occurrence of an n-gram gets which rank changes no text's set of features.
            owner = find_owners(table, text_ptr, at, live, order, True)
            rank = tl.atomic_add(scratch_ptr + owner, 1, mask=live, sem="relaxed")
            key = combine(combine(hash_ngrams(text_ptr, at, live, order), rank), group)
            key = tl.where(key != 0, key, 1)
            slot, is_new = claim_slots(features.keys, features.size, key, live, job * _BLOCK + at)
            holder = tl.where(shape.refs > 0, 1 + is_ref, 2 - is_new.to(tl.int32))
            before = tl.atomic_or(features.states + slot, holder, mask=live, sem="relaxed")
            completes = live & (before + holder == _SHARED)
            column = tl.atomic_add(features.columns + group + 0 * at, 1, mask=completes, sem="relaxed")
            tl.atomic_or(features.states + slot, column << 2, mask=completes, sem="relaxed")
            tl.store(features.slots + start + at, slot.to(tl.int32), mask=live)
            base += _BLOCK
        tl.debug_barrier()
        job += share.step


@triton.jit
def _load_columns(features: _Features, start: tl.tensor, at: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The columns of a job's features, and which of those have one."""
    slot = tl.load(features.slots + start + at, mask=at < count, other=0)
    state = tl.load(features.states + slot, mask=at < count, other=0)
    return state >> 2, (state & _SHARED) == _SHARED


@triton.jit
def _find_words(shape: _Shape, features: _Features, masks: _Masks, pool: tl.tensor, nth: tl.tensor) -> tl.tuple:
    """Where the words of a pool and order begin, and how many each text uses."""
    first_word = nth * masks.words + (tl.load(masks.starts + pool * masks.starts_per_pool) >> masks.shift) + pool
    used = tl.cdiv(tl.load(features.columns + pool * shape.orders + nth), 32)
    return masks.bits + first_word * (shape.preds + shape.refs), used


@kernel
def _set_bits_kernel(shape: _Shape, features: _Features, masks: _Masks) -> None:
    """One program serves one job."""
    job, texts = tl.program_id(0).to(tl.int64), shape.preds + shape.refs
    text = job // shape.orders
    bits_ptr, used = _find_words(shape, features, masks, text // texts, job % shape.orders)
    bits_ptr += text % texts
    base = 0
    while base < used:
        word = base + tl.arange(0, _BLOCK)
        tl.store(bits_ptr + word.to(tl.int64) * texts, 0, mask=word < used)
        base += _BLOCK
    tl.debug_barrier()
    start, count = tl.load(features.spans + 2 * job), tl.load(features.spans + 2 * job + 1)
    base = 0
    while base < count:
        column, shared = _load_columns(features, start, base + tl.arange(0, _BLOCK), count)
        tl.atomic_or(bits_ptr + (column >> 5).to(tl.int64) * texts, 1 << (column & 31), mask=shared, sem="relaxed")
        base += _BLOCK


@kernel
def _common_bits_kernel(
    shape: _Shape, features: _Features, masks: _Masks, pred_lengths_ptr: tl.tensor, out_ptr: tl.tensor
) -> None:
    """One program serves one tile of a pool's pairs, for one order."""
    preds, breadth, texts = shape.preds, tl.where(shape.refs > 0, shape.refs, shape.preds), shape.preds + shape.refs
    down, across = tl.cdiv(preds, _TILE), tl.cdiv(breadth, _TILE)
    tile, nth = tl.program_id(0), tl.program_id(1).to(tl.int64)
    pool = (tile // across // down).to(tl.int64)
    row = tile // across % down * _TILE + tl.arange(0, _TILE)[:, None]
    column = tile % across * _TILE + tl.arange(0, _TILE)[None, :]
    bits_ptr, used = _find_words(shape, features, masks, pool, nth)
    matches = tl.zeros([_TILE, _TILE], tl.int32)
    while used > 0:
        in_pred = tl.load(bits_ptr + row, mask=row < preds, other=0)
        in_ref = tl.load(bits_ptr + texts - breadth + column, mask=column < breadth, other=0)
        matches += count_bits((in_pred & in_ref).to(tl.uint32))
        bits_ptr += texts
        used -= 1
    # A text matches itself in the features that have no column, too.
    ngrams = tl.load(pred_lengths_ptr + pool * preds + row, mask=row < preds, other=0) - shape.first_order - nth + 1
    matches = tl.where((shape.refs == 0) & (row == column), tl.maximum(ngrams, 0).to(tl.int32), matches)
    out_ptr += (nth * shape.pools + pool) * preds * breadth
    tl.store(out_ptr + row * breadth + column, matches, mask=(row < preds) & (column < breadth))


@kernel
def _count_shared_kernel(features: _Features, out_ptr: tl.tensor) -> None:
    """One program serves one job."""
    job, hits = tl.program_id(0).to(tl.int64), tl.zeros([_BLOCK], tl.int32)
    start, count = tl.load(features.spans + 2 * job), tl.load(features.spans + 2 * job + 1)
    base = 0
    while base < count:
        _column, shared = _load_columns(features, start, base + tl.arange(0, _BLOCK), count)
        hits += shared.to(tl.int32)
        base += _BLOCK
    tl.store(out_ptr + job, tl.sum(hits, 0))


def _table_size(pools: Any, orders: int) -> int:
    """Twice the most features that there can be, and so an even number."""
    return 2 * orders * sum(min(len(rows.tokens), rows.lengths.numel() * rows.width) for rows in pools.sides)


def _mask_layout(pools: Any) -> _Masks:
    """All but the bits. A shared feature takes a token of each side, or two tokens if there is only one side."""
    side, shift = min(pools.sides, key=lambda rows: len(rows.tokens)), 5 if pools.separate else 6
    return _Masks(None, (len(side.tokens) >> shift) + len(side.starts), side.starts, side.starts.shape[1], shift)


def scratch_bytes(pools: Any, orders: int, *, with_masks: bool) -> int:
    """The most that `match_all_pairs` takes beside its result or, unless `with_masks`, that `match_others` takes."""
    texts = sum(rows.lengths.shape[1] for rows in pools.sides)
    positions = sum(len(rows.tokens) for rows in pools.sides)
    words, spans = _mask_layout(pools).words * texts * with_masks, 4 * pools.shape[0] * texts
    return 12 * _table_size(pools, orders) + 4 * (orders * (positions + words + spans) + MAX_SCRATCH)


def _find_features(pools: Any, first: int, last: int) -> tuple[_Shape, _Features]:
    (sources, preds, refs), orders, tokens = pools.shape, last - first + 1, pools.candidates.tokens
    shape, size = _Shape(sources, preds, refs if pools.separate else 0, first, orders), _table_size(pools, orders)
    jobs, positions = sources * (preds + shape.refs) * orders, sum(len(rows.tokens) for rows in pools.sides)
    # One allocation, so that one launch clears all three.
    keys, states, columns = tokens.new_zeros(size + size // 2 + sources * orders).tensor_split([size, size + size // 2])
    states, columns = states.view(torch.int32), columns.view(torch.int32)
    spans, slots = tokens.new_empty(jobs, 2), tokens.new_empty(orders, positions, dtype=torch.int32)
    features = _Features(spans, slots, positions, len(tokens), keys, states, size, columns)
    work, grid = new_jobs((pools.candidates, pools.references), jobs, _need.fn, 1)
    _features_kernel[grid](work, shape, features, **launch_options(1, 128))
    return shape, features


def match_all_pairs(pools: Any, first: int, last: int) -> Tensor:
    (shape, features), masks = _find_features(pools, first, last), _mask_layout(pools)
    masks = masks._replace(bits=features.slots.new_empty(shape.orders, masks.words, shape.preds + shape.refs))
    _set_bits_kernel[(len(features.spans),)](shape, features, masks, **launch_options(1, 128))
    out = masks.bits.new_empty(shape.orders, *pools.shape)
    tiles = shape.pools * ceil_div(shape.preds, _TILE.value) * ceil_div(shape.refs or shape.preds, _TILE.value)
    lengths = pools.candidates.lengths
    _common_bits_kernel[(tiles, shape.orders)](shape, features, masks, lengths, out, **launch_options(8, 128))
    return out


def match_others(pools: Any, last: int) -> Tensor:
    shape, features = _find_features(pools, 1, last)
    out = features.spans.new_empty(shape.pools, shape.preds, last)
    _count_shared_kernel[(out.numel(),)](features, out, **launch_options(1, 128))
    return out
