"""Row packing on the CPU."""

import math

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import KEPT, LATE_TOKENS, UNKNOWN, UNKNOWN_TOKENS, VANISHES
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows, inline
from tgmetrics_gpu.ops.pack import PackRule, RawRows, special_ids
from tgmetrics_gpu.ops.rows import Rows

_NO_MASK = np.empty(0, np.bool_)
_NO_SKIP = np.empty(0, np.int64)
_NO_VOCABULARY = np.empty(0, np.uint8)


@inline
def _position(specials: ndarray, token: int) -> int:
    for i in range(len(specials)):
        if specials[i] == token:
            return i
    return len(specials)


@compiled
def _pack_loop(
    begin: int,
    end: int,
    ids: ndarray,
    mask: ndarray,
    skip: ndarray,
    vocabulary: ndarray,
    offsets: ndarray,
    specials: ndarray,
    eos_count: int,
    keep_eos: bool,
    leading_eos_ends: bool,
    least: int,
    tokens: ndarray,
    lengths: ndarray,
    marks: ndarray,
) -> None:
    # One bit for each value of an id's low six bits rules out most ids without a search.
    suspects = uint64(0)
    for special in specials:
        suspects |= uint64(1) << uint64(special & 63)

    for row in range(begin, end):
        start, stop = offsets[row], offsets[row + 1]
        first = start + min(max(skip[row], 0), stop - start) if len(skip) else start
        out = start
        ended, mark = False, 0
        for at in range(first, stop):
            token = ids[uint64(at)]
            if token < least or (len(mask) and not mask[uint64(at)]):
                continue
            if (suspects >> uint64(token & 63)) & uint64(1):
                which = _position(specials, token)
                if which < eos_count and not ended and (leading_eos_ends or out > start):
                    ended = True
                    tokens[out] = token
                    out += keep_eos
                if which < len(specials):
                    continue
            if len(vocabulary):
                fate = UNKNOWN if token >= len(vocabulary) else vocabulary[uint64(token)] if token >= 0 else VANISHES
                if fate != KEPT:
                    mark |= UNKNOWN_TOKENS * (fate == UNKNOWN and not ended)
                    continue
            if ended:
                mark |= LATE_TOKENS
                break
            tokens[uint64(out)] = token
            out += 1
        lengths[row] = out - start
        marks[row] = mark


def _flat(tensor: Tensor, dtype: type) -> ndarray:
    return np.ascontiguousarray(tensor.numpy(), dtype).reshape(-1)


def pack(raw: RawRows, rule: PackRule) -> tuple[Rows, Tensor]:
    ids, rows = _flat(raw.ids, np.int64), math.prod(raw.shape)
    offsets = np.arange(0, len(ids) + 1, raw.ids.shape[-1]) if raw.offsets is None else raw.offsets.numpy()
    tokens, lengths, marks = np.empty_like(ids), np.empty(rows, np.int64), np.empty(rows, np.uint8)
    for_rows(
        *(_pack_loop, rows, len(ids) // 4, ids),
        _NO_MASK if raw.mask is None else _flat(raw.mask, np.bool_),
        _NO_SKIP if raw.skip is None else raw.skip.numpy(),
        _NO_VOCABULARY if raw.vocabulary is None else raw.vocabulary.numpy(),
        *(
            offsets,
            special_ids(rule, raw.ids.device).numpy(),
            len(rule.eos),
            rule.keep_eos,
            rule.leading_eos_ends,
        ),
        0 if raw.ids.dtype.is_signed else -(2**63),
        *(tokens, lengths, marks),
    )
    return raw.packed(*map(torch.from_numpy, (tokens, offsets[:-1], lengths, marks)))
