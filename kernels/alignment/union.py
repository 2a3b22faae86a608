"""The union of sentences' longest common subsequences, as `ops/alignment/union.py` defines it. A job is one pair.

Strips are of the reference, as `bit_masks.py` describes, whatever sentences their tokens are in: carries are stopped at
a sentence's end. The forward sweep takes the LCS's steps through the prediction, and starts afresh at each of its
sentences. The backward sweep follows one backtrace for each reference sentence, all at once: each has its cursor as a
bit, which an addition moves. So the time depends on the two lengths, and not on the numbers of sentences.

To save memory, the forward sweep keeps only its carries, and the column before each chunk of the latest strip. So a
strip is swept forward again just before its backward sweep, which takes each chunk's steps once more.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu._recording import greater, lesser
from tgmetrics_gpu.kernels.alignment.bit_masks import (
    CHUNK,
    GROUP,
    ONES,
    WORD,
    Masks,
    build_masks,
    carries_in,
    idle_steps,
    load_masks,
    masks_need,
    strip_options,
)
from tgmetrics_gpu.kernels.ngrams.hash_table import count_by_owner, find_owners, new_table
from tgmetrics_gpu.kernels.ngrams.hashing import Ngrams, ngrams_of
from tgmetrics_gpu.kernels.runtime.jobs import Jobs, fill, longest, new_jobs, take_share
from tgmetrics_gpu.kernels.runtime.launch import kernel, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer


class _Sweep(NamedTuple):
    """The prediction against one strip. Bytes have a bit for each step of a chunk, with the first step lowest."""

    masks: Masks
    chunks: tl.tensor
    words: tl.tensor
    """How many lanes have a word of the strip."""
    begins: Pointer
    """A byte for each chunk: the steps that begin a sentence."""
    backward: Pointer
    """A byte for each chunk: the backward sweep's carries, which each group overwrites for the next."""
    forward: Pointer
    """`[groups + 1, chunks]` bytes: the forward sweep's carries into each group."""
    columns: Pointer
    """`[chunks, words]`."""


@triton.jit
def _kept(length: tl.tensor, ref_length: tl.tensor) -> tl.tensor:
    """The int32s that last through a pair: a bit for each reference token, and the bytes of `_Sweep`."""
    return (ref_length // 32 + 1) + (ref_length // 1024 + 4) * (length // 32 + 1)


@triton.jit
def _columns(length: tl.tensor, size: tl.tensor) -> tl.tensor:
    return (length // 8 + 1) * (size // 32 + 1)


@triton.jit
def _sentence_starts(sentences_ptr: tl.tensor, first: tl.tensor, length: tl.tensor, count: tl.tensor) -> tl.tensor:
    """An int64 with a bit for each of `count` positions from `first`: whether it begins a sentence or is no token."""
    bits = tl.zeros(first.shape, tl.int64)
    before = tl.load(sentences_ptr + first - 1, mask=(first > 0) & (first < length), other=0)
    nth = 0
    while nth < count:
        at = first + nth
        sentence = tl.load(sentences_ptr + at, mask=(at >= 0) & (at < length), other=0)
        bits |= ((at <= 0) | (at >= length) | (sentence != before)).to(tl.int64) << nth
        before = sentence
        nth += 1
    return bits


@triton.jit
def _reversed(bits: tl.tensor) -> tl.tensor:
    """Compilers know this form, and replace it with one instruction."""
    bits = (bits >> 16) | (bits << 16)
    bits = ((bits >> 8) & 0x00FF00FF) | ((bits & 0x00FF00FF) << 8)
    bits = ((bits >> 4) & 0x0F0F0F0F) | ((bits & 0x0F0F0F0F) << 4)
    bits = ((bits >> 2) & 0x33333333) | ((bits & 0x33333333) << 2)
    return ((bits >> 1) & 0x55555555) | ((bits & 0x55555555) << 1)


@triton.jit
def _take_steps(sweep: _Sweep, column: tl.tensor, lasts: tl.tensor, chunk: tl.tensor, active: tl.tensor) -> tl.tuple:
    """A chunk's match masks, the column after each of its steps, the carries that leave each word, and its `begins`."""
    lane, inner = tl.arange(0, column.shape[0]), lasts ^ ONES
    equal = load_masks(sweep.masks, tl.where(active, chunk, 0))
    begins = tl.load(sweep.begins + chunk, mask=active, other=0).to(tl.uint32)
    entering = tl.load(sweep.forward + lane // GROUP * sweep.chunks + chunk, mask=active, other=0).to(tl.uint32)
    columns, leaving = (), tl.zeros(column.shape, tl.uint32)
    for step in tl.static_range(CHUNK):
        column = tl.where(begins & (1 << step) != 0, ONES, column)
        matched = column & equal[step]
        total = (column & inner) + (matched & inner)
        generates, propagates = total < (column & inner), total == ONES
        carry = carries_in(generates, propagates, (entering >> step) & 1, (lane % GROUP).to(tl.uint32))
        leaving = tl.where(generates | (propagates & (carry != 0)), leaving | (1 << step), leaving)
        column = (total + carry) | (column ^ matched)
        columns = columns + (column,)  # type: ignore[assignment]
    return equal, columns, leaving, begins


@triton.jit
def _sweep_forward(sweep: _Sweep, lasts: tl.tensor) -> None:
    lane, groups = tl.arange(0, lasts.shape[0]), tl.cdiv(sweep.words, GROUP)
    group, column = lane // GROUP, tl.full(lasts.shape, ONES, tl.uint32)
    turn = 0
    while turn < sweep.chunks + groups - 1:
        chunk = turn - group
        active = (chunk >= 0) & (chunk < sweep.chunks) & (group < groups)
        saved_ptr = sweep.columns + chunk * sweep.words + lane
        tl.store(saved_ptr, column.to(tl.int32, bitcast=True), mask=active & (lane < sweep.words))
        _equal, columns, leaving, _begins = _take_steps(sweep, column, lasts, chunk, active)
        column = columns[CHUNK - 1]  # Before its first chunk, a group computes junk. The first step then resets it.
        handed_ptr = sweep.forward + (group + 1) * sweep.chunks + chunk
        tl.store(handed_ptr, leaving.to(tl.uint8), mask=active & (lane % GROUP == GROUP - 1))
        tl.debug_barrier()
        turn += 1


@triton.jit
def _sweep_backward(sweep: _Sweep, firsts: tl.tensor, lasts: tl.tensor) -> tl.tensor:
    """The bits of the tokens on an LCS. Words and lanes are reversed here, as cursors must move the way carries do."""
    lane, groups = tl.arange(0, lasts.shape[0]), tl.cdiv(sweep.words, GROUP)
    group, place = lane // GROUP, ((lane % GROUP) ^ (GROUP - 1)).to(tl.uint32)
    movable, origins = _reversed(firsts) ^ ONES, _reversed(lasts)
    cursors, moved, on_lcs = origins, tl.zeros_like(origins), tl.zeros_like(origins)
    turn = sweep.chunks + groups - 2
    while turn >= 0:
        chunk = turn - group
        active = (chunk >= 0) & (chunk < sweep.chunks) & (group < groups)
        saved = tl.load(sweep.columns + chunk * sweep.words + lane, mask=active & (lane < sweep.words), other=0)
        entering = tl.load(sweep.backward + chunk, mask=active, other=0).to(tl.uint32)
        equal, columns, _leaving, begins = _take_steps(sweep, saved.to(tl.uint32, bitcast=True), lasts, chunk, active)
        leaving, found = tl.zeros_like(origins), tl.zeros_like(origins)
        for step in range(CHUNK - 1, -1, -1):  # The tuples shift, as in `load_masks`.
            mask, column, bit = equal[CHUNK - 1], columns[CHUNK - 1], tl.cast(1 << step, tl.uint32)
            equal, columns = (mask,) + equal[: CHUNK - 1], (column,) + columns[: CHUNK - 1]
            # A cursor skips tokens that neither match nor lengthen the LCS. After a match it has `moved` on by one.
            matches, skipped = _reversed(mask), _reversed(column & (mask ^ ONES)) & movable
            total = skipped + (cursors | (moved << 1))
            generates, propagates = (total < skipped) | (moved >> 31 != 0), total == ONES
            carry = carries_in(generates, propagates, ((entering & bit) != 0).to(tl.uint32), place)
            leaving = tl.where(generates | (propagates & (carry != 0)), leaving | bit, leaving)
            landed = (total + carry) & (skipped ^ ONES)
            hits, restarts = landed & matches, begins & bit != 0
            cursors, moved = tl.where(restarts, origins, landed ^ hits), tl.where(restarts, 0, hits & movable)
            found |= hits
        cursors, moved = tl.where(active, cursors, origins), tl.where(active, moved, 0)
        on_lcs |= tl.where(active, found, 0)
        tl.store(sweep.backward + chunk, leaving.to(tl.uint8), mask=active & (place == GROUP - 1))
        tl.debug_barrier()
        turn -= 1
    return _reversed(on_lcs)


@triton.jit
def _count_hits(
    pred: Ngrams, ref: Ngrams, marks_ptr: tl.tensor, counts_ptr: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Each marked token uses up one of its occurrences in the prediction, and is a hit if there was one left."""
    fill(counts_ptr, pred.size, 0, BLOCK)
    table = new_table(counts_ptr + pred.size, 4 * pred.size, pred.tokens, pred.size, BLOCK)
    count_by_owner(table, pred.tokens, pred.size, 1, counts_ptr, True, BLOCK)
    hits = tl.zeros([BLOCK], tl.int32)
    base = 0
    while base < ref.size:
        at = base + tl.arange(0, BLOCK)
        marked = (tl.load(marks_ptr + (at >> 5), mask=at < ref.size, other=0) >> (at & 31)) & 1 != 0
        owner = find_owners(table, ref.tokens, at, marked, 1, False)
        left = tl.atomic_add(counts_ptr + owner, -1, mask=marked, sem="relaxed")
        hits += (marked & (left > 0)).to(tl.int32)
        base += BLOCK
    return tl.sum(hits, 0)


@triton.jit
def _mark_lcs_tokens(
    pred: Ngrams, ref: Ngrams, sentences: tl.tuple, marks_ptr: tl.tensor, LANES: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Set a bit for each reference token that is on an LCS. The rest of the scratch follows those bits."""
    pred_sentences_ptr, ref_sentences_ptr = sentences
    lane, chunks, strips = tl.arange(0, LANES), tl.cdiv(pred.size, CHUNK), tl.cdiv(ref.size, LANES * WORD)
    begins_ptr = (marks_ptr + tl.cdiv(ref.size, WORD)).to(tl.pointer_type(tl.uint8))
    columns_ptr = marks_ptr + _kept(pred.size, ref.size)
    masks_ptr = columns_ptr + _columns(pred.size, tl.minimum(ref.size, LANES * WORD))
    fill(begins_ptr + chunks, 2 * chunks, 0, LANES)  # No carry enters either sweep's first group.
    base = 0
    while base < chunks:
        begins = _sentence_starts(pred_sentences_ptr, (base + lane) * CHUNK - idle_steps(pred.size), pred.size, CHUNK)
        tl.store(begins_ptr + base + lane, begins.to(tl.uint8), mask=base + lane < chunks)
        base += LANES

    turn = 0
    while turn < 2 * strips - 1:  # Up through the strips, and down again.
        start = tl.minimum(turn, 2 * strips - 2 - turn) * LANES * WORD
        strip = Ngrams(ref.tokens + start, tl.minimum(ref.size - start, LANES * WORD), ref.order)
        masks, words = build_masks(masks_ptr, strip, pred, LANES, BLOCK), tl.cdiv(strip.size, WORD)
        forward_ptr = begins_ptr + (2 + start // (GROUP * WORD)) * chunks
        sweep = _Sweep(masks, chunks, words, begins_ptr, begins_ptr + chunks, forward_ptr, columns_ptr)
        starts = _sentence_starts(ref_sentences_ptr, start + lane * WORD, ref.size, WORD + 1)
        firsts, lasts = starts.to(tl.uint32), (starts >> 1).to(tl.uint32)
        _sweep_forward(sweep, lasts)
        if turn >= strips - 1:
            on_lcs = _sweep_backward(sweep, firsts, lasts).to(tl.int32, bitcast=True)
            tl.store(marks_ptr + start // WORD + lane, on_lcs, mask=lane < words)
        turn += 1


@kernel
def _union_kernel(
    jobs: Jobs,
    pred_sentences_ptr: tl.tensor,
    ref_sentences_ptr: tl.tensor,
    out_ptr: tl.tensor,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    most, widest = longest(jobs.preds, jobs.pred_count, LANES), longest(jobs.refs, jobs.ref_count, LANES)
    size = tl.minimum(widest, LANES * WORD)
    share = take_share(jobs, _kept(most, widest) + max(_columns(most, size) + masks_need(size, most), 5 * most))
    pair = share.first
    while pair < jobs.total:
        row, hits = pair // jobs.references, 0
        pred, ref = ngrams_of(jobs.preds, row, 1), ngrams_of(jobs.refs, pair, 1)
        if (pred.size > 0) & (ref.size > 0):
            start, ref_start = tl.load(jobs.preds.starts + row), tl.load(jobs.refs.starts + pair)
            sentences = pred_sentences_ptr + start, ref_sentences_ptr + ref_start
            _mark_lcs_tokens(pred, ref, sentences, share.memory, LANES, BLOCK)
            hits = _count_hits(pred, ref, share.memory, share.memory + _kept(pred.size, ref.size), BLOCK)
        tl.store(out_ptr + pair, hits)
        tl.debug_barrier()  # The next pair overwrites the scratch.
        pair += share.step


def union_hits(pairs: Any, *sentences: Tensor, groups: int) -> Tensor:
    def need(length: int, ref_length: int) -> int:
        size = lesser(ref_length, groups * GROUP.value * WORD.value)
        return _kept.fn(length, ref_length) + greater(
            _columns.fn(length, size) + masks_need.fn(size, length), 5 * length
        )

    out = new_buffer(pairs.preds.tokens, *pairs.shape)
    jobs, grid = new_jobs(pairs, out.numel(), need, groups)
    _union_kernel[grid](jobs, *sentences, out, **strip_options(groups, registers=168))  # At 128 it would spill.
    return out
