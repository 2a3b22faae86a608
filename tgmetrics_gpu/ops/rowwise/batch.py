"""From a batch's counts to its statistics, their sums and its scores, in one launch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import COUNTERS, PRED_CUT, REFUSED_IF_ANY, TARGET_CUT
from tgmetrics_gpu.ops.rowwise.flags import TextFlags, probe_flags
from tgmetrics_gpu.ops.rowwise.rows import Totals, probe_arguments, row_scores, row_statistics
from tgmetrics_gpu.ops.rowwise.steps import Step
from tgmetrics_gpu.ops.rowwise.sums import add_up
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive


class Counted(NamedTuple):
    """The first arguments of `row_statistics`: a batch's counts, and the step that makes statistics of them."""

    counts: Any
    settings: Any
    step: Step
    flags: TextFlags


class Scoring(NamedTuple):
    formula: Step
    settings: Any
    results: int
    per_row: bool


def _probe(key: tuple) -> probes.Cases:
    """Rows for one program and for several. In the last case, a flag refuses the score."""
    (step, formula, mask_dtype), cut = key, 1 << PRED_CUT | 1 << TARGET_CUT
    (_, formula_settings, results), cases = probe_arguments(formula), []
    for rows, per_row, refused in ((140, False, 0), (300, True, 0), (40, True, 1 << REFUSED_IF_ANY[0])):
        (counts, settings, size), flags = probe_arguments(step, rows), probe_flags(rows, mask_dtype, False)
        # Some of the random flags, and a negative mask, would refuse every score.
        mask = None if flags.selection.mask is None else (flags.selection.mask != 0).to(mask_dtype)
        selection = flags.selection._replace(mask=mask)
        flags = flags._replace(preds=flags.preds & cut | refused, refs=flags.refs & cut, selection=selection)
        sums = torch.arange(COUNTERS + size) if per_row else None
        cases.append(
            (Counted(counts, settings, step, flags), size, Scoring(formula, formula_settings, results, per_row), sums)
        )
    return cases


@primitive(
    triton=launcher("rowwise.rows.score_batch"),
    key=lambda counted, _, scoring, sums: (
        counted.step,
        scoring.formula,
        probes.dtype_of(counted.flags.selection.mask),
    ),
    probe=_probe,
    sample_keys=[],
    tolerance=1e-6,
)
def score_batch(counted: Counted, size: int, scoring: Scoring, sums: Tensor | None) -> tuple[Tensor, Tensor]:
    """`row_statistics`, `add_up` and `row_scores` of one or more rows.

    Returns the batch's sums, which are also added to any `sums`; and its float32 `[results]` or `[results, B]` scores.
    """
    flags, statistics = row_statistics.twin(*counted, size, None)
    total = add_up.twin(flags, statistics, sums)
    totals = Totals.of_rows(statistics, flags) if scoring.per_row else Totals.of_sums(total)
    scores = row_scores.twin(totals, scoring.settings, scoring.formula, (scoring.results, len(totals.rows)), total)
    return total, scores if scoring.per_row else scores[:, 0]


def add_sample(step: Step, formula: Step) -> None:
    """Have `tgmetrics selfcheck` check `score_batch` with these steps."""
    score_batch.sample_keys.append((step, formula, None))  # type: ignore[attr-defined]
