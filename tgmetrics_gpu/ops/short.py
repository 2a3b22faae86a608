"""The statistics of a checked batch: one fused launch for short ids with no tokenizer, else primitive by primitive."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import COUNTERS, LCS, SHORT_KEYS, SHORT_WIDTH, TARGET_CUT
from tgmetrics_gpu.ops import probes
from tgmetrics_gpu.ops.backends import resolve
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.edits import EDITS
from tgmetrics_gpu.ops.flags import Selection, probe_selection
from tgmetrics_gpu.ops.overlap import OverlapSpec, probe_specs, score_tokens
from tgmetrics_gpu.ops.pack import MASKED_IDS, PLAIN_IDS, RAGGED_IDS, RawRows, pack_rows, probe_rows
from tgmetrics_gpu.ops.per_pair import PairSpec, score_packed_pairs
from tgmetrics_gpu.ops.repetition import REPETITION
from tgmetrics_gpu.ops.rows import FlaggedRows
from tgmetrics_gpu.ops.squad import SQUAD
from tgmetrics_gpu.ops.sums import RowsOrNothing

Spec = OverlapSpec | PairSpec
# The metrics of pairs that the fused kernel can score.
_PAIR_SPECS = {spec.metric: spec for spec in (EDITS, SQUAD, REPETITION)}


class CheckedBatch(Protocol):
    """The part of `inputs.Batch` that is needed here. `ops` must not import `inputs`."""

    device: torch.device
    selection: Selection

    def bare_ids(self) -> Sequence[RawRows] | None: ...
    def without_waiting(self) -> "CheckedBatch": ...
    def tokens(self) -> Sequence[FlaggedRows]: ...


def _short_sides(backend: str, batch: CheckedBatch) -> Sequence[RawRows] | None:
    """The batch's raw ids, if the fused kernel can take them."""
    if resolve(backend, batch.device) == "triton" and (sides := batch.bare_ids()):
        preds, refs = sides[0], sides[-1]
        if max(preds.width, refs.width) <= SHORT_WIDTH and preds.ids.numel() and refs.ids.numel():
            return preds, refs if len(sides) > 1 else _as_references(preds)
    return None


def _as_references(preds: RawRows) -> RawRows:
    return preds._replace(shape=(*preds.shape, 1), bounds=None)


def score_overlap(backend: str, batch: CheckedBatch, spec: OverlapSpec, sums: Tensor | None) -> RowsOrNothing:
    """What `finish_overlap` gives, for a spec without UNION."""
    if (sides := _short_sides(backend, batch)) and max(len(spec.orders), spec.last) <= SHORT_KEYS:
        return score_short(backend, sides[0], sides[1], batch.selection, spec, sums)
    return score_tokens(backend, batch.without_waiting().tokens(), batch.selection, spec, sums)


def score_pairs(backend: str, batch: CheckedBatch, spec: PairSpec, sums: Tensor | None) -> RowsOrNothing:
    """What `finish_pairs` gives."""
    if spec.metric in _PAIR_SPECS and (sides := _short_sides(backend, batch)):
        return score_short(backend, sides[0], sides[1], batch.selection, spec, sums)
    return score_packed_pairs(backend, batch.without_waiting().tokens(), batch.selection, spec, sums)


def _block(preds: RawRows, refs: RawRows, spec: Spec) -> int:
    return 32 if max(preds.width, refs.width) <= 32 and isinstance(spec, OverlapSpec) else SHORT_WIDTH


def _key(preds: RawRows, refs: RawRows, selection: Selection, spec: Spec, sums: Tensor | None) -> tuple:
    return _block(preds, refs, spec), spec.metric, preds.key, refs.key, probes.dtype_of(selection.mask)


def _triton(preds: RawRows, refs: RawRows, selection: Selection, spec: Spec, sums: Tensor | None) -> RowsOrNothing:
    arguments, rows = (preds.kernel_source(), refs.kernel_source(), selection, spec, sums), preds.shape[0]
    return launcher("short.score")(*arguments, rows=rows, group=rows // refs.shape[0], block=_block(preds, refs, spec))


def _probe_specs(metric: str) -> Sequence[tuple[Spec, Tensor | None]]:
    if (spec := _PAIR_SPECS.get(metric)) is None:
        return probe_specs(metric, 3, LCS, 1)
    return [(spec, None), (spec, torch.arange(COUNTERS + spec.size))]


def _probe(key: tuple) -> probes.Cases:
    width, metric, pred_key, ref_key, mask_dtype = key
    # Some ids differ only in their high half. In 32 bits, the last is negative, and so dropped.
    cases, choices = [], np.array([5, 4, 2**32, 2**32 + 1, 2**32 + 5, 2**62 + 2**31])
    for variant, (spec, sums) in zip((False, True), _probe_specs(metric), strict=False):
        preds = probe_rows(pred_key, (6,), width, choices, variant)
        refs = probe_rows(ref_key, (3, 2), width, choices, variant)
        refs = refs._replace(rule=refs.rule._replace(late_flag=1 << TARGET_CUT))
        if metric == REPETITION.metric or (metric == SQUAD.metric and variant):  # Random rows are never equal.
            refs = _as_references(probe_rows(ref_key, (6,), width, choices, variant))
        cases.append((preds, refs, probe_selection(mask_dtype, 6 if variant else 3), spec, sums))
    return cases


_INPUTS = [(PLAIN_IDS, PLAIN_IDS, None), (MASKED_IDS, RAGGED_IDS, torch.bool)]
_KEYS = [(block, metric, *inputs) for block in (32, SHORT_WIDTH) for metric in ("bleu", "rouge") for inputs in _INPUTS]
_KEYS[1:1] = [(SHORT_WIDTH, metric, *_INPUTS[0]) for metric in _PAIR_SPECS]


@primitive(triton=_triton, key=_key, probe=_probe, sample_keys=_KEYS)
def score_short(preds: RawRows, refs: RawRows, selection: Selection, spec: Spec, sums: Tensor | None) -> RowsOrNothing:
    """Packing and scoring together, for up to SHORT_WIDTH columns and SHORT_KEYS keys and orders of an overlap."""
    sides = pack_rows.twin(preds, 1), pack_rows.twin(refs, preds.shape[0] // refs.shape[0])
    if isinstance(spec, PairSpec):
        return score_packed_pairs("torch", sides, selection, spec, sums)
    return score_tokens("torch", sides, selection, spec, sums)
