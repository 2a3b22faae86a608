"""Edit (Levenshtein) distance."""

import torch
from torch import Tensor

from tgmetrics_gpu.ops.dispatch import primitive
from tgmetrics_gpu.ops.lcs import best_alignments, launch_wavefront, probe_wavefront, wavefront_key
from tgmetrics_gpu.ops.per_pair import PairSpec
from tgmetrics_gpu.ops.rows import Pairs


def _counts(pairs: Pairs, saved: Tensor | int) -> Tensor:
    """`saved` is how many edits fewer are needed than to delete one text and insert the other."""
    lengths, ref_lengths = torch.broadcast_tensors(pairs.preds.lengths.unsqueeze(1), pairs.refs.lengths)
    return torch.stack([lengths + ref_lengths - saved, ref_lengths, lengths], 2)


def _key(pairs: Pairs) -> tuple[bool, bool]:
    """The binaries with strips serve all widths. They cost a step little, and halve the compilations."""
    return wavefront_key(pairs)[0], True


@primitive(
    empty=lambda pairs: _counts(pairs, 0) if pairs.blank else None,
    triton=lambda pairs: launch_wavefront(pairs, _key(pairs), count_edits=True),
    key=_key,
    probe=probe_wavefront,
    sample_keys=[(False, True), (True, True)],
)
def count_edits(pairs: Pairs) -> Tensor:
    """`[B, R, 3]`: the fewest substitutions, deletions and insertions; the reference's length; and the prediction's."""
    return _counts(pairs, best_alignments(pairs, 1))  # A substitution saves one edit, and a match two.


EDITS = PairSpec("edits", count_edits, 3, real=False)
