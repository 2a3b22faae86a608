"""The warnings and refusals of a call for all pairs. Reading their counts back waits for the device once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.evaluate import check_sums
from tgmetrics_gpu.core.flags import refuse, report
from tgmetrics_gpu.inputs.pools import GivenPools
from tgmetrics_gpu.kernels.constants import COUNTERS, NO_REFERENCE, SCORED, TARGET_CUT
from tgmetrics_gpu.ops.runtime.backends import capturing
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows


def _is_readable(device: torch.device) -> bool:
    return not (device.type == "meta" or capturing(device))


def _report(scorer: Scorer, pools: GivenPools, counts: list[int], empty_references: int) -> None:
    if pools.references is not None and empty_references and not scorer.reader.scores_empty_references:
        warn(f"{empty_references:,} of the `references` had no token. Every candidate scores 0 against those.")
    # Where the candidates are their own references, PRED_CUT warns of the same rows as TARGET_CUT.
    report(counts, NO_REFERENCE, *[TARGET_CUT] * (pools.references is None))


def report_texts(scorer: Scorer, pools: GivenPools, sides: Sequence[FlaggedRows]) -> np.ndarray | None:
    """Report the flags of the candidates and of any separate references. Each text counts as one row.

    Returns those flags as `[S, K + R]`, or `[S, K]`, unless they cannot be read.
    """
    parts = [side.flags.flatten() for side in sides] + [side.rows.lengths.flatten() for side in sides[1:]]
    joined = torch.cat(parts) if len(parts) > 1 else parts[0]
    if not _is_readable(joined.device):
        return None
    *flags, ref_lengths = np.split(joined.cpu().numpy(), np.cumsum([len(part) for part in parts[: len(sides)]]))
    counts = np.zeros(COUNTERS, np.int64)
    for side in flags:
        side_counts = (side[side != 0, None] >> np.arange(COUNTERS) & 1).sum(0)
        side_counts[SCORED] = len(side)
        refuse(side_counts.tolist())
        counts += side_counts
    _report(scorer, pools, counts.tolist(), int((ref_lengths == 0).sum()))
    return np.hstack([side.reshape(pools.sources, -1) for side in flags])


def report_pairs(scorer: Scorer, pools: GivenPools, sums: Tensor) -> None:
    """Report the sums of a metric that has scored each pair as one row."""
    if _is_readable(sums.device):
        counts = sums.tolist()
        check_sums(scorer, counts)
        _report(scorer, pools, counts, counts[NO_REFERENCE] // pools.candidates.size)
