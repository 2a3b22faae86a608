"""Edit (Levenshtein) distance."""

import functools

import torch
from torch import Tensor

from tgmetrics_gpu.ops.dispatch import primitive
from tgmetrics_gpu.ops.lcs import WAVEFRONT_KEYS, best_alignments, launch_wavefront, probe_wavefront, wavefront_key
from tgmetrics_gpu.ops.per_pair import PairSpec
from tgmetrics_gpu.ops.rows import Pairs


def _counts(pairs: Pairs, saved: Tensor | int) -> Tensor:
    """`saved` is how many edits fewer are needed than to delete one text and insert the other."""
    lengths, ref_lengths = torch.broadcast_tensors(pairs.preds.lengths.unsqueeze(1), pairs.refs.lengths)
    return torch.stack([lengths + ref_lengths - saved, ref_lengths, lengths], 2)


@primitive(
    empty=lambda pairs: _counts(pairs, 0) if pairs.blank else None,
    triton=functools.partial(launch_wavefront, count_edits=True),
    key=wavefront_key,
    probe=probe_wavefront,
    sample_keys=WAVEFRONT_KEYS,
)
def count_edits(pairs: Pairs) -> Tensor:
    """`[B, R, 3]`: the fewest substitutions, deletions and insertions; the reference's length; and the prediction's."""
    return _counts(pairs, best_alignments(pairs, 1))  # A substitution saves one edit, and a match two.


EDITS = PairSpec("edits", count_edits, 3, real=False)
