"""Bit-parallel longest common subsequence on the CPU. `kernels/lcs.py` describes the method."""

from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import intrinsic
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.cpu.hashing import clear, extend, find, insert, most_tokens, new_table
from tgmetrics_gpu.ops.cpu.runtime import arrays, compiled, for_rows, inline
from tgmetrics_gpu.ops.rows import Pairs

_ONES = uint64(2**64 - 1)
# The prediction is swept in strips of four words, whose additions overlap in the processor's pipeline.
_STRIP = 256


@intrinsic
def _add_with_carry(_: Any, a: Any, b: Any, carry: Any) -> tuple:
    """The sum of two words and a carry, and whether it overflows. A chain of these takes one instruction each."""

    def emit(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        first = builder.uadd_with_overflow(args[0], args[1])
        second = builder.uadd_with_overflow(builder.extract_value(first, 0), builder.zext(args[2], args[0].type))
        overflow = builder.or_(builder.extract_value(first, 1), builder.extract_value(second, 1))
        return context.make_tuple(builder, signature.return_type, [builder.extract_value(second, 0), overflow])

    return types.Tuple([types.uint64, types.boolean])(types.uint64, types.uint64, types.boolean), emit


@inline
def advance(column: Any, equal: Any, carry: bool) -> tuple[Any, bool]:
    """One word of the LCS table's column after one more token, and the carry into the next word."""
    matched = column & equal
    total, overflow = _add_with_carry(column, matched, carry)
    return total | (column ^ matched), overflow


@inline
def _sweep_word(equal: ndarray, text: ndarray, begin: int, end: int) -> int:
    column, common = _ONES, 0
    for at in range(begin, end):
        column, carry = advance(column, equal[text[uint64(at)], 0], False)
        common += carry
    return common


@inline
def _sweep_strip(equal: ndarray, text: ndarray, carries: ndarray, begin: int, end: int) -> int:
    column_0 = column_1 = column_2 = column_3 = _ONES
    common = 0
    for at in range(begin, end):
        number = text[uint64(at)]
        column_0, carry = advance(column_0, equal[number, 0], carries[uint64(at)] != 0)
        column_1, carry = advance(column_1, equal[number, 1], carry)
        column_2, carry = advance(column_2, equal[number, 2], carry)
        column_3, carry = advance(column_3, equal[number, 3], carry)
        carries[uint64(at)] = carry
        common += carry
    return common


@compiled
def _lcs_loop(begin: int, end: int, preds: tuple, refs: tuple, out: ndarray) -> None:
    (pred_tokens, pred_starts, pred_lengths), (ref_tokens, ref_starts, ref_lengths) = preds, refs
    longest, most = pred_lengths[begin:end].max(), most_tokens(ref_lengths, begin, end)
    slots, table = new_table(longest)
    numbers, text, carries = np.empty(longest, np.uint32), np.empty(most, np.uint32), np.empty(most, np.uint8)
    offsets = np.zeros(ref_lengths.shape[1] + 1, np.int64)
    equal = np.zeros((longest + 1, _STRIP // 64), uint64)

    for row in range(begin, end):
        length, start = pred_lengths[row], pred_starts[row]
        mask = clear(slots, length)
        distinct = 0
        for i in range(length):
            numbers[i], distinct = insert(slots, table, mask, extend(SEED, pred_tokens[uint64(start + i)]), distinct)

        # A reference token that the prediction lacks changes nothing, so it is left out.
        size = 0
        for reference in range(ref_lengths.shape[1]):
            start = ref_starts[row, reference]
            for at in range(start, start + ref_lengths[row, reference]):
                number = slots[find(slots, table, mask, extend(SEED, ref_tokens[uint64(at)]))]
                text[uint64(size)] = number
                size += number != 0
            offsets[reference + 1] = size
        carries[:size] = 0

        for base in range(0, length, _STRIP):
            strip = min(_STRIP, length - base)
            for i in range(strip):
                equal[numbers[uint64(base + i)], i >> 6] |= uint64(1) << uint64(i & 63)
            for reference in range(ref_lengths.shape[1]):
                if length <= 64:
                    out[row, reference] = _sweep_word(equal, text, offsets[reference], offsets[reference + 1])
                else:
                    out[row, reference] = _sweep_strip(equal, text, carries, offsets[reference], offsets[reference + 1])
            for i in range(strip):
                equal[numbers[uint64(base + i)], i >> 6] = 0


def lcs(pairs: Pairs) -> Tensor:
    out = np.zeros(pairs.shape, np.int64)
    work = (pairs.preds.tokens.numel() + pairs.refs.tokens.numel()) * (2 + pairs.preds.width // _STRIP)
    for_rows(_lcs_loop, len(out), work, *map(arrays, pairs), out)
    return torch.from_numpy(out)
