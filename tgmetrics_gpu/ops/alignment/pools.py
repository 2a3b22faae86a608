"""The longest common subsequence, or the edit distance, of all pairs of a pool."""

from torch import Tensor

from tgmetrics_gpu.ops.alignment.edits import count_edits
from tgmetrics_gpu.ops.alignment.lcs import NARROW_WIDTH, lcs
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.pools import Pools, random_pools


def _empty(pools: Pools, edits: bool) -> Tensor | None:
    if not pools.blank:
        return None
    lengths = pools.candidates.lengths.unsqueeze(2) + pools.references.lengths.unsqueeze(1)
    return lengths.int() if edits else pools.zeros()


def _key(pools: Pools, edits: bool) -> tuple[bool, bool]:
    """Whether the candidates are too wide to share a warp, and `edits`."""
    return pools.candidates.width > NARROW_WIDTH, edits


def _triton(pools: Pools, edits: bool) -> Tensor:
    wide, _ = _key(pools, edits)
    if wide:
        found = launcher("alignment.lcs.wide_lcs")(pools.as_pairs(), edits, 1)
    else:
        found = launcher("alignment.lcs.narrow_lcs")(pools.as_pairs(), edits, pools.candidates.width)
    return found.int().view(pools.shape)


def _probe(key: tuple[bool, bool]) -> probes.Cases:
    wide, edits = key
    return [(random_pools(2, 1100, 1) if wide else random_pools(3, 70, 2), edits)]


@primitive(
    empty=_empty,
    triton=_triton,
    key=_key,
    sizes=(False, True),
    probe=_probe,
    sample_keys=[(False, False), (True, True)],
)
def align_all_pairs(pools: Pools, edits: bool) -> Tensor:
    """int32 `[S, K, R]`: each candidate's LCS length with each reference or, with `edits`, its edit distance."""
    return (count_edits if edits else lcs).run_twin(pools.as_pairs()).int().view(pools.shape)
