"""The base of every metric class.

It keeps the interface of `torchmetrics.Metric` and replaces most of the machinery. The work is done by plain objects:
a `Scorer`, a `State`, `Ranks` and `Checkpoints`.
"""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator, KeysView, Mapping, ValuesView
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from typing_extensions import Self, TypedDict

from tgmetrics_gpu import _checks
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import UNSET, Default, declared
from tgmetrics_gpu._overrides import built_in, overrides
from tgmetrics_gpu._plotting import with_literal_keys
from tgmetrics_gpu._recording import every_call, must_stay_equal
from tgmetrics_gpu.core import Reduction, Result, Scorer, evaluate
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.core.samples import Samples, Work, bootstrap_options
from tgmetrics_gpu.core.scorer import as_result, make_scorer, score_rows
from tgmetrics_gpu.core.signature import signature_of
from tgmetrics_gpu.inputs import batch_cache
from tgmetrics_gpu.inputs.groups import number_groups, read_labels
from tgmetrics_gpu.inputs.masks import convert_without_wait
from tgmetrics_gpu.kernels.constants import BAD_MASKS, COUNTERS, NO_REFERENCE, SCORED
from tgmetrics_gpu.metrics import bootstrapper, collectives, distributed_checkpoint, pickled, subclasses
from tgmetrics_gpu.metrics.checkpoint import LABEL, Checkpoints, OtherSettingsError
from tgmetrics_gpu.metrics.collectives import Call, Ranks
from tgmetrics_gpu.metrics.origin import TOTAL, UNKNOWN, check_each_row_once, own_share
from tgmetrics_gpu.metrics.state import State, add_batch
from tgmetrics_gpu.ops.runtime.plans import Plans
from tgmetrics_gpu.ops.runtime.transfers import to_device
from tgmetrics_gpu.stored import old_pickles
from tgmetrics_gpu.text.vocabulary import vocabulary_of

ResultT = TypeVar("ResultT", bound=Result)
Added = tuple[State, str | None, Tensor | None, tuple[Tensor, ...]]
"""A state whose sums hold a batch; the batch's unit; any values of it; and the records that the state must keep."""

# A pickle has one entry, from `pickled.pack`, in place of the attributes that are made from it.
_PACKED = "tgmetrics_gpu"
_UNPACKED = ("scorer", "_options", "_checkpoints", "_state", "_unsynced", "_plans")


class MetricOptions(TypedDict, total=False):
    """The options of `torchmetrics.Metric`."""

    compute_on_cpu: Annotated[bool, Default(False)]
    compute_with_cache: Annotated[bool, Default(True)]
    dist_sync_fn: Annotated[Callable | None, Default(None)]
    dist_sync_on_step: Annotated[bool, Default(False)]
    distributed_available_fn: Annotated[Callable[[], bool] | None, Default(None)]
    process_group: Annotated[Any, Default(None)]
    sync_on_compute: Annotated[bool, Default(True)]


def _snapshot(option: Any) -> Any:
    """A copy of a mutable option or an iterator, so that a pickle has the value that the metric was made with."""
    if isinstance(option, Iterator | KeysView | ValuesView):
        return list(option)
    return copy.copy(option) if type(option) in (list, dict, set) else option


def _never_grouped(records: list[Tensor]) -> list[Tensor]:
    """The list in a type of its own, which keeps a collection from putting this metric in a compute group.

    A collection groups metrics whose states have the same names, types and values after one batch, and then updates
    only one of them. The names cannot differ between instances, since wrappers save state under them.
    """
    return type("Records", (list,), {"__reduce_ex__": lambda self, protocol: (list, (list(self),))})(records)


class ScoreMetric(Metric, Generic[ResultT]):
    """The base of every metric class: a `Scorer` with a running state.

    Every rank must call `compute`, `details`, `per_sample`, `by_group` and `interval` together, and gets the same
    result. None of them changes the state. Ranks that are in different calls, or in metrics with different settings,
    raise an error together. Under `dist_sync_on_step`, a rank that catches the error of a refused batch must next call
    the metric with an empty batch, to stay in step.

    It takes the options of `torchmetrics.Metric`; `compute_on_cpu` moves kept rows to the host. It differs from that
    class in these ways:

    - An error in `forward` or `compute` leaves the state as it was.
    - `forward` computes the statistics once and copies no state. With `reduction="none"` it runs no collective.
    - There is no cache, so `compute_with_cache` has no effect.
    - A rank without data syncs like any other.
    - The state follows the input to its device, ignores casts, and survives `reset` under `inference_mode`.
    - A model that the metric holds is not registered, so it stays out of `state_dict`, `train()` and DDP.
    - A subclass's own `update` and `compute` run as usual. With its own `compute` it has no `per_sample`, `by_group`,
      `interval` or `reduction="none"`, and if it also adds states, a call runs `update` twice. `reduction="none"` is
      refused too if its `update` drops or adds rows.

    A pickle holds the class, the options and the state, so a file that an option names must still exist when it is
    opened. `copy.deepcopy` shares the tokenizer, table and model.
    """

    scorer_type: ClassVar[type[Scorer]]
    is_differentiable = False
    higher_is_better: bool | None = True
    full_state_update = False
    plot_lower_bound: float | None = 0.0

    _in_bootstrapper = False
    _saves_total = False
    """True within `sync_context` in a single process, which has nothing to sync."""
    _steps = 0
    """The calls under `dist_sync_on_step` since the last collective. All but the latest raised an error."""
    _in_step = False
    """Whether a call is running a subclass's own `update` and `compute` on one batch."""
    _step_rows: list[Tensor] | None = None
    """Collects each row's values while a call with `reduction="none"` runs a subclass's own `update`."""

    @outside_compile
    def __init__(self, options: Any, output: str | None = None) -> None:
        """`options` are the scorer's own, its input options, and those of `torchmetrics.Metric`."""
        for name in options.keys() & declared(self.scorer_type.options.batch):
            raise TypeError(f"`{name}` comes with each batch: pass it to `update`, not to the constructor.")
        super().__init__(**{name: options.pop(name) for name in options.keys() & declared(MetricOptions)})
        if options.get("tokenizer") is not None:
            vocabulary_of(options["tokenizer"], thorough=True)
        self._options = {name: _snapshot(value) for name, value in options.items() if value is not UNSET}
        self.scorer = make_scorer(self.scorer_type, self._options, type(self))
        self.output = evaluate.check_output(self.scorer, output)
        self._checkpoints, self._plans = Checkpoints(self.scorer), Plans()
        self._state = State.empty(self.scorer, self._device)
        self._unsynced: State | None = None
        """This rank's own state, while `_state` is that of all ranks."""
        self._names = self._checkpoints.wrapper_names
        self.add_state(self._names[0], self._state.sums.clone(), "sum")
        self.add_state(self._names[1], [], "cat")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "scorer_type" in vars(cls):
            cls.higher_is_better = cls.scorer_type.higher_is_better
        inherits_forward = cls.forward is Metric.forward or not overrides(cls, "forward")
        if inherits_forward and overrides(cls, "update", "compute"):
            cls.forward = subclasses.forward  # type: ignore[method-assign]

    @property
    def signature(self) -> str:
        """The unit, every setting that changes the value, and the version. Report it with the score."""
        state = self._state
        return signature_of(self.scorer, state.unit, list(map(operator.add, state.counts(), state.computed_counts)))

    def extra_repr(self) -> str:
        # Unlike `signature`, this reads no counters from the device, which would wait for it.
        return "|".join(signature_of(self.scorer, self._state.unit, self._state.computed_counts).split("|")[1:-1])

    # Adding batches

    def _default_device(self) -> torch.device:
        """The device for a batch that holds no tensor, such as lists of strings."""
        return torch.get_default_device() if self._device.type == "meta" else self._device

    @must_stay_equal
    def _surroundings(self) -> tuple[torch.device, bool]:
        return self._default_device(), self.compute_on_cpu

    def _prepare(self, preds: Any, target: Any, options: dict[str, Any]) -> Tensor | None:
        """Turn float masks on an accelerator into booleans. If there are any, a 0-d tensor tells if one is invalid."""
        if self._in_bootstrapper:
            bootstrapper.check_batch(self.scorer, preds, target, options)
        return convert_without_wait(options) if options else None

    def _read_and_update(self, preds: Any, target: Any, options: Any, read: Callable | None = None) -> None:
        """`read` takes the place of the scorer's. Its arguments are the scorer, and then those of `BaseReader.read`."""
        if self._step_rows is None:
            self._add(read, preds, target, options, None)
        else:
            self._step_rows.append(self._add(read, preds, target, options, True))

    def _read_and_forward(self, preds: Any, target: Any, options: Any, reduction: Reduction) -> Any:
        per_row = evaluate.is_per_sample(reduction)
        if self.dist_sync_on_step and not per_row and self.distributed_available_fn():
            values = self._add_with_all_ranks(preds, target, options)
        else:
            values = self._add(None, preds, target, options, per_row)
        return self._result_of_call(values)

    def _result_of_call(self, values: Tensor) -> Any:
        self.__dict__["_forward_cache"] = value = as_result(self.scorer, values, self.output)  # Lightning logs this.
        return value

    def _add(self, read: Callable | None, preds: Any, target: Any, options: Any, per_row: bool | None) -> Any:
        """Add a batch by a recorded plan, or else by the usual path. Returns its values, unless `per_row` is None."""
        bad_mask = self._prepare(preds, target, options)
        key, arguments = (read, per_row, *options), (preds, target, *options.values())
        if (added := self._plans.replay(key, arguments)) is not None:
            return self._commit(added, bad_mask)
        values = self._commit(self._score(read, per_row, preds, target, options), bad_mask)
        self._plans.record(key, functools.partial(self._score_alone, key), arguments, self.scorer.backend, self._device)
        return values

    def _score(self, read: Callable | None, per_row: bool | None, preds: Any, target: Any, options: Any) -> Added:
        """All that a plan can repeat. Only the state's sums change; `_commit` does the rest."""
        device, on_cpu = self._surroundings()
        if read is None:
            batch = self.scorer.read(preds, target, options, device, bool(per_row))
        else:
            batch = read(self.scorer, preds, target, options, device)
        state, sums = self._state_for(batch.unit, batch.device)
        return state, batch.unit, *add_batch(self.scorer, batch, sums, per_row, on_cpu)

    def _score_alone(self, key: tuple, preds: Any, target: Any, *values: Any) -> Added:
        """`_score` as a plan records it: from the plan's key and arguments, and sharing nothing with other metrics."""
        read, per_row, *names = key
        with batch_cache({}):
            return self._score(read, per_row, preds, target, dict(zip(names, values, strict=True)))

    def _add_with_all_ranks(self, preds: Any, target: Any, options: Any) -> Tensor:
        """Add a batch, and return the values of all ranks' batches together."""
        self._count_step("corpus")
        bad_mask = self._prepare(preds, target, options)
        batch = self.scorer.reader.read(preds, target, options, self._default_device())
        (state, _), rows = self._state_for(batch.unit, batch.device), score_rows(self.scorer, batch)
        step = State.empty(self.scorer, device := rows.flags.device)
        step.add(rows, False)
        sums = self._combine(step, self._step_call(not len(rows.flags))).all_sums(device)
        values = evaluate.corpus_values(self.scorer, to_device(sums, device))
        state.add(rows, self.compute_on_cpu)
        return self._commit((state, batch.unit, values, ()), bad_mask)

    @every_call
    def _state_for(self, unit: str | None, device: torch.device) -> tuple[State, Tensor]:
        """The state on a batch's device and its sums, if it can take the batch. `_commit` makes it the metric's."""
        state = self._state
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced, so an update would be lost. Call `unsync()` first.")
        if state.unit and unit and state.unit != unit:
            raise ValueError(
                f"This metric has scored {state.unit}, and this batch holds {unit}. "
                "Pass strings every time, ids every time, or a `tokenizer`; or call `reset()` first."
            )
        if device != state.sums.device:
            if device.type == "meta" and self._update_count:
                raise ValueError("The inputs are on the meta device, where the metric's state would be lost.")
            state = state.to(device)
        return state, state.sums

    def _commit(self, added: Added, bad_mask: Tensor | None = None) -> Any:
        state, unit, values, records = added
        state.records += records
        state.unit, state.is_reset = state.unit or unit, False
        # Bypasses `Module.__setattr__`, which costs microseconds.
        self.__dict__.update(_state=state, _device=state.sums.device, _update_count=self._update_count + 1)
        if bad_mask is None:
            return values
        state.sums[BAD_MASKS].add_(bad_mask)
        return None if values is None else values.masked_fill(bad_mask, torch.nan)

    @outside_compile
    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """A collection passes on only what `update` names, and would drop `reduction` in silence."""
        reduction = kwargs.get("reduction")
        own = {"reduction": reduction} if reduction in evaluate.REDUCTIONS else {}  # Any other is for another member.
        return own if len(own) == len(kwargs) else super()._filter_kwargs(**kwargs) | own

    # Results

    @built_in
    @outside_compile
    def compute(self) -> ResultT:
        """The score of all rows since the last `reset`, on all ranks. Every rank must call it."""
        return self._result(evaluate.final_values(self.scorer, self._all_sums()))

    @outside_compile
    def details(self) -> dict[str, Tensor]:
        """The named figures behind the score. Every metric has `rows`, the number that were scored.

        - BLEU adds sacrebleu's smoothed `precisions`, `brevity_penalty`, `length_ratio`, `pred_length` and
          `target_length`.
        - The error rates and TER add `edits`, `pred_length` and `target_length`.
        - Perplexity adds `loss`, the mean in nats, and `tokens`. Bits per byte adds those, and `bytes`.
        """
        sums = self._all_sums().tolist()
        evaluate.report_sums(self.scorer, sums, needs_data=True)
        figures = {**self.scorer.details(sums[COUNTERS:]), "rows": sums[SCORED]}
        return {
            name: to_device(np.array(value, np.int64 if type(value) is int else np.float32), self._device)
            for name, value in figures.items()
        }

    @outside_compile
    def per_sample(self) -> tuple[Tensor, ResultT]:
        """The sample ids in order, and each row's score as `reduction="none"` gives it. It needs `sample_ids`.

        Under `num_return_sequences`, an id stands once for each of its rows. Masked rows are absent, and so are rows of
        logits in which no token counts.
        """
        samples = self._samples("per_sample")
        return to_device(samples.ids, self._device), self._result(samples.row_values())

    @outside_compile
    def by_group(self, labels: Any) -> dict[Any, ResultT]:
        """The corpus score of each group that has a scored row. It needs `sample_ids`.

        N-gram tables and idf stay those of the whole corpus.

        Args:
            labels: `labels[i]` is the group of the sample id i: a list, an array, a column of a data set, or a dict.
        """
        samples = self._samples("by_group")
        names, groups = number_groups(read_labels(labels), samples.ids.numpy())
        return {names[group]: self._result(values) for group, values in samples.group_values(groups).items()}

    @outside_compile
    def interval(self, confidence: float = 0.95, resamples: int = 1000, seed: int = 12345) -> tuple[ResultT, ResultT]:
        """The low and the high end of the score's percentile bootstrap interval. It needs `sample_ids`.

        The samples of one prompt are drawn together. With the ids 0 to n-1 it is the interval of a sweep. N-gram tables
        and idf stay those of the whole corpus.
        """
        confidence, resamples, seed = bootstrap_options(confidence, resamples, seed)
        low, high = self._samples("interval").interval(confidence, resamples, seed)
        return self._result(low), self._result(high)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Draw a result, or a list of them as a curve; by default `compute()`. Returns the figure and axes."""
        return self._plot(with_literal_keys(self.compute() if val is None else val), ax)

    def _result(self, values: Tensor) -> Any:
        return as_result(self.scorer, to_device(values, self._device), self.output)

    def _all_sums(self) -> Tensor:
        """The sums of all rows, on the CPU."""
        state, sum_shards = self._whole_state(collectives.COMPUTE)

        def work(rank: int, ranks: int) -> Tensor:
            sums = torch.zeros_like(state.sums, device=self._device)
            return evaluate.add_kept(self.scorer, state.deferred_rows(), sums, rank, ranks)

        sums = state.sums + sum_shards(work, len(state.sums)) if sum_shards else state.all_sums(self._device)
        self._state.computed_counts = sums[:COUNTERS].tolist()
        return sums

    def _samples(self, method: str) -> Samples:
        if overrides(self, "compute"):
            raise ValueError(
                f"{type(self).__name__} has its own `compute`, which `{method}()` cannot apply to its values. "
                "Use the class that it derives from, and change the values yourself."
            )
        state, sum_shards = self._whole_state(collectives.SAMPLES)
        deferred, sums = state.deferred_rows(), state.sums.cpu()
        if without_id := int(sums[SCORED] + sums[NO_REFERENCE] + deferred.flags[~deferred.has_id].count_nonzero()):
            raise ValueError(
                f"`{method}()` needs each row's id, and {count_rows(without_id)} came without one. "
                "Pass `sample_ids` with every batch, such as each row's index in the data set."
            )
        samples = Samples.of(self.scorer, deferred, self._device, sum_shards or (lambda work, size: work(0, 1)))
        totals = (sums + samples.sums).tolist()
        self._state.computed_counts = totals[:COUNTERS]
        evaluate.report_sums(self.scorer, totals, needs_data=True)
        return samples

    # Several ranks

    def _ranks(self, gather: Callable | None = None, group: Any = None) -> Ranks:
        return Ranks(self.process_group if group is None else group, gather or self.dist_sync_fn)

    def _combine(self, state: State, call: Call, ranks: Ranks | None = None) -> State:
        self.__dict__["_steps"] = 0
        return (ranks or self._ranks()).combine(state, call)

    def _count_step(self, reduction: Any) -> None:
        """Count a call that the other ranks will wait for, before its batch can be refused."""
        if self.dist_sync_on_step and reduction == "corpus" and self.distributed_available_fn():
            self.__dict__["_steps"] = self._steps + 1

    def _step_call(self, is_empty: bool) -> Call:
        """This rank's step number. An empty batch may replace a refused one, and so belong to the step before."""
        step = max(self._steps, 1)
        return Call(collectives.STEP, step - is_empty, step)

    def _must_sync(self) -> bool:
        return self._to_sync and not self._is_synced and self.distributed_available_fn()

    def _whole_state(self, kind: int) -> tuple[State, Callable[[Work, int], Tensor] | None]:
        """The rows of all ranks, or of this one if it does not sync.

        If each rank is to score only a shard of the kept rows, the function that adds up the shards comes with it.
        """
        state, scorer, sum_shards = self._state, self.scorer, None
        if self._must_sync():
            state = self._combine(state, self._step_call(not state.has_rows()) if self._in_step else Call(kind))
            self._state.unit = state.unit  # For the signature of a rank without data.
            if scorer.corpus and not self.dist_sync_fn:
                sum_shards = functools.partial(self._ranks().sum_shards, default_device=self._device)
        elif state.origin.fingerprint:
            # The state was loaded from a checkpoint, and may hold only one rank's rows. Scoring those alone is right
            # only on that same rank, or in a single process with `sync_on_compute=False`.
            own = own_share(self.process_group)
            if state.origin.share != own and (self.sync_on_compute or own != UNKNOWN):
                check_each_row_once(scorer.name, [state.origin])
        if scorer.reader.takes == "text":
            scorer.reader.vocabulary(thorough=True)  # Warns if the tokenizer changed unnoticed.
        return state, sum_shards if state.records else None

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
        if not (should_sync and (distributed_available or self.distributed_available_fn)()):
            return
        ranks = self._ranks(dist_sync_fn, process_group)
        combined = self._combine(self._state, Call(collectives.SYNC), ranks)
        with self._added_states_only():
            self._cache = self._copy_state_dict()
            self._sync_dist(ranks.gather or gather_all_tensors, ranks.group)
        self._unsynced, self._state, self._is_synced = self._state, combined.to(self._device), True

    def unsync(self, should_unsync: bool = True) -> None:
        if not should_unsync:
            return
        if self._unsynced is None:
            raise TorchMetricsUserError("The Metric has already been un-synced.")
        self._set_states(self._cache or {})
        self._state, self._unsynced, self._cache, self._is_synced = self._unsynced.to(self._device), None, None, False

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

    # A subclass's own `update`, `compute` and states

    def _wrap_update(self, update: Callable) -> Callable:
        # torchmetrics' wrapper would count an update that then fails.
        return torch.no_grad()(update) if overrides(self, "update") else update

    def _wrap_compute(self, compute: Callable) -> Callable:
        # torchmetrics' wrapper would cache, and so skip a collective in which the other ranks wait.
        @functools.wraps(compute)
        def with_added_states_synced(*args: Any, **kwargs: Any) -> Any:
            with self.sync_context() if self._has_added_states() and self._must_sync() else contextlib.nullcontext():
                return compute(*args, **kwargs)

        return with_added_states_synced if overrides(self, "compute") else compute

    def _has_added_states(self) -> bool:
        return len(self._defaults) > len(self._names)

    @contextlib.contextmanager
    def _added_states_only(self) -> Iterator[None]:
        """Within this block, torchmetrics' own methods see only the states that a subclass made with `add_state`."""
        defaults, reductions = self._defaults, self._reductions
        added = [name for name in defaults if name not in self._names]
        self.__dict__["_defaults"] = {name: defaults[name] for name in added}
        self.__dict__["_reductions"] = {name: reductions[name] for name in added}
        try:
            yield
        finally:
            self.__dict__.update(_defaults=defaults | self._defaults, _reductions=reductions)

    def _set_states(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    # The state as torchmetrics sees it: the attributes `sums_v1_<digest>` and `kept_v1_<digest>`. Reading or setting
    # one copies it, since wrappers hold on to what they read, and the real state changes in place.

    def __getattr__(self, name: str) -> Any:
        if name in _UNPACKED and _PACKED in self.__dict__:
            self._unpack()
            return self.__dict__[name]
        return self._get_state(name) if name.startswith(("sums_v", "kept_v")) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith(("sums_v", "kept_v")) and name in (*self._names, *self._checkpoints.names):
            self._set_state(name, value)
        else:
            super().__setattr__(name, value)

    @outside_compile
    def _get_state(self, name: str) -> Any:
        # `get_model_state_dict` looks up each key of the state dict as an attribute.
        if name not in (*self._names, *self._checkpoints.names, *self._checkpoints.keys):
            return super().__getattr__(name)
        if name.startswith("kept"):
            return _never_grouped(self._state.records)
        return self._checkpoints.sums_under(name, self._state)

    @outside_compile
    def _set_state(self, name: str, value: Any) -> None:
        if name.startswith("sums"):
            self._move(State.parse(self.scorer, value, []).sums.device)
            self._state.sums.copy_(value)[LABEL].zero_()
        else:
            self._state.records = [value] if isinstance(value, Tensor) else list(value)
            self._state.unit = self._state.unit_in_counts()

    @property
    def metric_state(self) -> dict[str, Any]:
        """A copy of the sums and of the list of kept rows, and any states that a subclass has added."""
        own = self._state.sums.clone(), list(self._state.records)
        with self._added_states_only():
            return dict(zip(self._checkpoints.names, own, strict=True)) | super().metric_state

    def __hash__(self) -> int:
        return id(self)

    @outside_compile
    def reset(self) -> None:
        self.unsync(self._is_synced)
        self._state.clear()
        with self._added_states_only():
            super().reset()

    def _move(self, device: torch.device) -> None:
        self.__dict__.update(_state=self._state.to(device), _device=device)

    def _apply(self, fn: Callable, *args: Any, **kwargs: Any) -> Self:
        """The sums follow moves and ignore casts."""
        before, device = self._device, fn(torch.zeros(1, device=self._device)).device
        with self._added_states_only():
            super()._apply(fn)
        self._move(device)
        if device != before:
            self._state.records = [record.to("cpu") for record in self._state.records if not record.is_meta]
        return self

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the state of another metric with the same settings, or its `metric_state` or `state_dict()`."""
        saved: Any = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        if isinstance(incoming_state, ScoreMetric):
            is_alike = incoming_state._checkpoints.digest == self._checkpoints.digest
            other = incoming_state._state.check() if is_alike else None
        else:
            keys = self._checkpoints.find(saved) if isinstance(saved, Mapping) else []
            other = self._checkpoints.load(saved, keys, self._takes_total()) if keys else None
        if other is None:
            raise ValueError(
                f"`incoming_state` must be a metric with the settings {self.signature}, or its own "
                f"`metric_state` or `state_dict()`, got {_checks.show(incoming_state)}. Load a whole model's state "
                "dict into a copy of the model, and pass that copy's metric."
            )
        with self._added_states_only():
            super()._reduce_states(saved)
        self._state.merge(other)
        self._state.origin = self._state.origin.merge(other.origin)
        self._update_count += getattr(incoming_state, "update_count", 1)

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        """torchmetrics' `Running` adds its window of states this way."""
        try:
            self._state.merge(self._checkpoints.load_from_wrapper(incoming_state, self._names))
        except ValueError:
            self.reset()  # `Running` would take the part of its window that was added for rows of the next batch.
            raise
        with self._added_states_only():
            super()._reduce_states(incoming_state)

    # State dicts

    def _takes_total(self) -> bool:
        """Whether this process takes the rows of a state that was saved while synced."""
        return not self.sync_on_compute or own_share(self.process_group).rank == 0

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        """Two tensors, once `persistent(True)` has been called: this rank's state, or all ranks' while synced."""
        with self._added_states_only():
            destination = super().state_dict(destination, prefix, keep_vars)
        if not self._persistent[self._names[0]]:
            return destination
        distributed_checkpoint.check_pytorch()
        share, loaded = own_share(self.process_group), self._state.origin.share
        if share == UNKNOWN and loaded.ranks > 1:
            share = loaded  # A single process that resumed from one rank's state still lacks the others' rows.
        elif self._is_synced or self._saves_total:
            share = TOTAL
        sums, record = self._checkpoints.save(self._state, share)
        sums_key, record_key = (prefix + key for key in self._checkpoints.keys)
        destination[sums_key], destination[record_key] = sums, record.as_subclass(distributed_checkpoint.Resizable)
        return destination

    def named_buffers(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Tensor]]:
        yield from super().named_buffers(*args, **kwargs)
        if self._persistent[self._names[0]]:
            yield from distributed_checkpoint.stand_in_buffers(self._checkpoints.keys)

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
        for key in (prefix + key for key in self._checkpoints.keys):
            if distributed_checkpoint.is_stand_in(state_dict.get(key)):
                del state_dict[key]  # The checkpoint had nothing for it.
        keys = self._checkpoints.find(state_dict, prefix)
        try:
            if keys:
                self._resume(self._checkpoints.load(state_dict, keys, self._takes_total()))
        except OtherSettingsError:
            keys = []
        except ValueError as error:
            error_msgs.append(f"{keys[0]}: {error}")
        for key in keys:
            state_dict.pop(key, None)
        self._checkpoints.report_unloaded(state_dict, prefix, error_msgs)
        with self._added_states_only():
            super()._load_from_state_dict(
                state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
            )

    def _resume(self, loaded: State) -> None:
        self.unsync(self._is_synced)
        self._move(loaded.sums.device if self._device.type == "meta" else self._device)
        self._state.replace(loaded)
        self._update_count, self._forward_cache = int(not loaded.is_reset), None

    # Pickles and copies

    def __getstate__(self) -> dict[str, Any]:
        packed = pickled.pack(self._options, self._state, self._unsynced)
        dropped = (*_UNPACKED, "_saves_total", "_steps", "_in_step", "_step_rows")
        attributes = {name: value for name, value in super().__getstate__().items() if name not in dropped}
        return attributes | {_PACKED: packed}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if _PACKED not in attributes:
            attributes, packed = old_pickles.convert(attributes)
            attributes[_PACKED] = packed
        super().__setstate__(attributes)
        # An option may be a method of the model that holds this metric, whose own attributes are not restored yet.
        # Then the metric is unpacked at its first use.
        with contextlib.suppress(AttributeError):
            self._unpack()

    def _unpack(self) -> None:
        packed = self.__dict__[_PACKED]
        options = pickled.options_in(packed)
        scorer = self.__dict__.get("scorer") or make_scorer(self.scorer_type, options, type(self))
        syncs = self.sync_on_compute and self.process_group is None
        is_in_use = self.update_called or self._persistent[self._names[0]]
        state, unsynced = pickled.states_in(packed, scorer, syncs, is_in_use)
        self.__dict__.update(scorer=scorer, _options=options, _checkpoints=Checkpoints(scorer), _plans=Plans())
        self.__dict__.update(_state=state, _unsynced=unsynced, _device=state.sums.device)
        del self.__dict__[_PACKED]

    def __deepcopy__(self, memo: dict) -> Self:
        """The copy shares the scorer and the options, which never change, and may hold a tokenizer or a model."""
        copied = memo[id(self)] = object.__new__(type(self))
        for shared in (self.scorer, self._options):
            memo.setdefault(id(shared), shared)
        copied.__setstate__(copy.deepcopy(self.__getstate__() | {"scorer": self.scorer}, memo))
        if bootstrapper.is_copying():
            copied._in_bootstrapper = True
        return copied


@contextlib.contextmanager
def synced(model: torch.nn.Module) -> Iterator[None]:
    """Sync every metric of this library in a model, within this block. Every rank must enter it.

    A checkpoint that is saved here holds the rows of all ranks, and resumes exactly on any number of them.

    Example:
        >>> import torch
        >>> import tgmetrics_gpu as tg
        >>> model = torch.nn.ModuleDict({"bleu": tg.BLEUScore()})
        >>> model.bleu.persistent(True)
        >>> with tg.synced(model):
        ...     state = model.state_dict()
    """
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, ScoreMetric):
                stack.enter_context(module.sync_context())
        yield
