"""From match counts to the statistics of BLEU and ROUGE on the CPU.

PyTorch would do this in dozens of steps, and wake its own threads, which then spin on the cores that ours need.
"""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tgmetrics_gpu.kernels.constants import AVG, BEST, FRACTION_BITS, LCS, LOW_BITS, POOLED, SCORED, UNION
from tgmetrics_gpu.ops.cpu import runtime
from tgmetrics_gpu.ops.cpu.flags import flags_array
from tgmetrics_gpu.ops.cpu.runtime import compiled, for_rows, inline
from tgmetrics_gpu.ops.cpu.sums import total_of
from tgmetrics_gpu.ops.flags import Selection
from tgmetrics_gpu.ops.overlap import Counts, OverlapSpec
from tgmetrics_gpu.ops.sums import RowsOrNothing

_ABSENT = [np.empty((0,) * ndim, np.int64) for ndim in (1, 2, 3, 2, 2)]  # For each tensor of `Counts`.


@compiled
def _bleu_loop(begin: int, end: int, lengths: ndarray, ref_lengths: ndarray, matches: ndarray, out: ndarray) -> None:
    orders = matches.shape[2]
    for row in range(begin, end):
        length, nearest = lengths[row], 0
        for reference in range(ref_lengths.shape[1]):
            other = ref_lengths[row, reference]
            if other and (not nearest or (abs(other - length), other) < (abs(nearest - length), nearest)):
                nearest = other
        length *= nearest > 0
        out[row, 0], out[row, 1] = length, nearest
        for n in range(orders):
            out[row, 2 + n], out[row, 2 + orders + n] = matches[row, 0, n], max(length - n, 0)


@inline
def _f_measure(precision: float, recall: float, beta2: float) -> float:
    denominator = recall + beta2 * precision
    return (1 + beta2) * precision * recall / denominator if denominator else 0.0


@inline
def _quantize(value: float) -> float:
    return np.rint(value * 2.0**FRACTION_BITS)


@compiled
def _rouge_loop(
    begin: int, end: int, counts: tuple, orders: ndarray, first: int, mode: int, beta2: float, out: ndarray
) -> None:
    lengths, ref_lengths, matches, lcs, union = counts
    keys = len(orders)
    for row in range(begin, end):
        for key in range(keys):
            order, present = orders[key], 0
            in_pred = max(lengths[row] - max(order - 1, 0), 0)
            # The result so far. AVG sums it in fixed point. POOLED first sums both sides' n-grams, and the hits.
            out_p = out_r = out_f = 0.0
            for reference in range(ref_lengths.shape[1]):
                if not ref_lengths[row, reference]:
                    continue
                present += 1
                in_ref = max(ref_lengths[row, reference] - max(order - 1, 0), 0)
                if order == LCS:
                    hits = lcs[row, reference]
                else:
                    hits = union[row, reference] if order == UNION else matches[row, reference, order - first]
                precision, recall = hits / max(in_pred, 1), hits / max(in_ref, 1)
                f = _f_measure(precision, recall, beta2)
                if mode == BEST:
                    out_p, out_r, out_f = (precision, recall, f) if f > out_f else (out_p, out_r, out_f)
                elif mode == AVG:
                    out_p, out_r, out_f = out_p + _quantize(precision), out_r + _quantize(recall), out_f + _quantize(f)
                elif mode == POOLED:
                    out_p, out_r, out_f = out_p + in_pred, out_r + in_ref, out_f + hits
                else:
                    out_p, out_r = max(out_p, precision), max(out_r, recall)
            if mode == POOLED:
                out_p, out_r = out_f / max(out_p, 1), out_f / max(out_r, 1)
            if mode >= POOLED:
                out_f = _f_measure(out_p, out_r, beta2)
            for part, real in enumerate((out_p, out_r, out_f)):
                value = (int(real) + (present >> 1)) // max(present, 1) if mode == AVG else int(_quantize(real))
                out[row, 3 * key + part] = value >> LOW_BITS
                out[row, 3 * (keys + key) + part] = value & (2**LOW_BITS - 1)


@inline
def _has_several(numbers: ndarray, start: int, length: int) -> bool:
    return length > 1 and numbers[start] != numbers[start + length - 1]


@compiled
def _breaks_loop(preds: tuple, refs: tuple, flags: ndarray, out: ndarray) -> None:
    for row in range(len(out)):
        in_pred, in_refs = _has_several(preds[0], preds[1][row], preds[2][row]), False
        for reference in range(refs[2].shape[1]):
            in_refs |= _has_several(refs[0], refs[1][row, reference], refs[2][row, reference])
        scored = flags[row] >> SCORED & 1
        out[row, -3], out[row, -2], out[row, -1] = in_pred * scored, in_refs * scored, scored


def finish_overlap(
    counts: Counts, flags: tuple[Tensor, ...], selection: Selection, spec: OverlapSpec, sums: Tensor | None
) -> RowsOrNothing:
    parts = zip(counts[:5], _ABSENT, strict=True)
    arrays = tuple([absent if part is None else np.ascontiguousarray(part.numpy()) for part, absent in parts])
    out = np.empty((len(arrays[0]), spec.size), np.int64)
    row_flags = flags_array(*flags, selection)  # type: ignore[call-arg,arg-type]
    if counts.sentences:
        _breaks_loop(*map(runtime.arrays, counts.sentences), row_flags, out)
    if spec.metric == "bleu":
        for_rows(_bleu_loop, len(out), out.size // 8, *arrays[:3], out)
    else:
        settings = np.array(spec.orders, np.int64), spec.first, spec.accumulate, spec.squared_beta
        for_rows(_rouge_loop, len(out), arrays[1].size * len(spec.orders), arrays, *settings, out)
    if selection.mask is not None:
        out[row_flags == 0] = 0
    if sums is None:
        return torch.from_numpy(row_flags), torch.from_numpy(out)
    total_of(row_flags, out, sums)
    return ()
