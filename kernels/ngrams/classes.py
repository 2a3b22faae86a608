"""Tagging tokens with their classes, and matching within each, as `ops/ngrams/classes.py` defines them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.ngrams.hash_table import count_by_owner, fill, new_table
from tgmetrics_gpu.kernels.runtime.launch import Rows, ceil_div, kernel, launch_options, new_scratch

_TAG_BITS, _TAG = tl.constexpr(constants.TAG_BITS), tl.constexpr(2**constants.TAG_BITS - 1)
_DROPPED = tl.constexpr(constants.DROPPED & _TAG.value)
_BY_RULE, _UNLISTED = tl.constexpr(constants.BY_RULE), tl.constexpr(constants.UNLISTED)
CLASSES = tl.constexpr(constants.UNLISTED + 1)
_BLOCK = tl.constexpr(128)


@kernel
def _tag_ids_kernel(
    ids_ptr: tl.tensor, size: tl.int64, classes_ptr: tl.tensor, vocabulary: tl.int64, out_ptr: tl.tensor
) -> None:
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    ids = tl.load(ids_ptr + at, mask=at < size, other=0)
    classes = tl.load(classes_ptr + ids, mask=(ids >= 0) & (ids < vocabulary), other=_UNLISTED)
    tl.store(out_ptr + at, (ids << _TAG_BITS) | (classes & _TAG), mask=at < size)


def tag_ids(ids: Tensor, classes: Tensor) -> Tensor:
    out, size = torch.empty_like(ids), ids.shape[0]
    _tag_ids_kernel[(ceil_div(size, _BLOCK.value),)](ids, size, classes, classes.shape[0], out, **launch_options(4))
    return out


@kernel
def _tag_words_kernel(
    starts_ptr: tl.tensor,
    words_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    ruled_ptr: tl.tensor,
    given_ptr: tl.tensor,
    has_given: tl.int32,
    lowercase: tl.int32,
    out_ptr: tl.tensor,
) -> None:
    start, length = tl.load(starts_ptr + tl.program_id(0)), tl.load(lengths_ptr + tl.program_id(0)).to(tl.int32)
    first = length
    base = 0
    while base < length:
        at = base + tl.arange(0, _BLOCK)
        ruled = tl.load(ruled_ptr + start + at, mask=at < length, other=_DROPPED)
        first = tl.min(tl.where((ruled & _TAG) != _DROPPED, tl.minimum(at, first), first), 0)
        classes = tl.where(at == first, ruled >> _TAG_BITS, ruled)
        if has_given != 0:
            given = tl.load(given_ptr + start + at, mask=at < length, other=0)
            classes = tl.where(given == _BY_RULE, classes, given)
        words = tl.load(words_ptr + start + at, mask=at < length, other=0)
        ids = tl.where(lowercase != 0, ruled >> 2 * _TAG_BITS, words)
        tl.store(out_ptr + start + at, (ids << _TAG_BITS) | (classes & _TAG), mask=at < length)
        base += _BLOCK


def tag_words(texts: tuple[Tensor, Tensor, Tensor], ruled: Tensor, given: Tensor | None, lowercase: bool) -> Tensor:
    """`texts` are a split's starts, words and lengths."""
    out, overrides = torch.empty_like(ruled), (ruled, 0) if given is None else (given, 1)
    _tag_words_kernel[(texts[2].shape[0],)](*texts, ruled, *overrides, int(lowercase), out, **launch_options(4, 128))
    return out


@triton.jit
def _write_by_class(out_ptr: tl.tensor, tokens_ptr: tl.tensor, length: tl.tensor, counts: tl.tuple) -> None:
    """Count a text's tokens by class. With two `counts` by owner, each token counts as the smaller."""
    tag = tl.arange(0, _TAG + 1)
    sums = tl.zeros([_TAG + 1, _BLOCK], tl.int32)
    base = 0
    while base < length:
        at = base + tl.arange(0, _BLOCK)
        own, count = tl.load(tokens_ptr + at, mask=at < length, other=_DROPPED) & _TAG, tl.full([_BLOCK], 1, tl.int32)
        if counts is not None:
            count = tl.load(counts[0] + at, mask=at < length, other=0)
            count = tl.minimum(count, tl.load(counts[1] + at, mask=at < length, other=0))
        sums += tl.where(tag[:, None] == own.to(tl.int32)[None, :], count[None, :], 0)
        base += _BLOCK
    tl.store(out_ptr + tag, tl.sum(sums, 1), mask=tag < CLASSES)


@kernel
def _match_classes_kernel(
    pred_ptr: tl.tensor,
    pred_starts_ptr: tl.tensor,
    pred_lengths_ptr: tl.tensor,
    pred_width: tl.int32,
    ref_ptr: tl.tensor,
    ref_starts_ptr: tl.tensor,
    ref_lengths_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    out_ptr: tl.tensor,
    pairs: tl.int64,
    references: tl.int32,
) -> None:
    """One program serves one pair at a time. Its scratch has each side's counts by owner, then the slots."""
    pair = tl.program_id(0).to(tl.int64)
    in_pred_ptr = scratch_ptr + pair * 5 * pred_width
    while pair < pairs:
        tokens_ptr = pred_ptr + tl.load(pred_starts_ptr + pair // references)
        ref_tokens_ptr = ref_ptr + tl.load(ref_starts_ptr + pair)
        length = tl.load(pred_lengths_ptr + pair // references).to(tl.int32)
        ref_length = tl.load(ref_lengths_ptr + pair).to(tl.int32)
        in_ref_ptr, counts_ptr = in_pred_ptr + length, out_ptr + pair * 3 * CLASSES
        fill(in_pred_ptr, 2 * length, 0, _BLOCK)
        table = new_table(in_ref_ptr + length, 3 * pred_width, tokens_ptr, length, _BLOCK)
        count_by_owner(table, tokens_ptr, length, 1, in_pred_ptr, True, _BLOCK)
        count_by_owner(table, ref_tokens_ptr, ref_length, 1, in_ref_ptr, False, _BLOCK)
        _write_by_class(counts_ptr, tokens_ptr, length, (in_pred_ptr, in_ref_ptr))
        _write_by_class(counts_ptr + CLASSES, tokens_ptr, length, None)
        _write_by_class(counts_ptr + 2 * CLASSES, ref_tokens_ptr, ref_length, None)
        tl.debug_barrier()
        pair += tl.num_programs(0)


def match(preds: Rows, refs: Rows) -> Tensor:
    rows, references = refs[2].shape
    out = refs[2].new_empty(rows, references, 3, CLASSES.value)
    scratch, programs = new_scratch(out, rows * references, 5 * preds[3])
    arguments = *preds, *refs[:3], scratch, out, rows * references, references
    _match_classes_kernel[(programs,)](*arguments, **launch_options(4, 128))
    return out
