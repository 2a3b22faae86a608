"""One compiled call from a batch's tokens to its scores. It only strings together the loops of the primitives.

A metric's `count` calls primitives through the name `ops`. Here that name is bound to this module, whose functions
take arrays and allocate each primitive's result.
"""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from tgmetrics_gpu.kernels.constants import COUNTERS, SCORED
from tgmetrics_gpu.ops.cpu.alignment.edits import edits_loop
from tgmetrics_gpu.ops.cpu.alignment.lcs import lcs_loop
from tgmetrics_gpu.ops.cpu.alignment.union import union_loop
from tgmetrics_gpu.ops.cpu.ngrams.match import match_loop
from tgmetrics_gpu.ops.cpu.ngrams.within import repeated_loop
from tgmetrics_gpu.ops.cpu.rowwise import rows as rowwise
from tgmetrics_gpu.ops.cpu.rowwise.flags import flags_loop
from tgmetrics_gpu.ops.cpu.rowwise.sums import total_loop
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, compiled, inline
from tgmetrics_gpu.ops.rowwise.steps import Step, with_globals

# `fused_loop` binds these.
count: Any = None
statistics_loop: Any = None
scores_loop: Any = None
Settings: Any = None
FormulaSettings: Any = None
Totals: Any = None


class _Pairs(NamedTuple):
    preds: RowArrays
    refs: RowArrays


@inline
def _zeros(pairs: _Pairs, references: int, columns: int) -> ndarray:
    return np.zeros((len(pairs.preds.lengths), references, columns), np.int64)


@inline
def match_ngrams(_: None, pairs: _Pairs, first: int, last: int, per_reference: bool) -> ndarray:
    out = _zeros(pairs, pairs.refs.lengths.shape[1] if per_reference else 1, last - first + 1)
    match_loop(
        np.int64(0), len(out), pairs.preds, pairs.refs, np.int64(first), last, np.bool_(per_reference), out, None, None
    )
    return out


@inline
def match_with_lcs(_: None, pairs: _Pairs, first: int, last: int) -> ndarray:
    out = _zeros(pairs, pairs.refs.lengths.shape[1], last - first + 2)
    match_loop(np.int64(0), len(out), pairs.preds, pairs.refs, first, last, np.bool_(True), out, out, None)
    return out


@inline
def match_with_equality(_: None, pairs: _Pairs) -> ndarray:
    out = _zeros(pairs, pairs.refs.lengths.shape[1], 2)
    match_loop(np.int64(0), len(out), pairs.preds, pairs.refs, np.int64(1), np.int64(1), np.bool_(True), out, None, out)
    return out


@inline
def lcs_lengths(_: None, pairs: _Pairs) -> ndarray:
    out = np.empty(pairs.refs.lengths.shape, np.int64)
    lcs_loop(np.int64(0), len(out), pairs.preds, pairs.refs, out)
    return out


@inline
def count_edits(_: None, pairs: _Pairs) -> ndarray:
    out = np.empty(pairs.refs.lengths.shape, np.int64)
    edits_loop(np.int64(0), len(out), pairs.preds, pairs.refs, out)
    return out


@inline
def repeated_ngrams(_: None, pairs: _Pairs, order: int) -> ndarray:
    out = np.empty(len(pairs.preds.lengths), np.int64)
    repeated_loop(np.int64(0), len(out), pairs.preds, order, out)
    return out


@inline
def union_hits(_: None, pairs: _Pairs, pred_sentences: ndarray, ref_sentences: ndarray) -> ndarray:
    out = np.empty(pairs.refs.lengths.shape, np.int64)
    union_loop(np.int64(0), len(out), pairs.preds, pairs.refs, pred_sentences, ref_sentences, out)
    return out


def _batch_loop(
    pred_tokens: ndarray, ref_tokens: ndarray, table: ndarray, shape: tuple, fixed: tuple, formula: tuple, per_row: bool
) -> tuple[ndarray, ndarray, ndarray]:
    """Each row's flags, the batch's sums, and the scores of its rows or of all together.

    `table` has a row of starts, of lengths and of flags: first the predictions', and then those of their references.
    """
    (rows, references), (options, settings, scores_empty, size, results) = shape[:2], fixed
    # Without references, each prediction is its own.
    first, slots = (rows, references) if references else (0, 1)
    others = slice(first, first + rows * slots)
    refs = RowArrays(ref_tokens, table[0][others].reshape(rows, slots), table[1][others].reshape(rows, slots))
    counts = count(None, _Pairs(RowArrays(pred_tokens, table[0][:rows], table[1][:rows]), refs), options)

    flags, statistics = np.empty(rows, np.int64), np.zeros((rows, size), np.int64)
    ref_flags = table[2][others].reshape(rows, slots)
    flags_loop(table[2][:rows], ref_flags, refs.lengths if references else ref_flags, shape[2], scores_empty, flags)
    statistics_loop(flags, counts, Settings(*settings), statistics)
    sums = np.zeros(COUNTERS + size, np.int64)
    total_loop(flags, statistics, sums)

    totals = Totals(statistics, flags, np.int64(1 << SCORED))
    if not per_row:
        totals = Totals(sums[COUNTERS:].reshape(1, size), sums[SCORED : SCORED + 1], np.int64(-1))
    values = np.empty((results, len(totals.rows)), np.float32)
    scores_loop(np.int64(0), len(totals.rows), totals, FormulaSettings(*formula), values)
    return flags, sums, values


def _on_arrays(own_count: Step) -> Any:
    function = own_count.rebuilt({}, _on_arrays)
    function.__globals__["ops"] = sys.modules[__name__]
    return inline(function)


@functools.cache
def fused_loop(own_count: Step, statistics: Step, formula: Step) -> Any:
    """`_batch_loop` for a metric's three steps."""
    names = {
        "count": _on_arrays(own_count),
        "statistics_loop": rowwise.loop_for(rowwise.statistics_loop, statistics),
        "scores_loop": rowwise.loop_for(rowwise.scores_loop, formula),
        "Settings": statistics.function.__annotations__["settings"],
        "FormulaSettings": formula.function.__annotations__["settings"],
        "Totals": formula.function.__annotations__["counts"],
    }
    loop = with_globals(_batch_loop, globals() | names)
    loop.__qualname__ = f"{own_count.name}_{own_count.digest}_{statistics.digest}_{formula.digest}"
    return compiled(loop)
