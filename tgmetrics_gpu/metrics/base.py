"""The base of every metric class: state, sync and checkpoints.

It keeps the interface of `torchmetrics.Metric` and replaces most of the machinery. `docs/distributed.md`
lists the behaviours that differ.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from tgmetrics_gpu import _checks
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.functional import evaluate
from tgmetrics_gpu.functional.scorer import Measured, Result, Scorer
from tgmetrics_gpu.inputs.units import IDS, WORDS
from tgmetrics_gpu.metrics import sync
from tgmetrics_gpu.metrics.state import FORMAT_VERSION, State

METRIC_OPTIONS = (
    "compute_on_cpu",
    "compute_with_cache",
    "dist_sync_fn",
    "dist_sync_on_step",
    "distributed_available_fn",
    "process_group",
    "sync_on_compute",
)


def is_ours(method: Any) -> bool:
    """Whether the method is the library's, or one that it inherits, and not a user's replacement."""
    return getattr(method, "__module__", "").partition(".")[0] in ("tgmetrics_gpu", "torchmetrics")


class ScoreMetric(Metric):
    """A `Scorer` with a running state.

    torchmetrics sees two states, `sums_v1_<digest>` and `kept_v1_<digest>`. The digest names the settings,
    so a collection never merges metrics that differ. Reading or setting either one copies it: collections
    and wrappers pass states around, and the real one changes in place.
    """

    is_differentiable = False
    higher_is_better: bool | None = True
    full_state_update = False
    plot_lower_bound: float | None = 0.0

    def __init__(self, scorer: Scorer, output: str | None, options: Mapping[str, Any]) -> None:
        super().__init__(**options)
        self.scorer = scorer
        self.output = evaluate.check_output(scorer, output)
        self._state = State.empty(scorer, self._device)
        self._unsynced: State | None = None
        self._names = tuple(f"{kind}_v{FORMAT_VERSION}_{scorer.digest()}" for kind in ("sums", "kept"))
        self.add_state(self._names[0], self._state.sums.clone(), "sum")
        self.add_state(self._names[1], [], "cat")
        if scorer.opaque is not None:
            # Always empty. It keeps a collection from merging metrics whose digests cannot tell them apart.
            self.add_state(f"with_{id(scorer.opaque)}", [], "cat")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_ours(cls.forward) and not (is_ours(cls.update) and is_ours(cls.compute)):
            cls.forward = ScoreMetric._forward_through_overrides  # type: ignore[method-assign,assignment]

    @property
    def signature(self) -> str:
        """The unit, every setting that changes the value, and the version. Report it with the score."""
        return self.scorer.signature(self._state.unit)

    def extra_repr(self) -> str:
        return "|".join(self.signature.split("|")[1:-1])

    # Scoring

    def _measure(self, preds: Any, target: Any, options: Mapping[str, Any]) -> Measured:
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced, so an update would be lost. Call `unsync()` first.")
        home = torch.get_default_device() if self._device.type == "meta" else self._device
        measured = self.scorer.measure(preds, target, options, home)
        if None not in (units := {self._state.unit, measured.unit}) and len(units) > 1:
            raise ValueError(
                f"This metric has scored {self._state.unit}, and this batch holds {measured.unit}. "
                "Pass strings every time, ids every time, or a `tokenizer`; or call `reset()` first."
            )
        return measured

    def _add(self, measured: Measured, sums: Tensor | None = None) -> None:
        state = self._state
        if measured.flags.is_meta and not state.sums.is_meta and self._update_count:
            raise ValueError("The inputs are on the meta device, where the metric's state would be lost.")
        state = state.to(measured.flags.device)
        state.add(measured, sums, self.compute_on_cpu)
        # Past `Module.__setattr__`, which costs microseconds.
        self.__dict__.update(_state=state, _device=state.sums.device, _update_count=self._update_count + 1)

    def _update(self, preds: Any, target: Any, options: Mapping[str, Any]) -> None:
        state = self._state
        if state.unit != WORDS and not self._is_synced and self.scorer.add_ids(state.sums, preds, target, options):
            state.unit = IDS
            self.__dict__["_update_count"] += 1
        else:
            self._add(self._measure(preds, target, options))

    def _forward(self, measured: Measured) -> Result:
        sums, _ = evaluate.sum_up(self.scorer, measured)
        step_sums = sums
        if self.dist_sync_on_step and self.distributed_available_fn():
            step = State.empty(self.scorer, sums.device)
            step.add(measured, sums, False)
            step_sums = self._combined(step, self.dist_sync_fn, None).settled(sums.device).to(sums.device)
        value = self.scorer.result(evaluate.corpus_values(self.scorer, step_sums), self.output)
        self._add(measured, sums)
        self.__dict__["_forward_cache"] = value  # Lightning logs this.
        return value

    @outside_compile
    def _forward_through_overrides(self, *args: Any, **options: Any) -> Any:
        """The `forward` of a subclass with its own `update` or `compute`, which the usual one would pass over."""
        whole, count, to_sync = self._state, self._update_count, self._to_sync
        self._state = State(self.scorer, torch.zeros_like(whole.sums), [], whole.unit)
        self._to_sync = self.dist_sync_on_step
        try:
            self.update(*args, **options)
            step, value = self._state, self.compute()
            whole = whole.to(step.sums.device)
            whole.merge(step)
            count += 1
        finally:
            self.__dict__.update(_state=whole, _device=whole.sums.device, _update_count=count, _to_sync=to_sync)
        self.__dict__["_forward_cache"] = value
        return value

    @outside_compile
    def compute(self) -> Any:
        """The score of all rows since the last `reset`, on all ranks. Every rank must call it."""
        state, sums = self._state, None
        if self._to_sync and not self._is_synced and self.distributed_available_fn():
            state = self._combined(state, self.dist_sync_fn, None)
            if self.scorer.costly and state.records and self.scorer.needs_corpus and self.dist_sync_fn is None:
                work = functools.partial(evaluate.settle_share, self.scorer, state.kept_rows().to(self._device))
                sums = state.sums + sync.share_out(work, self.process_group, self._device)
        sums = state.settled(self._device) if sums is None else sums
        return self.scorer.result(evaluate.conclude(self.scorer, sums, self._device), self.output)

    def reset(self) -> None:
        self.unsync(self._is_synced)
        self._state.clear()
        self.__dict__.update(_update_count=0, _forward_cache=None)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Draw a result, or a list of them as a curve; by default `compute()`. Returns the figure and axes."""
        return self._plot(val, ax)

    def _wrap_update(self, update: Callable) -> Callable:
        # torchmetrics' wrapper counts an update that then fails.
        return update

    def _wrap_compute(self, compute: Callable) -> Callable:
        # torchmetrics' wrapper caches, which skips the collective while other ranks wait in it.
        return compute

    # Ranks

    def _combined(self, state: State, gather: Callable | None, group: Any) -> State:
        group = self.process_group if group is None else group
        return State(self.scorer, *sync.combine(self.scorer, state.sums, state.one_record(), gather, group))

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
            combined = self._combined(self._state, dist_sync_fn or self.dist_sync_fn, process_group)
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
        self.sync(dist_sync_fn, process_group, should_sync, distributed_available)
        try:
            yield
        finally:
            self.unsync(self._is_synced and should_unsync)

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the state of another metric with the same settings, or its `metric_state`."""
        state = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        if not isinstance(state, Mapping) or not set(self._names) <= set(state):
            raise ValueError(
                f"`incoming_state` must be a metric with the settings {self.signature}, or its `metric_state`, "
                f"got {_checks.show(incoming_state)}."
            )
        self._reduce_states(state)
        self._update_count += getattr(incoming_state, "update_count", 1)

    def _reduce_states(self, incoming_state: Mapping[str, Any]) -> None:
        self._state.merge(self._checked(*(incoming_state[name] for name in self._names)).check())

    # Storage

    def _checked(self, sums: Any, records: Any) -> State:
        records = [records.clone()] if isinstance(records, Tensor) else records
        if not (isinstance(records, list) and all(isinstance(part, Tensor) for part in [sums, *records])):
            raise ValueError(f"The state must be a tensor and a list of them, got {_checks.show((sums, records))}.")
        records = [record for record in records if record.numel()]
        if sums.shape != self._state.sums.shape or any(part.dtype != torch.int64 for part in [sums, *records]):
            raise ValueError(
                f"The state must be int64, with sums of shape {list(self._state.sums.shape)}, got "
                f"{_checks.show(sums)}. Casting a checkpoint's tensors to floats loses a metric's counts."
            )
        return State(self.scorer, sums, records)

    def __getattr__(self, name: str) -> Any:
        names = self.__dict__.get("_names", ())
        if name in names:
            return self._state.sums.clone() if name == names[0] else list(self._state.records)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        names = self.__dict__.get("_names", ())
        if name not in names:
            super().__setattr__(name, value)
        elif name == names[1]:
            self._state.records = [value] if isinstance(value, Tensor) else list(value)
        else:
            self._move(self._checked(value, []).sums.device)
            self._state.sums.copy_(value)

    def __hash__(self) -> int:
        return id(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._state = State(self.scorer, self._state.sums, self._state.records, self._state.unit)
        self._device = self._state.sums.device

    def _move(self, device: torch.device) -> None:
        self.__dict__.update(_state=self._state.to(device), _device=device)

    def _apply(self, fn: Callable, *args: Any, **kwargs: Any) -> "ScoreMetric":
        """Follow moves and ignore casts."""
        device = fn(torch.zeros(1, device=self._device)).device
        if device != self._device:
            self._move(device)
            self._state.records = [record.to("cpu") for record in self._state.records if not record.is_meta]
        return self

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        """Two tensors, once `persistent(True)` has been called."""
        destination = torch.nn.Module.state_dict(self, destination=destination, prefix=prefix, keep_vars=keep_vars)
        if self._persistent[self._names[0]]:
            destination[prefix + self._names[0]] = self._state.sums.clone()
            destination[prefix + self._names[1]] = self._state.one_record()
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict,
        prefix: str,
        local_metadata: dict,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        sums_key, kept_key = (prefix + name for name in self._names)
        if sums_key in state_dict:
            try:
                loaded = self._checked(state_dict.pop(sums_key), state_dict.pop(kept_key, None)).check()
            except ValueError as error:
                error_msgs.append(f"{sums_key}: {error}")
            else:
                self.reset()
                self._move(loaded.sums.device if self._device.type == "meta" else self._device)
                self._state.sums.copy_(loaded.sums)
                self._state.records, self._state.unit = loaded.records, loaded.unit_in_counts()
                self._update_count = int(bool(loaded.records or loaded.sums.any()))

        for key in state_dict:
            found = re.fullmatch(re.escape(prefix) + r"sums_v(\d+)_[0-9a-f]+", key)
            if found and int(found[1]) > FORMAT_VERSION:
                error_msgs.append(f"{key} was saved by a newer release of tgmetrics-gpu. Upgrade to load it.")
            elif found:
                warn(f"{key} was saved by a metric with other settings than {self.signature}, and is not loaded.")
        torch.nn.Module._load_from_state_dict(
            self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
