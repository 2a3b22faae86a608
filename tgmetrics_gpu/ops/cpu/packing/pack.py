"""Row packing on the CPU."""

import functools
import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BAD_MASKS, BAD_PROMPT_LENGTH, NO_ANSWER, ORDINARY, SKIPPED, UNKNOWN
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows, inline, subroutine
from tgmetrics_gpu.ops.packing.pack import FlatRule, PackRule, RawRows, flat_rule
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows, Rows

_NO_MASK, _NO_SKIP, _NO_STATUS = np.empty(0, np.bool_), np.empty(0, np.int64), np.empty(0, np.uint8)
_BLOCK, _FEW_SPECIALS = 32, 8


@inline
def index_of(specials: ndarray, token: int) -> int:
    """The token's place among `specials`, or their number if it is none of them."""
    for i in range(len(specials)):
        if specials[i] == token:
            return i
    return len(specials)


@inline
def _may_be_special(special_bits: Any, token: int) -> bool:
    return (special_bits >> uint64(token & 63)) & uint64(1) != 0


@subroutine
def _end_of_run(ids: ndarray, at: int, stop: int) -> int:
    """The last position of a run of one id, such as padding. If its first is dropped, so are the others."""
    token = ids[uint64(at)]
    while at + _BLOCK < stop and ids[uint64(at + 1)] == token:
        differences = 0
        for i in range(_BLOCK):
            differences |= ids[uint64(at + 1 + i)] ^ token
        if differences:
            break
        at += _BLOCK
    while at + 1 < stop and ids[uint64(at + 1)] == token:
        at += 1
    return at


@subroutine
def _copy_blocks(ids: ndarray, at: int, stop: int, specials: ndarray, tokens: ndarray, out: int) -> int:
    """Copy whole blocks that have no special or negative id, and return the ids copied. The loops run on vectors."""
    copied = 0
    while at + copied + _BLOCK <= stop:
        first, found = at + copied, 0
        for i in range(_BLOCK):
            tokens[uint64(out + copied + i)] = token = ids[uint64(first + i)]
            found |= token
        for special in specials:
            for i in range(_BLOCK):
                found |= -1 if ids[uint64(first + i)] == special else 0
        if found < 0:
            break
        copied += _BLOCK
    return copied


@subroutine
def _copy_plain(
    ids: ndarray, mask: ndarray, token_status: ndarray, at: int, stop: int, special_bits: Any, tokens: ndarray, out: int
) -> int:
    """Copy ids up to the first that may be special, masked or not ordinary, and return their number."""
    for i in range(stop - at):
        token = ids[uint64(at + i)]
        if token < 0 or _may_be_special(special_bits, token) or (len(mask) and not mask[uint64(at + i)]):
            return i
        if len(token_status) and (token >= len(token_status) or token_status[uint64(token)] != ORDINARY):
            return i
        tokens[uint64(out + i)] = token
    return stop - at


@subroutine
def _copy_all(ids: ndarray, start: int, stop: int, tokens: ndarray) -> int:
    """Returns a negative number if any id is one."""
    all_bits = 0
    for at in range(uint64(start), uint64(stop)):
        tokens[at] = ids[at]
        all_bits |= ids[at]
    return all_bits


@compiled
def _pack_loop(begin: int, end: int, raw: tuple, rule_fields: tuple, min_id: int, outputs: tuple) -> None:
    """The ids are flat, and an absent array is empty. numba takes a plain tuple sooner than a named one."""
    rule, (tokens, lengths, flags) = FlatRule(*rule_fields), outputs
    (ids, mask, skip, offsets, token_status), specials, merge_repeats = raw, rule.specials, rule.merge_repeats
    # One bit for each value of an id's low six bits rules out most ids without a search.
    special_bits = uint64(0)
    for special in specials:
        special_bits |= uint64(1) << uint64(special & 63)
    in_blocks = len(specials) <= _FEW_SPECIALS and not (merge_repeats or len(mask) or len(token_status))

    if (
        in_blocks
        and not (len(specials) or len(skip))
        and _copy_all(ids, offsets[begin], offsets[end], tokens) >= min_id
    ):
        for row in range(begin, end):
            lengths[row], flags[row] = offsets[row + 1] - offsets[row], 0
        return
    for row in range(begin, end):
        start, stop = offsets[row], offsets[row + 1]
        skipped = skip[row // (len(lengths) // len(skip))] if len(skip) else 0
        first, out, ended = start + min(max(skipped, 0), stop - start), start, False
        row_flags = (first != start + skipped) << BAD_PROMPT_LENGTH
        previous, expects_prompt, in_prompt = -1, rule.prompt_start >= 0, False
        at = first - 1
        while at + 1 < stop:
            at += 1
            token = ids[uint64(at)]
            if len(mask) and not mask[uint64(at)]:
                continue
            is_repeat, previous = merge_repeats and previous >= 0 and ids[uint64(previous)] == token, at
            if is_repeat or token < min_id:
                at = _end_of_run(ids, at, stop)
                continue
            if _may_be_special(special_bits, token):
                which = index_of(specials, token)
                if which < rule.eos_count and not ended and (rule.leading_eos_ends or out > start):
                    ended = True
                    tokens[out] = token
                    out += rule.keep_eos
                if which < len(specials):
                    at = _end_of_run(ids, at, stop)
                    continue
            if len(token_status):
                if expects_prompt or in_prompt:
                    expects_prompt = False
                    in_prompt = (in_prompt or token == rule.prompt_start) and token != rule.prompt_end
                    if in_prompt:
                        continue
                status = UNKNOWN if token >= 0 else SKIPPED
                if 0 <= token < len(token_status):
                    status = token_status[uint64(token)]
                if status != ORDINARY:
                    row_flags |= rule.unknown_flag * (status == UNKNOWN and not ended)
                    continue
            if ended:
                row_flags |= rule.late_flag
                break
            tokens[uint64(out)] = token
            out += 1
            if in_blocks and out == start + 1:
                copied = _copy_blocks(ids, at + 1, stop, specials, tokens, out)
                at, out = at + copied, out + copied
            if not merge_repeats:
                copied = _copy_plain(ids, mask, token_status, at + 1, stop, special_bits, tokens, out)
                at, out = at + copied, out + copied
        lengths[row], flags[row] = out - start, row_flags


@compiled
def _keep_answers(
    marker: int, needs_marker: bool, starts: ndarray, tokens: ndarray, lengths: ndarray, flags: ndarray
) -> None:
    for row in range(len(lengths)):
        start = starts[row]
        first = stop = start + lengths[row]
        while first > start and tokens[first - 1] != marker:
            first -= 1
        no_answer = needs_marker and first == start
        flags[row] |= no_answer << NO_ANSWER
        lengths[row] = 0 if no_answer else stop - first
        for i in range(lengths[row]):
            tokens[start + i] = tokens[first + i]


@functools.cache
def _rule_fields(rule: PackRule) -> tuple:
    flat = flat_rule(rule, torch.device("cpu"))
    return tuple(flat._replace(specials=flat.specials.numpy()))


def _flat(tensor: Tensor, dtype: type) -> ndarray:
    return np.ascontiguousarray(tensor.numpy(), dtype).reshape(-1)


def pack_rows(raw: RawRows, repeat: int) -> FlaggedRows:
    given, shape, width, mask, skip, offsets, bounds, status, rule = raw
    ids, rows = _flat(given, np.int64), math.prod(shape)
    edges = np.arange(0, len(ids) + 1, width) if offsets is None else offsets.numpy()
    flat_mask = _NO_MASK if mask is None else _flat(mask, np.bool_)
    skips, statuses = _NO_SKIP if skip is None else skip.numpy(), _NO_STATUS if status is None else status.numpy()
    fields = (ids, flat_mask, skips, edges, statuses), _rule_fields(rule)
    tokens, lengths, flags = np.empty_like(ids), np.empty(rows, np.int64), np.empty(rows, np.int64)
    min_id = 0 if given.dtype.is_signed else -(2**63)
    for_rows(_pack_loop, rows, len(ids) // 4, *fields, min_id, (tokens, lengths, flags))
    if rule.answer_after is not None:
        _keep_answers(rule.answer_after, rule.needs_marker, edges, tokens, lengths, flags)
    if mask is not None and mask.dtype.is_signed:
        flags[edges.searchsorted(np.flatnonzero(mask.numpy() < 0), "right") - 1] |= 1 << BAD_MASKS
    starts, sizes, row_flags = (torch.from_numpy(part.reshape(shape)) for part in (edges[:-1], lengths, flags))
    return FlaggedRows(Rows(torch.from_numpy(tokens), starts, sizes, width, bounds), row_flags).repeat(repeat)
