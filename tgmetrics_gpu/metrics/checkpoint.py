"""A state as the two tensors of a state dict, and back.

The last four counters of the saved sums are a label: the rank that saved them, the number of ranks, a fingerprint,
and the digest of the settings and the revision. All four are 0 in a running state.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.flags import refuse
from tgmetrics_gpu.core.signature import scorer_digest, signature_of
from tgmetrics_gpu.kernels.constants import COUNTERS, OUTDATED
from tgmetrics_gpu.metrics.origin import TOTAL, UNKNOWN, Origin, Share
from tgmetrics_gpu.metrics.state import State
from tgmetrics_gpu.stored.states import earlier_digests, is_outdated

# Part of the keys. A release that changes the layout raises it, and reads the older ones.
FORMAT_VERSION = 1
LABEL = slice(COUNTERS - 4, COUNTERS)


class OtherSettingsError(ValueError):
    """The state has the right keys, but its label names other settings."""


def state_names(digest: str) -> tuple[str, str]:
    """The names of the sums and of the kept rows, for the digest of a metric's settings."""
    return f"sums_v{FORMAT_VERSION}_{digest}", f"kept_v{FORMAT_VERSION}_{digest}"


def mark_if_outdated(state: State) -> None:
    """For the state of an earlier release: have `compute` refuse it if today's code would score its rows otherwise."""
    if is_outdated(state.scorer, state.counts(), lambda: state.all_sums(state.sums.device).tolist()):
        state.sums[OUTDATED] = 1


def resumed(state: State, share: Share, fingerprint: int, takes_total: bool) -> State:
    """This rank's state after it has loaded that one. Only one rank takes a total, so that its rows count once."""
    state.unit, fingerprint = state.unit_in_counts(), fingerprint or state.fingerprint(share)
    if share == TOTAL and not takes_total:
        state, fingerprint = State(state.scorer, torch.zeros_like(state.sums), (), state.unit), -fingerprint
    state.origin, state.is_reset = Origin(share, fingerprint), not fingerprint
    return state


class Checkpoints:
    """Writes and reads the saved states of metrics with one scorer's settings."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.digest = scorer, scorer_digest(scorer)

    @functools.cached_property
    def _earlier_digests(self) -> list[str]:
        return earlier_digests(self.scorer)

    @property
    def keys(self) -> tuple[str, str]:
        """They stay the first release's, since `torch.distributed.checkpoint` loads only the keys that a model has."""
        return state_names(self._earlier_digests[0])

    @property
    def names(self) -> tuple[str, str]:
        """The keys of a `metric_state`."""
        return state_names(self.digest)

    @property
    def wrapper_names(self) -> tuple[str, str]:
        """Wrappers such as `Running` save copies of the state under these names, so they stay release 0.1's."""
        return state_names(self._earlier_digests[-1])

    @property
    def _stamp(self) -> int:
        """Part of the digest. A wrapper may add it up over the ranks, so it is short, and its multiples count too."""
        return int(self.digest[:8], 16) + 1

    def sums_under(self, name: str, state: State) -> Tensor:
        """A copy of the sums. Under an earlier release's name, a stamp in their label tells them from its sums."""
        sums = state.sums.clone()
        if name not in self.names:
            sums[LABEL].fill_(self._stamp)
        return sums

    def load_from_wrapper(self, held: Mapping[str, Any], names: tuple[str, str]) -> State:
        """The state that a wrapper holds under these names, or ValueError."""
        state = State.parse(self.scorer, *(held[name] for name in names)).check()
        if stamp := int(state.sums[LABEL][0]):
            state.sums[LABEL] = 0
        elif names[0] not in self.names:
            mark_if_outdated(state)
            refuse([count * (flag == OUTDATED) for flag, count in enumerate(state.counts())])
        if stamp % self._stamp:
            raise OtherSettingsError("The wrapper loaded the state of a metric with other settings. Call `reset()`.")
        return state

    def save(self, state: State, share: Share) -> tuple[Tensor, Tensor]:
        """The labelled sums and the kept rows."""
        saved = State(self.scorer, state.sums, [state.one_record()])
        # A resumed state keeps its fingerprint, so that rows which were loaded twice are still found after this save.
        inherited = max(state.origin.fingerprint, 0)
        fingerprint = 0 if share == UNKNOWN else inherited or saved.fingerprint(share, not state.is_reset)
        saved.sums[LABEL] = torch.tensor([*share, fingerprint, int(self.digest, 16)], device="cpu")
        return saved.sums, saved.records[0]

    def find(self, saved: Mapping[str, Any], prefix: str = "") -> list[str]:
        """The two keys of this metric's state in a state dict or a `metric_state`, or none."""
        candidates = (state_names(digest) for digest in (self.digest, *self._earlier_digests))
        return next(([prefix + name for name in names] for names in candidates if prefix + names[0] in saved), [])

    def load(self, saved: Mapping[str, Any], keys: list[str], takes_total: bool) -> State:
        """The state under the keys that `find` gave, or ValueError."""
        sums, records = map(saved.get, keys)
        state = State.parse(self.scorer, sums, records).check()
        rank, ranks, fingerprint, label = state.sums[LABEL].tolist()
        # A `metric_state` has no label, nor have most states of earlier releases.
        digest = f"{label:012x}" if label else keys[0].rpartition("_")[2]
        if digest not in (self.digest, *self._earlier_digests):
            raise OtherSettingsError(
                f"The state was saved by a metric with other settings than {signature_of(self.scorer)}."
            )
        if rank >= max(ranks, 1) or ranks > 2**24:
            raise ValueError(f"The state is damaged: it comes from rank {rank} of {ranks}.")
        state.sums[LABEL] = 0
        if digest != self.digest:
            mark_if_outdated(state)
        is_running = isinstance(records, list) and not label
        return state if is_running else resumed(state, Share(rank, ranks), fingerprint, takes_total)

    def report_unloaded(self, keys: Iterable[str], prefix: str, errors: list[str]) -> None:
        """Explain each of a state dict's remaining keys that is some metric's state."""
        for key in keys:
            found = re.fullmatch(re.escape(prefix) + r"sums_v(\d+)_[0-9a-f]+", key)
            if found and int(found[1]) > FORMAT_VERSION:
                errors.append(f"{key} was saved by a newer release of tgmetrics-gpu. Upgrade to load it.")
            elif found:
                signature = signature_of(self.scorer)
                warn(f"{key} was saved by a metric with other settings than {signature}, and is not loaded.")
