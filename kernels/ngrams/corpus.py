"""Counting a corpus's n-grams in one hash table that all programs share.

A program serves part of one text, for one order. A slot holds a key, or 0 while it is free. The key 0 itself has
the extra slot at the end.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.ngrams.hashing import combine, hash_ngrams, ngrams_of
from tgmetrics_gpu.kernels.runtime.launch import Rows, ceil_div, kernel, launch_options

_BLOCK = tl.constexpr(128)


@triton.jit
def claim_slots(keys_ptr: tl.tensor, size: tl.tensor, key: tl.tensor, live: tl.tensor, spread: tl.tensor) -> tl.tuple:
    """The slot of each `live` key, and whether this lane put the key there. Idle lanes go to slot `spread`."""
    pending = live & (key != 0)
    slot = tl.where(pending, key & 0x7FFFFFFFFFFFFFFF, spread) % size
    is_new = tl.zeros(key.shape, tl.int1)
    while tl.max(pending.to(tl.int32), 0) > 0:
        # A compare-and-swap has no mask, so lanes that are done swap 0 for 0.
        held = tl.atomic_cas(keys_ptr + slot, tl.zeros_like(key), tl.where(pending, key, 0), sem="relaxed")
        is_new = is_new | (pending & (held == 0))
        pending = pending & (held != 0) & (held != key)
        slot = tl.where(pending, tl.where(slot + 1 < size, slot + 1, 0), slot)
    return tl.where(key != 0, slot, size), is_new


@kernel
def _repeats_kernel(
    texts: Rows,
    documents_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    size: tl.int64,
    by_document: tl.int32,
) -> None:
    text = tl.program_id(0).to(tl.int64)
    ngrams = ngrams_of(texts, text, tl.program_id(1) + 1)
    base = tl.program_id(2) * _BLOCK
    while base < ngrams.size:
        at = base + tl.arange(0, _BLOCK)
        counted, spread = at < ngrams.size, text * _BLOCK + at
        key = hash_ngrams(ngrams.tokens, at, counted, ngrams.order)
        if by_document != 0:
            # A second table holds a hash of each pair of an n-gram and a document that has it.
            pair = combine(key, tl.load(documents_ptr + text))
            _pair_slot, counted = claim_slots(keys_ptr + size + 1, size, tl.where(pair != 0, pair, 1), counted, spread)
        slot, _is_new = claim_slots(keys_ptr, size, key, counted, spread)
        tl.atomic_add(counts_ptr + slot, 1, mask=counted, sem="relaxed")
        base += tl.num_programs(2) * _BLOCK


def count(texts: Rows, documents: Tensor, last: int, by_document: bool, ngrams: int) -> tuple[Tensor, Tensor]:
    """The table's keys and their int32 counts, which are 0 in free slots. The texts have at most `ngrams` n-grams."""
    size, options = 2 * max(ngrams, 1), launch_options(2, 128)
    keys = documents.new_zeros((1 + by_document) * size + 1)
    counts = documents.new_zeros(size + 1, dtype=torch.int32)
    grid = documents.shape[0], last, min(ceil_div(texts.width, _BLOCK.value), 8)
    _repeats_kernel[grid](texts, documents, keys, counts, size, by_document, **options)
    return keys[: size + 1], counts
