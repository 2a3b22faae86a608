"""The base of every metric class: state, sync and checkpoints.

It keeps the interface of `torchmetrics.Metric` and replaces most of the machinery. `docs/distributed.md`
lists the behaviours that differ.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from typing_extensions import TypedDict

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import Default, declared
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core import Reduction, Result, RowStatistics, Scorer, evaluate
from tgmetrics_gpu.metrics import sync
from tgmetrics_gpu.metrics.state import FORMAT_VERSION, State, state_names
from tgmetrics_gpu.text.vocabulary import vocabulary_of

ResultT = TypeVar("ResultT", bound=Result)


class MetricOptions(TypedDict, total=False):
    """The options of `torchmetrics.Metric`."""

    compute_on_cpu: Annotated[bool, Default(False)]
    compute_with_cache: Annotated[bool, Default(True)]
    dist_sync_fn: Annotated[Callable | None, Default(None)]
    dist_sync_on_step: Annotated[bool, Default(False)]
    distributed_available_fn: Annotated[Callable[[], bool] | None, Default(None)]
    process_group: Annotated[Any, Default(None)]
    sync_on_compute: Annotated[bool, Default(True)]


def is_library_method(method: Any) -> bool:
    """Whether the method is the library's, or one that it inherits, and not a user's replacement."""
    return getattr(method, "__module__", "").partition(".")[0] in ("tgmetrics_gpu", "torchmetrics")


class ScoreMetric(Metric, Generic[ResultT]):
    """A `Scorer` with a running state.

    torchmetrics sees two states, `sums_v1_<digest>` and `kept_v1_<digest>`. The digest hashes the settings,
    so a collection never merges metrics that differ. Reading or setting either one copies it: collections
    and wrappers pass states around, and the real one changes in place.
    """

    scorer_type: ClassVar[type[Scorer]]
    is_differentiable = False
    higher_is_better: bool | None = True
    full_state_update = False
    plot_lower_bound: float | None = 0.0
    _step_rows: list[Tensor] | None = None
    """While a subclass's own `update` runs for `reduction="none"`, this collects each row's values."""

    def __init__(self, options: Any, output: str | None = None) -> None:
        """`options` are the scorer's own, its input options, and those of `torchmetrics.Metric`."""
        for name in options.keys() & declared(self.scorer_type.batch_options):
            raise TypeError(f"`{name}` comes with each batch: pass it to `update`, not to the constructor.")
        super().__init__(**{name: options.pop(name) for name in options.keys() & declared(MetricOptions)})
        if options.get("tokenizer") is not None:
            vocabulary_of(options["tokenizer"], thorough=True)
        self.scorer = scorer = self.scorer_type.create(options, type(self))
        self.output = evaluate.check_output(scorer, output)
        self._state = State.empty(scorer, self._device)
        self._unsynced: State | None = None
        self._names = state_names(scorer.digest())
        self.add_state(self._names[0], self._state.sums.clone(), "sum")
        self.add_state(self._names[1], [], "cat")
        if scorer.opaque is not None:
            # Always empty. It keeps a collection from merging metrics whose digests cannot tell them apart.
            self.add_state(f"with_{id(scorer.opaque)}", [], "cat")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "scorer_type" in vars(cls):
            cls.higher_is_better = cls.scorer_type.higher_is_better
        if is_library_method(cls.forward) and not (is_library_method(cls.update) and is_library_method(cls.compute)):
            cls.forward = ScoreMetric._forward_through_overrides  # type: ignore[method-assign,assignment]

    @property
    def signature(self) -> str:
        """The unit, every setting that changes the value, and the version. Report it with the score."""
        return self.scorer.signature(self._state.unit)

    def extra_repr(self) -> str:
        return "|".join(self.signature.split("|")[1:-1])

    # Scoring

    def _default_device(self) -> torch.device:
        """For a batch that holds no tensor."""
        return torch.get_default_device() if self._device.type == "meta" else self._device

    def _state_for(self, batch: Any) -> State:
        """The state on the batch's device, if it can take the batch. `_commit` makes it the metric's."""
        state = self._state
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced, so an update would be lost. Call `unsync()` first.")
        if state.unit and batch.unit and state.unit != batch.unit:
            raise ValueError(
                f"This metric has scored {state.unit}, and this batch holds {batch.unit}. "
                "Pass strings every time, ids every time, or a `tokenizer`; or call `reset()` first."
            )
        if batch.device.type == "meta" and not state.sums.is_meta and self._update_count:
            raise ValueError("The inputs are on the meta device, where the metric's state would be lost.")
        return state.to(batch.device)

    def _commit(self, state: State, batch: Any) -> None:
        state.unit = state.unit or batch.unit
        # Bypasses `Module.__setattr__`, which costs microseconds.
        self.__dict__.update(_state=state, _device=state.sums.device, _update_count=self._update_count + 1)

    def _update(self, batch: Any) -> None:
        state = self._state_for(batch)
        if self._step_rows is not None:
            self._step_rows.append(self._add_for_row_values(state, batch))
        elif evaluate.is_deferred(self.scorer, batch):
            state.add(self.scorer.score_rows(batch), self.compute_on_cpu)
        else:
            self.scorer.score(batch, state.sums)
        self._commit(state, batch)

    def _forward(self, batch: Any, reduction: Reduction) -> Any:
        add = self._add_for_row_values if evaluate.is_per_sample(reduction) else self._add_for_corpus_values
        state = self._state_for(batch)
        value = self.scorer.result(add(state, batch), self.output)
        self._commit(state, batch)
        self.__dict__["_forward_cache"] = value  # Lightning logs this.
        return value

    def _add_for_row_values(self, state: State, batch: Any) -> Tensor:
        rows = self.scorer.score_rows(batch)
        statistics = evaluate.sum_batch(self.scorer, rows)[1] if self.scorer.needs_corpus else rows.statistics
        values = evaluate.row_values(self.scorer, rows.flags, statistics)
        evaluate.warn_if_batch_is_corpus(self.scorer, rows)
        state.add(rows, self.compute_on_cpu)
        return values

    def _add_for_corpus_values(self, state: State, batch: Any) -> Tensor:
        scorer, syncs = self.scorer, self.dist_sync_on_step and self.distributed_available_fn()
        if syncs or evaluate.is_deferred(scorer, batch):
            rows = scorer.score_rows(batch)
            sums = self._sums_of_all_ranks(rows) if syncs else evaluate.sum_batch(scorer, rows)[0]
            values = evaluate.corpus_values(scorer, sums)
            state.add(rows, self.compute_on_cpu)
            return values
        sums = ops.add_up(scorer.backend, *scorer.score_rows(batch)[:2], state.sums)
        try:
            return evaluate.corpus_values(scorer, sums)
        except BaseException:
            state.sums.sub_(sums)  # A call that raises leaves the state as it was.
            raise

    def _sums_of_all_ranks(self, rows: RowStatistics) -> Tensor:
        step = State.empty(self.scorer, device := rows.flags.device)
        step.add(rows, False)
        return self._gathered(step, self.dist_sync_fn, None).all_sums(device).to(device)

    @outside_compile
    def _forward_through_overrides(self, *args: Any, **options: Any) -> Any:
        """The `forward` of a subclass with its own `update` or `compute`, which the usual one would bypass."""
        reduction = "corpus" if "reduction" in self._update_signature.parameters else options.pop("reduction", "corpus")
        rows: list[Tensor] | None = [] if evaluate.is_per_sample(reduction) else None
        if rows is not None and not is_library_method(type(self).compute):
            raise ValueError(
                f"{type(self).__name__} has its own `compute`, which `reduction='none'` cannot apply to each row. "
                "Call the class that it derives from, and change the values yourself."
            )
        running, count, to_sync = self._state, self._update_count, self._to_sync
        step = State(self.scorer, torch.zeros_like(running.sums), [], running.unit)
        self.__dict__.update(_state=step, _to_sync=self.dist_sync_on_step, _step_rows=rows)
        try:
            self.update(*args, **options)
            value = self.compute() if rows is None else self._joined(rows, (*args, options.get("preds"))[0])
            running = running.to(self._state.sums.device)
            running.merge(self._state)
            count += 1
        finally:
            self.__dict__.update(_state=running, _device=running.sums.device, _update_count=count, _to_sync=to_sync)
            del self._step_rows
        self.__dict__["_forward_cache"] = value
        return value

    def _joined(self, rows: list[Tensor], preds: Any) -> Any:
        """The values that a subclass's `update` collected, if they line up with the rows that it was given."""
        scored = sum(values.shape[1] for values in rows)
        if not rows or (isinstance(preds, Tensor | np.ndarray | list | tuple) and scored != len(preds)):
            raise ValueError(
                f"The `update` of {type(self).__name__} scored {scored} rows, so `reduction='none'` has no value for "
                "each row that it was given. To leave rows out, have it pass `sample_mask`."
            )
        return self.scorer.result(torch.cat(rows, 1), self.output)

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """A collection passes on only what `update` names, and would drop `reduction` in silence."""
        is_ours = kwargs.get("reduction") in get_args(Reduction)  # Any other value is meant for another member.
        return super()._filter_kwargs(**kwargs) | ({"reduction": kwargs["reduction"]} if is_ours else {})

    @outside_compile
    def compute(self) -> ResultT:
        """The score of all rows since the last `reset`, on all ranks. Every rank must call it."""
        state, scorer, sums = self._state, self.scorer, None
        if self._to_sync and not self._is_synced and self.distributed_available_fn():
            state = self._gathered(state, self.dist_sync_fn, None)
            if scorer.costly and state.records and scorer.needs_corpus and self.dist_sync_fn is None:
                work = functools.partial(evaluate.sum_shard, scorer, state.deferred_rows().to(self._device))
                sums = state.sums + sync.sum_over_ranks(work, self.process_group, self._device)
        sums = state.all_sums(self._device) if sums is None else sums
        if scorer.reader is not None:
            scorer.reader.vocabulary(thorough=True)  # Warns if the tokenizer changed unnoticed.
        return scorer.result(evaluate.final_values(scorer, sums, self._device), self.output)  # type: ignore[return-value]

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

    def _gathered(self, state: State, gather: Callable | None, group: Any) -> State:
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
            combined = self._gathered(self._state, dist_sync_fn or self.dist_sync_fn, process_group)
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
        if isinstance(incoming_state, ScoreMetric) and self._names in incoming_state._known_names():
            state = {ours: state[theirs] for ours, theirs in zip(self._names, incoming_state._names, strict=True)}
        if not isinstance(state, Mapping) or not set(self._names_in(state)) <= set(state):
            raise ValueError(
                f"`incoming_state` must be a metric with the settings {self.signature}, or its `metric_state`, "
                f"got {_checks.show(incoming_state)}."
            )
        self._reduce_states(state)
        self._update_count += getattr(incoming_state, "update_count", 1)

    def _reduce_states(self, incoming_state: Mapping[str, Any]) -> None:
        self._state.merge(self._parse_state(*(incoming_state[name] for name in self._names_in(incoming_state))).check())

    # Storage

    def _known_names(self) -> list[tuple[str, str]]:
        """The state's names: this metric's own, which a pickle keeps, and those of this release and the first."""
        return [self._names, state_names(self.scorer.digest()), state_names(self.scorer.digest(released=True))]

    def _names_in(self, saved: Mapping[str, Any], prefix: str = "") -> tuple[str, str]:
        if prefix + self._names[0] in saved:
            return self._names
        return next((names for names in self._known_names() if prefix + names[0] in saved), self._names)

    def _parse_state(self, sums: Any, records: Any) -> State:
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
            self._move(self._parse_state(value, []).sums.device)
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
        sums_key, records_key = (prefix + name for name in self._names_in(state_dict, prefix))
        if sums_key in state_dict:
            try:
                loaded = self._parse_state(state_dict.pop(sums_key), state_dict.pop(records_key, None)).check()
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
