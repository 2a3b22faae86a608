"""How a metric takes part in collectives."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torchmetrics.utilities.exceptions import TorchMetricsUserError

from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.metrics import sync
from tgmetrics_gpu.metrics.loaded import MISCOUNTED, UNKNOWN, miscounted, own_share
from tgmetrics_gpu.metrics.state import State
from tgmetrics_gpu.metrics.stored import StoredMetric


class SyncedMetric(StoredMetric):
    """The part of every metric class that combines the states of all ranks."""

    _in_step = False
    """Whether a subclass's own `update` and `compute` are running for one batch."""
    _steps = 0
    """The calls under `dist_sync_on_step` since the last collective. All but the latest were refused."""
    _site = 0
    """From `sync.register`."""

    def _gathered(
        self, state: State, call: sync.Call, gather: Callable | None = None, group: Any = None
    ) -> tuple[State, bool]:
        self.__dict__["_steps"] = 0
        return sync.combine(state, call, gather or self.dist_sync_fn, self.process_group if group is None else group)

    def _begin_step(self, reduction: Any) -> None:
        """Count a call that the other ranks will wait for, before its batch can be refused."""
        if self.dist_sync_on_step and reduction == "corpus" and self.distributed_available_fn():
            self.__dict__["_steps"] = self._steps + 1

    def _step_call(self, is_empty: bool) -> sync.Call:
        """An empty batch may stand in for one that was just refused."""
        step = max(self._steps, 1)
        return sync.Call(sync.STEP, self._site, step - is_empty, step)

    def _whole_state(self, kind: int) -> tuple[State, bool, bool]:
        """The rows of all ranks, or of this one if it does not sync.

        Also whether loaded states miscount some of them, and whether the ranks share the work of scoring kept rows.
        """
        state, scorer = self._current_state(), self.scorer
        if not (self._to_sync and not self._is_synced and self.distributed_available_fn()):
            return state, self._holds_foreign_share(state), False
        call = self._step_call(not (state.records or state.sums.any())) if self._in_step else None
        state, is_miscounted = self._gathered(state, call or sync.Call(kind, self._site))
        self._state.unit = state.unit  # For the signature of a rank without data.
        is_sharded = scorer.needs_corpus and (scorer.shards_rows or scorer.costly)
        return state, is_miscounted, is_sharded and bool(state.records) and self.dist_sync_fn is None

    def _holds_foreign_share(self, state: State) -> bool:
        """Whether a score without the other ranks would be taken for that of other rows than it has."""
        if not miscounted([state.loaded]):
            return False
        own = own_share(self.process_group)
        return state.loaded.share != own and (self.sync_on_compute or own != UNKNOWN)

    @outside_compile
    def sync(
        self,
        dist_sync_fn: Callable | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Callable | None = None,
    ) -> None:
        """Show the state of all ranks until `unsync`. `compute` does not need this."""
        if should_sync and self._is_synced:
            raise TorchMetricsUserError("The Metric has already been synced.")
        if should_sync and (distributed_available or self.distributed_available_fn)():
            call = sync.Call(sync.SYNC, self._site)
            combined, is_miscounted = self._gathered(self._current_state(), call, dist_sync_fn, process_group)
            if is_miscounted:
                raise ScoreError(MISCOUNTED.format(name=self.scorer.name))
            self._unsynced, self._state, self._is_synced = self._state, combined.to(self._device), True

    def unsync(self, should_unsync: bool = True) -> None:
        if not should_unsync:
            return
        if self._unsynced is None:
            raise TorchMetricsUserError("The Metric has already been un-synced.")
        self._state, self._unsynced, self._is_synced = self._unsynced.to(self._device), None, False

    @contextlib.contextmanager
    def sync_context(
        self,
        dist_sync_fn: Callable | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        should_unsync: bool = True,
        distributed_available: Callable | None = None,
    ) -> Iterator[None]:
        """`sync` within this block. A `state_dict()` from here resumes exactly on any number of ranks."""
        self.sync(dist_sync_fn, process_group, should_sync, distributed_available)
        self._saves_total = should_sync and own_share(self.process_group) == UNKNOWN
        try:
            yield
        finally:
            self._saves_total = False
            self.unsync(self._is_synced and should_unsync)
