"""Edit distance with shifts of blocks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.backends import load_backend
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Rows
from tgmetrics_gpu.ops.runtime.transfers import to_device

_CPU = torch.device("cpu")


@primitive(
    empty=lambda preds, refs: None if refs.lengths.numel() and refs.width else preds.lengths,
    probe=lambda _: [tuple(probes.random_pairs(40))],
)
def count_shifted_edits(preds: Rows, refs: Rows) -> Tensor:
    """`[B]`: the shifts, substitutions, deletions and insertions to the reference for which Tercom finds the fewest.

    Without a reference, every token is an edit. Every back end searches on the host with numba: the search is serial,
    and ends at once for most rows, so a GPU would idle.
    """
    cpu: Any = load_backend("numba", _CPU)
    sides = [cpu.arrays(rows if rows.device == _CPU else rows.compact().to(_CPU)) for rows in (preds, refs)]
    out = np.empty(len(preds.lengths), np.int64)
    cpu.for_rows(cpu.shifts_loop, len(out), 8 * int(sides[1].lengths.sum()), *sides, out)
    return to_device(out, preds.device)
