"""Tagging tokens with their classes, as `ops/words/classes.py` defines it."""

from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.runtime.launch import Rows, ceil_div, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

_TAG_BITS, _TAG = tl.constexpr(constants.TAG_BITS), tl.constexpr(constants.TAG)
_DROPPED = tl.constexpr(constants.DROPPED & constants.TAG)
_BY_RULE, _UNLISTED, _BLOCK = tl.constexpr(constants.BY_RULE), tl.constexpr(constants.UNLISTED), tl.constexpr(128)


@kernel
def _tag_ids_kernel(
    ids_ptr: tl.tensor, size: tl.int64, classes_ptr: tl.tensor, vocabulary: tl.int64, out_ptr: tl.tensor
) -> None:
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    ids = tl.load(ids_ptr + at, mask=at < size, other=0)
    classes = tl.load(classes_ptr + ids, mask=(ids >= 0) & (ids < vocabulary), other=_UNLISTED)
    tl.store(out_ptr + at, (ids << _TAG_BITS) | (classes & _TAG), mask=at < size)


def tag_ids(ids: Tensor, classes: Tensor) -> Tensor:
    out, size = new_buffer(ids, *ids.shape), ids.shape[0]
    _tag_ids_kernel[(ceil_div(size, _BLOCK.value),)](ids, size, classes, classes.shape[0], out, **launch_options(4))
    return out


class _Classes(NamedTuple):
    ruled: Pointer
    given: Pointer
    has_given: tl.int32
    """If not, `given` is not read. A None in its place would need a second binary."""


@kernel
def _tag_words_kernel(words: Rows, source: _Classes, lowercase: tl.int32, out_ptr: tl.tensor) -> None:
    """One program serves one text."""
    start, length = tl.load(words.starts + tl.program_id(0)), tl.load(words.lengths + tl.program_id(0)).to(tl.int32)
    first = length
    base = 0
    while base < length:
        at = base + tl.arange(0, _BLOCK)
        ruled = tl.load(source.ruled + start + at, mask=at < length, other=_DROPPED)
        first = tl.min(tl.where((ruled & _TAG) != _DROPPED, tl.minimum(at, first), first), 0)
        classes = tl.where(at == first, ruled >> _TAG_BITS, ruled)
        if source.has_given != 0:
            given = tl.load(source.given + start + at, mask=at < length, other=0)
            classes = tl.where(given == _BY_RULE, classes, given)
        ids = tl.load(words.tokens + start + at, mask=at < length, other=0)
        ids = tl.where(lowercase != 0, ruled >> 2 * _TAG_BITS, ids)
        tl.store(out_ptr + start + at, (ids << _TAG_BITS) | (classes & _TAG), mask=at < length)
        base += _BLOCK


def tag_words(words: Any, ruled: Tensor, given: Tensor | None, lowercase: bool) -> Any:
    out = new_buffer(ruled, *ruled.shape)
    source = _Classes(ruled, ruled if given is None else given, given is not None)
    _tag_words_kernel[(words.lengths.shape[0],)](words, source, lowercase, out, **launch_options(4, 128))
    return words._replace(tokens=out)
