"""Bit-parallel longest common subsequence on the CPU. `kernels/alignment/lcs.py` describes the method."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from numba.extending import intrinsic
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.ops.cpu.ngrams.hashing import longest_row, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.ngrams.numbering import look_up_values, number_values
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows, inline, subroutine
from tgmetrics_gpu.ops.runtime.rows import Pairs

_ONES = uint64(2**64 - 1)
# The prediction is swept in strips of four words, whose additions overlap in the processor's pipeline.
_STRIP, _WORDS = 256, uint64(4)


@intrinsic
def _add_with_carry(_: Any, a: Any, b: Any, carry: Any) -> tuple:
    """The sum of two words and a carry, and whether it overflows. A chain of these takes one instruction each."""

    def emit(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        first = builder.uadd_with_overflow(args[0], args[1])
        second = builder.uadd_with_overflow(builder.extract_value(first, 0), builder.zext(args[2], args[0].type))
        overflow = builder.or_(builder.extract_value(first, 1), builder.extract_value(second, 1))
        return context.make_tuple(builder, signature.return_type, [builder.extract_value(second, 0), overflow])

    return types.Tuple([types.uint64, types.boolean])(types.uint64, types.uint64, types.boolean), emit


@intrinsic
def count_bits(_: Any, bits: Any) -> tuple:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@inline
def advance(column: Any, equal: Any, carry: bool) -> tuple[Any, bool]:
    """One word of the LCS table's column after one more token, and the carry into the next word."""
    total, overflow = _add_with_carry(column, column & equal, carry)
    return total | (column & ~equal), overflow


@inline
def new_masks(longest: int, words: int) -> ndarray:
    """Zeroed match masks of so many `words` for each number. `np.zeros` would take longer to compile."""
    equal = np.empty((longest + 1) * words, uint64)
    equal[:] = 0
    return equal


@subroutine
def _sweep_word(equal: ndarray, text: ndarray, carries: ndarray, size: int) -> None:
    column = _ONES
    for at in range(size):
        column, carries[at] = advance(column, equal[_WORDS * text[at]], carries[at] != 0)


@subroutine
def _sweep_strip(equal: ndarray, text: ndarray, carries: ndarray, size: int) -> None:
    column_0 = column_1 = column_2 = column_3 = _ONES
    for at in range(size):
        first = _WORDS * text[at]
        column_0, carry = advance(column_0, equal[first], carries[at] != 0)
        column_1, carry = advance(column_1, equal[first + uint64(1)], carry)
        column_2, carry = advance(column_2, equal[first + uint64(2)], carry)
        column_3, carries[at] = advance(column_3, equal[first + uint64(3)], carry)


class LcsScratch(NamedTuple):
    pred: ndarray
    """The numbers of the prediction's tokens that the reference has too."""
    text: ndarray
    """The same for the reference."""
    equal: ndarray
    """For each number, its places in the strip as bits. All 0 between strips."""
    carries: ndarray
    is_shared: ndarray


@inline
def new_scratch(longest: int, most: int) -> LcsScratch:
    """For `common_length`, with the most tokens of a prediction and of a reference."""
    pred, text, equal = np.empty(longest, np.uint32), np.empty(most, np.uint32), new_masks(longest, _STRIP // 64)
    return LcsScratch(pred, text, equal, np.empty(most, np.uint8), np.empty(longest + 1, np.uint8))


@subroutine
def common_length(numbers: ndarray, width: int, start: int, count: int, scratch: LcsScratch) -> int:
    """The LCS of the prediction's `width` numbers, which come first, and a reference's `count` from `start` on."""
    pred, text, equal, carries, is_shared = scratch
    if width <= 64:  # One word holds the prediction, so the passes below would cost more than they save.
        column = _ONES
        for at in range(width):
            equal[numbers[at]] |= uint64(1) << uint64(at)
        for at in range(count):
            column, _ = advance(column, equal[numbers[uint64(start + at)]], False)
        for number in range(width + 1):
            equal[number] = 0
        return count_bits(~column)
    # A token that the other side lacks changes nothing, so it is left out.
    length = size = common = 0
    for number in range(width + 1):
        is_shared[number] = 0
    for at in range(count):
        text[uint64(size)] = number = numbers[uint64(start + at)]
        carries[at], is_shared[number] = 0, 1
        size += number != 0
    for at in range(width):
        pred[uint64(length)] = number = numbers[at]
        length += is_shared[number]

    for base in range(0, length, _STRIP):
        strip = min(_STRIP, length - base)
        for i in range(strip):
            equal[_WORDS * pred[uint64(base + i)] + uint64(i >> 6)] |= uint64(1) << uint64(i & 63)
        if strip <= 64:
            _sweep_word(equal, text, carries, size)
        else:
            _sweep_strip(equal, text, carries, size)
        for i in range(strip):
            equal[_WORDS * pred[uint64(base + i)] + uint64(i >> 6)] = 0
    for at in range(size):
        common += carries[at]
    return common


@compiled
def lcs_loop(begin: int, end: int, preds: RowArrays, refs: RowArrays, out: ndarray) -> None:
    longest, most = longest_row(preds.lengths, begin, end), most_tokens(refs.lengths, begin, end)
    table, numbers, scratch = new_table(longest), np.empty(longest + most, np.uint32), new_scratch(longest, most)
    for row in range(begin, end):
        width = preds.lengths[row]
        shift = number_values(preds.tokens, preds.starts[row], width, table, numbers)
        for reference in range(refs.lengths.shape[1]):
            count = refs.lengths[row, reference]
            look_up_values(refs.tokens, refs.starts[row, reference], count, table, shift, numbers, width)
            out[row, reference] = common_length(numbers, width, width, count, scratch)


def lcs_work(pairs: Pairs) -> int:
    return (pairs.preds.tokens.numel() + pairs.refs.tokens.numel()) * (2 + pairs.preds.width // _STRIP)


def lcs(pairs: Pairs) -> Tensor:
    out = np.empty(pairs.shape, np.int64)
    for_rows(lcs_loop, len(out), lcs_work(pairs), *map(arrays, pairs), out)
    return torch.from_numpy(out)
