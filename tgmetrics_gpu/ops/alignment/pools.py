"""The longest common subsequence, or the edit distance, of all pairs of a pool."""

from torch import Tensor

from tgmetrics_gpu.kernels.constants import STRIP_WIDTH
from tgmetrics_gpu.ops.alignment.edits import count_edits
from tgmetrics_gpu.ops.alignment.lcs import lcs
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.pools import Pools, check_pairs, random_pools


def _empty(pools: Pools, edits: bool) -> Tensor | None:
    if not pools.blank:
        return None
    lengths = pools.candidates.lengths.unsqueeze(2) + pools.references.lengths.unsqueeze(1)
    return lengths.int() if edits else pools.zeros()


def _key(pools: Pools, edits: bool) -> tuple[bool, bool]:
    """Whether candidates are swept in several strips, and `edits`."""
    return pools.candidates.width > STRIP_WIDTH, edits


def _triton(pools: Pools, edits: bool) -> Tensor:
    """The kernel that keeps tokens in registers, at any width. The one with tables would take 10 KB for each pair."""
    strips, _ = _key(pools, edits)
    check_pairs(pools.shape, 2 * pools.references.width * strips)  # The carries between strips.
    preds, refs = pools.as_pairs()
    options = {"usual_width": min(preds.width, STRIP_WIDTH), "strips": strips, "count_edits": edits}
    return launcher("alignment.lcs.narrow_lcs")(preds, refs, **options).int().view(pools.shape)


def _probe(key: tuple[bool, bool]) -> probes.Cases:
    strips, edits = key
    return [(random_pools(2, STRIP_WIDTH + 70, 1) if strips else random_pools(3, 70, 2), edits)]


@primitive(empty=_empty, triton=_triton, key=_key, probe=_probe, sample_keys=[(False, False), (True, True)])
def align_all_pairs(pools: Pools, edits: bool) -> Tensor:
    """int32 `[S, K, R]`: each candidate's LCS length with each reference or, with `edits`, its edit distance."""
    return (count_edits if edits else lcs).run_twin(pools.as_pairs()).int().view(pools.shape)
