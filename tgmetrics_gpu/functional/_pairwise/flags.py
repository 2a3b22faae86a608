"""The warnings of a call for all pairs. Reading their counts back waits for the device once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.flags import report
from tgmetrics_gpu.inputs.pools import GivenPools
from tgmetrics_gpu.kernels.constants import COUNTERS, NO_REFERENCE, PRED_REASONING, TARGET_CUT, TARGET_REASONING
from tgmetrics_gpu.ops.backends import capturing
from tgmetrics_gpu.ops.rows import FlaggedRows


def _is_readable(device: torch.device) -> bool:
    return not (device.type == "meta" or capturing(device))


def _report(scorer: Scorer, pools: GivenPools, counts: list[int], empty_references: int) -> None:
    counts[NO_REFERENCE] = 0
    if pools.references is None:
        if counts[PRED_REASONING] or counts[TARGET_REASONING]:
            warn(
                "Some `candidates` had a reasoning tag such as </think>, so their thoughts were compared too. "
                "Pass `answer_after` with the tag that ends the thought, as in `answer_after='</think>'`."
            )
        counts[PRED_REASONING] = counts[TARGET_CUT] = 0  # PRED_CUT warns of the same rows as TARGET_CUT.
    elif empty_references and not scorer.scores_empty_references:
        warn(f"{empty_references:,} of the `references` had no token. Every candidate scores 0 against those.")
    report(counts[:COUNTERS])


def report_texts(scorer: Scorer, pools: GivenPools, sides: Sequence[FlaggedRows]) -> None:
    """Warn about the flags of the candidates and of any separate references. Each text counts as one row."""
    parts = [side.flags.flatten() for side in sides] + [side.rows.lengths.flatten() for side in sides[1:]]
    joined = torch.cat(parts) if len(parts) > 1 else parts[0]
    if _is_readable(joined.device):
        flags, ref_lengths = np.split(joined.cpu().numpy(), [sum(map(len, parts[:2]))])
        counts = (flags[flags != 0, None] >> np.arange(COUNTERS) & 1).sum(0).tolist()
        counts[PRED_REASONING] *= not counts[TARGET_REASONING]
        _report(scorer, pools, counts, int((ref_lengths == 0).sum()))


def report_pairs(scorer: Scorer, pools: GivenPools, sums: Tensor) -> None:
    """Warn about the sums of a metric that has scored each pair as one row."""
    if _is_readable(sums.device):
        counts = sums.tolist()
        scorer.check(counts[COUNTERS:])
        _report(scorer, pools, counts, counts[NO_REFERENCE] // pools.candidates.size)
