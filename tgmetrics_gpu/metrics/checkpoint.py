"""A state as the two tensors of a state dict, and back.

The last four counters of the saved sums are a label: the rank that saved them, the number of ranks, a fingerprint,
and the digest of the settings and the revision. All four are 0 in a running state.
"""

from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu.core import Scorer, releases
from tgmetrics_gpu.core.scorer import _hash
from tgmetrics_gpu.kernels.constants import COUNTERS, OUTDATED
from tgmetrics_gpu.metrics.callers import caller
from tgmetrics_gpu.metrics.loaded import TOTAL, UNKNOWN, Loaded, Share, fingerprint
from tgmetrics_gpu.metrics.state import State

_LABEL = slice(COUNTERS - 4, COUNTERS)


class OtherSettingsError(ValueError):
    """The state has the right key, but its label names other settings."""


class _Resizable(Tensor):
    """Kept rows, which take the saved length when `torch.distributed.checkpoint` loads into them.

    That loads in place, and fails the whole checkpoint over one tensor of another size. It has no hook that tells a
    tensor the saved size, so this reads it from the function that is about to compare the two. In all else it is a
    plain tensor, and is pickled as one.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def size(self, *args: Any, **kwargs: Any) -> Any:
        frame = caller()
        if frame.f_code.co_name == "create_default_local_load_plan" and "md" in frame.f_locals:
            saved = frame.f_locals["md"].size
            if saved != self.shape:
                self.set_(self.new_zeros(saved))  # type: ignore[call-overload]
        return super().size(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict) -> Tensor:
        return self.clone().as_subclass(_Resizable)


def save(state: State, share: Share, digest: int, is_reset: bool = False) -> tuple[Tensor, Tensor]:
    """The labelled sums and the kept rows."""
    sums, record = state.sums.clone(), state.one_record()
    # A resumed state keeps its fingerprint, so that rows which were loaded twice are still found after this save.
    inherited = max(state.loaded.fingerprint, 0)
    found = 0 if share == UNKNOWN else inherited or fingerprint(share, sums, [record], is_reset)
    sums[_LABEL] = torch.tensor([*share, found, digest], device="cpu")
    return sums, record.as_subclass(_Resizable)


def parse(scorer: Scorer, sums: Any, records: Any) -> State:
    """A state from its sums, and one record or a list of them. Only types and shapes are checked."""
    records = [records.clone()] if isinstance(records, Tensor) else records
    if not (isinstance(records, list) and all(isinstance(part, Tensor) for part in [sums, *records])):
        raise ValueError(f"The state must be a tensor and a list of them, got {_checks.show((sums, records))}.")
    records, shape = [record for record in records if record.numel()], [COUNTERS + scorer.size]
    if list(sums.shape) != shape or any(part.dtype != torch.int64 for part in [sums, *records]):
        raise ValueError(
            f"The state must be int64, with sums of shape {shape}, got "
            f"{_checks.show(sums)}. Casting a checkpoint's tensors to floats loses a metric's counts."
        )
    return State(scorer, sums, records)


def load(scorer: Scorer, sums: Any, records: Any, takes_total: bool) -> State:
    """What `save` gave, or ValueError. All ranks but one leave out the total of all ranks, so that it counts once."""
    state = parse(scorer, sums, records).check()
    rank, ranks, found, saved_digest = state.sums[_LABEL].tolist()
    is_earlier = saved_digest != int(scorer.digest(), 16)
    if is_earlier and saved_digest not in (0, int(_hash(scorer.name, releases.settings_in_0_1(scorer.settings())), 16)):
        raise OtherSettingsError(f"The state was saved by a metric with other settings than {scorer.signature()}.")
    if rank >= max(ranks, 1) or ranks > 2**24:
        raise ValueError(f"The state is damaged: it comes from rank {rank} of {ranks}.")
    state.sums[_LABEL] = 0
    if is_earlier and releases.is_outdated(scorer, state.counts(), lambda: state.all_sums(state.sums.device).tolist()):
        state.sums[OUTDATED] = 1
    share, unit = Share(rank, ranks), state.unit_in_counts()
    found = found or fingerprint(share, state.sums, state.records)
    if share == TOTAL and not takes_total:
        state.clear()
        found = -found
    state.unit, state.loaded = unit, Loaded(share, found)
    return state
