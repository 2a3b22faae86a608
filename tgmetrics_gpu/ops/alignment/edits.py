"""Edit (Levenshtein) distance."""

from torch import Tensor

from tgmetrics_gpu.ops.alignment.lcs import alignment_kernel, best_alignments
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs


def _distances(pairs: Pairs, saved: Tensor | int) -> Tensor:
    """`saved` is how many edits fewer are needed than to delete one text and insert the other."""
    return pairs.preds.lengths.unsqueeze(1) + pairs.refs.lengths - saved


@primitive(empty=lambda pairs: _distances(pairs, 0) if pairs.blank else None, **alignment_kernel(True))
def count_edits(pairs: Pairs) -> Tensor:
    """`[B, R]`: the fewest substitutions, deletions and insertions."""
    return _distances(pairs, best_alignments(pairs, 1))  # A substitution saves one edit, and a match two.
