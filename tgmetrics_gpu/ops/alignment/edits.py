"""Edit (Levenshtein) distance."""

from torch import Tensor

from tgmetrics_gpu.kernels.constants import STRIP_WIDTH
from tgmetrics_gpu.ops.alignment.lcs import best_alignments, lcs
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs


def _distances(pairs: Pairs, saved: Tensor | int) -> Tensor:
    """`saved` is how many edits fewer are needed than to delete one text and insert the other."""
    return pairs.preds.lengths.unsqueeze(1) + pairs.refs.lengths - saved


def _triton(pairs: Pairs) -> Tensor:
    """One binary, with strips, serves every width."""
    width = min(pairs.preds.usual_width or pairs.preds.width, STRIP_WIDTH)
    return launcher("alignment.lcs.narrow_lcs")(*pairs, usual_width=width, strips=True, count_edits=True)


@primitive(
    empty=lambda pairs: _distances(pairs, 0) if pairs.blank else None,
    triton=_triton,
    probe=lambda _: lcs.probe((False, True)),
)
def count_edits(pairs: Pairs) -> Tensor:
    """`[B, R]`: the fewest substitutions, deletions and insertions."""
    return _distances(pairs, best_alignments(pairs, 1))  # A substitution saves one edit, and a match two.
