"""From METEOR's alignments to its statistics."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops import fixed, probes
from tgmetrics_gpu.ops.dispatch import launcher, primitive
from tgmetrics_gpu.ops.sums import RowsOrNothing, no_rows, only_scored, probe_finish, store_or_add


class MeteorFormula(NamedTuple):
    alpha: float
    beta: float
    gamma: float


def _probe(_: None) -> probes.Cases:
    rng = np.random.default_rng(0)
    lengths, ref_lengths = rng.integers(0, 30, 40), rng.integers(0, 30, (40, 2))
    matches = rng.integers(0, np.minimum(lengths[:, None], ref_lengths) + 1)
    aligned = np.stack([matches, rng.integers(matches.clip(max=1), matches + 1)], 2)
    counts = tuple(map(torch.from_numpy, (aligned, lengths, ref_lengths)))
    return [case for beta in (3.0, 0.7) for case in probe_finish(2, 40, *counts, MeteorFormula(0.9, beta, 0.4))]


@primitive(
    empty=lambda flags, *rest: None if len(flags) else no_rows(flags, 2, rest[-1]),
    triton=launcher("meteor.finish"),
    probe=_probe,
)
def finish_meteor(
    flags: Tensor, aligned: Tensor, lengths: Tensor, ref_lengths: Tensor, formula: MeteorFormula, sums: Tensor | None
) -> RowsOrNothing:
    """Each row's score with its best reference, in fixed point. `aligned` is what `align` gives."""
    (matches, chunks), (alpha, beta, gamma) = aligned.unbind(2), formula
    mean_length = alpha * fixed.real(ref_lengths) + (1 - alpha) * fixed.real(lengths[:, None])
    scores = fixed.ratio(matches, mean_length) * (1 - gamma * fixed.ratio(chunks, matches) ** beta)
    return store_or_add(flags, only_scored(fixed.split(fixed.quantize(scores.amax(1, keepdim=True))), flags), sums)
