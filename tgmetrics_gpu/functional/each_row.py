"""Each row's score, for callers that deal with unscored rows themselves."""

from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu.functional.evaluate import sum_up
from tgmetrics_gpu.functional.scorer import Result, Scorer
from tgmetrics_gpu.inputs.notes import COUNTERS, Note, report


@outside_compile
@torch.no_grad()
def score_each_row(
    scorer: Scorer, preds: Any, target: Any, output: str | None, home: torch.device
) -> tuple[Result, Tensor]:
    """The result of `reduction="none"`, and `[B]` whether each row had a reference.

    It warns neither of rows that had none, nor that the batch is taken for the whole corpus.
    """
    measured = scorer.measure(preds, target, {}, home)
    sums, statistics = sum_up(scorer, measured)
    counts = sums.tolist()
    scorer.check(counts[COUNTERS:])
    counts[Note.NO_REFERENCE] = 0
    report(counts[:COUNTERS])
    scored = measured.flags & (1 << Note.SCORED)
    return scorer.result(scorer.formula(statistics, scored[:, None], per_sample=True).float(), output), scored.bool()
